"""File contents by digest. Small ones are compressed, and kept in the database or, if many come at once, in a pack
beside it. Each large one is a file of its own."""

import contextlib
import functools
import hashlib
import itertools
import os
import sqlite3
import sys
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import NamedTuple

from tools.base.durability import flush_to_disk
from tools.base.errors import ToolError, cause_of
from tools.base.limits import KIB, MIB
from tools.base.state import make_private
from tools.workspace.changes.history.database import SMALL_BYTES, Database, HistoryError
from tools.workspace.changes.history.versions import digest_of, finish

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_LEVEL = -3
_COMPARE_BYTES = 16 * KIB
# The most deltas in a row, each of which costs a copy of the file when it is read.
_MAX_DEPTH = 16
_FICLONE = 0x40049409
# The least that is worth a pack.
_PACK_BYTES, _PACK_CONTENTS = 512 * KIB, 4
_LEAST_LIVE_SHARE = 0.75

_HAS = "SELECT 1 FROM contents WHERE digest = ?"
_GROW = "UPDATE settings SET value = value + ? WHERE name = 'large'"
_ADD_SMALL = """
INSERT INTO contents VALUES (?1, ?2, ?3, ?4, ?5,
    CASE WHEN ?3 IS NULL THEN 0 ELSE (SELECT depth + 1 FROM contents WHERE digest = ?3) END, ?6, ?7, ?8)
"""
_FILE_NAMES = "SELECT DISTINCT coalesce(pack || '.pack', lower(hex(digest))) FROM contents WHERE data IS NULL"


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

    @functools.cached_property
    def _compressor(self) -> zstd.ZstdCompressor:
        """Setting one up costs more than compressing a small file. It has a lock of its own."""
        return zstd.ZstdCompressor(_LEVEL)

    def _compress(self, data: bytes) -> bytes:
        return self._compressor.compress(data, zstd.ZstdCompressor.FLUSH_FRAME)

    def has(self, digest: bytes | None) -> bool:
        return bool(self._database.value(_HAS, digest))

    def is_intact(self, digest: bytes) -> bool:
        try:
            for _ in self.chunks(digest):
                pass
        except DamagedError:
            return False
        return True

    def replace_damaged(self, staged: Staged) -> None:
        with self._database.writing() as sql:
            sql.execute("DELETE FROM contents WHERE digest = ?", (staged.digest,))
            self.add(staged)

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
        head, tail = shared_ends(old, data)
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
        return Staged(finish(hasher), file=file)

    def add(self, *contents: Staged) -> None:
        """Until something refers to a content, a sweep takes it for garbage. A base comes before its edits."""
        with self._database.writing() as sql:
            small: dict[bytes, Staged] = {}
            for staged in contents:
                if staged.digest in small or sql.execute(_HAS, (staged.digest,)).fetchone():
                    staged.discard()
                    continue
                if staged.spare is not None:
                    staged = self.stage(staged.spare, staged.digest)
                if staged.file:
                    self._add_large(sql, staged.digest, staged.file)
                else:
                    small[staged.digest] = staged
            places = self._pack(sql, [staged.data or b"" for staged in small.values()])
            rows = (
                (one.digest, len(one.data or b""), one.base, one.head, one.tail, *place)
                for one, place in zip(small.values(), places, strict=True)
            )
            sql.executemany(_ADD_SMALL, rows)

    def _add_large(self, sql: sqlite3.Connection, digest: bytes, file: Path) -> None:
        size = file.stat().st_size
        sql.execute("INSERT INTO contents (digest, stored, depth) VALUES (?, ?, 0)", (digest, size))
        os.replace(file, self.folder / digest.hex())
        sql.execute(_GROW, (size,))

    def _pack(self, sql: sqlite3.Connection, pieces: list[bytes]) -> list[tuple[int | None, int, bytes | None]]:
        """The `pack`, `start` and `data` columns of each. In bulk, SQLite's own storage takes four times as long."""
        *starts, size = itertools.accumulate(map(len, pieces), initial=0)
        if size < _PACK_BYTES or len(pieces) < _PACK_CONTENTS:
            return [(None, 0, piece) for piece in pieces]
        number = int.from_bytes(os.urandom(7))
        with self._new_file() as file:
            with open(file, "xb", buffering=MIB, opener=_private) as pack:
                pack.writelines(pieces)
                pack.flush()
                flush_to_disk(pack.fileno())
            os.replace(file, self._pack_file(number))
        sql.execute(_GROW, (size,))
        return [(number, start, None) for start in starts]

    def _pack_file(self, number: int) -> Path:
        return self.folder / f"{number}.pack"

    def tidy(self, *, is_thorough: bool) -> None:
        """Free the room of contents that have lost their rows. Unless `is_thorough`, a little may stay in packs."""
        database = self._database
        for number, live in database.rows("SELECT pack, sum(stored) FROM contents WHERE pack NOT NULL GROUP BY pack"):
            with contextlib.suppress(OSError, HistoryError):
                if live < self._pack_file(number).stat().st_size * (1 if is_thorough else _LEAST_LIVE_SHARE):
                    self._repack(number)
        # Nobody may add a file meanwhile.
        with database.writing() as sql:
            needed, size = {name for (name,) in sql.execute(_FILE_NAMES)}, 0
            for file in self.folder.glob("*"):
                owner, is_staged, _ = file.name.partition("-")
                with contextlib.suppress(OSError):
                    if file.name in needed:
                        size += file.stat().st_size
                    elif not (is_staged and database.is_alive(owner)):
                        file.unlink()
            database.set("large", size)

    def _repack(self, number: int) -> None:
        whole = self._pack_file(number).read_bytes()
        with self._database.writing() as sql:
            rows = sql.execute("SELECT rowid, start, stored FROM contents WHERE pack = ?", (number,)).fetchall()
            places = self._pack(sql, [whole[start : start + size] for _, start, size in rows])
            moves = ((*place, row[0]) for place, row in zip(places, rows, strict=True))
            sql.executemany("UPDATE contents SET pack = ?, start = ?, data = ? WHERE rowid = ?", moves)

    def read(self, digest: bytes) -> bytes:
        return b"".join(self.chunks(digest))

    def chunks(self, digest: bytes) -> Iterator[bytes]:
        """Raises DamagedError, at the latest after the last chunk."""
        hasher = hashlib.sha256()
        for chunk in self.unchecked_chunks(digest):
            hasher.update(chunk)
            yield chunk
        if finish(hasher) != digest:
            raise DamagedError("its saved copy is damaged")

    def unchecked_chunks(self, digest: bytes) -> Generator[bytes, None, None]:
        try:
            base, head, tail, data = self._fetch(digest)
            if data is None:
                with open(self.folder / digest.hex(), "rb") as file:
                    yield from iter(lambda: file.read(MIB), b"")
            elif base:
                yield splice(b"".join(self.unchecked_chunks(base)), head, zstd.decompress(data), tail)
            else:
                yield zstd.decompress(data)
        except (FileNotFoundError, zstd.ZstdError):
            raise DamagedError("its saved copy is damaged") from None

    def _fetch(self, digest: bytes) -> tuple[bytes | None, int, int, bytes | None]:
        query = "SELECT base, head, tail, data, pack, start, stored FROM contents WHERE digest = ?"
        if not (found := self._database.rows(query, digest)):
            raise DamagedError("its content was not kept")
        base, head, tail, data, pack, start, size = found[0]
        if pack is None:
            return base, head, tail, data
        try:
            with open(self._pack_file(pack), "rb") as file:
                file.seek(start)
                return base, head, tail, file.read(size)
        except FileNotFoundError:
            if self._database.rows(query, digest) == found:
                raise
            # A sweep has just moved it to another pack.
            return self._fetch(digest)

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
    return finish(hasher)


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


def shared_ends(old: bytes, new: bytes) -> tuple[int, int]:
    """Roughly how much the two share at each end."""
    step, room = _COMPARE_BYTES, min(len(old), len(new))
    head = tail = 0
    while head + step <= room and old[head : head + step] == new[head : head + step]:
        head += step
    while head + tail + step <= room and old[-tail - step : len(old) - tail] == new[-tail - step : len(new) - tail]:
        tail += step
    return head, tail
