"""Finds what changed in one folder by comparing file times, where no watch can be had."""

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
        try:
            info = os.lstat(self._path)
        except OSError:
            was_missing, self._stamp = self._stamp == _MISSING, _MISSING
            return [] if was_missing else None
        stamp = _stamp(info)
        is_same = stamp == self._stamp
        if not is_same:
            self._stamp = None if is_recent(stamp[1]) else stamp
        if not self.contents or not stat.S_ISDIR(info.st_mode):
            return [] if is_same else None
        try:
            names, found = self._stat_files(is_same)
        except OSError:
            self._stamp = None
            return None
        versions = tuple(map(_version, found))
        is_same = is_same and names == self._names
        # One hash for the whole folder answers most scans.
        if is_same and hash(versions) == self._all_versions:
            return []
        hashes = array("q", map(hash, versions))
        pairs = zip(names.split(b"/"), self._versions, hashes, strict=False)
        changed = [os.fsdecode(name) for name, old, new in pairs if old != new]
        self._all_versions = hash(versions)
        for at, file in enumerate(found):
            if is_recent(changed_at(file)):
                self._all_versions = hashes[at] = _UNSURE
        self._names, self._versions = names, hashes
        return changed if is_same else None

    def _stat_files(self, has_same_names: bool) -> tuple[bytes, list[os.stat_result]]:
        if sys.platform == "win32":
            # Listing a folder gives the times of its files for free, and FAT does not date a folder's changes.
            with os.scandir(self._path) as listing:
                entries = list(listing)
            found = [entry.stat(follow_symlinks=False) for entry in entries]
            return os.fsencode("/".join(entry.name for entry in entries)), found
        if has_same_names and not self._names:
            return b"", []
        descriptor = os.open(self._path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW | os.O_CLOEXEC)
        try:
            names = self._names
            if not has_same_names:
                with os.scandir(descriptor) as listing:
                    files = [entry.name for entry in listing if not entry.is_dir(follow_symlinks=False)]
                names = os.fsencode("/".join(files))
            return names, [os.lstat(name, dir_fd=descriptor) for name in names.split(b"/")] if names else []
        finally:
            os.close(descriptor)
