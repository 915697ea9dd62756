"""Tells what a command made from what it moved here out of a place that snapshots leave out."""

import ctypes
import functools
import os
import re
import struct
import sys
from collections.abc import Callable

from tools.workspace.changes.history.attribution import Run
from tools.workspace.changes.history.baseline import Baseline
from tools.workspace.changes.history.contents import Contents
from tools.workspace.changes.history.trail import Trail
from tools.workspace.changes.history.versions import Step, Version

# File times come from a clock that lags by up to one tick, and some disks round them down to two seconds.
_TICK, _SECOND = 20_000_000, 1_000_000_000
# From statx(2).
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _STATX_BTIME, _STATX_BYTES, _BTIME_AT = -100, 0x100, 0x800, 256, 80
# A whole command that makes files with old dates, and removes no original.
_ONLY_COPIES = re.compile(
    r"(?:\s*(?:exec +)?(?:tar|unzip|7z|cp|copy|curl|wget|mkdir|cd|ls|echo|Copy-Item|Expand-Archive)"
    r"(?: (?:(?!--remove|-sdel)[^;&|\n`(…])*+)?(?:[;&|\n]+|\Z))++"
)


class Arrivals:
    """For the length of one update of the baseline. `exited` is the key of a run whose processes have all ended."""

    def __init__(self, contents: Contents, exited: str) -> None:
        self._contents = contents
        self._exited = exited
        # What has left the baseline: by inode with whether it was opaque, and by identity.
        self._departed: set[tuple[int, bool]] = set()
        self._departed_files: set[tuple[int, int, int]] = set()
        self._folders: set[str] = set()

    def note(self, old: Version | None, new: Version | None) -> None:
        """A path's entry in the baseline is about to change."""
        if old:
            self._departed_files.add(old.identity)
            if not (new and new.inode == old.inode):
                self._departed.add((old.inode, old.is_opaque))

    def is_moved_in(self, baseline: Baseline, step: Step, run: Run, trail: Trail | None) -> bool:
        path, old, new, _ = step
        if new is None or _ONLY_COPIES.fullmatch(run.command):
            return False
        if not (old and old.inode == new.inode):
            try:
                info = os.lstat(path)
            except OSError:
                return False
            if _is_before(_birth_time(path, info), run.began):
                return self._was_renamed_in(baseline, path, new, info)
        if not (new.is_file and new.size) or (old and (old.size, old.mtime) == (new.size, new.mtime)):
            return False
        # Between two disks, a move is a copy that keeps the file's time, and then a removal.
        if trail and trail.is_complete and run.key == self._exited:
            originals = trail.originals(path, new)
            return any(_is_before(one[2], run.began) and not self._is_covered(baseline, one) for one in originals)
        return _is_before(new.mtime, run.began) and not self._contents.has(new.digest)

    def _was_renamed_in(self, baseline: Baseline, path: str, version: Version, info: os.stat_result) -> bool:
        """For what is older than the command: whether the baseline lacked it in this form, under any name."""
        # A new hard link is not the only copy, but an old one goes with its folder.
        if version.is_file and info.st_nlink > 1:
            return os.path.dirname(path) in self._folders
        known = [other.is_opaque for _, other in baseline.where("inode = ? AND inode != 0", version.inode)]
        if version.is_opaque in known or (version.inode, version.is_opaque) in self._departed:
            return False
        if version.is_folder:
            self._folders.add(path)
        return True

    def _is_covered(self, baseline: Baseline, identity: tuple[int, int, int]) -> bool:
        return identity in self._departed_files or any(baseline.where("(inode, size, mtime) = (?, ?, ?)", *identity))


def _is_before(file_time: int, moment: int) -> bool:
    return file_time + (_TICK if file_time % _SECOND else 2 * _SECOND) < moment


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
