"""Linux's inotify, through libc. Libraries were tried: they have no barrier, and miss files in new folders."""

import ctypes
import functools
import os
import struct
import sys
from collections.abc import Iterator
from pathlib import Path

if sys.platform == "linux":
    import fcntl
    import termios

MODIFY, ATTRIB, CLOSE_WRITE, MOVED_FROM, MOVED_TO, CREATE, DELETE = 0x2, 0x4, 0x8, 0x40, 0x80, 0x100, 0x200
DELETE_SELF, MOVE_SELF, OVERFLOW, IGNORED, IS_FOLDER = 0x400, 0x800, 0x4000, 0x8000, 0x40000000
ENTRIES = MOVED_FROM | MOVED_TO | CREATE | DELETE | DELETE_SELF | MOVE_SELF
CONTENTS = MODIFY | ATTRIB | CLOSE_WRITE
SAVES = CLOSE_WRITE | MOVED_TO

_DONT_FOLLOW, _SKIP_UNLINKED, _ADD_TO_MASK = 0x2000000, 0x4000000, 0x20000000
_EVENT = struct.Struct("iIII")


def share_of_watches() -> int:
    """We take a quarter of the user's limit, since their editor needs watches too. Zero on other systems."""
    try:
        return int(Path("/proc/sys/fs/inotify/max_user_watches").read_text()) // 4 if sys.platform == "linux" else 0
    except OSError:
        return 0


@functools.cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)


class Inotify:
    def __init__(self) -> None:
        self.descriptor: int = _libc().inotify_init1(getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_CLOEXEC", 0))
        if self.descriptor < 0:
            raise OSError(ctypes.get_errno(), "inotify_init1 failed")

    def add(self, path: str, events: int) -> int | None:
        """The watch's number, which all names of one file share. None if the kernel refuses."""
        mask = events | _DONT_FOLLOW | _SKIP_UNLINKED | _ADD_TO_MASK
        watch: int = _libc().inotify_add_watch(self.descriptor, os.fsencode(path), mask)
        return watch if watch >= 0 else None

    def remove(self, watch: int) -> None:
        _libc().inotify_rm_watch(self.descriptor, watch)

    def read(self) -> Iterator[tuple[int, int, bytes]]:
        """The watch, mask and name of each event that is queued now. Beside a busy writer, more always follow."""
        queued = ctypes.c_int()
        if sys.platform == "linux":
            fcntl.ioctl(self.descriptor, termios.FIONREAD, queued)
        data, at = os.read(self.descriptor, queued.value) if queued.value else b"", 0
        while at < len(data):
            watch, mask, _, size = _EVENT.unpack_from(data, at)
            at += _EVENT.size + size
            yield watch, mask, data[at - size : at].rstrip(b"\0")

    def close(self) -> None:
        os.close(self.descriptor)
