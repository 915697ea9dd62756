"""One search's use of the index.

The index speaks for a file only while the file's status is what the builder saw, and each search checks that afresh.
The feed of changes would be faster, but it reports no write through a hard link elsewhere or a memory mapping.
"""

import contextlib
import sqlite3
from collections.abc import Container

from tools.workspace.search.index.store import File, Kind, Query, Store, fingerprint
from tools.workspace.walking.omissions import Reason
from tools.workspace.walking.walk import TreeWalk, Visit


def current_records(
    walk: TreeWalk, visit: Visit, store: Store, matching: Container[int] = ()
) -> list[tuple[str, File | None]]:
    """The visit's files, each with its record, or with None if it is new or has changed since it was indexed.

    Ordinary text that has not changed is left out, unless its number is in `matching`.
    """
    if visit.files and (plain := store.plain_files_in(visit.absolute)) is not None:
        with contextlib.suppress(OSError):
            lstat, rest = walk.folder(visit.absolute).lstat, {}
            for name in visit.files:
                now = fingerprint(info) if (info := lstat(name)) else 0
                if now not in plain or plain[now] in matching:
                    rest[name] = now
            files = store.files_in(visit.absolute) if rest else {}
            return [
                (name, file if (file := files.get(name)) and file.fingerprint == now else None)
                for name, now in rest.items()
            ]
    return [(name, None) for name in visit.files]


class Lookup:
    def __init__(self, walk: TreeWalk, store: Store, query: Query, *, reads_guessed: bool) -> None:
        """`reads_guessed` is for a search that must count the files whose encoding is a guess."""
        self._walk, self._store, self._reads_guessed = walk, store, reads_guessed
        self._matching = store.matching(query)
        # How many of the files so far it knew nothing of.
        self.unindexed = 0
        self.failure: sqlite3.Error | None = None

    def to_read(self, visit: Visit) -> list[str]:
        """The files that may match. What reading the others would have left out goes to the walk's omissions."""
        try:
            records = current_records(self._walk, visit, self._store, self._matching)
        except sqlite3.Error as error:
            self.failure = error
            self.unindexed += len(visit.files)
            return visit.files
        if not records:
            return []
        names, binary = [], []
        prefix, omissions = self._walk.prefix(visit.absolute), self._walk.omissions
        for name, file in records:
            if file is None or file.kind == Kind.UNINDEXED:
                self.unindexed += 1
                names.append(name)
            elif file.number in self._matching or (self._reads_guessed and file.kind == Kind.GUESSED):
                names.append(name)
            elif file.kind == Kind.BINARY:
                binary.append(name)
            elif file.omissions:
                omissions.add_summary(prefix, file.omissions)
        if binary:
            omissions.add(Reason.BINARY, prefix, binary)
        return names
