"""Replacing text in a file's bytes, leaving every other byte as it was."""

import codecs
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from tools.base import editing_hints
from tools.base.encoding import Encoding, encoding_of, is_binary, line_end_of, lines_in_common, with_line_end
from tools.base.errors import ToolError
from tools.base.limits import MIB, WHOLE_FILE_BYTES
from tools.documents.kinds import kind_of

_LINE_END = re.compile(r"\r?\n")
_LINES_NAMED = 10
_TELLING_CHARACTERS = 5


class Text(NamedTuple):
    """A text file that is about to change."""

    name: str
    data: bytes
    encoding: Encoding
    text: str

    def encode(self, new: str) -> bytes:
        data = self.encoding.encode(new, self.name)
        if not new.isascii() and self._is_in_doubt() and data != new.encode("cp1252", "replace"):
            known = set(self.text)
            unproven = [character for character in new if not character.isascii() and character not in known]
            if unproven:
                raise ToolError(
                    f"{self.name} is not UTF-8, and has too little text to tell its encoding, so {unproven[0]!r} "
                    "might be saved wrongly. Pass encoding=NAME (cp1252, cp1250, …), or use ASCII."
                )
        return data

    def remark_on(self, new: str) -> str:
        guessed = self.encoding.is_guess and not new.isascii()
        return f" Saved as {self.encoding.codec}, the encoding that the file seems to have." if guessed else ""

    def _is_in_doubt(self) -> bool:
        """Many encodings fit the same few accents, and bytes that did not decode speak for none."""
        if self.encoding.is_named:
            return False
        if self.encoding.is_guess:
            return sum(not character.isascii() for character in set(self.text)) < _TELLING_CHARACTERS
        return len(self.text) == len(self.data) and not self.text.isascii()


class Edit(NamedTuple):
    data: bytes
    matches: int
    # 0 in a workbook, where the matches are cells.
    first_line: int
    remark: str


def refuse_media(name: str) -> ToolError:
    return ToolError(
        f"{name} is a PDF, Office or image file, which text would destroy. "
        "write_file makes a new .docx from Markdown or .xlsx from CSV, and edit_file changes those in place. "
        "For any other, write a text file under another name, or use a program through run_command."
    )


def as_text(name: str, data: bytes, named: str | None = None) -> Text | None:
    """None for a binary file. `named` is its encoding, if the caller knows it."""
    if kind_of(name, data[:8192]):
        raise refuse_media(name)
    encoding = encoding_of(data, named=named)
    if is_binary(data, encoding):
        return None
    # Incremental, so that half a character at the end is left out and not an error.
    decoder = codecs.getincrementaldecoder(encoding.codec)(encoding.lossless)
    try:
        return Text(name, data, encoding, decoder.decode(data[len(encoding.bom) :]))
    except UnicodeDecodeError:
        return None


def require_text(name: str, data: bytes, named: str | None = None) -> Text:
    if file := as_text(name, data, named):
        return file
    raise ToolError(f"{name} is a binary file, which a text change would damage. Use a program through run_command.")


def require_change(old: str, new: str) -> None:
    if not old:
        raise ToolError("`old` is empty, so there is nothing to find. To add text, use write_file with append.")
    if old == new:
        raise ToolError("`old` and `new` are the same, so nothing would change.")


