"""The record of the protected and denied files that commands wrote. Any other such file is the user's.

The keeper appends to it before a command gets hold of the file, and the server reads it. It is a file, so that it
outlives both. A file is known by its inode and birth time, which no rename changes, and by a digest of its content,
so that it becomes the user's as soon as they save it.
"""

import contextlib
import ctypes
import errno
import hashlib
import itertools
import json
import os
import stat
import struct
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

from tools.shell.runner import kernel
from tools.shell.runner.paths import parent_of

if sys.platform == "win32":
    raise ImportError("not for Windows")

FORMAT = 1
HELD = ".held"
# Nothing obeys a file with such a name, wherever it lies.
INERT_ENDINGS = (HELD, ".sample")
# The digest of a file that is still open for writing, or that cannot be read.
ANY_CONTENT = "*"

_HASHED_BYTES = 1024 * 1024
_AT_EMPTY_PATH, _STATX_BTIME = 0x1000, 0x800


class Version(NamedTuple):
    file: str
    digest: str

    def matches(self, digest: str | None) -> bool:
        return digest is not None and (digest == self.digest or ANY_CONTENT in (digest, self.digest))


class Entry(NamedTuple):
    """What the journal says of one file."""

    digest: str
    # Where it was written.
    path: str
    is_denied: bool
    # The server has reviewed it, and let it stay.
    is_harmless: bool = False


def apply(entries: dict[str, Entry], record: list[Any]) -> None:
    match record:
        case ["wrote", file, *fields]:
            entries.pop(file, None)
            entries[file] = Entry(*fields)
        case ["harmless", file, digest] if file in entries and entries[file].digest == digest:
            entries[file] = entries[file]._replace(is_harmless=True)
        case ["released" | "held", file, *_]:
            entries.pop(file, None)


def append(journal: int, *record: object) -> None:
    # The leading line break keeps this record whole after one that a full disk cut short.
    line = f"\n{json.dumps(record)}\n".encode()
    if os.write(journal, line) != len(line):
        raise OSError(errno.ENOSPC, "the state folder's disk is full")


def records(data: bytes) -> Iterator[list[Any]]:
    for line in filter(None, data.splitlines()):
        with contextlib.suppress(ValueError):
            yield json.loads(line)


@contextlib.contextmanager
def place_of(name: str, folder: int) -> Iterator[int]:
    if sys.platform != "linux":
        raise NotImplementedError("only for Linux")
    place = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder)
    try:
        yield place
    finally:
        os.close(place)


def identity(place: int) -> str:
    found = ctypes.create_string_buffer(256)
    kernel.call("statx", place, "", _AT_EMPTY_PATH, _STATX_BTIME, found)
    (inode,), born = struct.unpack_from("Q", found, 32), struct.unpack_from("qI", found, 80)
    return f"{inode}:{born[0]}.{born[1]}"


def digest_of(data: bytes, size: int) -> str:
    return f"{hashlib.sha256(data[:_HASHED_BYTES]).hexdigest()[:32]}:{size}"


def version_of(place: int) -> Version:
    found = os.fstat(place)
    digest = ""
    if stat.S_ISLNK(found.st_mode):
        digest = "link:" + digest_of(os.readlink(b"", dir_fd=place), 0)
    elif stat.S_ISREG(found.st_mode):
        try:
            with open(f"/proc/self/fd/{place}", "rb") as file:
                digest = digest_of(file.read(_HASHED_BYTES), found.st_size)
        except PermissionError:
            digest = ANY_CONTENT
    return Version(identity(place), digest)


def version_at(path: str) -> Version | None:
    try:
        with parent_of(path) as (folder, name), place_of(name, folder) as place:
            return version_of(place)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return None


def hold(path: str, file: str) -> str:
    """Rename a planted file to something that nothing obeys. Returns that name, or "" if another file is there now."""
    with parent_of(path) as (folder, last):

        def is_it(name: str) -> bool:
            with place_of(name, folder) as place:
                return identity(place) == file

        if not is_it(last):
            return ""
        names = (f"{last}{f'.{count}' if count > 1 else ''}{HELD}" for count in itertools.count(1))
        held = next(name for name in names if not os.access(name, os.F_OK, dir_fd=folder, follow_symlinks=False))
        # A folder made read-only must not shield what was put in it.
        holder = f"/proc/self/fd/{folder}"
        if not os.access(holder, os.W_OK):
            os.chmod(holder, os.stat(holder).st_mode | 0o700)
        os.rename(last, held, src_dir_fd=folder, dst_dir_fd=folder)
        if is_it(held):
            return held
        # The user saved the file between the check and the rename.
        os.rename(held, last, src_dir_fd=folder, dst_dir_fd=folder)
        return ""
