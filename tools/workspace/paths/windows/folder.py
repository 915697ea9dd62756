"""`Folder` on Windows: a handle, and the native calls that take a name relative to one.

Symbolic links and junctions are both links. Other reparse points, such as OneDrive's, are plain files and folders.
"""

import contextlib
import errno
import os
import stat
import struct
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import PureWindowsPath
from typing import Self, TypeVar

from tools.workspace.paths.windows import kernel
from tools.workspace.paths.windows.attributes import copy_attributes
from tools.workspace.paths.windows.syntax import plain_form

if sys.platform != "win32":
    raise ImportError("only for Windows")

# Virus scanners, indexers and sync clients hold a file for a moment after each change.
IN_USE_SECONDS = 2.0

_NAMES_ANOTHER_FILE = 0x20000000
# FILE_ATTRIBUTE_RECALL_ON_OPEN and _ON_DATA_ACCESS: the content is in the cloud. Windows hides such a file's reparse
# point from programs outside its own folder ("Build a Cloud Sync Engine", Compatibility), and shows only these.
_IN_THE_CLOUD = 0x40000 | 0x400000
# Where the text starts in the reparse data of a junction, and of a symbolic link.
_TARGET_OFFSETS = {0xA0000003: 16, 0xA000000C: 20}

T = TypeVar("T")


@dataclass(slots=True)
class DirEntry:
    """What walks use of `os.DirEntry`. Links are never followed."""

    name: str
    _kind: int
    _folder: "Folder"

    def is_dir(self, *, follow_symlinks: bool) -> bool:
        return self._kind == stat.S_IFDIR

    def is_file(self, *, follow_symlinks: bool) -> bool:
        return self._kind == stat.S_IFREG

    def inode(self) -> int:
        with contextlib.suppress(OSError):
            if info := self._folder.lstat(self.name):
                return info.st_ino
        return 0


