"""Finds the matching lines in the text of many files, a batch to each ripgrep process."""

import bisect
import itertools
import re
import time
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from tools.base.errors import ToolError
from tools.base.limits import KIB, MIB
from tools.base.wording import plain
from tools.workspace.search.contents import Piece
from tools.workspace.search.ripgrep import BadRegexError, Match, Ripgrep

MAX_TEXT_CHARACTERS = 10_000
LINE_CHARACTERS = 300
# A batch is held until its matches are known, so these bound memory.
BATCH_BYTES = 8 * MIB
_BATCH_PIECES = 10_000
_WRITE_BYTES = 64 * KIB
_BYTES_BEFORE_MATCH = 80
# For matching what had been read by the deadline.
_GRACE_SECONDS = 1
_CLASS_OR_REPEATED_ACCENT = re.compile(r"\[|[^\x00-\x7f][*+?{]")
_ESCAPE_OR_CLASS = re.compile(r"\\.|\[\^?+\]?+(?:\[:\w+:\]|\\.|[^\]])*\]?")


class Hit(NamedTuple):
    path: str
    line: int
    text: str
    # The lines around it, by number.
    context: dict[int, str]


class _Origin(NamedTuple):
    path: str
    first_line: int
    # The pieces before and after, into which a match's context may reach.
    neighbours: tuple[Piece, ...]


class Matcher:
    def __init__(self, text: str, most: int, deadline: float, context: int = 0) -> None:
        self.context = context
        self._text, self._most, self._deadline = _checked(text), most, deadline
        self.hits: list[Hit] = []
        # Whether the text turned out to be no regex.
        self.literal = _only_passes_for_regex(self._text)
        # The files whose search the deadline cut short.
        self.unfinished: set[str] = set()
        self._ripgrep: Ripgrep | None = None
        self._pieces: list[bytes] = []
        self._origins: list[_Origin] = []
        self._written = self._bytes = self._write_at = 0

    @property
    def is_full(self) -> bool:
        return len(self.hits) >= self._most

    @property
    def spellings(self) -> set[str]:
        return _spellings(self._text)

    def add(self, path: str, first_line: int, piece: bytes, neighbours: tuple[Piece, ...] = ()) -> None:
        self._pieces.append(piece)
        self._origins.append(_Origin(path, first_line, neighbours))
        self._bytes += len(piece)
        if self._bytes >= self._write_at and (
            not self._write() or self._bytes >= BATCH_BYTES or len(self._pieces) >= _BATCH_PIECES
        ):
            self.finish()

    def finish(self) -> None:
        """Bring `hits` up to date with all that was added."""
        while self._pieces and not self.is_full:
            self._write()
            assert self._ripgrep
            try:
                matches = self._ripgrep.matches()
            except BadRegexError:
                self.literal = True
                self.close()
                continue
            if self._ripgrep.timed_out:
                self.unfinished.update(origin.path for origin in self._origins)
            self._collect(matches)
            break
        self.close()
        self._pieces, self._origins, self._bytes = [], [], 0

    def close(self) -> None:
        if self._ripgrep:
            self._ripgrep.close()
        self._ripgrep, self._written, self._write_at = None, 0, 0

    def _write(self) -> bool:
        if self._ripgrep and self._ripgrep.timed_out and self._written < len(self._pieces):
            self.close()  # It was waiting for a slow disk.
        if self._ripgrep is None:
            # The parts of one long line may each match, and must not use up the places of other lines.
            most = self._most - len(self.hits) + 3
            seconds = max(self._deadline - time.monotonic(), 0) + _GRACE_SECONDS
            self._ripgrep = Ripgrep(self.spellings, literal=self.literal, most=most, seconds=seconds)
        data = b"".join(self._pieces[self._written :])
        self._written, self._write_at = len(self._pieces), self._bytes + _WRITE_BYTES
        return self._ripgrep.write(data)

    def _collect(self, matches: list[Match]) -> None:
        starts = [0, *itertools.accumulate(map(len, self._pieces))] if matches else []
        for offset, column in matches:
            index = bisect.bisect_right(starts, offset) - 1
            piece, origin, start = self._pieces[index], self._origins[index], offset - starts[index]
            line = origin.first_line + piece.count(b"\n", 0, start)
            if not self.is_full and not (self.hits and self.hits[-1][:2] == (origin.path, line)):
                pieces = (*origin.neighbours, (origin.first_line, piece)) if self.context else ()
                context = dict(_lines_in(pieces, line - self.context, line + self.context))
                text = _excerpt(piece[start : piece.index(b"\n", start)], column)
                self.hits.append(Hit(origin.path, line, text, context))


def _lines_in(pieces: tuple[Piece, ...], first: int, last: int) -> Iterator[tuple[int, str]]:
    for start, piece in sorted(pieces, key=lambda piece: piece[0]):
        if start <= last:
            lines = piece.split(b"\n", last - start + 1)[:-1]
            skipped = max(first - start, 0)
            yield from ((number, _excerpt(line, 0)) for number, line in enumerate(lines[skipped:], start + skipped))


def _checked(text: str) -> str:
    text = text.rstrip("\r\n")
    if len(text) > MAX_TEXT_CHARACTERS:
        raise ToolError(f"The text is over the limit of {MAX_TEXT_CHARACTERS} characters.")
    if not text or "\n" in text:
        raise ToolError("The text is matched within single lines, so it cannot hold a line break. Search for one line.")
    if "\0" in text or text != text.encode(errors="replace").decode():
        raise ToolError("The text holds a NUL or half of a surrogate pair, which is not text. Leave it out.")
    return text


def _only_passes_for_regex(text: str) -> bool:
    """ripgrep puts a group around the regex, and so accepts `a) or (b`. PCRE2 accepts `${HOME}`, and never finds it."""
    bare = _ESCAPE_OR_CLASS.sub("_", text)
    depths = itertools.accumulate({"(": 1, ")": -1}.get(character, 0) for character in bare)
    return "${" in bare or min(depths) < 0


def _spellings(text: str) -> set[str]:
    """An accent may be stored apart from its letter, which a class or a repeat would take for two characters."""
    if _CLASS_OR_REPEATED_ACCENT.search(text):
        return {text}
    return {text, unicodedata.normalize("NFC", text), unicodedata.normalize("NFD", text)}


def _excerpt(line: bytes, column: int) -> str:
    """The line, or of a long one the part around the match. No character of it can start another line."""
    text = line[: 4 * LINE_CHARACTERS + 4].decode(errors="replace")
    if len(text) > LINE_CHARACTERS:
        start = max(column - _BYTES_BEFORE_MATCH, 0)
        text = line[start : start + 4 * LINE_CHARACTERS + 8].decode(errors="ignore")
        text = ("…" if start else "") + text[:LINE_CHARACTERS] + ("…" if len(text) > LINE_CHARACTERS else "")
    return plain(text)
