"""An SQLite database as its tables, columns and row counts. It is opened from memory, so no file appears beside it."""

import sqlite3
import struct
from contextlib import closing

from tools.base.wording import counted
from tools.documents.wire import MEMORY_BYTES, TOO_LARGE, UnreadableError

# The layout of a write-ahead log is in section 4 of SQLite's "Database File Format".
_LOG_HEADER = struct.Struct(">IIII8sII")
_FRAME_HEADER = struct.Struct(">II8sII")
_LOG_MAGIC = 0x377F0682


def read_database(data: bytes, log: bytes) -> tuple[str, list[str]]:
    image = bytearray(data)
    _replay(log, image)
    # These bytes ask for a write-ahead log, which a database in memory cannot have.
    image[18:20] = b"\1\1"
    with closing(sqlite3.connect(":memory:")) as database:
        database.text_factory = lambda text: text.decode(errors="replace")
        database.deserialize(image)
        database.execute("PRAGMA trusted_schema = OFF")
        tables = database.execute(
            "SELECT name, type FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*'"
        ).fetchall()
        text = "\n".join(_describe(database, name, kind) for name, kind in tables)
    return text, ["Rows are not shown: query them through run_command."] if text else ["The database has no tables."]


def _describe(database: sqlite3.Connection, name: str, kind: str) -> str:
    quoted = name.replace('"', '""')
    try:
        # Counting a view would run a query that the file supplies.
        rows = database.execute(f'SELECT count(*) FROM "{quoted}"').fetchone()[0] if kind == "table" else None
        columns = database.execute(
            'SELECT name, type, "notnull", pk FROM pragma_table_xinfo(?) WHERE hidden != 1', (name,)
        ).fetchall()
        keys = database.execute('SELECT "from", "table" FROM pragma_foreign_key_list(?)', (name,))
        references = dict(keys.fetchall())
    except sqlite3.Error as error:
        return f"## {name} (not readable: {error})\n"
    lines = [f"## {name} ({kind if rows is None else counted(rows, 'row')})"]
    for column, declared, is_required, is_key in columns:
        words = [column, declared, is_key and "PRIMARY KEY", is_required and "NOT NULL"]
        words.append(column in references and f"REFERENCES {references[column]}")
        lines.append(" ".join(filter(None, words)))
    return "\n".join(lines) + "\n"


def _replay(log: bytes, image: bytearray) -> None:
    """Apply the committed changes that are still only in the log. Without them, a database in use shows old counts."""
    if len(log) < _LOG_HEADER.size:
        return
    magic, _, page_size, _, salt, *stored = _LOG_HEADER.unpack_from(log)
    order = ">" if magic & 1 else "<"
    sums = _checksum(log[:24], order, [0, 0])
    if magic & ~1 != _LOG_MAGIC or sums != stored:
        return
    pending: dict[int, bytes] = {}
    frame_size = _FRAME_HEADER.size + page_size
    for start in range(_LOG_HEADER.size, len(log) - frame_size + 1, frame_size):
        number, pages_after, frame_salt, *stored = _FRAME_HEADER.unpack_from(log, start)
        page = log[start + _FRAME_HEADER.size : start + frame_size]
        sums = _checksum(log[start : start + 8] + page, order, sums)
        if frame_salt != salt or sums != stored:
            return
        pending[number] = page
        # Only the last frame of a transaction gives the database's size.
        if size := pages_after * page_size:
            if size > MEMORY_BYTES // 4:
                raise UnreadableError(TOO_LARGE)
            image[size:] = b""
            image += bytes(size - len(image))
            for number, page in pending.items():
                if 0 < number <= pages_after:
                    image[(number - 1) * page_size : number * page_size] = page
            pending.clear()


def _checksum(data: bytes, order: str, sums: list[int]) -> list[int]:
    first, second = sums
    for even, odd in struct.iter_unpack(f"{order}II", data):
        first = (first + even + second) & 0xFFFFFFFF
        second = (second + odd + first) & 0xFFFFFFFF
    return [first, second]
