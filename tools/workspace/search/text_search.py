"""Reads the files of a walk, text first and documents after, until there are enough hits or no more time."""

import contextlib
import os
import time
from collections.abc import Iterable

from tools.base.blocking import check_cancelled
from tools.base.errors import ToolError
from tools.documents.converter import TooSlowError
from tools.documents.kinds import MediaKind, kind_of
from tools.workspace.contents import files
from tools.workspace.contents.pages import CHUNK_BYTES
from tools.workspace.search.contents import Piece, pieces_of, whole_lines
from tools.workspace.search.matcher import Matcher
from tools.workspace.search.needle import needle_of
from tools.workspace.walking.omissions import Reason
from tools.workspace.walking.walk import Place, TreeWalk, alphabetical

# Of the walk's time, the share that is kept for counting the files that were not reached.
_COUNTING_SHARE = 0.2
# More than there could be time to convert.
_MAX_DOCUMENTS = 20_000


class TextSearch:
    def __init__(self, walk: TreeWalk, text: str, most: int) -> None:
        self._walk = walk
        self._deadline = walk.deadline - walk.seconds * _COUNTING_SHARE
        self._documents: list[tuple[str, str, MediaKind]] = []
        self._unreached = 0
        self._needle = needle_of(text)
        self._is_plain = len(self._needle) == len(text)
        self.matcher = Matcher(text, most, self._deadline)
        # The files that the walk offered, whether or not they had text.
        self.files = 0

    @property
    def unsearched(self) -> int:
        """The files that there was no time for."""
        return self._unreached + len(self.matcher.unfinished - {""})

    def run(self) -> None:
        with contextlib.closing(self.matcher):
            if not self._is_plain:
                # Only ripgrep can tell whether the text is a regex, and no file may reach it.
                self.matcher.add("", 1, b"")
            self._search_files()
            for absolute, path, kind in self._documents:
                if not self.matcher.is_full:
                    self._search_document(absolute, path, kind)
            self.matcher.finish()

    def _search_files(self) -> None:
        walk, matcher = self._walk, self.matcher
        with contextlib.closing(walk.visits()) as visits:
            for place, names, _, others in visits:
                self.files += len(names)
                if others:
                    walk.omissions.add(Reason.NOT_FILE, place.prefix, others)
                for done, name in enumerate(sorted(names, key=alphabetical)):
                    if time.monotonic() > self._deadline:
                        self._unreached += len(names) - done
                        matcher.finish()
                        break
                    if reason := self._search_file(place, name):
                        walk.omissions.add(reason, place.prefix, [name])
                    if matcher.is_full:
                        return
        matcher.finish()

    def _search_file(self, place: Place, name: str) -> Reason | None:
        try:
            opened = self._walk.open(place, name)
            if isinstance(opened, Reason):
                return opened
            descriptor, size = opened
            try:
                head = os.read(descriptor, min(size, CHUNK_BYTES))
                if (kind := kind_of(name, head)) and kind != "image":
                    self._put_off(place, name, kind)
                elif kind or (pieces := pieces_of(descriptor, size, head, self._needle)) is None:
                    return Reason.BINARY
                elif size > CHUNK_BYTES:
                    self._add_while_in_time(place.prefix + name, pieces)
                else:
                    for line, piece in pieces:
                        self.matcher.add(place.prefix + name, line, piece)
            finally:
                os.close(descriptor)
        except OSError:
            return Reason.UNREADABLE
        return None

    def _add_while_in_time(self, path: str, pieces: Iterable[Piece]) -> None:
        for line, piece in pieces:
            check_cancelled()
            if time.monotonic() > self._deadline:
                self.matcher.unfinished.add(path)
                return
            if self._needle in piece:
                self.matcher.add(path, line, piece)
            if self.matcher.is_full:
                return

    def _put_off(self, place: Place, name: str, kind: MediaKind) -> None:
        """A conversion takes as long as thousands of text files, which should not wait for it."""
        if len(self._documents) < _MAX_DOCUMENTS:
            self._documents.append((os.path.join(place.absolute, name), place.prefix + name, kind))
        else:
            self._unreached += 1

    def _search_document(self, absolute: str, path: str, kind: MediaKind) -> None:
        check_cancelled()
        workspace, seconds = self._walk.workspace, self._deadline - time.monotonic()
        if seconds <= 0:
            self._unreached += 1
            return
        try:
            with workspace.locate(absolute, follow=False) as location:
                snapshot = files.load(location)
            text = workspace.converter.text(snapshot.data, path, kind, seconds).text if snapshot else ""
        except TooSlowError:
            self._unreached += 1
            return
        except ToolError:
            text = ""
        if not text:
            self._walk.omissions.add(Reason.UNREADABLE, "", [path])
            return
        self._add_while_in_time(path, whole_lines([text.encode(errors="replace")]))
        # Now, since the next conversion may take all the time that is left.
        self.matcher.finish()