class Folder:
    def __init__(self, descriptor: int) -> None:
        self._fd = descriptor

    @classmethod
    def open_root(cls, path: str, known: os.stat_result | None) -> Self:
        """Open the real path `path`, which was `known` at start, without crossing a link put on the way since."""
        folder = cls(_open_by_path(path))
        if known and known.st_ino and os.path.samestat(known, os.fstat(folder._fd)):
            return folder
        folder.close()
        anchor, *steps = PureWindowsPath(plain_form(path)).parts
        folder = cls(_open_by_path(anchor))
        for step in steps:
            with contextlib.closing(folder):
                folder = folder.child(step)
        return folder

    def close(self) -> None:
        os.close(self._fd)

    def child(self, name: str) -> Self:
        return type(self)(self._open_content(name, kernel.TRAVERSE, kernel.AS_FOLDER))

    def lstat(self, name: str) -> os.stat_result | None:
        if name == ".":
            return os.fstat(self._fd)
        try:
            descriptor = kernel.open_at(self._fd, name)
        except FileNotFoundError:
            return None
        with kernel.closing(descriptor):
            info = os.fstat(descriptor)
            if not _tag_of(descriptor, info) & _NAMES_ANOTHER_FILE:
                return info
        named = {field: getattr(info, field) for field in ("st_mtime_ns", "st_ctime_ns", "st_file_attributes")}
        return os.stat_result((stat.S_IFLNK | 0o777, *info[1:]), named)

    def stored_name(self, name: str) -> str:
        """The true name of what `name` finds, which may be its 8.3 short name or in another letter case."""
        try:
            with self._listing(".") as descriptor:
                names = [found for found, _, _ in kernel.list_folder(descriptor, name)]
        except PermissionError:
            if "~" in name:
                raise
            return name
        if not names:
            raise FileNotFoundError(errno.ENOENT, "")
        return name if name in names else names[0]

    def link_target(self, name: str) -> str:
        with kernel.closing(kernel.open_at(self._fd, name)) as descriptor:
            data = kernel.reparse_data(descriptor)
        tag, start, length = struct.unpack_from("<I4xHH", data)
        if tag not in _TARGET_OFFSETS:
            raise OSError(errno.EINVAL, "it is a kind of link that only WSL or a container can follow")
        target = kernel.decode(data[_TARGET_OFFSETS[tag] + start :][:length])
        return plain_form("\\\\?\\" + target[4:]) if target.startswith("\\??\\") else target

    def open(self, name: str, flags: int = os.O_RDONLY, mode: int = 0o666) -> int:
        """To read, write or append, or to create what does not exist. A new file's rights come from its folder."""
        if flags & os.O_CREAT:
            return kernel.create_at(self._fd, name, kernel.WRITE_DATA | kernel.WRITE_ATTRIBUTES, kernel.AS_FILE)
        writing = kernel.APPEND_DATA if flags & os.O_APPEND else kernel.WRITE_DATA
        access = writing if flags & os.O_WRONLY else kernel.READ_DATA
        return _retry_while_busy(lambda: self._open_content(name, access, kernel.AS_FILE))

    def may_write(self, name: str) -> bool:
        info = self.lstat(name)
        return bool(info and info.st_mode & stat.S_IWRITE) and self._is_allowed(name, kernel.WRITE_DATA)

    @contextlib.contextmanager
    def entries(self, name: str = ".") -> Iterator[Iterator[DirEntry]]:
        """The entries of this folder, or of the one in it called `name`. Stat them before leaving the block."""
        with self._listing(name) as descriptor:
            listed = Folder(descriptor)
            yield (DirEntry(found, _kind(flags, tag), listed) for found, flags, tag in kernel.list_folder(descriptor))

    def make_folder(self, name: str) -> None:
        os.close(kernel.create_at(self._fd, name, kernel.READ_DATA, kernel.AS_FOLDER))

    def make_link(self, name: str, target: str) -> None:
        raise OSError(errno.ENOTSUP, "links are not made on Windows")

    def set_mode(self, name: str, mode: int) -> None:
        """Windows has only a read-only attribute."""
        with kernel.closing(kernel.open_at(self._fd, name, kernel.WRITE_ATTRIBUTES)) as descriptor:
            others = os.fstat(descriptor).st_file_attributes & ~stat.FILE_ATTRIBUTE_READONLY
            attributes = others if mode & stat.S_IWRITE else others | stat.FILE_ATTRIBUTE_READONLY
            kernel.update(descriptor, kernel.BASICS, struct.pack("<32xI4x", attributes or stat.FILE_ATTRIBUTE_NORMAL))

    def set_time(self, name: str, nanoseconds: int) -> None:
        ticks_since_1601 = nanoseconds // 100 + 116_444_736_000_000_000
        with kernel.closing(kernel.open_at(self._fd, name, kernel.WRITE_ATTRIBUTES)) as descriptor:
            kernel.update(descriptor, kernel.BASICS, struct.pack("<16xq16x", ticks_since_1601))

    def remove_folder(self, name: str) -> None:
        self._delete(name, kernel.AS_FOLDER)

    def remove(self, name: str) -> None:
        _retry_while_busy(lambda: self._delete(name, kernel.AS_FILE))

    def replace(self, name: str, new_name: str) -> None:
        """Raises FileExistsError if the program that holds `new_name` changes it while this waits."""
        before = _version(self.lstat(new_name))

        def attempt() -> None:
            if _version(self.lstat(new_name)) != before:
                raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST))
            self._rename(name, self, new_name, replace=True)

        _retry_while_busy(attempt)
        # Some disks take a change of letter case for no change at all.
        if name != new_name and self.lstat(name) and self.stored_name(new_name) == name:
            self.move(name, self, f"{name}.renaming")
            self.move(f"{name}.renaming", self, new_name)

    def move(self, name: str, target: "Folder", new_name: str) -> None:
        """Rename, or raise FileExistsError."""
        _retry_while_busy(lambda: self._rename(name, target, new_name, replace=False))

    def open_unnamed(self, mode: int) -> int | None:
        """Windows has no file without a name."""
        return None

    def link_unnamed(self, descriptor: int, name: str) -> None:
        raise AssertionError("open_unnamed gives no descriptor")

    def copy_attributes(self, name: str, info: os.stat_result, descriptor: int) -> None:
        with kernel.closing(kernel.open_at(self._fd, name)) as original:
            copy_attributes(original, descriptor)

    def _listing(self, name: str) -> contextlib.AbstractContextManager[int]:
        if name == ".":
            return kernel.closing(kernel.open_at(self._fd, "", kernel.READ_DATA, kernel.AS_FOLDER))
        return kernel.closing(self._open_content(name, kernel.READ_DATA, kernel.AS_FOLDER))

    def _open_content(self, name: str, access: int, options: int) -> int:
        descriptor = kernel.open_at(self._fd, name, access, options)
        try:
            info = os.fstat(descriptor)
            tag = _tag_of(descriptor, info)
        except OSError:
            os.close(descriptor)
            raise
        if not (tag or info.st_file_attributes & _IN_THE_CLOUD):
            return descriptor
        with kernel.closing(descriptor):
            if not tag & _NAMES_ANOTHER_FILE:
                # A cloud or compressed file has no content of its own: its driver supplies that, on a plain open.
                with kernel.closing(kernel.open_at(self._fd, name, access, options, follow=True)) as filled:
                    if os.path.samestat(info, os.fstat(filled)):
                        return os.dup(filled)
        raise OSError(errno.ELOOP, "it became a link during the call")

    def _delete(self, name: str, options: int) -> None:
        with kernel.closing(kernel.open_at(self._fd, name, kernel.DELETE, options)) as descriptor:
            kernel.delete_on_close(descriptor)

    def _rename(self, name: str, target: "Folder", new_name: str, *, replace: bool) -> None:
        with kernel.closing(kernel.open_at(self._fd, name, kernel.DELETE)) as descriptor:
            try:
                kernel.rename(descriptor, target._fd, new_name, replace=replace)
            except PermissionError:
                # Windows also says this of a target that is open, and of a folder with an open file in it.
                if target._is_allowed(*((new_name, kernel.DELETE) if replace else ("", kernel.WRITE_DATA))):
                    raise OSError(errno.EBUSY, os.strerror(errno.EBUSY)) from None
                raise

    def _is_allowed(self, name: str, access: int) -> bool:
        try:
            os.close(kernel.open_at(self._fd, name, access))
        except OSError as error:
            return not isinstance(error, PermissionError)
        return True


