"""Finds what changed in one folder by comparing file times, where no watch can be had."""

import contextlib
import operator
import os
import stat
import sys
import time
from array import array

Stamp = tuple[int, int, int]

_SECOND = 1_000_000_000
_TICK = 20_000_000
_MISSING: Stamp = (0, 0, 0)
# Stands for a version that must count as changed at the next scan.
_UNSURE = 0
_AS_FOLDER = os.O_RDONLY | getattr(os, "O_DIRECTORY", 0) | getattr(os, "O_NOFOLLOW", 0)
_version = operator.attrgetter("st_ctime_ns", "st_mtime_ns", "st_size", "st_mode")


def stamp_of(path: str) -> Stamp:
    """A file's inode, change time and size. Unlike the modification time, the change time cannot be set back."""
    try:
        return _stamp(os.lstat(path))
    except OSError:
        return _MISSING


def changed_at(info: os.stat_result) -> int:
    # On Windows, ctime is the time of creation.
    return info.st_mtime_ns if sys.platform == "win32" else info.st_ctime_ns


def is_recent(nanoseconds: int) -> bool:
    """Whether another change, made now, could leave this time as it is. FAT and HFS+ count in whole seconds."""
    return abs(time.time_ns() - nanoseconds) < (_TICK if nanoseconds % _SECOND else 2 * _SECOND + _TICK)


def _stamp(info: os.stat_result) -> Stamp:
    return info.st_ino, changed_at(info), info.st_size


class Scan:
    """What one path looked like when it was last scanned. It costs 8 bytes and the name for each file."""

    __slots__ = ("_all_versions", "_names", "_path", "_stamp", "_versions", "contents")

    def __init__(self, path: str, contents: bool) -> None:
        self._path = path
        self.contents = contents
        self._stamp: Stamp | None = None
        # The files' names, joined with "/", and a hash of each one's times and size.
        self._names = b""
        self._all_versions = _UNSURE
        self._versions = array("q")
        self.changes()

    def changes(self) -> list[str] | None:
        """The files that changed since the last scan, or None if the folder itself or its list of names did."""
        descriptor = -1
        try:
            if self._names and sys.platform != "win32":
                # Opening it first saves looking the path up twice, which is a tenth of a scan.
                descriptor = os.open(self._path, _AS_FOLDER)
            return self._compare(os.fstat(descriptor) if descriptor >= 0 else os.lstat(self._path), descriptor)
        except OSError:
            self._names, self._all_versions = b"", _UNSURE
            was_missing, self._stamp = self._stamp == _MISSING, None if os.path.lexists(self._path) else _MISSING
            return [] if was_missing and self._stamp else None
        finally:
            if descriptor >= 0:
                os.close(descriptor)

    def _compare(self, info: os.stat_result, descriptor: int) -> list[str] | None:
        stamp = _stamp(info)
        is_same = stamp == self._stamp
        if not is_same:
            self._stamp = None if is_recent(stamp[1]) else stamp
        if not self.contents or not stat.S_ISDIR(info.st_mode):
            return [] if is_same else None
        if is_same and sys.platform != "win32":
            names = self._names
            found = [os.lstat(name, dir_fd=descriptor) for name in names.split(b"/")] if names else []
        else:
            names, found = self._list()
        versions = tuple(map(_version, found))
        is_same = is_same and names == self._names
        # One hash for the whole folder answers most scans.
        if is_same and hash(versions) == self._all_versions:
            return []
        hashes = array("q", map(hash, versions))
        changed = []
        self._all_versions = hash(versions)
        for at, name in enumerate(names.split(b"/") if names else ()):
            if not is_same or hashes[at] != self._versions[at]:
                changed.append(name)
                if is_recent(changed_at(found[at])):
                    self._all_versions = hashes[at] = _UNSURE
        self._names, self._versions = names, hashes
        return list(map(os.fsdecode, changed)) if is_same else None

    def _list(self) -> tuple[bytes, list[os.stat_result]]:
        """On Windows at each scan: it gives the files' times for free, and FAT does not date a folder's changes."""
        with contextlib.ExitStack() as stack:
            folder: str | int = self._path
            if sys.platform != "win32":
                folder = os.open(self._path, _AS_FOLDER)
                stack.callback(os.close, folder)
            with os.scandir(folder) as listing:
                # Windows' folders are included, since one that comes or goes may leave no other sign.
                entries = [one for one in listing if sys.platform == "win32" or not one.is_dir(follow_symlinks=False)]
            found = [entry.stat(follow_symlinks=False) for entry in entries]
        return os.fsencode("/".join(entry.name for entry in entries)), found
