"""`Folder` on Linux and macOS: a descriptor, and the `*at` system calls."""

import contextlib
import ctypes
import errno
import os
import re
import stat
import sys
from collections.abc import Iterator
from typing import Self

from tools.base.blocking import leave_event_loop
from tools.base.errors import ToolError
from tools.base.protection import fold
from tools.base.wording import readable

if sys.platform == "win32":
    raise ImportError("not for Windows")

_AS_FOLDER = os.O_DIRECTORY | os.O_NOFOLLOW | os.O_CLOEXEC
_TO_PASS_THROUGH = _AS_FOLDER | getattr(os, "O_PATH", os.O_RDONLY)
# O_NONBLOCK, so that a FIFO put in a file's place cannot hang the open.
_AS_FILE = os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY | os.O_CLOEXEC
_LIBC = ctypes.CDLL(None, use_errno=True)
# XATTR_SIZE_MAX and XATTR_LIST_MAX, in xattr(7).
_ATTRIBUTE_BYTES = ctypes.c_size_t(65536)
# The ways to spell a name that `protection.fold` does not undo.
_MAY_BE_ALIAS = re.compile(
    # A short name, an NTFS stream, or an ending that Windows' disks drop.
    r"[~:]|[. ]\Z"
    # A dotless i, whose capital is I, and the invisible characters that HFS+ and case-folding ext4 ignore.
    r"|[\u0131\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u202a-\u202e\u2060-\u206f\u3164"
    r"\ufe00-\ufe0f\ufeff\uffa0\ufff0-\ufff8\U0001bca0-\U0001bca3\U0001d173-\U0001d17a\U000e0000-\U000e0fff]"
)

DirEntry = os.DirEntry[str]