def replace(file: Text, old: str, new: str, everywhere: bool) -> Edit:
    require_change(old, new)
    text = file.text
    # Line ends count only if the edit is about them, or the caller spelled them out on both sides.
    literal = _plain(old) == _plain(new) or ("\r" in old and "\r" in new and old in text)
    if not literal and "\r\n" in old:
        old, new = _plain(old), _plain(new)
    line_end, sought = line_end_of(text), old
    newline = line_end[-1]
    if not literal and (line_end != "\n" or "\r" not in text):
        sought, new, literal = with_line_end(old, line_end), with_line_end(new, line_end), True
    spans = _spans(text, sought, literal, overlapping=not everywhere)
    if sought.startswith("\n") and new.startswith("\r"):
        # Turning LF into CRLF leaves alone the lines that end so already.
        spans = (span for span in spans if text[span[0] - 1 : span[0]] != "\r")
    first = list(itertools.islice(spans, _LINES_NAMED + 1))
    if not first:
        hint = editing_hints.nearest(text.replace(newline, "\n"), old)
        raise ToolError(f"`old` was not found in {file.name}. {hint}")
    if len(first) > 1 and not everywhere:
        lines = ", ".join(str(text.count(newline, 0, start) + 1) for start, _ in first[:_LINES_NAMED])
        more = " and more" if len(first) > _LINES_NAMED else ""
        raise ToolError(
            f"`old` occurs more than once in {file.name}, at lines {lines}{more}. "
            "Add surrounding text to pick one, or set replace_all."
        )
    data, count = _splice(file, itertools.chain(first, spans), sought, new, literal)
    return Edit(data, count, text.count(newline, 0, first[0][0]) + 1, file.remark_on(new))


def _plain(text: str) -> str:
    return text.replace("\r\n", "\n")


def _spans(text: str, old: str, literal: bool, overlapping: bool) -> Iterator[tuple[int, int]]:
    at = 0
    if literal or "\n" not in old:
        while (start := text.find(old, at)) >= 0:
            yield start, start + len(old)
            at = start + (1 if overlapping else len(old))
        return
    pattern = re.compile("(?:\r\n|(?<!\r)\n)".join(map(re.escape, old.split("\n"))))
    while match := pattern.search(text, at):
        yield match.span()
        at = match.start() + 1 if overlapping else match.end()


def _splice(file: Text, spans: Iterator[tuple[int, int]], old: str, new: str, literal: bool) -> tuple[bytes, int]:
    """Copy the original bytes around each span: decoding and encoding them again need not give them back."""
    text, data, encoding = file.text, memoryview(file.data), file.encoding
    codec, errors = encoding.codec, encoding.lossless
    as_given = file.encode(new)
    line_ends = None if literal or "\n" not in new else _LineEnds(text, old, new)
    result = bytearray(encoding.bom)
    character, byte, count = 0, len(encoding.bom), 0
    for start, end in spans:
        first = byte + len(text[character:start].encode(codec, errors))
        last = first + len(text[start:end].encode(codec, errors))
        if str(data[first:last], codec, "replace") != text[start:end]:
            raise ToolError(f"{file.name} reads as {codec}, in which this edit cannot keep the other bytes intact.")
        result += data[byte:first]
        result += encoding.encode(line_ends.fit(start, end), file.name) if line_ends else as_given
        if len(result) > WHOLE_FILE_BYTES:
            raise ToolError(f"This edit would take {file.name} over the limit of {WHOLE_FILE_BYTES // MIB} MiB.")
        character, byte, count = end, last, count + 1
    result += data[byte:]
    return bytes(result), count


class _LineEnds:
    """Gives each line of `new` the end that it has in the file, or else that of the line it goes into."""

    def __init__(self, text: str, old: str, new: str) -> None:
        self._text = text
        self._lines = new.split("\n")
        before, after = old.split("\n")[:-1], self._lines[:-1]
        self._kept_at_start = len(after) if len(before) == len(after) else lines_in_common(before, after)
        rests = [lines[self._kept_at_start :][::-1] for lines in (before, after)]
        self._kept_at_end = lines_in_common(*rests)
        self._next_feed = -1

    def fit(self, start: int, end: int) -> str:
        text, lines = self._text, self._lines
        if self._next_feed < start:
            found = text.find("\n", start)
            self._next_feed = found if found >= 0 else len(text)
            feed = found if found >= 0 else text.rfind("\n")
            self._usual = line_end_of(text[max(feed - 1, 0) : feed + 1])
        had = _LINE_END.findall(text, start, end)
        added = len(lines) - 1 - self._kept_at_start - self._kept_at_end
        ends = [*had[: self._kept_at_start], *[self._usual] * added, *had[len(had) - self._kept_at_end :], ""]
        return "".join(line + (end[-1:] if line.endswith("\r") else end) for line, end in zip(lines, ends, strict=True))
