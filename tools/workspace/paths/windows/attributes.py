"""Carrying over to a file's replacement all that Windows keeps beside the content."""

import contextlib
import errno
import os
import shutil
import stat
import struct
import sys
from collections.abc import Iterator

from tools.workspace.paths.windows import kernel

if sys.platform != "win32":
    raise ImportError("only for Windows")

_KEPT = stat.FILE_ATTRIBUTE_HIDDEN | stat.FILE_ATTRIBUTE_SYSTEM | stat.FILE_ATTRIBUTE_NOT_CONTENT_INDEXED
_OWNER, _GROUP, _ACL = 1, 2, 4
_STILL_INHERIT, _INHERITS = 0x100, 0x400
# Creation time, three other times that stay as they are when zero, and attributes.
_BASICS = struct.Struct("<q24xI4x")
_STREAM = struct.Struct("<II16x")


def copy_attributes(source: int, target: int) -> None:
    """As far as the disk and the user's rights allow. `target` is open to write data and attributes."""
    created, attributes = _BASICS.unpack(kernel.query(source, kernel.BASICS, _BASICS.size))
    if attributes & ~os.fstat(target).st_file_attributes & stat.FILE_ATTRIBUTE_ENCRYPTED:
        raise OSError(errno.ENOTSUP, "it is encrypted and its folder is not, so a new version would be unencrypted")
    # One of these is the mark of a downloaded file, which Windows needs in order to warn of it.
    with contextlib.suppress(OSError):
        for stream in _named_streams(source):
            with (
                open(kernel.open_at(source, stream, kernel.READ_DATA), "rb") as old,
                open(kernel.create_at(target, stream, kernel.WRITE_DATA, 0), "wb") as new,
            ):
                shutil.copyfileobj(old, new)
    with contextlib.suppress(OSError):
        kernel.update(target, kernel.BASICS, _BASICS.pack(created, attributes & _KEPT | stat.FILE_ATTRIBUTE_ARCHIVE))
    for parts, right in ((_OWNER | _GROUP, kernel.WRITE_OWNER), (_ACL, kernel.WRITE_ACL)):
        with contextlib.suppress(OSError), kernel.closing(kernel.open_at(target, "", right)) as changeable:
            kernel.set_security(changeable, parts, _security_of(source, parts))


def _security_of(descriptor: int, parts: int) -> bytes:
    with kernel.closing(kernel.open_at(descriptor, "", kernel.READ_SECURITY)) as readable:
        security = bytearray(kernel.security(readable, parts))
    (control,) = struct.unpack_from("<H", security, 2)
    if control & _INHERITS:
        struct.pack_into("<H", security, 2, control | _STILL_INHERIT)
    return bytes(security)


def _named_streams(descriptor: int) -> Iterator[str]:
    data = kernel.query(descriptor, kernel.STREAMS)
    while data:
        step, length = _STREAM.unpack_from(data)
        name = kernel.decode(data[_STREAM.size : _STREAM.size + length])
        if name != "::$DATA":
            yield name
        data = data[step:] if step else b""
