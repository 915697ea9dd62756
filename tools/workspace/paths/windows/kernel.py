"""Windows' native file calls, on descriptors. Unlike those of Win32, they take names relative to an open folder."""

import contextlib
import ctypes
import errno
import os
import struct
import sys
from collections.abc import Iterator
from ctypes import wintypes

if sys.platform != "win32":
    raise ImportError("only for Windows")

import msvcrt

# Access rights. For a folder, the first three are the rights to list it, to add a file and to add a folder.
READ_DATA, WRITE_DATA, APPEND_DATA = 0x1, 0x2, 0x4
TRAVERSE, WRITE_ATTRIBUTES = 0x20, 0x100
DELETE, READ_SECURITY, WRITE_ACL, WRITE_OWNER = 0x10000, 0x20000, 0x40000, 0x80000
_READ_ATTRIBUTES, _SYNCHRONIZE = 0x80, 0x100000

# Options of an open.
AS_FOLDER, AS_FILE = 0x1, 0x40
_BLOCKING, _NO_FOLLOW = 0x20, 0x200000
_OPEN, _CREATE = 1, 2
_SHARE_ALL = 7
_IGNORE_CASE = 0x40

# Classes of information.
_ENTRIES, BASICS, _RENAME, _DISPOSITION, STREAMS, _TAG, _RENAME_EX = 2, 4, 10, 13, 22, 35, 65
_REPLACE, _EVEN_IF_OPEN = 1, 2
_GET_REPARSE_POINT = 0x900A8

_REPARSE_POINT = 0x400
_NO_MORE_FILES, _NO_SUCH_FILE = 0x80000006, 0xC000000F
# Win32's codes for these would all come out as "permission denied" or "invalid argument".
_ERRNOS = {
    0xC0000043: errno.EBUSY,  # SHARING_VIOLATION
    0xC0000056: errno.ENOENT,  # DELETE_PENDING
    0xC00000A2: errno.EROFS,  # MEDIA_WRITE_PROTECTED
    0xC00000BA: errno.EISDIR,  # FILE_IS_A_DIRECTORY
}
_BUFFER_BYTES = 65536
_LONGEST_NAME_BYTES = 2 * 255
_ENTRY = struct.Struct("<I52xIII")

_ntdll = ctypes.WinDLL("ntdll")


class _Name(ctypes.Structure):
    _fields_ = (("length", wintypes.USHORT), ("room", wintypes.USHORT), ("text", ctypes.c_char_p))


class _Target(ctypes.Structure):
    _fields_ = (
        ("size", wintypes.ULONG),
        ("folder", wintypes.HANDLE),
        ("name", ctypes.POINTER(_Name)),
        ("flags", wintypes.ULONG),
        ("security", wintypes.LPVOID),
        ("quality", wintypes.LPVOID),
    )


class _Outcome(ctypes.Structure):
    _fields_ = (("status", wintypes.LPVOID), ("size", ctypes.c_size_t))


def open_at(folder: int | None, name: str, access: int = 0, options: int = 0, *, follow: bool = False) -> int:
    """An empty name opens `folder` itself again, and that may also be a file."""
    return _open(folder, name, access, options | (0 if follow else _NO_FOLLOW), _OPEN, _SHARE_ALL)


def create_at(folder: int, name: str, access: int, options: int) -> int:
    """Until it is closed, nobody else can read or write a new file."""
    return _open(folder, name, access, options | _NO_FOLLOW, _CREATE, _SHARE_ALL if options & AS_FOLDER else 0)


@contextlib.contextmanager
def closing(descriptor: int) -> Iterator[int]:
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def reparse_tag(descriptor: int) -> int:
    """What kind of link or placeholder it is. 0 for none."""
    attributes, tag = struct.unpack_from("II", query(descriptor, _TAG, 8))
    return int(tag) if attributes & _REPARSE_POINT else 0


