"""A page of lines from a file of any size, in flat memory."""

import bisect
from array import array
from collections.abc import Callable, Hashable
from typing import BinaryIO, NamedTuple

from tools.base.encoding import SAMPLE_BYTES, Encoding, encoding_of
from tools.base.limits import READ_BYTES, READ_LINES

CHUNK_BYTES = SAMPLE_BYTES
_WITNESS_BYTES = 4096
_COUNTED_BYTES = 8 * CHUNK_BYTES
_NONZERO_TO_ONES = b"\0" + b"\xff" * 255


class Page(NamedTuple):
    text: str
    lines: int
    encoding: Encoding
    # Whether the last line shown is the file's last.
    at_end: bool
    # Whether the only line shown lost its end.
    line_cut: bool = False
    undecoded: bool = False
    # The file's lines, where that is known.
    total: int | None = None


class LineIndex:
    """The lines before each chunk of one file, kept so that paging never counts them twice."""

    def __init__(self) -> None:
        self._last: tuple[Hashable, int, bytes, array[int]] = (None, 0, b"", array("q", [0]))

    def counts(self, version: Hashable, size: int, read: Callable[[int, int], bytes]) -> "array[int]":
        def ends_of(length: int) -> bytes:
            return read(0, min(_WITNESS_BYTES, length)) + read(max(length - _WITNESS_BYTES, 0), _WITNESS_BYTES)[:length]

        old_version, old_size, old_ends, counts = self._last
        if version != old_version:
            # A log that has only grown still has its old ends where they were.
            has_grown = size > old_size and ends_of(old_size) == old_ends
            counts = counts[: 1 + old_size // CHUNK_BYTES] if has_grown else counts[:1]
            self._last = version, size, ends_of(size), counts
        return counts


class Lines:
    """The lines of one open file. `head` is its first chunk."""

    def __init__(self, file: BinaryIO, size: int, head: bytes, encoding: Encoding) -> None:
        self._file, self._size, self._head, self._encoding = file, size, head, encoding
        self._index = array("q", [0])
        self._unit = encoding.unit
        marks = self._narrow(head)
        self._newline = b"\r" if b"\n" not in marks and b"\r" in marks else b"\n"

    def remember_in(self, indexes: Callable[[Hashable], LineIndex], identity: Hashable, version: Hashable) -> None:
        if self._size > CHUNK_BYTES:
            self._index = indexes(identity).counts(version, self._size, self._read)

    def start_of(self, line: int) -> int | None:
        """Where a line starts, counting from 1 or back from -1. None past the end; 0 before the start."""
        start = self._from_start(line - 1) if line > 0 else self._from_end(-line)
        return None if start and start >= self._size else start

    def count(self) -> int:
        self._from_start(self._size + 1)
        return self._index[-1] + (not self._ends_with_newline())

    def page(self, start: int, limit: int | None) -> Page:
        start = max(start, len(self._encoding.bom))
        # Enough to overfill the result, whatever the characters.
        raw = self._read(start, (READ_BYTES + 4) * max(self._unit, 2))
        marks, wanted = self._narrow(raw), min(limit or READ_LINES, READ_LINES)
        end = len(raw)
        if marks.count(self._newline) >= wanted:
            end = _after(marks, self._newline, wanted) * self._unit
        encoding = self._encoding
        at_end = start + end >= self._size
        if len(self._head) < self._size and (encoding.is_guess or self._head.isascii()):
            # The start of a large file may be plain ASCII, or UTF-8 with a stray byte.
            own = encoding_of(raw, whole=start + len(raw) >= self._size)
            if not own.bom and (self._head.isascii() or "\ufffd" not in raw[:end].decode(errors="replace")[:-1]):
                encoding = own
        text, newline = raw[:end].decode(encoding.codec, "replace"), self._newline.decode()
        line_cut = False
        if len(text) > READ_BYTES // 4 and len(encoded := text.encode()) > READ_BYTES:
            text = encoded[:READ_BYTES].decode(errors="ignore")
            line_cut = newline not in text
            text = text if line_cut else text[: text.rindex(newline) + 1]
            at_end = False
        lines = text.count(newline) + (bool(text) and not text.endswith(newline))
        replaced = text.count("\ufffd")
        undecoded = replaced > 0 and replaced > raw[:end].decode(encoding.codec, "ignore").count("\ufffd")
        total = self.count() if not at_end and self._size <= _COUNTED_BYTES else None
        return Page(text, lines, encoding, at_end, line_cut, undecoded, total)

    def _from_start(self, skip: int) -> int:
        if skip == 0:
            return 0
        index = self._index
        while index[-1] < skip:
            chunks = len(index)
            if (chunks - 1) * CHUNK_BYTES >= self._size:
                return self._size + 1
            total = index[chunks - 1] + self._marks_of(chunks - 1).count(self._newline)
            # A slice, since another thread may be counting the same chunk.
            index[chunks : chunks + 1] = array("q", [total])
        chunk = bisect.bisect_left(index, skip) - 1
        return chunk * CHUNK_BYTES + _after(self._marks_of(chunk), self._newline, skip - index[chunk]) * self._unit

    def _from_end(self, lines: int) -> int:
        wanted = lines + self._ends_with_newline()
        for chunk in range((self._size - 1) // CHUNK_BYTES, -1, -1):
            marks = self._marks_of(chunk)
            if (found := marks.count(self._newline)) >= wanted:
                return chunk * CHUNK_BYTES + (len(marks.rsplit(self._newline, wanted)[0]) + 1) * self._unit
            wanted -= found
        return 0

    def _ends_with_newline(self) -> bool:
        return self._narrow(self._read(max(self._size - self._unit, 0), self._unit)) == self._newline

    def _marks_of(self, chunk: int) -> bytes:
        return self._narrow(self._read(chunk * CHUNK_BYTES, CHUNK_BYTES))

    def _read(self, start: int, size: int) -> bytes:
        size = min(size, self._size - start)
        if start + size <= len(self._head):
            return self._head[start : start + size]
        self._file.seek(start)
        return self._file.read(size)

    def _narrow(self, raw: bytes) -> bytes:
        """One byte for each code unit, which is a line end only where the unit is: UTF-16 has that byte in others."""
        unit = self._unit
        if unit == 1:
            return raw
        raw = raw[: len(raw) - len(raw) % unit]
        low = 0 if self._encoding.codec.endswith("le") else unit - 1
        merged = 0
        for place in range(unit):
            merged |= int.from_bytes(raw[place::unit].translate(None if place == low else _NONZERO_TO_ONES))
        return merged.to_bytes(len(raw) // unit)


def _after(marks: bytes, newline: bytes, count: int) -> int:
    return len(marks) - len(marks.split(newline, count)[-1])
