"""Turns files into the text that `read_file` would show, for a search to match or for the index to take in."""

import functools
import os
import time
from collections.abc import Callable, Iterable
from typing import Literal, Protocol

from tools.base.blocking import check_cancelled
from tools.base.encoding import is_binary
from tools.base.errors import ToolError
from tools.base.limits import KIB
from tools.documents.converter import InterruptedConversionError, TooSlowError
from tools.documents.kinds import ARCHIVE_FORMATS, FORMATS_WITH_MEMBERS, MAIL_FORMATS, TEXT_FORMATS, format_of
from tools.documents.wire import PARTIAL, SCAN_SECONDS, Member, Request
from tools.workspace import sources
from tools.workspace.contents.pages import CHUNK_BYTES
from tools.workspace.search.contents import Decoder, Piece, whole_lines
from tools.workspace.sources import Source
from tools.workspace.walking.omissions import Omissions, Reason
from tools.workspace.walking.walk import TreeWalk

# Enough to tell a binary file by.
_FIRST_BYTES = 20 * KIB


class Sink(Protocol):
    @property
    def is_full(self) -> bool: ...

    def take(self, path: str, pieces: Iterable[Piece]) -> None: ...


class Reader:
    def __init__(self, walk: TreeWalk, sink: Sink, decoder: Decoder, omissions: Omissions, deadline: float) -> None:
        self._walk, self._workspace = walk, walk.workspace
        self._sink, self._decoder, self._omissions, self._deadline = sink, decoder, omissions, deadline
        # The documents and members that there was no time for.
        self.unreached = 0
        # The status and first bytes of the file that was opened last.
        self.info: os.stat_result | None = None
        self.head = b""
        # Whether another search might leave out other things.
        self.may_differ = False

    def read_file(self, folder: str, name: str, path: str) -> Reason | Literal["document"] | None:
        """Why it gave no text, if so. A document takes as long as thousands of files, so is left to `read_document`."""
        try:
            opened = self._walk.open(folder, name)
            if isinstance(opened, Reason):
                return opened
            descriptor, self.info = opened
            try:
                return self._read_open_file(descriptor, self.info.st_size, name, path)
            finally:
                os.close(descriptor)
        except OSError:
            return Reason.UNREADABLE

    def read_document(self, absolute: str, path: str, inner: str = "") -> None:
        """`inner` is a path into it. What is left out goes to the omissions."""

        def read() -> Reason | None:
            with self._workspace.locate(absolute, follow=False) as location, sources.open_source(location) as source:
                self.info = source.info
                return self._read_source(source, path, inner)

        self._attempt(path, read)

    def _read_open_file(self, descriptor: int, size: int, name: str, path: str) -> Reason | Literal["document"] | None:
        self.head = head = os.read(descriptor, min(size, _FIRST_BYTES))
        if len(head) < size:
            if 0 in head and not self._decoder.named and not format_of(name, head) and is_binary(head):
                return Reason.BINARY
            self.head = head = head + os.read(descriptor, min(size, CHUNK_BYTES) - len(head))
        if form := format_of(name, head):
            # Unpacking every archive in a tree can take longer than searching all the rest.
            if form in ARCHIVE_FORMATS and not self._walk.asks_for(name):
                return Reason.ARCHIVE
            return Reason.BINARY if form == "image" else "document"
        return self._read_text(path, functools.partial(os.read, descriptor), size, head)

    def _read_text(self, path: str, read: Callable[[int], bytes], size: int, head: bytes) -> Reason | None:
        pieces = self._decoder.pieces(path, read, size, head)
        if pieces is None:
            # A binary file with no NUL is passed over like text, unless it holds a needle.
            self.may_differ |= 0 not in head
            return Reason.BINARY
        if pieces:
            self._sink.take(path, pieces)
        return None

    @property
    def _seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    def _attempt(self, path: str, read: Callable[[], Reason | None]) -> None:
        check_cancelled()
        try:
            if self._seconds_left <= 0:
                raise TooSlowError
            reason = read()
        except TooSlowError:
            self.unreached += 1
            self.may_differ = True
            return
        except ToolError as error:
            self._note(error)
            reason = Reason.UNREADABLE
        if reason:
            self._omissions.add(reason, "", [path])

    def _note(self, error: ToolError) -> None:
        self.may_differ |= isinstance(error, InterruptedConversionError) or isinstance(error.__cause__, OSError)

    def _read_source(self, source: Source, path: str, inner: str) -> Reason | None:
        if source.format in ARCHIVE_FORMATS or (inner and source.format in FORMATS_WITH_MEMBERS):
            return self._read_archive(source, path, inner)
        if source.format == "image":
            return Reason.BINARY
        if source.format:
            try:
                return self._read_converted(source, path)
            except ToolError as error:
                # A damaged notebook or mail reads as its raw text.
                if source.format not in TEXT_FORMATS or isinstance(error, TooSlowError):
                    raise
                self._note(error)
        source.file.seek(len(source.head))
        return self._read_text(path, source.file.read, source.size, source.head)

    def _read_converted(self, source: Source, path: str) -> Reason | None:
        reply = sources.convert(self._workspace, source, "text", self._seconds_left)
        self._sink.take(path, _pieces_of(reply.body))
        if source.format in MAIL_FORMATS:
            return self._read_archive(source, path, "")
        return Reason.UNREADABLE if not reply.body else Reason.PARTLY if reply.label == PARTIAL else None

    def _read_archive(self, archive: Source, path: str, inner: str) -> Reason | None:
        request, started = Request("unpack", archive.format, inner), time.monotonic()
        unpacked = sources.unpack(self._workspace, archive, request, self._seconds_left)
        if unpacked.denied:
            self._omissions.add(Reason.DENIED, "", [path] * unpacked.denied)
        if not inner and archive.format not in MAIL_FORMATS and all(member.name for member in unpacked.members):
            self._sink.take(path, _pieces_of(sources.listing(unpacked.members)))
        self.may_differ |= unpacked.is_partial and time.monotonic() - started > SCAN_SECONDS
        is_partial = unpacked.is_partial
        for member in unpacked.members:
            if self._sink.is_full:
                break
            is_partial = is_partial or (len(member.data) < member.size and not member.obstacle)
            member_path = f"{path}/{member.name}".removesuffix("/")
            rest = inner[len(member.name) :].lstrip("/")
            self._attempt(member_path, functools.partial(self._read_member, archive, member, member_path, rest))
        return Reason.PARTLY if is_partial else None

    def _read_member(self, archive: Source, member: Member, path: str, inner: str) -> Reason | None:
        return self._read_source(sources.open_member(archive, member), path, inner)


def _pieces_of(text: bytes) -> Iterable[Piece]:
    return whole_lines(text[start : start + CHUNK_BYTES] for start in range(0, len(text), CHUNK_BYTES))
