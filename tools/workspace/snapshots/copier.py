"""Copies the files that the baseline lists but does not hold yet: small before large, and the newest first."""

import os
import sys
import time
from collections.abc import Callable, Sequence

from tools.workspace.changes.history import records
from tools.workspace.changes.history.baseline import NOT_KEPT, WANTED, Baseline
from tools.workspace.changes.history.contents import Staged, size_on_disk
from tools.workspace.changes.history.database import SMALL_BYTES, HistoryError
from tools.workspace.changes.history.history import History
from tools.workspace.changes.history.quota import Room
from tools.workspace.changes.history.versions import GROWING, HOLDS_SECRET, Version, identity_of, unpack
from tools.workspace.snapshots.secrets import Secrets
from tools.workspace.tree.tree import Tree, is_placeholder

_BATCH_FILES = 4000
_SEPARATOR = os.fsencode(os.sep)
# What has been read is saved this often, which bounds both memory and a file tool's wait for the database.
_BATCH_SECONDS = 0.1

_NEXT = f"""
SELECT path, name, folder, mode, size, mtime, inode FROM entries INDEXED BY entries_wanted JOIN folders ON id = folder
WHERE wanted > 0 AND wanted = {WANTED} ORDER BY size > {SMALL_BYTES}, mtime DESC LIMIT ?
"""
_WANT_AGAIN = f"""
UPDATE entries INDEXED BY entries_wanted SET wanted = {WANTED}
WHERE wanted > 0 AND wanted = {NOT_KEPT} AND size <= ?
AND NOT (flags & {GROWING} AND EXISTS (SELECT 1 FROM runs WHERE kind = 'job'))
"""
_THIS_VERSION = "folder = ? AND name = ? AND inode = ? AND size = ? AND mtime = ? AND wanted > 0"
_SAVE = f"UPDATE entries SET digest = ?, wanted = ? WHERE {_THIS_VERSION}"
_HIDE = f"UPDATE entries SET flags = flags | {HOLDS_SECRET}, wanted = 0 WHERE {_THIS_VERSION}"

# The row's key, its path, its version, and the content if it could be read.
_Copy = tuple[tuple[int, bytes], str, Version, Staged | None]


def copy_wanted(history: History, roots: Sequence[str], secrets: Secrets, check: Callable[[], None]) -> None:
    """`check` may raise, to stop it."""
    with Tree(roots) as tree:
        while rows := history.database.rows(_NEXT, _BATCH_FILES):
            room, copies, due = history.quota.room(), list[_Copy](), time.monotonic() + _BATCH_SECONDS
            try:
                for folder, name, number, *fields in sorted(rows, key=lambda row: (row[4] > SMALL_BYTES, row[0])):
                    check()
                    path, version = os.fsdecode(folder.rstrip(_SEPARATOR) + _SEPARATOR + name), Version(*fields)
                    copies.append(((number, name), path, version, _stage(history, tree, path, version, room, check)))
                    if time.monotonic() > due:
                        _save(history, secrets, copies)
                        due = time.monotonic() + _BATCH_SECONDS
                _save(history, secrets, copies)
            finally:
                for *_, staged in copies:
                    if staged:
                        staged.discard()
            history.quota.enforce(only_cap=True)
            if len(rows) == _BATCH_FILES:
                history.database.release_memory()


def try_again(history: History) -> bool:
    """Want the files again that were too large, unreadable or changing. True if any file is wanted."""
    with history.database.writing() as sql:
        sql.execute(_WANT_AGAIN, (history.quota.room().largest,))
        return sql.execute(_NEXT, (1,)).fetchone() is not None


def _stage(
    history: History, tree: Tree, path: str, version: Version, room: Room, check: Callable[[], None]
) -> Staged | None:
    if version.size <= SMALL_BYTES and not room.take(version.size):
        return None
    try:
        # Merely opening a cloud placeholder can download it. Linux has none.
        if sys.platform != "linux" and (info := tree.lstat(path)) and is_placeholder(info):
            return None
        with tree.open(path) as (descriptor, opened):
            is_large = version.size > SMALL_BYTES
            if identity_of(opened) == version.identity and (not is_large or room.take(size_on_disk(opened))):
                earlier = _earlier_digest(history, path) if is_large else None
                staged = history.contents.stage_file(descriptor, version.size, check, earlier)
                if os.fstat(descriptor).st_mtime_ns == opened.st_mtime_ns:
                    return staged
                staged.discard()
    except (OSError, HistoryError):
        pass
    return None


def _earlier_digest(history: History, path: str) -> bytes | None:
    query = "SELECT after, before FROM steps WHERE path = ? ORDER BY number DESC LIMIT 1"
    versions = (unpack(packed) for row in history.database.rows(query, os.fsencode(path)) for packed in row)
    return next((version.digest for version in versions if version and version.digest), None)


def _save(history: History, secrets: Secrets, copies: list[_Copy]) -> None:
    with history.database.writing() as sql:
        has_steps, used = sql.execute("SELECT 1 FROM steps").fetchone(), history.quota.used()
        kept, size = [], 0
        for key, path, version, staged in copies:
            if staged and secrets.are_in(staged):
                staged.discard()
                sql.execute(_HIDE, (*key, *version.identity))
                continue
            outcome = (staged.digest, 0) if staged else (None, NOT_KEPT)
            if sql.execute(_SAVE, (*outcome, *key, *version.identity)).rowcount and staged:
                kept.append(staged)
                size += version.size
                if has_steps:
                    records.complete_step(sql, path, version._replace(digest=staged.digest))
            elif staged:
                staged.discard()
        history.contents.add(*kept)
        Baseline(sql).add_covered(size)
        history.quota.note_live(history.quota.used() - used)
    copies.clear()