class Folder:
    def __init__(self, descriptor: int) -> None:
        self._fd = descriptor

    @classmethod
    def open_root(cls, path: str, known: os.stat_result | None) -> Self:
        """Open the real path `path`, which was `known` at start, without crossing a link put on the way since."""
        folder = cls(os.open(path, _TO_PASS_THROUGH))
        if known and os.path.samestat(known, os.fstat(folder._fd)):
            return folder
        folder.close()
        folder = cls(os.open("/", _TO_PASS_THROUGH))
        for step in path.split("/")[1:]:
            with contextlib.closing(folder):
                folder = folder.child(step)
        return folder

    def close(self) -> None:
        os.close(self._fd)

    def child(self, name: str) -> Self:
        return type(self)(os.open(name, _TO_PASS_THROUGH, dir_fd=self._fd))

    def lstat(self, name: str) -> os.stat_result | None:
        try:
            return os.stat(name, dir_fd=self._fd, follow_symlinks=False)
        except FileNotFoundError:
            return None

    def stored_name(self, name: str) -> str:
        """The name under which the disk keeps what `name` finds, such as `.git` for the NTFS short name `GIT~1`.

        Any other name is returned as it is: it can differ only in letter case or Unicode form, which the rules ignore.
        """
        if not _MAY_BE_ALIAS.search(name):
            return name
        leave_event_loop()
        try:
            with self.entries() as entries:
                names = [entry.name for entry in entries]
        except PermissionError:
            # Without a listing, only a short name could stand for a name that looks quite different.
            if "~" in name:
                raise
            return name
        if name in names:
            return name
        # This comes first because some network disks have no fixed inode numbers.
        if same := [other for other in names if fold(other) == fold(name)]:
            return same[0]
        wanted = os.stat(name, dir_fd=self._fd, follow_symlinks=False)
        same = [other for other in names if (info := self.lstat(other)) and os.path.samestat(info, wanted)]
        if len(same) != 1:
            raise ToolError(f"{readable(name)} is not the file's own name. Use the name that list_files shows.")
        return same[0]

    def link_target(self, name: str) -> str:
        return os.readlink(name, dir_fd=self._fd)

    def open(self, name: str, flags: int = os.O_RDONLY, mode: int = 0o666) -> int:
        return os.open(name, flags | _AS_FILE, mode, dir_fd=self._fd)

    def may_write(self, name: str) -> bool:
        return os.access(name, os.W_OK, dir_fd=self._fd)

    @contextlib.contextmanager
    def entries(self, name: str = ".") -> Iterator[Iterator[DirEntry]]:
        """The entries of this folder, or of the one in it called `name`. Stat them before leaving the block."""
        descriptor = os.open(name, _AS_FOLDER, dir_fd=self._fd)
        try:
            with os.scandir(descriptor) as found:
                yield found
        finally:
            os.close(descriptor)

    def make_folder(self, name: str) -> None:
        os.mkdir(name, dir_fd=self._fd)

    def make_link(self, name: str, target: str) -> None:
        os.symlink(target, name, dir_fd=self._fd)

    def set_mode(self, name: str, mode: int) -> None:
        try:
            os.chmod(name, mode, dir_fd=self._fd, follow_symlinks=False)
        except (NotImplementedError, ValueError):
            # The C library is too old to change a mode without following a link, or `name` is a link.
            descriptor = self.open(name)
            try:
                os.fchmod(descriptor, mode)
            finally:
                os.close(descriptor)

    def set_time(self, name: str, nanoseconds: int) -> None:
        os.utime(name, ns=(nanoseconds, nanoseconds), dir_fd=self._fd, follow_symlinks=False)

    def remove_folder(self, name: str) -> None:
        os.rmdir(name, dir_fd=self._fd)

    def remove(self, name: str) -> None:
        os.unlink(name, dir_fd=self._fd)

    def replace(self, name: str, new_name: str) -> None:
        os.replace(name, new_name, src_dir_fd=self._fd, dst_dir_fd=self._fd)

    def move(self, name: str, target: "Folder", new_name: str) -> None:
        """Rename, or raise FileExistsError."""
        symbol, no_replace = ("renameatx_np", 4) if sys.platform == "darwin" else ("renameat2", 1)
        if rename := getattr(_LIBC, symbol, None):
            if rename(self._fd, os.fsencode(name), target._fd, os.fsencode(new_name), no_replace) == 0:
                return
            if (code := ctypes.get_errno()) not in (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP):
                raise OSError(code, os.strerror(code))
        # Network disks lack the flag. The name's lock still keeps every other file tool out of this gap.
        if target.lstat(new_name):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST))
        os.rename(name, new_name, src_dir_fd=self._fd, dst_dir_fd=target._fd)

    def open_unnamed(self, mode: int) -> int | None:
        """A file with no name yet, so that a kill leaves nothing of it. None where the disk has no such thing."""
        if sys.platform == "linux" and os.path.isdir("/proc/self/fd"):
            with contextlib.suppress(OSError):
                return os.open(".", os.O_TMPFILE | os.O_WRONLY | os.O_CLOEXEC, mode, dir_fd=self._fd)
        return None

    def link_unnamed(self, descriptor: int, name: str) -> None:
        os.link(f"/proc/self/fd/{descriptor}", name, dst_dir_fd=self._fd)

    def copy_attributes(self, name: str, info: os.stat_result, descriptor: int) -> None:
        """Give `descriptor` the owner, extended attributes and mode of `name`, as far as the disk allows."""
        fresh = os.fstat(descriptor)
        for owner, group in ((fresh.st_uid, info.st_gid), (info.st_uid, info.st_gid)):
            if (owner, group) != (fresh.st_uid, fresh.st_gid):
                with contextlib.suppress(OSError):
                    os.fchown(descriptor, owner, group)
        original = self.open(name)
        try:
            _copy_extended_attributes(original, descriptor)
        finally:
            os.close(original)
        if fresh.st_mode != info.st_mode:
            with contextlib.suppress(OSError):
                os.fchmod(descriptor, stat.S_IMODE(info.st_mode))


def _copy_extended_attributes(source: int, target: int) -> None:
    """They include the access list. Not through `os.listxattr`, which older Pythons on musl lack."""
    if sys.platform == "darwin":
        acl, xattr = 1, 4
        _LIBC.fcopyfile(source, target, None, acl | xattr)
    elif sys.platform == "linux" and _LIBC.flistxattr(source, None, ctypes.c_size_t(0)) > 0:
        buffer = ctypes.create_string_buffer(_ATTRIBUTE_BYTES.value)
        listed = max(_LIBC.flistxattr(source, buffer, _ATTRIBUTE_BYTES), 0)
        for name in buffer.raw[:listed].split(b"\0")[:-1]:
            if (size := _LIBC.fgetxattr(source, name, buffer, _ATTRIBUTE_BYTES)) >= 0:
                _LIBC.fsetxattr(target, name, buffer, ctypes.c_size_t(size), 0)
