"""File contents by digest: small ones compressed in the database, and large ones as files beside it."""

import contextlib
import hashlib
import os
import sqlite3
import sys
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import NamedTuple

from tools.base.errors import ToolError, cause_of
from tools.base.limits import KIB, MIB
from tools.base.state import make_private
from tools.workspace.changes.history.database import SMALL_BYTES, Database, HistoryError
from tools.workspace.changes.history.versions import DIGEST_BYTES, digest_of

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_LEVEL = -1
_COMPARE_BYTES = 16 * KIB
# The most deltas in a row, each of which costs a copy of the file when it is read.
_MAX_DEPTH = 16
_FICLONE = 0x40049409


class DamagedError(ToolError):
    """A saved content is missing, or is not what was saved."""


class Staged(NamedTuple):
    """A content that is ready for `Contents.add`. Making it needs no lock on the database."""

    digest: bytes
    # Compressed. None for a large one, which waits in `file`.
    data: bytes | None = None
    file: Path | None = None
    base: bytes | None = None
    head: int = 0
    tail: int = 0
    # The whole content, where it was found saved already. A sweep may have dropped it since.
    spare: bytes | None = None

    def chunks(self) -> Iterator[bytes]:
        """Not for one with a `base` or a `spare`."""
        if self.file:
            with open(self.file, "rb") as file:
                yield from iter(lambda: file.read(MIB), b"")
        else:
            yield zstd.decompress(self.data or b"")

    def discard(self) -> None:
        if self.file:
            self.file.unlink(missing_ok=True)


