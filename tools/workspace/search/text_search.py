"""Reads the files of a walk, text first and documents after, until there are enough hits or no more time."""

import contextlib
import functools
import itertools
import os
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

from tools.base.blocking import check_cancelled
from tools.base.errors import ToolError
from tools.documents.converter import TooSlowError
from tools.documents.kinds import ARCHIVE_FORMATS, TEXT_FORMATS, format_of
from tools.documents.wire import PARTIAL, Member, Request
from tools.workspace import sources
from tools.workspace.contents.pages import CHUNK_BYTES
from tools.workspace.search.contents import Decoder, Piece, whole_lines
from tools.workspace.search.matcher import Matcher
from tools.workspace.search.needle import needle_of, needles_of
from tools.workspace.search.prefilter import Prefilter
from tools.workspace.sources import Source
from tools.workspace.walking.omissions import Reason
from tools.workspace.walking.walk import Place, TreeWalk, Visit, alphabetical

# Of the walk's time, the share that is kept for counting the files that were not reached.
_COUNTING_SHARE = 0.2
# More than there could be time to convert.
_MAX_DOCUMENTS = 20_000
# Matching starts a process, so small documents share one.
_MATCHING_SECONDS = 0.1
# So many files are read in about the time that it takes to start the prefilter.
FILES_BEFORE_PREFILTER = 300
# Their names are held until the prefilter has ended.
_MAX_WAITING_FILES = 200_000


class _Waiting(NamedTuple):
    absolute: str
    prefix: str
    names: list[str]


