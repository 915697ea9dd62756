"""Tells what a command made from what it moved here out of a folder that snapshots leave out."""

import ctypes
import functools
import os
import struct
import sys
from collections.abc import Callable

from tools.workspace.changes.history.baseline import Baseline
from tools.workspace.changes.history.versions import Version

# The setting that holds when the commands now running began, in nanoseconds.
COMMANDS_BEGAN = "commands began"

# File times come from a clock that lags by up to one tick, and some disks round them down to two seconds.
_TICK, _SECOND = 20_000_000, 1_000_000_000
# From statx(2).
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _STATX_BTIME, _STATX_BYTES, _BTIME_AT = -100, 0x100, 0x800, 256, 80


class Arrivals:
    """For the length of one update of the baseline."""

    def __init__(self, began: int) -> None:
        self._began = began
        # The inodes that have left the baseline, each with whether it was opaque.
        self._departed: set[tuple[int, bool]] = set()
        self._folders: set[str] = set()

    def note_departure(self, version: Version | None) -> None:
        if version:
            self._departed.add((version.inode, version.is_opaque))

    def is_moved_in(self, baseline: Baseline, path: str, version: Version) -> bool:
        """Whether it is older than the command, and yet the baseline did not have it in this form under any name."""
        try:
            info = os.lstat(path)
        except OSError:
            return False
        born = _birth_time(path, info)
        if born + (_TICK if born % _SECOND else 2 * _SECOND) >= self._began:
            return False
        # A new hard link is not the only copy, but an old one goes with its folder.
        if version.is_file and info.st_nlink > 1:
            return os.path.dirname(path) in self._folders
        known = [other.is_opaque for _, other in baseline.where("inode = ? AND inode != 0", version.inode)]
        if version.is_opaque in known or (version.inode, version.is_opaque) in self._departed:
            return False
        if version.is_folder:
            self._folders.add(path)
        return True


def _birth_time(path: str, info: os.stat_result) -> int:
    """Where the disk keeps none, the time of the last write, which errs towards keeping a file."""
    if statx := _statx():
        found = ctypes.create_string_buffer(_STATX_BYTES)
        failed = statx(_AT_FDCWD, os.fsencode(path), _AT_SYMLINK_NOFOLLOW, _STATX_BTIME, found)
        seconds, nanoseconds = struct.unpack_from("=qI", found, _BTIME_AT)
        if not failed and struct.unpack_from("=I", found)[0] & _STATX_BTIME and seconds:
            return int(seconds * _SECOND + nanoseconds)
    born = getattr(info, "st_birthtime", info.st_ctime if sys.platform == "win32" else 0)
    return int(born * _SECOND) if born > 0 else info.st_mtime_ns


@functools.cache
def _statx() -> Callable[..., int] | None:
    """Python's `stat` gives no birth time on Linux."""
    return getattr(ctypes.CDLL(None), "statx", None) if sys.platform == "linux" else None
