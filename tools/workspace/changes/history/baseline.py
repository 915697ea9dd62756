"""The workspace as it was last seen, which all of its servers share. A command's change is a difference from it."""

import os
import sqlite3
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from tools.workspace.changes.history.versions import Step, Version, identity_of
from tools.workspace.tree.tree import split

# The `wanted` column of a file whose content is not saved: it is to be copied, or that was tried and failed.
WANTED, NOT_KEPT = 1, 2

_VERSION = "mode, size, mtime, inode, flags, digest"
_FEW_NAMES = 100
_SEPARATOR = os.fsencode(os.sep)

# Its name, what `lstat` gave, and its fingerprint.
UnsavedFile = tuple[str, os.stat_result, int]


class Entry(NamedTuple):
    version: Version
    # See `versions.fingerprint_of`.
    fingerprint: int


class Baseline:
    """A view of the tables, for the length of one transaction."""

    def __init__(self, sql: sqlite3.Connection) -> None:
        self.sql = sql
        self._ids: dict[str, int | None] = {}

    def folder_id(self, folder: str) -> int | None:
        """None unless the folder's entries are known."""
        if folder not in self._ids:
            row = self.sql.execute("SELECT id FROM folders WHERE path = ?", (os.fsencode(folder),)).fetchone()
            self._ids[folder] = row[0] if row else None
        return self._ids[folder]

    def add_folder(self, folder: str) -> None:
        if self.folder_id(folder) is None:
            added = self.sql.execute("INSERT INTO folders (path) VALUES (?)", (os.fsencode(folder),))
            self._ids[folder] = added.lastrowid

    def entries(self, folder: str, names: Collection[str] | None = None) -> dict[str, Entry]:
        """At least those with the given names."""
        query, number = f"SELECT name, fingerprint, {_VERSION} FROM entries WHERE folder = ?", self.folder_id(folder)
        if names is None or len(names) > _FEW_NAMES:
            rows = self.sql.execute(query, (number,)).fetchall()
        else:
            query += " AND name = ?"
            rows = [row for name in names for row in self.sql.execute(query, (number, os.fsencode(name)))]
        return {os.fsdecode(row[0]): Entry(Version(*row[2:]), row[1]) for row in rows}

    def version(self, path: str) -> Version | None:
        folder, name = split(path)
        entry = self.entries(folder, [name]).get(name)
        return entry.version if entry else None

    def where(self, condition: str, *values: object) -> Iterator[tuple[str, Version]]:
        query = f"SELECT path, name, {_VERSION} FROM entries JOIN folders ON id = folder WHERE {condition}"
        for row in self.sql.execute(query, values):
            yield os.fsdecode(os.path.join(row[0], row[1])), Version(*row[2:])

    def put(self, path: str, version: Version | None, fingerprint: int = 0, wanted: int = WANTED) -> None:
        """The folder that holds `path` must be known."""
        folder, name = split(path)
        key = (self.folder_id(folder), os.fsencode(name))
        inode, saved = self.sql.execute(_SAVED_BYTES, key).fetchone() or (None, 0)
        self.add_covered((version.size if version and version.digest else 0) - saved)
        if version is None:
            self.sql.execute("DELETE FROM entries WHERE folder = ? AND name = ?", key)
        else:
            is_unsaved = version.is_file and not version.digest and not version.is_opaque
            row = (*key, *version, fingerprint, wanted if is_unsaved else 0)
            self.sql.execute(_UPDATE if inode == version.inode else _PUT, row)

    def add_covered(self, size: int) -> None:
        """Triggers would keep this figure too, but they made the first snapshot a sixth slower."""
        if size:
            self.sql.execute("UPDATE settings SET value = value + ? WHERE name = 'covered'", (size,))

    def add_unsaved(self, folder: str, files: list[UnsavedFile]) -> None:
        """As `put`, for many regular files at once."""
        number = self.folder_id(folder)
        rows = [(number, os.fsencode(name), info.st_mode, *identity_of(info), mark) for name, info, mark in files]
        self.sql.executemany(_ADD_UNSAVED, rows)

    def remove_below(self, folder: str) -> list[Step]:
        """Forget all that the folder holds. Returns the steps of deleting it, deepest first."""
        span = _span(folder)
        steps = [Step(path, version, None) for path, version in self.where(_WITHIN, *span)]
        self.sql.execute(f"DELETE FROM entries WHERE folder IN (SELECT id FROM folders WHERE {_WITHIN})", span)
        self.sql.execute(f"DELETE FROM folders WHERE {_WITHIN}", span)
        self._ids.clear()
        self.add_covered(-sum(step.before.size for step in steps if step.before and step.before.digest))
        return sorted(steps, key=lambda step: step.path, reverse=True)

    def move(self, source: str, target: str) -> None:
        version = self.version(source)
        if version and self.folder_id(os.path.dirname(target)) is not None:
            self.put(target, version)
            if version.is_folder:
                self.remove_below(target)
                old, new = os.fsencode(source), os.fsencode(target)
                moved = self.sql.execute(f"SELECT path, id FROM folders WHERE {_WITHIN}", _span(source)).fetchall()
                rows = ((new + path[len(old) :], number) for path, number in moved)
                self.sql.executemany("UPDATE folders SET path = ? WHERE id = ?", rows)
        if version:
            self.put(source, None)
            self.remove_below(source)


def _span(folder: str) -> tuple[Any, ...]:
    path = os.fsencode(folder)
    start = path.rstrip(_SEPARATOR)
    return path, start + _SEPARATOR, start + bytes([_SEPARATOR[0] + 1])


_WITHIN = "(path = ? OR (path >= ? AND path < ?))"
_SAVED_BYTES = "SELECT inode, size * (digest NOT NULL) FROM entries WHERE folder = ? AND name = ?"
_ADD_UNSAVED = f"""
INSERT OR IGNORE INTO entries (folder, name, mode, inode, size, mtime, fingerprint, flags, wanted)
VALUES (?, ?, ?, ?, ?, ?, ?, 0, {WANTED})
"""
# Leaving the inode alone spares a page of its index for each file.
_UPDATE = """
UPDATE entries SET mode = ?3, size = ?4, mtime = ?5, flags = ?7, digest = ?8, fingerprint = ?9, wanted = ?10
WHERE folder = ?1 AND name = ?2 AND inode = ?6
"""
_PUT = """
INSERT INTO entries VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10) ON CONFLICT (folder, name) DO UPDATE
SET mode = ?3, size = ?4, mtime = ?5, inode = ?6, flags = ?7, digest = ?8, fingerprint = ?9, wanted = ?10
"""
