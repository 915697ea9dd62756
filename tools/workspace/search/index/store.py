"""The index on disk: one SQLite database of what each version of a file holds. It is rebuilt, never migrated.

FTS5 lists the files for each trigram, which is three characters in a row. A document or a large file costs too much
to read on that evidence alone, so its distinct words are kept as well.
"""

import array
import enum
import functools
import json
import os
import sqlite3
import string
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from tools.base.limits import MIB
from tools.workspace.search.needle import in_lower_case
from tools.workspace.walking.omissions import Summary

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

FORMAT = 3
# A large file holds nearly every trigram, so it is entered as up to so many parts. A line is never split among them.
PARTS = 16

_WORD_BYTES = (string.ascii_letters + string.digits + "_").encode()
_TO_WORDS = bytes(byte if byte in _WORD_BYTES else 0x20 for byte in range(256))
_MAX_TRIGRAMS = 64
_MAX_ALTERNATIVES = 100
_SCHEMA = f"""
BEGIN;
CREATE TABLE state (is_settled INTEGER, denied TEXT, last_number INTEGER, weight INTEGER);
INSERT INTO state VALUES (0, '', 0, 0);
CREATE TABLE folders (path BLOB PRIMARY KEY, plain BLOB, files TEXT);
CREATE TABLE vocabularies (part INTEGER PRIMARY KEY, packed BLOB);
CREATE VIRTUAL TABLE words USING fts5 (
    text, content = '', columnsize = 0, detail = none, tokenize = 'trigram case_sensitive 1');
INSERT INTO words (words, rank) VALUES ('hashsize', {8 * MIB});
PRAGMA user_version = {FORMAT};
COMMIT;
"""

# A file may match if all of one of these lists are in its words, whole or as parts of them.
Query = list[list[bytes]]


class Kind(enum.IntEnum):
    TEXT = 0
    # Text, of which some was decoded by a guess.
    GUESSED = 1
    BINARY = 2
    # Its status does not show every change, or reading it might go otherwise next time. Each search reads it.
    UNINDEXED = 3


class File(NamedTuple):
    fingerprint: int
    inode: int
    kind: int
    # Its parts are the rows of `words` from `number * PARTS` on. Zero if it has none.
    number: int = 0
    # The bytes of its words.
    weight: int = 0
    # What a search would leave out of a document or archive.
    omissions: list[Summary] | None = None


class State(NamedTuple):
    # False from a builder's first commit to its last.
    is_settled: bool
    # A digest of the denied files that the last builder saw.
    denied: str
    last_number: int
    # Of all the files that were ever entered.
    weight: int


def fingerprint(info: os.stat_result) -> int:
    """It changes with the file's content, name, mode or links. A hash of numbers is the same in every process."""
    return hash((info.st_ino, info.st_ctime_ns, info.st_mtime_ns, info.st_size, info.st_nlink))


def words_of(text: bytes) -> list[bytes]:
    return in_lower_case(text).translate(_TO_WORDS).split()


def query_for(alternatives: list[list[str]]) -> Query | None:
    """For the files that hold all the ASCII texts of one alternative. None if that would rule none out."""
    query = [[word for word in words_of(" ".join(texts).encode()) if len(word) >= 3] for texts in alternatives]
    return query if all(query) and len(query) <= _MAX_ALTERNATIVES else None


def _expression(words: list[bytes]) -> str:
    trigrams = dict.fromkeys(word[at : at + 3].decode() for word in words for at in range(len(word) - 2))
    return "({})".format(" AND ".join(f'"{trigram}"' for trigram in list(trigrams)[:_MAX_TRIGRAMS]))


