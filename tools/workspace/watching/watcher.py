"""Learns that a folder or file has changed: from inotify, or from its times where no watch can be had."""

import contextlib
import ctypes
import os
import select
import struct
import sys
import time
from collections.abc import Iterator
from pathlib import Path

assert sys.platform != "win32"

_MODIFY, _ATTRIB, _CLOSE_WRITE, _MOVES, _CREATE, _DELETE = 0x2, 0x4, 0x8, 0xC0, 0x100, 0x200
_DONT_FOLLOW, _IS_FOLDER = 0x2000000, 0x40000000
ENTRIES = _MOVES | _CREATE | _DELETE
CONTENT = _MODIFY | _ATTRIB | _CLOSE_WRITE
# The watch number of the event that says events were lost.
OVERFLOW = -1
_EVENT = struct.Struct("iIII")
# A change within one clock tick of the last leaves the times as they were.
_TICK_NANOSECONDS = 20_000_000

_libc = ctypes.CDLL(None, use_errno=True)

Stamp = tuple[int, int, int]


def stamp_of(path: str) -> Stamp:
    """Unlike the modification time, the change time cannot be set back."""
    try:
        found = os.lstat(path)
    except OSError:
        return (0, 0, 0)
    return found.st_ino, found.st_ctime_ns, found.st_size


def _inotify(function: str, *arguments: object) -> int:
    result: int = getattr(_libc, f"inotify_{function}")(*arguments)
    if result < 0:
        raise OSError(ctypes.get_errno(), f"inotify_{function} failed")
    return result


def _share_of_watches() -> int:
    """We take a quarter of the user's limit, since their editor needs watches too."""
    try:
        return int(Path("/proc/sys/fs/inotify/max_user_watches").read_text()) // 4
    except OSError:
        return 0


class Watcher:
    def __init__(self) -> None:
        self.descriptor: int | None = None
        self._pending = select.poll()
        with contextlib.suppress(OSError):
            self.descriptor = _inotify("init1", os.O_NONBLOCK | os.O_CLOEXEC)
            self._pending.register(self.descriptor, select.POLLIN)
        self._budget = _share_of_watches()
        # One file can have several names, and a moved folder has two for a moment.
        self._paths: dict[int, tuple[str, ...]] = {}
        self._watches: dict[str, int] = {}
        self.polled: dict[str, Stamp | None] = {}

    def add(self, path: str, events: int, *, also_poll: bool = False) -> None:
        """Call it before reading `path`, so that no change falls between the two."""
        watch = None
        if self.descriptor is not None and (path in self._watches or len(self._watches) < self._budget):
            with contextlib.suppress(OSError):
                watch = _inotify("add_watch", self.descriptor, os.fsencode(path), events | _DONT_FOLLOW)
        if watch is None or watch != self._watches.get(path):
            self.remove(path)
            if watch is not None:
                self._watches[path] = watch
                self._paths[watch] = (*self._paths.get(watch, ()), path)
        if watch is None or also_poll:
            stamp = stamp_of(path)
            is_recent = abs(time.time_ns() - stamp[1]) < _TICK_NANOSECONDS
            self.polled[path] = None if is_recent and watch is None else stamp

    def remove(self, path: str) -> None:
        self.polled.pop(path, None)
        if (watch := self._watches.pop(path, None)) is not None:
            self._paths[watch] = tuple(other for other in self._paths[watch] if other != path)
            if not self._paths[watch]:
                del self._paths[watch]
                with contextlib.suppress(OSError):
                    _inotify("rm_watch", self.descriptor, watch)

    def events(self) -> Iterator[tuple[str | None, str, bool]]:
        """The watched path, or None if events were lost; the name in it, if any; and whether that is a folder."""
        while self.descriptor is not None and self._pending.poll(0):
            data = os.read(self.descriptor, 65536)
            at = 0
            while at < len(data):
                watch, mask, _, size = _EVENT.unpack_from(data, at)
                at += _EVENT.size + size
                name = os.fsdecode(data[at - size : at].rstrip(b"\0"))
                for path in (None,) if watch == OVERFLOW else self._paths.get(watch, ()):
                    yield path, name, bool(mask & _IS_FOLDER)

    def poll(self) -> list[str]:
        return [path for path, stamp in self.polled.items() if stamp_of(path) != stamp]

    def close(self) -> None:
        if self.descriptor is not None:
            os.close(self.descriptor)
            self.descriptor = None