def reparse_data(descriptor: int) -> bytes:
    buffer, outcome = ctypes.create_string_buffer(_BUFFER_BYTES // 4), _Outcome()
    arguments = (ctypes.byref(outcome), _GET_REPARSE_POINT, None, 0, buffer, len(buffer))
    _check(_ntdll.NtFsControlFile(_handle(descriptor), None, None, None, *arguments))
    return buffer.raw[: outcome.size]


def list_folder(descriptor: int, only: str | None = None) -> Iterator[tuple[str, int, int]]:
    """The name, attributes and reparse tag of each entry, or of those whose long or short name is `only`."""
    buffer, outcome = ctypes.create_string_buffer(_BUFFER_BYTES // (32 if only else 1)), _Outcome()
    mask = ctypes.byref(_name(only)) if only else None
    while True:
        arguments = (ctypes.byref(outcome), buffer, len(buffer), _ENTRIES, False, mask, False)
        status = _ntdll.NtQueryDirectoryFile(_handle(descriptor), None, None, None, *arguments)
        if status & 0xFFFFFFFF in (_NO_MORE_FILES, _NO_SUCH_FILE):
            return
        _check(status)
        data, at, step = buffer.raw, 0, True
        while step:
            step, attributes, length, tag = _ENTRY.unpack_from(data, at)
            name = decode(data[at + _ENTRY.size : at + _ENTRY.size + length])
            if name not in (".", ".."):
                yield name, attributes, tag if attributes & _REPARSE_POINT else 0
            at += step


def rename(descriptor: int, folder: int, name: str, *, replace: bool) -> None:
    text = _encode(name)

    def request(flags: int) -> bytes:
        return struct.pack("IPI", flags, msvcrt.get_osfhandle(folder), len(text)) + text + bytes(4)

    if replace:
        # Only NTFS can replace a file that others have open, and only if they allow it.
        with contextlib.suppress(OSError):
            return update(descriptor, _RENAME_EX, request(_REPLACE | _EVEN_IF_OPEN))
    return update(descriptor, _RENAME, request(_REPLACE if replace else 0))


def delete_on_close(descriptor: int) -> None:
    update(descriptor, _DISPOSITION, b"\1")


def query(descriptor: int, kind: int, size: int = _BUFFER_BYTES) -> bytes:
    buffer, outcome = ctypes.create_string_buffer(size), _Outcome()
    _check(_ntdll.NtQueryInformationFile(_handle(descriptor), ctypes.byref(outcome), buffer, size, kind))
    return buffer.raw[: outcome.size]


def update(descriptor: int, kind: int, data: bytes) -> None:
    buffer = ctypes.create_string_buffer(data)
    _check(_ntdll.NtSetInformationFile(_handle(descriptor), ctypes.byref(_Outcome()), buffer, len(data), kind))


def security(descriptor: int, parts: int) -> bytes:
    buffer, size = ctypes.create_string_buffer(_BUFFER_BYTES + 1024), wintypes.ULONG()
    _check(_ntdll.NtQuerySecurityObject(_handle(descriptor), parts, buffer, len(buffer), ctypes.byref(size)))
    return buffer.raw[: size.value]


def set_security(descriptor: int, parts: int, data: bytes) -> None:
    _check(_ntdll.NtSetSecurityObject(_handle(descriptor), parts, ctypes.create_string_buffer(data)))


def decode(name: bytes) -> str:
    return name.decode("utf-16-le", "surrogatepass")


def _encode(name: str) -> bytes:
    text = name.encode("utf-16-le", "surrogatepass")
    if len(text) > _LONGEST_NAME_BYTES and "\\" not in name and ":" not in name:
        raise OSError(errno.ENAMETOOLONG, os.strerror(errno.ENAMETOOLONG))
    return text


def _name(name: str) -> _Name:
    text = _encode(name)
    return _Name(len(text), len(text), text)


def _handle(descriptor: int) -> wintypes.HANDLE:
    return wintypes.HANDLE(msvcrt.get_osfhandle(descriptor))


def _open(folder: int | None, name: str, access: int, options: int, disposition: int, share: int) -> int:
    start = None if folder is None else _handle(folder)
    target = _Target(ctypes.sizeof(_Target), start, ctypes.pointer(_name(name)), _IGNORE_CASE)
    handle, access = wintypes.HANDLE(), access | _READ_ATTRIBUTES | _SYNCHRONIZE
    where = (ctypes.byref(handle), access, ctypes.byref(target), ctypes.byref(_Outcome()))
    _check(_ntdll.NtCreateFile(*where, None, 0, share, disposition, options | _BLOCKING, None, 0))
    try:
        return msvcrt.open_osfhandle(handle.value or 0, os.O_NOINHERIT)
    except OSError:
        _ntdll.NtClose(handle)
        raise


def _check(status: int) -> None:
    if status >= 0:
        return
    if code := _ERRNOS.get(status & 0xFFFFFFFF):
        raise OSError(code, os.strerror(code))
    raise ctypes.WinError(_ntdll.RtlNtStatusToDosError(status))
