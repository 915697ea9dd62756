"""File contents by digest. Small ones are compressed, and kept in the database or, if many come at once, in a pack
beside it. Each large one is a file of its own, which holds all of it or some of its pages."""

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
from tools.base.private_folders import make_private
from tools.workspace.changes.history import pages
from tools.workspace.changes.history.cloning import clone, open_private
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
# The least that is worth a pack.
_PACK_BYTES, _PACK_CONTENTS = 512 * KIB, 4
_LEAST_LIVE_SHARE = 0.75

_HAS = "SELECT 1 FROM contents WHERE digest = ?"
_GROW = "UPDATE settings SET value = value + ? WHERE name = 'large'"
_ADD = """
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
    # With a `file`, `head` is the size of a content that is stored as pages, and `tail` that of its holes.
    head: int = 0
    tail: int = 0
    # The whole content, where it was found saved already. A sweep may have dropped it since.
    spare: bytes | None = None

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
        with self._new_file() as file, open(file, "xb", opener=open_private) as copy:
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

    def stage_file(
        self, descriptor: int, size: int, check: Callable[[], None] = lambda: None, earlier: bytes | None = None
    ) -> Staged:
        """Copy the first `size` bytes of an open file. `check` may raise, to stop a long copy.

        `earlier` is the digest of an earlier version, with which a large file may share most of its pages.
        """
        if size <= SMALL_BYTES:
            return self.stage(read_start(descriptor, size))
        holes = size - min(size, size_on_disk(os.fstat(descriptor)))
        if (base := self._base_for(earlier)) and (staged := self._stage_pages(descriptor, size, holes, base, check)):
            return staged
        if holes and (staged := self._stage_pages(descriptor, size, holes, None, check)):
            return staged
        with self._new_file() as file:
            if clone(descriptor, file):
                os.truncate(file, size)
                with open(file, "rb") as copy:
                    return Staged(digest_of_file(copy.fileno(), size, check), file=file)
            hasher = hashlib.sha256()
            with open(file, "xb", opener=open_private) as copy:
                for chunk in _chunks(descriptor, size, check):
                    hasher.update(chunk)
                    copy.write(chunk)
        return Staged(finish(hasher), file=file)

    def _base_for(self, earlier: bytes | None) -> bytes | None:
        """`earlier`, or the first of its own bases if the row of them is too long."""
        query = "SELECT base, depth FROM contents WHERE digest = ?"
        rows = self._database.rows(query, earlier)
        if rows and rows[0][1] >= _MAX_DEPTH:
            while rows and rows[0][0]:
                rows = self._database.rows(query, earlier := rows[0][0])
        return earlier if rows else None

    def _stage_pages(
        self, descriptor: int, size: int, holes: int, base: bytes | None, check: Callable[[], None]
    ) -> Staged | None:
        """None unless that saves a good part of the room."""
        hasher, length = hashlib.sha256(), 0

        def hashed() -> Iterator[bytes]:
            nonlocal length
            for chunk in _chunks(descriptor, size, check):
                hasher.update(chunk)
                length += len(chunk)
                yield chunk

        # A disk that compresses also reports fewer blocks than the size, though the file has no holes.
        limit = (size - holes) // 2 if base else size - holes // 2
        with self._new_file() as file:
            with open(file, "xb", opener=open_private) as copy, contextlib.suppress(DamagedError):
                if pages.write(copy, hashed(), self.unchecked_chunks(base) if base else (), limit) and length:
                    return Staged(finish(hasher), None, file, base, length, holes)
            file.unlink()
        os.lseek(descriptor, 0, os.SEEK_SET)
        return None

    def staged_chunks(self, staged: Staged) -> Iterator[bytes]:
        """For one that `stage` or `stage_file` made."""
        if staged.file:
            return self._file_chunks(staged.file, staged.head, staged.base)
        return iter([zstd.decompress(staged.data or b"")])

    def _file_chunks(self, path: Path, paged_size: int, base: bytes | None) -> Iterator[bytes]:
        with open(path, "rb") as file:
            if paged_size:
                yield from pages.read(file, paged_size, self.unchecked_chunks(base) if base else ())
            else:
                yield from iter(lambda: file.read(MIB), b"")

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
                    self._add_large(sql, staged, staged.file)
                else:
                    small[staged.digest] = staged
            places = self._pack(sql, [staged.data or b"" for staged in small.values()])
            rows = (
                (one.digest, len(one.data or b""), one.base, one.head, one.tail, *place)
                for one, place in zip(small.values(), places, strict=True)
            )
            sql.executemany(_ADD, rows)

    def _add_large(self, sql: sqlite3.Connection, staged: Staged, file: Path) -> None:
        size = file.stat().st_size
        sql.execute(_ADD, (staged.digest, size, staged.base, staged.head, staged.tail, None, None, None))
        os.replace(file, self.folder / staged.digest.hex())
        if staged.tail:
            self._database.set("has holes", 1)
        sql.execute(_GROW, (size,))

    def _pack(self, sql: sqlite3.Connection, pieces: list[bytes]) -> list[tuple[int | None, int, bytes | None]]:
        """The `pack`, `start` and `data` columns of each. In bulk, SQLite's own storage takes four times as long."""
        *starts, size = itertools.accumulate(map(len, pieces), initial=0)
        if size < _PACK_BYTES or len(pieces) < _PACK_CONTENTS:
            return [(None, 0, piece) for piece in pieces]
        number = int.from_bytes(os.urandom(7))
        with self._new_file() as file:
            with open(file, "xb", buffering=MIB, opener=open_private) as pack:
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
                yield from self._file_chunks(self.folder / digest.hex(), head, base)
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


def size_on_disk(info: os.stat_result) -> int:
    """Less than the size for a large file with holes. Windows does not tell."""
    allocated: int = getattr(info, "st_blocks", info.st_size) * 512
    return allocated if allocated + MIB < info.st_size else info.st_size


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
    is_sparse = size > MIB and size_on_disk(info := os.fstat(descriptor)) < info.st_size
    while size and (chunk := (pages.read_over_holes if is_sparse else os.read)(descriptor, min(size, MIB))):
        check()
        size -= len(chunk)
        yield chunk


def shared_ends(old: bytes, new: bytes) -> tuple[int, int]:
    """Roughly how much the two share at each end."""
    step, room = _COMPARE_BYTES, min(len(old), len(new))
    head = tail = 0
    while head + step <= room and old[head : head + step] == new[head : head + step]:
        head += step
    while head + tail + step <= room and old[-tail - step : len(old) - tail] == new[-tail - step : len(new) - tail]:
        tail += step
    return head, tail