class Store:
    """One connection, for one thread. Any method may raise sqlite3.Error."""

    def __init__(self, database: Path, *, writing: bool = False) -> None:
        """A reader sees the index as it is now for as long as it stays open."""
        address = f"{database.as_uri()}?mode={'rwc' if writing else 'rw'}"
        self._sql = sqlite3.connect(address, uri=True, isolation_level=None, timeout=10 if writing else 0.05)
        try:
            if writing:
                self._sql.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;")
                if not self._value("PRAGMA user_version"):
                    self._sql.executescript(_SCHEMA)
            self._sql.execute("BEGIN")
            if self._value("PRAGMA user_version") != FORMAT:
                raise sqlite3.DatabaseError("the index has another format")
            self.state = State(*self._sql.execute("SELECT * FROM state").fetchone())
        except BaseException:
            self._sql.close()
            raise

    def close(self) -> None:
        self._sql.close()

    def files_in(self, folder: str) -> dict[str, File]:
        row = self._sql.execute("SELECT files FROM folders WHERE path = ?", [os.fsencode(folder)]).fetchone()
        return dict(_parse(row[0])) if row else {}

    def plain_files_in(self, folder: str) -> dict[int, int] | None:
        """The number of each ordinary text file, by its fingerprint. None if the folder is not in the index.

        A search needs no more than this of most files, and it loads many times as fast as their records.
        """
        if not (row := self._sql.execute("SELECT plain FROM folders WHERE path = ?", [os.fsencode(folder)]).fetchone()):
            return None
        try:
            numbers = iter(array.array("q", row[0]))
            return dict(zip(numbers, numbers, strict=True))
        except (ValueError, TypeError) as error:
            raise sqlite3.DatabaseError("the index is damaged") from error

    def folders(self) -> Iterator[tuple[str, dict[str, File]]]:
        rows = self._sql.execute("SELECT path, files FROM folders")
        return ((os.fsdecode(path), _parse(files)) for path, files in rows)

    def matching(self, query: Query) -> set[int]:
        """The numbers of the files that may match."""
        numbers = set()
        rows = self._sql.execute(
            f"SELECT words.rowid / {PARTS}, packed FROM words"
            " LEFT JOIN vocabularies ON part = words.rowid WHERE words MATCH ?",
            [" OR ".join(map(_expression, query))],
        )
        for number, packed in rows:
            if packed is None or (number not in numbers and _holds(packed, query)):
                numbers.add(number)
        return numbers

    @property
    def size(self) -> int:
        return self._value("PRAGMA page_count") * self._value("PRAGMA page_size")

    def put_folder(self, folder: str, files: dict[str, File]) -> None:
        """FTS5 cannot delete a row without its text, so the words of a dropped file stay until the next rebuild."""
        if files:
            plain = (file for file in files.values() if file.kind == Kind.TEXT and not file.omissions)
            pairs = array.array("q", [number for file in plain for number in (file.fingerprint, file.number)])
            row = os.fsencode(folder), pairs.tobytes(), json.dumps(files, separators=(",", ":"))
            self._sql.execute("INSERT OR REPLACE INTO folders VALUES (?, ?, ?)", row)
        else:
            self._sql.execute("DELETE FROM folders WHERE path = ?", [os.fsencode(folder)])

    def put_words(self, file: File, parts: Iterable[Iterable[bytes]], *, is_slow_to_read: bool) -> File:
        """Returns `file` with its number and weight."""
        number = self.state.last_number + 1
        rows = list(enumerate(map(b" ".join, parts), number * PARTS))
        self._sql.executemany("INSERT INTO words (rowid, text) VALUES (?, CAST(? AS TEXT))", rows)
        if is_slow_to_read:
            packed = ((part, zstd.compress(words, 1)) for part, words in rows)
            self._sql.executemany("INSERT INTO vocabularies VALUES (?, ?)", packed)
        weight = sum(len(words) for _, words in rows)
        self.state = self.state._replace(last_number=number, weight=self.state.weight + weight)
        return file._replace(number=number, weight=weight)

    def commit(self, *, is_settled: bool, denied: str) -> None:
        self.state = self.state._replace(is_settled=is_settled, denied=denied)
        self._sql.execute(f"UPDATE state SET ({', '.join(State._fields)}) = (?, ?, ?, ?)", self.state)
        self._sql.execute("COMMIT")
        self._sql.execute("BEGIN")

    def checkpoint(self) -> bool:
        """Move all that is committed into the database's own file. False if a running search kept some back."""
        self._sql.execute("COMMIT")
        _, logged, moved = self._sql.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
        return bool(logged == moved)

    def _value(self, query: str) -> int:
        return int(self._sql.execute(query).fetchone()[0])


def _holds(packed: bytes, query: Query) -> bool:
    try:
        vocabulary = zstd.decompress(packed)
    except zstd.ZstdError as error:
        raise sqlite3.DatabaseError("the index is damaged") from error
    return any(all(word in vocabulary for word in words) for words in query)


# Each search needs the records of the same few folders: those that hold more than ordinary text.
@functools.lru_cache(maxsize=1024)
def _parse(files: str) -> dict[str, File]:
    try:
        return {name: File(*fields) for name, fields in json.loads(files).items()}
    except (ValueError, TypeError, AttributeError) as error:
        raise sqlite3.DatabaseError("the index is damaged") from error
