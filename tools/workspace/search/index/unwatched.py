"""The two kinds of write that a watch on a file's folder does not report. Linux only.

One goes through a hard link in another folder, and the other through a memory mapping, until its file is closed.
"""

import contextlib
import ctypes
import os
import re
import struct
from pathlib import Path

_INIT_FLAGS = 0x1 | 0x2 | 0x200  # FAN_CLOEXEC, FAN_NONBLOCK, FAN_REPORT_FID
_ADD_WITHOUT_FOLLOWING, _FLUSH = 0x1 | 0x4, 0x80
_CHANGES = 0x2 | 0x4 | 0x8  # FAN_MODIFY, FAN_ATTRIB (which a new link raises), FAN_CLOSE_WRITE
_OVERFLOW = 0x4000
_AT_FDCWD, _AT_HANDLE_FID = -100, 0x200
_MAX_HANDLE_BYTES = 128
# An event's length and mask. Its file's handle comes after the rest of it, a record's header and the disk's id.
_EVENT = struct.Struct("I4xQ")
_HANDLE_AT = 24 + 4 + 8
_HANDLE = struct.Struct("Ii")
_READ_BYTES = 65536
# Each mark holds about 1 KB of the kernel's memory.
_MAX_MARKS = 100_000

_SHARED_MAPPING = re.compile(rb"s [0-9a-f]+ [0-9a-f]+:[0-9a-f]+ (\d+) ")
# In fdinfo. The last octal digit of the flags is 2 for a file that is open for both reading and writing.
_MAPPABLE = re.compile(rb"flags:\t\d*2\n.*?ino:\t(\d+)", re.DOTALL)


class Marks:
    """A watch on each file itself, whatever name it is reached by.

    It uses fanotify, whose limit is apart from that of inotify, which the user's editor needs. Linux 5.13 opened it
    to all users. Where it is refused, as in a default Docker container, `budget` is zero.
    """

    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None, use_errno=True)
        self._descriptor, self.budget = -1, 0
        with contextlib.suppress(OSError, AttributeError):
            limit = int(Path("/proc/sys/fs/fanotify/max_user_marks").read_text())
            arguments = ctypes.c_int, ctypes.c_uint, ctypes.c_uint64, ctypes.c_int, ctypes.c_char_p
            self._libc.fanotify_mark.argtypes = arguments
            self._descriptor = self._libc.fanotify_init(_INIT_FLAGS, os.O_RDONLY)
            # `Mappings` needs this line, which came with Linux 5.14.
            if self._descriptor >= 0 and b"\nino:" in _read(f"/proc/self/fdinfo/{self._descriptor}"):
                self.budget = min(limit // 4, _MAX_MARKS)
        self._handle, self._mount = ctypes.create_string_buffer(_HANDLE.size + _MAX_HANDLE_BYTES), ctypes.c_int()

    def add(self, path: str) -> int | None:
        """The key under which `take` reports this file. None if it cannot be watched."""
        name = os.fsencode(path)
        if self._libc.fanotify_mark(self._descriptor, _ADD_WITHOUT_FOLLOWING, _CHANGES, _AT_FDCWD, name):
            return None
        # Kernels before 6.5 refuse the flag, and give the same handle without it.
        for flags in (_AT_HANDLE_FID, 0):
            _HANDLE.pack_into(self._handle, 0, _MAX_HANDLE_BYTES, 0)
            if not self._libc.name_to_handle_at(_AT_FDCWD, name, self._handle, ctypes.byref(self._mount), flags):
                return _key(self._handle.raw, 0)
        return None

    def take(self) -> set[int] | None:
        """The keys of the files that have changed since the last call. None if events were lost."""
        keys, is_lost = set(), False
        while self.budget:
            try:
                data = os.read(self._descriptor, _READ_BYTES)
            except BlockingIOError:
                break
            at = 0
            while at < len(data):
                size, mask = _EVENT.unpack_from(data, at)
                if mask & _OVERFLOW or size <= _HANDLE_AT:
                    is_lost = True
                else:
                    keys.add(_key(data, at + _HANDLE_AT))
                at += size
            # A read that left room emptied the queue. Reading on would never end beside a busy writer.
            if len(data) < _READ_BYTES - 512:
                break
        return None if is_lost else keys

    def clear(self) -> None:
        if self.budget:
            self._libc.fanotify_mark(self._descriptor, _FLUSH, 0, _AT_FDCWD, None)

    def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
        self._descriptor, self.budget = -1, 0


def _key(data: bytes, at: int) -> int:
    size, _ = _HANDLE.unpack_from(data, at)
    return hash(data[at : at + _HANDLE.size + size])


class Mappings:
    """Which files processes may have written through memory. Other users' are hidden, and reported once closed."""

    def __init__(self) -> None:
        self._known: dict[str, tuple[tuple[bytes, ...], frozenset[int]]] = {}

    def inodes(self) -> set[int]:
        """Read-only mappings count too, since they can be made writable."""
        known = {}
        for process in filter(str.isdigit, os.listdir("/proc")):
            with contextlib.suppress(OSError, IndexError):
                fields = _read(f"/proc/{process}/stat").rpartition(b")")[2].split()
                # Its page faults and start time. The first write through a new mapping is a fault, so a process
                # with no new fault need not be looked into again.
                version = fields[7], fields[9], fields[19]
                before = self._known.get(process)
                known[process] = before if before and before[0] == version else (version, _mapped_by(process))
        self._known = known
        return {inode for _, inodes in known.values() for inode in inodes}


def _mapped_by(process: str) -> frozenset[int]:
    try:
        inodes = _SHARED_MAPPING.findall(_read(f"/proc/{process}/maps"))
        # A mapping that has ended raises no event either, for as long as its file stays open.
        for descriptor in os.listdir(f"/proc/{process}/fd"):
            with contextlib.suppress(FileNotFoundError):
                if os.readlink(f"/proc/{process}/fd/{descriptor}").startswith("/"):
                    inodes += _MAPPABLE.findall(_read(f"/proc/{process}/fdinfo/{descriptor}"))
    except PermissionError:
        return frozenset()
    return frozenset(map(int, inodes))


def _read(path: str) -> bytes:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return b"".join(iter(lambda: os.read(descriptor, _READ_BYTES), b""))
    finally:
        os.close(descriptor)
