"""Writing one regular file so that a kill or a power cut leaves its old or its new content, whole."""

import contextlib
import errno
import hashlib
import os
from collections.abc import Iterable

from tools.base.durability import flush_to_disk
from tools.base.errors import ToolError
from tools.base.limits import KIB
from tools.base.wording import temporary_name
from tools.workspace.changes.history import pages
from tools.workspace.changes.history.versions import Version, identity_of, version_of
from tools.workspace.contents.files import LoadedFile
from tools.workspace.paths.resolution import Location

_APPEND_IN_PLACE_BYTES = 64 * KIB


def write_all(descriptor: int, data: bytes | memoryview) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(descriptor, rest) :]


def _write_with_holes(descriptor: int, data: bytes) -> None:
    """At the end of a new file. Pages of zeros are passed over, so that they take no room."""
    if bytes(pages.PAGE_BYTES) not in data:
        write_all(descriptor, data)
        return
    offset = os.lseek(descriptor, 0, os.SEEK_CUR)
    for start, end in pages.differing(data):
        os.lseek(descriptor, offset + start, os.SEEK_SET)
        write_all(descriptor, memoryview(data)[start:end])
    os.ftruncate(descriptor, os.lseek(descriptor, offset + len(data), os.SEEK_SET))


def store(location: Location, old: LoadedFile | None, data: bytes, temporary: str, mode: int = 0o666) -> None:
    """For a file that is in no workspace, and so has no history."""
    store_chunks(location, old and version_of(old.info), [data], temporary, mode)


def store_chunks(
    location: Location,
    old: Version | None,
    chunks: Iterable[bytes],
    temporary: str,
    mode: int,
    *,
    flush: bool = True,
    sparse: bool = False,
) -> None:
    """Put `chunks` in the place of `old` in one step, so that the name always has one or the other, whole."""
    folder, name = location.folder, location.name
    if old:
        mode = old.mode & 0o777
    unnamed = folder.open_unnamed(mode)
    descriptor = folder.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode) if unnamed is None else unnamed
    try:
        try:
            for chunk in chunks:
                (_write_with_holes if sparse else write_all)(descriptor, chunk)
            if old:
                folder.copy_attributes(name, require_unchanged(location, old, folder.lstat(name)), descriptor)
            if flush:
                flush_to_disk(descriptor)
            if unnamed is not None and old:
                temporary = linking_name(name)
                if folder.lstat(temporary):
                    folder.remove(temporary)
                folder.link_unnamed(descriptor, temporary)
            elif unnamed is not None:
                folder.link_unnamed(descriptor, name)
        finally:
            os.close(descriptor)
        if old:
            require_unchanged(location, old, folder.lstat(name))
            folder.replace(temporary, name)
        elif unnamed is None:
            folder.move(temporary, folder, name)
    except BaseException as error:
        with contextlib.suppress(OSError):
            folder.remove(temporary)
        if isinstance(error, FileExistsError):
            raise _changed_meanwhile(location) from None
        raise


def linking_name(name: str) -> str:
    """The same name each time, so that one left by a kill just before the rename goes with the next try."""
    return temporary_name(hashlib.sha256(os.fsencode(name)).hexdigest()[:16])


def can_change_end(info: os.stat_result, old: bytes, new: bytes) -> bool:
    """Whether `new` is `old` cut short, or with so little added that a kill does not tear the one write."""
    if info.st_nlink > 1 or len(new) - len(old) > _APPEND_IN_PLACE_BYTES:
        return False
    return new.startswith(old) or old.startswith(new)


def change_end(location: Location, old: Version, data: bytes) -> None:
    """In place, which keeps a log's other writers attached."""
    # On Windows, a file that is open to append cannot be cut.
    descriptor = location.folder.open(location.name, os.O_WRONLY | (0 if len(data) < old.size else os.O_APPEND))
    try:
        if len(data) < old.size:
            require_unchanged(location, old, os.fstat(descriptor))
            os.ftruncate(descriptor, len(data))
        else:
            _append(descriptor, memoryview(data)[old.size :])
        flush_to_disk(descriptor)
    finally:
        os.close(descriptor)


def _append(descriptor: int, data: memoryview) -> None:
    written = os.write(descriptor, data)
    if written < len(data):
        os.ftruncate(descriptor, os.lseek(descriptor, 0, os.SEEK_CUR) - written)
        raise OSError(errno.ENOSPC, "")


def require_unchanged(location: Location, old: Version, now: os.stat_result | None) -> os.stat_result:
    if not now or identity_of(now) != old.identity:
        raise _changed_meanwhile(location)
    return now


def _changed_meanwhile(location: Location) -> ToolError:
    return ToolError(
        f"Another program changed {location.shown} during this call, so it was left as it is. Read it and try again."
    )
