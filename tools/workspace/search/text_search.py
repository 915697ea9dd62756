"""Reads the files of a walk, text first and documents after, until there are enough hits or no more time.

Most files are ruled out unread: by the index, or where that knows too few of them, by the prefilter.
"""

import contextlib
import itertools
import os
import re
import sys
import time
from collections.abc import Iterable, Iterator

from tools.base.blocking import check_cancelled
from tools.workspace.search.contents import Decoder, Piece
from tools.workspace.search.index.index import Index
from tools.workspace.search.index.lookup import Lookup
from tools.workspace.search.matcher import Matcher
from tools.workspace.search.needle import needles_of
from tools.workspace.search.prefilter import Prefilter, regexes_for
from tools.workspace.search.reader import Reader
from tools.workspace.walking.entries import alphabetical
from tools.workspace.walking.omissions import Reason
from tools.workspace.walking.walk import TreeWalk, Visit

# Of the walk's time, the share that is kept for counting the files that were not reached.
_COUNTING_SHARE = 0.2
# More than there could be time to convert.
_MAX_DOCUMENTS = 20_000
# Matching starts a process, so small documents share one.
_MATCHING_SECONDS = 0.1
# So many files are read in about the time that it takes to start the prefilter.
FILES_BEFORE_PREFILTER = 300
# ripgrep goes through about so many files in the time that it takes to read one here.
_PREFILTER_SPEED = 4


class TextSearch:
    def __init__(self, walk: TreeWalk, text: str, most: int, context: int = 0, encoding: str | None = None) -> None:
        self._walk, self._text = walk, text
        self._deadline = walk.deadline - walk.seconds * _COUNTING_SHARE
        self._documents: list[tuple[str, str]] = []
        self._unreached = self._unindexed = 0
        self._needles = needles_of(text)
        self.matcher = Matcher(text, most, self._deadline, context)
        self.decoder = Decoder(self._needles, encoding)
        self._reader = Reader(walk, self, self.decoder, walk.omissions, self._deadline)
        # The files that the walk offered, whether or not they had text.
        self.files = 0

    @property
    def unsearched(self) -> int:
        """The files that there was no time for."""
        return self._unreached + self._reader.unreached + len(self.matcher.unfinished - {""})

    @property
    def is_full(self) -> bool:
        return self.matcher.is_full

    def run(self, index: Index, inner: str = "") -> None:
        """`inner` is a path into the archive that the walk starts at."""
        with contextlib.closing(self.matcher):
            if not self._needles or self._needles.words != [self._text]:
                # Only ripgrep can tell whether the text is a regex, and no file may reach it.
                self.matcher.add("", 1, b"")
            # The index holds what the files say when no encoding is named.
            needles = None if self.decoder.named else self._needles
            with index.lookup(self._walk, needles, reads_guessed=not self._text.isascii()) as lookup:
                self._search_files(self._to_read(lookup))
            self._search_documents(inner)
            self.matcher.finish()

    def take(self, path: str, pieces: Iterable[Piece]) -> None:
        before = None
        for piece, after in itertools.pairwise(itertools.chain(pieces, [None])):
            assert piece
            check_cancelled()
            if time.monotonic() > self._deadline:
                self.matcher.unfinished.add(path)
                return
            if not self._needles or self._needles.are_in(piece[1]):
                self.matcher.add(path, *piece, tuple(filter(None, (before, after))) if self.matcher.context else ())
            if self.is_full:
                return
            before = piece

    def _to_read(self, lookup: Lookup | None) -> Iterator[Visit]:
        walk = self._walk
        for visit in walk.visits():
            self.files += len(visit.files)
            if visit.others:
                walk.omissions.add(Reason.NOT_FILE, walk.prefix(visit.absolute), visit.others)
            if names := lookup.to_read(visit) if lookup else visit.files:
                self._unindexed = lookup.unindexed if lookup else self.files
                yield visit if len(names) == len(visit.files) else visit._replace(files=names, is_whole=False)

    def _search_files(self, visits: Iterator[Visit]) -> None:
        # The prefilter relies on folders' times, and only Linux tells us of a network disk, where they may be wrong.
        can_narrow = self._walk.is_local or sys.platform != "linux"
        for visit in visits:
            if can_narrow and self._unindexed >= max(FILES_BEFORE_PREFILTER, self.files / _PREFILTER_SPEED):
                self.matcher.finish()
                spellings = map(re.escape, self.matcher.spellings) if self.matcher.literal else self.matcher.spellings
                regexes = regexes_for(self._needles, spellings)
                with contextlib.closing(Prefilter(self._walk, regexes, self._deadline)) as prefilter:
                    narrowed = prefilter.narrow(itertools.chain([visit], visits))
                    while not self.is_full and (rest := next(narrowed, None)):
                        # To count a hard link to a denied file only when ripgrep names it would tell what it holds.
                        self._search_folder(*rest, unsaid=Reason.DENIED)
                return
            self._search_folder(visit.absolute, visit.files)
            if self.is_full:
                return

    def _search_folder(self, folder: str, names: list[str], unsaid: Reason | None = None) -> None:
        prefix = self._walk.prefix(folder)
        for done, name in enumerate(sorted(names, key=alphabetical)):
            check_cancelled()
            if self.is_full:
                return
            if time.monotonic() > self._deadline:
                self._unreached += len(names) - done
                self.matcher.finish()
                return
            outcome = self._reader.read_file(folder, name, prefix + name)
            if isinstance(outcome, Reason):
                if outcome is not unsaid:
                    self._walk.omissions.add(outcome, prefix, [name])
            elif outcome and len(self._documents) < _MAX_DOCUMENTS:
                self._documents.append((os.path.join(folder, name), prefix + name))
            elif outcome:
                self._unreached += 1

    def _search_documents(self, inner: str) -> None:
        matched_at = 0.0
        for absolute, path in self._documents:
            if time.monotonic() > matched_at + _MATCHING_SECONDS:
                # Now, since the next conversion may take all the time that is left.
                self.matcher.finish()
                matched_at = time.monotonic()
            if self.is_full:
                return
            self._reader.read_document(absolute, path, inner)
