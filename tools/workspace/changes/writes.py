"""Writing one regular file so that a kill or a power cut leaves its old or its new content, whole."""

import contextlib
import errno
import hashlib
import os

from tools.base.durability import flush_to_disk
from tools.base.errors import ToolError
from tools.base.limits import KIB
from tools.base.wording import temporary_name
from tools.workspace.contents.files import LoadedFile
from tools.workspace.paths.resolution import Location

_APPEND_IN_PLACE_BYTES = 64 * KIB


def write_all(descriptor: int, data: bytes | memoryview) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(descriptor, rest) :]


def store(location: Location, old: LoadedFile | None, data: bytes, temporary: str, mode: int = 0o666) -> os.stat_result:
    """Put `data` in the place of `old` in one step, so that the name always has one or the other, whole."""
    folder, name = location.folder, location.name
    if old:
        mode = old.info.st_mode & 0o777
    unnamed = folder.open_unnamed(mode)
    descriptor = folder.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode) if unnamed is None else unnamed
    try:
        try:
            write_all(descriptor, data)
            if old:
                folder.copy_attributes(name, old.info, descriptor)
            flush_to_disk(descriptor)
            if unnamed is not None and old:
                # The same name each time, so that one left by a kill just before the rename goes with the next try.
                temporary = temporary_name(hashlib.sha256(os.fsencode(name)).hexdigest()[:16])
                if folder.lstat(temporary):
                    folder.remove(temporary)
                folder.link_unnamed(descriptor, temporary)
            elif unnamed is not None:
                folder.link_unnamed(descriptor, name)
        finally:
            os.close(descriptor)
        if old:
            _require_unchanged(location, old, folder.lstat(name))
            folder.replace(temporary, name)
        elif unnamed is None:
            folder.move(temporary, folder, name)
    except BaseException as error:
        with contextlib.suppress(OSError):
            folder.remove(temporary)
        if isinstance(error, FileExistsError):
            raise _changed_meanwhile(location) from None
        raise
    if stored := folder.lstat(name):
        return stored
    raise FileNotFoundError(errno.ENOENT, "")


def can_change_end(old: LoadedFile, data: bytes) -> bool:
    """Whether `data` is `old` cut short, or with so little added that a kill does not tear the one write."""
    if old.info.st_nlink > 1 or len(data) - len(old.data) > _APPEND_IN_PLACE_BYTES:
        return False
    return data.startswith(old.data) or old.data.startswith(data)


def change_end(location: Location, old: LoadedFile, data: bytes) -> os.stat_result:
    """In place, which keeps a log's other writers attached."""
    # On Windows, a file that is open to append cannot be cut.
    descriptor = location.folder.open(location.name, os.O_WRONLY | (0 if len(data) < len(old.data) else os.O_APPEND))
    try:
        before = os.fstat(descriptor)
        if len(data) < len(old.data):
            _require_unchanged(location, old, before)
            os.ftruncate(descriptor, len(data))
        else:
            _append(descriptor, memoryview(data)[len(old.data) :])
        flush_to_disk(descriptor)
        return os.fstat(descriptor)
    finally:
        os.close(descriptor)


def _append(descriptor: int, data: memoryview) -> None:
    written = os.write(descriptor, data)
    if written < len(data):
        os.ftruncate(descriptor, os.lseek(descriptor, 0, os.SEEK_CUR) - written)
        raise OSError(errno.ENOSPC, "")


def _require_unchanged(location: Location, old: LoadedFile, now: os.stat_result | None) -> None:
    then = old.info
    if not now or (now.st_ino, now.st_size, now.st_mtime_ns) != (then.st_ino, len(old.data), then.st_mtime_ns):
        raise _changed_meanwhile(location)


def _changed_meanwhile(location: Location) -> ToolError:
    return ToolError(
        f"Another program changed {location.shown} during this call, so it was left as it is. Read it and try again."
    )
