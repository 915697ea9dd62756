"""Finds where the baseline may not be the truth just before a command: writes that raise no event, or are under way."""

import contextlib
import os
from collections.abc import Iterable, Iterator

from tools.workspace.changes.groups import files_with
from tools.workspace.changes.history.baseline import NOT_KEPT, Baseline
from tools.workspace.changes.history.history import History
from tools.workspace.changes.history.versions import BEING_WRITTEN, OPAQUE, fingerprint_of
from tools.workspace.tree.tree import Tree, split
from tools.workspace.tree.walker import Walker

_FILES = f"SELECT name, fingerprint FROM entries WHERE folder = ? AND digest NOT NULL AND NOT flags & {OPAQUE}"


def mark_silent_writes(history: History, folders: Walker) -> None:
    """inotify misses a write through `mmap`, or through a hard link from outside. The file's times show it."""
    with Tree(folders.roots) as tree:
        for number, stored in history.database.rows("SELECT id, path FROM folders ORDER BY path"):
            if folders.is_entered(folder := os.fsdecode(stored)):
                with contextlib.suppress(OSError):
                    lstat = tree.folder(folder).lstat
                    for name, fingerprint in history.database.rows(_FILES, number):
                        info = lstat(name := os.fsdecode(name))
                        if not (info and fingerprint and fingerprint_of(info) == fingerprint):
                            folders.mark(folder, {name})


def _with_companions(paths: Iterable[str]) -> set[str]:
    return {member for path in paths for member in files_with(path)}


def in_doubt(history: History, tree: Tree, paths: Iterable[str]) -> Iterator[str]:
    """Those of `paths`, and of the files that belong with them, that may have changed since they were read."""
    for path in _with_companions(paths):
        folder, name = split(path)
        with history.database.reading() as sql:
            entry = Baseline(sql).entries(folder, [name]).get(name)
        with contextlib.suppress(OSError):
            info = tree.lstat(path)
            if (entry and (entry.fingerprint or -1)) != (info and fingerprint_of(info)):
                yield path


def disown(history: History, paths: Iterable[str]) -> None:
    """Drop the copies of files that keep changing. Such a copy may mix two moments, and a database would be corrupt."""
    with history.database.writing() as sql:
        baseline = Baseline(sql)
        for path in _with_companions(paths):
            if (version := baseline.version(path)) and version.is_file and not version.is_opaque:
                baseline.put(path, version.flagged(BEING_WRITTEN)._replace(digest=None), 0, NOT_KEPT)
