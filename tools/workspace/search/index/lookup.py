"""One search's use of the index."""

import sqlite3

from tools.workspace.paths.folder_names import split_names
from tools.workspace.search.index.coverage import Coverage
from tools.workspace.search.index.store import Query, Store
from tools.workspace.walking.omissions import Reason
from tools.workspace.walking.walk import TreeWalk, Visit


class Lookup:
    def __init__(self, walk: TreeWalk, store: Store, coverage: Coverage, query: Query, *, reads_guessed: bool) -> None:
        """`reads_guessed` is for a search that must count the files whose encoding is a guess."""
        self._walk, self._store, self._coverage, self._reads_guessed = walk, store, coverage, reads_guessed
        self._matching = store.matching(query)
        # How many of the files so far it knew nothing of.
        self.unindexed = 0
        self.failure: sqlite3.Error | None = None

    def to_read(self, visit: Visit) -> list[str]:
        """The files that may match. What reading the others would have left out goes to the walk's omissions."""
        try:
            covered = self._coverage.of(self._walk, visit, self._store)
        except sqlite3.Error as error:
            self.failure = error
            self.unindexed += len(visit.files)
            return visit.files
        names = set(split_names(covered.unindexed))
        if names:
            self.unindexed += len(names.intersection(visit.files))
        if not self._matching.isdisjoint(covered.numbers):
            numbered = zip(covered.texts.split("/"), covered.numbers, strict=True)
            names.update([name for name, number in numbered if number in self._matching])
        if self._reads_guessed:
            names.update(split_names(covered.guessed))
        if not (names or covered.binary or covered.omissions):
            return []
        offered, prefix, omissions = set(visit.files), self._walk.prefix(visit.absolute), self._walk.omissions
        if binary := offered.intersection(split_names(covered.binary)):
            omissions.add(Reason.BINARY, prefix, binary)
        for name, summary in (covered.omissions or {}).items():
            if name in offered and name not in names:
                omissions.add_summary(prefix, summary)
        return list(names & offered)