class TextSearch:
    def __init__(self, walk: TreeWalk, text: str, most: int, context: int = 0, encoding: str | None = None) -> None:
        self._walk, self._workspace = walk, walk.workspace
        self._deadline = walk.deadline - walk.seconds * _COUNTING_SHARE
        self._documents: list[tuple[str, str]] = []
        self._unreached = 0
        self._next_matching = 0.0
        self._needle, self._needles = needle_of(text), needles_of(text)
        self._is_plain = len(self._needle) == len(text)
        self.matcher = Matcher(text, most, self._deadline, context)
        self.decoder = Decoder(self._needle, encoding)
        # The files that the walk offered, whether or not they had text.
        self.files = 0

    @property
    def unsearched(self) -> int:
        """The files that there was no time for."""
        return self._unreached + len(self.matcher.unfinished - {""})

    def run(self, inner: str = "") -> None:
        """`inner` is a path into the archive that the walk starts at."""
        with contextlib.closing(self.matcher):
            if not self._is_plain:
                # Only ripgrep can tell whether the text is a regex, and no file may reach it.
                self.matcher.add("", 1, b"")
            self._search_files()
            for absolute, path in self._documents:
                if not self.matcher.is_full:
                    self._attempt(path, functools.partial(self._search_document, absolute, path, inner))
            self.matcher.finish()

    def _search_files(self) -> None:
        with contextlib.closing(self._walk.visits()) as visits:
            folders = map(self._counted, visits)
            for place, names in folders:
                self._search_folder(place, names)
                if self.files >= FILES_BEFORE_PREFILTER or self.matcher.is_full:
                    break
            if self.files >= FILES_BEFORE_PREFILTER:
                self.matcher.finish()
                self._search_with_prefilter(folders)
            while not self.matcher.is_full and (folder := next(folders, None)):
                self._search_folder(*folder)
        self.matcher.finish()

    def _counted(self, visit: Visit) -> tuple[Place, list[str]]:
        self.files += len(visit.files)
        if visit.others:
            self._walk.omissions.add(Reason.NOT_FILE, visit.place.prefix, visit.others)
        return visit.place, visit.files

    def _search_folder(self, place: Place, names: list[str], unsaid: Reason | None = None) -> None:
        for done, name in enumerate(sorted(names, key=alphabetical)):
            if self.matcher.is_full:
                return
            if time.monotonic() > self._deadline:
                self._unreached += len(names) - done
                self.matcher.finish()
                return
            if (reason := self._search_file(place, name)) and reason is not unsaid:
                self._walk.omissions.add(reason, place.prefix, [name])

    def _search_with_prefilter(self, folders: Iterable[tuple[Place, list[str]]]) -> None:
        """Walk on while ripgrep reads, and then come back for the files that it did not clear."""
        walk, confine = self._walk, self._workspace.confine_thread
        if self.matcher.is_full or not (self._needles and confine and walk.is_local):
            return
        with contextlib.closing(Prefilter(walk, self._needles, confine)) as prefilter:
            waiting, most = [], self.files + _MAX_WAITING_FILES
            for place, names in folders:
                waiting.append(_Waiting(place.absolute, place.prefix, names))
                if self.files > most:
                    break
            cleared = prefilter.cleared(self._seconds_left / 2 if waiting else 0)
            unchanged = prefilter.unchanged(folder.absolute for folder in waiting)
        for absolute, prefix, names in waiting:
            if absolute in unchanged:
                lead = f"./{prefix[len(walk.start.prefix) :]}"
                names = [name for name in names if lead + name not in cleared]
            if names and not self.matcher.is_full:
                self._return_to(absolute, prefix, names)

    def _return_to(self, absolute: str, prefix: str, names: list[str]) -> None:
        check_cancelled()
        with contextlib.suppress(ToolError), self._workspace.locate(absolute, follow=False) as location:
            if location.is_folder and location.absolute == absolute:
                place = self._walk.place_at(location, prefix)
                # To count a hard link to a denied file only when it was not cleared would tell what it holds.
                self._search_folder(place, names, unsaid=Reason.DENIED)
                return
        self._walk.omissions.add(Reason.UNREADABLE, prefix, names)

    def _search_file(self, place: Place, name: str) -> Reason | None:
        try:
            opened = self._walk.open(place, name)
            if isinstance(opened, Reason):
                return opened
            descriptor, size = opened
            try:
                head = os.read(descriptor, min(size, CHUNK_BYTES))
                form = format_of(name, head)
                if form is None:
                    return self._search_text(place.prefix + name, functools.partial(os.read, descriptor), size, head)
            finally:
                os.close(descriptor)
        except OSError:
            return Reason.UNREADABLE
        if form == "image":
            return Reason.BINARY
        # A conversion takes as long as thousands of text files, which should not wait for it.
        if len(self._documents) < _MAX_DOCUMENTS:
            self._documents.append((os.path.join(place.absolute, name), place.prefix + name))
        else:
            self._unreached += 1
        return None

    def _search_text(self, path: str, read: Callable[[int], bytes], size: int, head: bytes) -> Reason | None:
        pieces = self.decoder.pieces(path, read, size, head)
        if pieces is None:
            return Reason.BINARY
        if pieces:
            self._add(path, pieces)
        return None

    def _add(self, path: str, pieces: Iterable[Piece]) -> None:
        before = None
        for piece, after in itertools.pairwise(itertools.chain(pieces, [None])):
            assert piece
            check_cancelled()
            if time.monotonic() > self._deadline:
                self.matcher.unfinished.add(path)
                return
            if self._needle in piece[1]:
                self.matcher.add(path, *piece, tuple(filter(None, (before, after))) if self.matcher.context else ())
            if self.matcher.is_full:
                return
            before = piece

    def _attempt(self, path: str, search: Callable[[], Reason | None]) -> None:
        check_cancelled()
        try:
            if self._seconds_left <= 0:
                raise TooSlowError
            reason = search()
        except TooSlowError:
            self._unreached += 1
            return
        except ToolError:
            reason = Reason.UNREADABLE
        if reason:
            self._walk.omissions.add(reason, "", [path])

    @property
    def _seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    def _search_document(self, absolute: str, path: str, inner: str) -> Reason | None:
        with self._workspace.locate(absolute, follow=False) as location, sources.open_source(location) as source:
            reason = self._search_source(source, path, inner)
        if time.monotonic() > self._next_matching:
            # Now, since the next conversion may take all the time that is left.
            self.matcher.finish()
            self._next_matching = time.monotonic() + _MATCHING_SECONDS
        return reason

    def _search_source(self, source: Source, path: str, inner: str = "") -> Reason | None:
        if source.format in ARCHIVE_FORMATS or (inner and source.format == "mail"):
            return self._search_archive(source, path, inner)
        if source.format == "image":
            return Reason.BINARY
        if source.format:
            try:
                return self._search_converted(source, path)
            except ToolError as error:
                # A damaged notebook or mail reads as its raw text.
                if source.format not in TEXT_FORMATS or isinstance(error, TooSlowError):
                    raise
        source.file.seek(len(source.head))
        return self._search_text(path, source.file.read, source.size, source.head)

    def _search_converted(self, source: Source, path: str) -> Reason | None:
        reply = sources.convert(self._workspace, source, "text", self._seconds_left)
        self._add(path, _pieces_of(reply.body))
        if source.format == "mail":
            return self._search_archive(source, path, "")
        return Reason.UNREADABLE if not reply.body else Reason.PARTLY if reply.label == PARTIAL else None

    def _search_archive(self, archive: Source, path: str, inner: str) -> Reason | None:
        unpacked = sources.unpack(
            self._workspace, archive, Request("unpack", archive.format, inner), self._seconds_left
        )
        if unpacked.denied:
            self._walk.omissions.add(Reason.DENIED, "", [path] * unpacked.denied)
        if not inner and archive.format != "mail" and all(member.name for member in unpacked.members):
            self._add(path, _pieces_of(sources.listing(unpacked.members)))
        is_partial = unpacked.is_partial
        for member in unpacked.members:
            if self.matcher.is_full:
                break
            is_partial = is_partial or (len(member.data) < member.size and not member.obstacle)
            member_path = f"{path}/{member.name}".removesuffix("/")
            rest = inner[len(member.name) :].lstrip("/")
            self._attempt(member_path, functools.partial(self._search_member, archive, member, member_path, rest))
        return Reason.PARTLY if is_partial else None

    def _search_member(self, archive: Source, member: Member, path: str, inner: str) -> Reason | None:
        return self._search_source(sources.open_member(archive, member), path, inner)


def _pieces_of(text: bytes) -> Iterable[Piece]:
    return whole_lines(text[start : start + CHUNK_BYTES] for start in range(0, len(text), CHUNK_BYTES))