def _open_by_path(path: str) -> int:
    path = plain_form(path)
    native = "\\??\\" + ("UNC" + path[1:] if path.startswith("\\\\") else path)
    return kernel.open_at(None, native, kernel.TRAVERSE, kernel.AS_FOLDER, follow=True)


def _tag_of(descriptor: int, info: os.stat_result) -> int:
    return kernel.reparse_tag(descriptor) if info.st_file_attributes & stat.FILE_ATTRIBUTE_REPARSE_POINT else 0


def _kind(attributes: int, tag: int) -> int:
    if tag & _NAMES_ANOTHER_FILE:
        return stat.S_IFLNK
    return stat.S_IFDIR if attributes & stat.FILE_ATTRIBUTE_DIRECTORY else stat.S_IFREG


def _version(info: os.stat_result | None) -> tuple[int, int, int] | None:
    return (info.st_ino, info.st_size, info.st_mtime_ns) if info else None


def _retry_while_busy(attempt: Callable[[], T]) -> T:
    deadline, pause = time.monotonic() + IN_USE_SECONDS, 0.001
    while True:
        try:
            return attempt()
        except OSError as error:
            if error.errno != errno.EBUSY or time.monotonic() > deadline:
                raise
        time.sleep(pause)
        pause = min(2 * pause, 0.02)