class Contents:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.folder = database.folder / "large"
        # Setting one up costs more than compressing a small file. It has a lock of its own.
        self._compressor = zstd.ZstdCompressor(_LEVEL)

    def _compress(self, data: bytes) -> bytes:
        return self._compressor.compress(data, zstd.ZstdCompressor.FLUSH_FRAME)

    def has(self, digest: bytes | None) -> bool:
        return bool(self._database.value("SELECT 1 FROM contents WHERE digest = ?", digest))

    def stage(self, data: bytes, digest: bytes | None = None) -> Staged:
        digest = digest or digest_of(data)
        if len(data) <= SMALL_BYTES:
            return Staged(digest, self._compress(data))
        with self._new_file() as file, open(file, "xb", opener=_private) as copy:
            copy.write(data)
        return Staged(digest, file=file)

    def stage_unless_saved(self, data: bytes, digest: bytes) -> Staged:
        return Staged(digest, spare=data) if self.has(digest) else self.stage(data, digest)

    def stage_edit(self, data: bytes, digest: bytes, old: bytes, old_digest: bytes) -> Staged:
        """As `stage`, but a small edit of a large file takes little room. Add the old content first."""
        head, tail = _shared_ends(old, data)
        middle = data[head : len(data) - tail]
        depth = self._database.value("SELECT depth FROM contents WHERE digest = ?", old_digest) if head or tail else 0
        if len(middle) >= min(len(data) // 2, SMALL_BYTES) or (depth or 0) >= _MAX_DEPTH:
            return self.stage(data, digest)
        return Staged(digest, self._compress(middle), None, old_digest, head, tail)

    def stage_file(self, descriptor: int, size: int, check: Callable[[], None] = lambda: None) -> Staged:
        """Copy the first `size` bytes of an open file. `check` may raise, to stop a long copy."""
        if size <= SMALL_BYTES:
            return self.stage(read_start(descriptor, size))
        with self._new_file() as file:
            if _clone(descriptor, file):
                os.truncate(file, size)
                with open(file, "rb") as clone:
                    return Staged(digest_of_file(clone.fileno(), size, check), file=file)
            hasher = hashlib.sha256()
            with open(file, "xb", opener=_private) as copy:
                for chunk in _chunks(descriptor, size, check):
                    hasher.update(chunk)
                    copy.write(chunk)
        return Staged(hasher.digest()[:DIGEST_BYTES], file=file)

    def add(self, staged: Staged) -> None:
        """Until something refers to the content, a sweep takes it for garbage."""
        with self._database.writing() as sql:
            self.add_in(sql, staged)

    def add_in(self, sql: sqlite3.Connection, staged: Staged) -> None:
        if staged.spare is not None:
            if self.has(staged.digest):
                return
            staged = self.stage(staged.spare, staged.digest)
        depth = 0
        if staged.base:
            (depth,) = sql.execute("SELECT depth + 1 FROM contents WHERE digest = ?", (staged.base,)).fetchone()
        stored = staged.file.stat().st_size if staged.file else len(staged.data or b"")
        row = (staged.digest, stored, staged.base, staged.head, staged.tail, depth, staged.data)
        is_new = sql.execute("INSERT OR IGNORE INTO contents VALUES (?, ?, ?, ?, ?, ?, ?)", row).rowcount
        if staged.file and is_new:
            os.replace(staged.file, self.folder / staged.digest.hex())
            sql.execute("UPDATE settings SET value = value + ? WHERE name = 'large'", (stored,))
        staged.discard()

    def read(self, digest: bytes) -> bytes:
        return b"".join(self.chunks(digest))

    def chunks(self, digest: bytes) -> Iterator[bytes]:
        """Raises DamagedError, at the latest after the last chunk."""
        hasher = hashlib.sha256()
        for chunk in self.unchecked_chunks(digest):
            hasher.update(chunk)
            yield chunk
        if hasher.digest()[:DIGEST_BYTES] != digest:
            raise DamagedError("its saved copy is damaged")

    def unchecked_chunks(self, digest: bytes) -> Generator[bytes, None, None]:
        found = self._database.rows("SELECT base, head, tail, data FROM contents WHERE digest = ?", digest)
        if not found:
            raise DamagedError("its content was not kept")
        base, head, tail, data = found[0]
        try:
            if data is None:
                with open(self.folder / digest.hex(), "rb") as file:
                    yield from iter(lambda: file.read(MIB), b"")
            elif base:
                yield splice(b"".join(self.unchecked_chunks(base)), head, zstd.decompress(data), tail)
            else:
                yield zstd.decompress(data)
        except (FileNotFoundError, zstd.ZstdError):
            raise DamagedError("its saved copy is damaged") from None

    @contextlib.contextmanager
    def _new_file(self) -> Iterator[Path]:
        # A sweep removes it if its owner is dead.
        file = self.folder / f"{self._database.owner}-{os.urandom(6).hex()}"
        try:
            make_private(self.folder)
            yield file
        except BaseException as error:
            with contextlib.suppress(OSError):
                file.unlink()
            if isinstance(error, OSError):
                raise HistoryError(self._database.folder, cause_of(error)) from error
            raise


def splice(base: bytes, head: int, middle: bytes, tail: int) -> bytes:
    view = memoryview(base)
    return b"".join([view[:head], middle, view[len(base) - tail :]])


def read_start(descriptor: int, size: int) -> bytes:
    data = os.read(descriptor, size)
    return data if len(data) == size else data + b"".join(_chunks(descriptor, size - len(data), lambda: None))


def digest_of_file(descriptor: int, size: int, check: Callable[[], None] = lambda: None) -> bytes:
    """Of the next `size` bytes."""
    hasher = hashlib.sha256()
    for chunk in _chunks(descriptor, size, check):
        hasher.update(chunk)
    return hasher.digest()[:DIGEST_BYTES]


def _chunks(descriptor: int, size: int, check: Callable[[], None]) -> Iterator[bytes]:
    while size and (chunk := os.read(descriptor, min(size, MIB))):
        check()
        size -= len(chunk)
        yield chunk


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _clone(descriptor: int, file: Path) -> bool:
    """On APFS, btrfs and XFS, a copy can share the original's blocks."""
    if sys.platform == "linux":
        import fcntl

        with contextlib.suppress(OSError), open(file, "xb", opener=_private) as clone:
            fcntl.ioctl(clone, _FICLONE, descriptor)
            return True
    elif sys.platform == "darwin":
        import ctypes

        current_folder = -2
        if ctypes.CDLL(None).fclonefileat(descriptor, current_folder, os.fsencode(file), 0) == 0:
            # A clone has the original's flags and mode, which might keep us from removing it.
            os.chflags(file, 0)
            file.chmod(0o600)
            return True
    file.unlink(missing_ok=True)
    return False


def _shared_ends(old: bytes, new: bytes) -> tuple[int, int]:
    """Roughly how much the two share at each end."""
    step, room = _COMPARE_BYTES, min(len(old), len(new))
    head = tail = 0
    while head + step <= room and old[head : head + step] == new[head : head + step]:
        head += step
    while head + tail + step <= room and old[-tail - step : len(old) - tail] == new[-tail - step : len(new) - tail]:
        tail += step
    return head, tail
