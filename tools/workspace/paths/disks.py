"""Whether a workspace lies on local disks, which answer at once and report changes on time."""

import os
import re
import select
import sys
import threading
from collections.abc import Iterable

from tools.base.wording import is_within

_LOCAL_FILESYSTEMS = frozenset(["ext2", "ext3", "ext4", "xfs", "btrfs", "f2fs", "bcachefs", "zfs", "tmpfs", "overlay"])
_MOUNT_TABLE = "/proc/self/mountinfo"


class Disks:
    def __init__(self, folders: Iterable[str]) -> None:
        self._folders = tuple(folders)
        self._lock = threading.Lock()
        self._are_local = self._has_tmpfs = False
        self._table: int | None = None
        self._mounts: dict[str, bool] = {}
        # It grows whenever anything is mounted or unmounted.
        self.version = 0

    def mounts(self) -> dict[str, bool]:
        """Each folder, and each mount point in one, with whether its own disk is local. Empty but on Linux."""
        self.are_local()
        return self._mounts

    def are_local(self) -> bool:
        """Cheap to repeat: the mount table is read again only when the kernel says that it has changed."""
        if sys.platform != "linux":
            return False
        with self._lock:
            if self._table is None:
                if not os.path.exists(_MOUNT_TABLE):
                    return False
                self._table = os.open(_MOUNT_TABLE, os.O_RDONLY | os.O_CLOEXEC)
                self._changes = select.poll()
                self._changes.register(self._table, select.POLLPRI)
            elif not self._changes.poll(0):
                return self._are_local
            # If the table cannot be read, the answer stays no.
            self._are_local = False
            self.version += 1
            filesystems = _filesystems_by_mount_point()
            self._are_local = all(_is_local(folder, filesystems) for folder in self._folders)
            inside = [point for point in filesystems if any(is_within(point, folder) for folder in self._folders)]
            self._mounts = {
                point: filesystems.get(_holder(point, filesystems)) in _LOCAL_FILESYSTEMS
                for point in (*self._folders, *inside)
            }
            self._has_tmpfs = any(filesystems.get(_holder(point, filesystems)) == "tmpfs" for point in self._mounts)
            return self._are_local

    def date_every_write(self) -> bool:
        """Whether a file's times show that it was written. On tmpfs, a write through a mapping may leave them alone."""
        return self.are_local() and not self._has_tmpfs

    def close(self) -> None:
        if self._table is not None:
            os.close(self._table)
            self._table = None


def _filesystems_by_mount_point() -> dict[str, str]:
    def unescape(field: bytes) -> str:
        return os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), field))

    with open(_MOUNT_TABLE, "rb") as table:
        return {unescape(row[4]): unescape(row[row.index(b"-") + 1]) for row in map(bytes.split, table)}


def _holder(folder: str, filesystems: dict[str, str]) -> str:
    return max((point for point in filesystems if is_within(folder, point)), key=len, default="")


def _is_local(folder: str, filesystems: dict[str, str]) -> bool:
    holder = _holder(folder, filesystems)
    below = (point for point in filesystems if is_within(point, folder))
    return all(filesystems.get(point) in _LOCAL_FILESYSTEMS for point in (holder, *below))
