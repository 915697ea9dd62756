"""A page of lines from a file of any size, in flat memory."""

import bisect
import codecs
import os
import time
from array import array
from collections.abc import Callable, Hashable
from typing import BinaryIO, NamedTuple

from tools.base.encoding import SAMPLE_BYTES, Encoding, encoding_of
from tools.base.limits import READ_BYTES, READ_LINES

CHUNK_BYTES = SAMPLE_BYTES
# The coarsest clock that a disk stamps files with.
_TICK_NANOSECONDS = 2 * 10**9
_COUNTED_BYTES = 8 * CHUNK_BYTES
_NONZERO_TO_ONES = b"\0" + b"\xff" * 255


class Page(NamedTuple):
    text: str
    lines: int
    encoding: Encoding
    # Whether the last line shown is the file's last.
    at_end: bool
    # Where the only line shown lost its end: how many of the file's bytes were shown.
    cut_after: int = 0
    undecoded: bool = False
    # The file's lines, where that is known.
    total: int | None = None


class LineIndex:
    """The lines before each chunk of one file, kept so that paging never counts them twice."""

    def __init__(self) -> None:
        self._last: tuple[Hashable, array[int]] = (None, array("q", [0]))

    def counts(self, info: os.stat_result) -> "array[int]":
        """Any change starts the count afresh: a file that has grown may have been changed further up as well."""
        version = (info.st_size, info.st_mtime_ns, info.st_ctime_ns)
        old_version, counts = self._last
        if version != old_version:
            counts = array("q", [0])
            # A second change within the same tick would leave the times as they are.
            if abs(time.time_ns() - max(version[1:])) > _TICK_NANOSECONDS:
                self._last = version, counts
        return counts


class Lines:
    """The lines of one open file. `head` is its first chunk."""

    def __init__(self, file: BinaryIO, size: int, head: bytes, encoding: Encoding) -> None:
        self._file, self._size, self._head, self._encoding = file, size, head, encoding
        self._index = array("q", [0])
        self._unit = encoding.unit
        marks = self._narrow(head)
        self._newline = b"\r" if b"\n" not in marks and b"\r" in marks else b"\n"

    def remember_in(self, indexes: Callable[[Hashable], LineIndex], info: os.stat_result) -> None:
        if self._size > CHUNK_BYTES:
            self._index = indexes((info.st_dev, info.st_ino)).counts(info)

    def start_of(self, line: int) -> int | None:
        """Where a line starts, counting from 1 or back from -1. None past the end; 0 before the start."""
        start = self._from_start(line - 1) if line > 0 else self._from_end(-line)
        return None if start and start >= self._size else start

    def count(self) -> int:
        self._from_start(self._size + 1)
        return self._index[-1] + (not self._ends_with_newline())

    def page(self, start: int, limit: int | None, skip: int = 0) -> Page:
        """`skip` is how many bytes of the first line to leave out."""
        start = max(start, len(self._encoding.bom)) + skip - skip % self._unit
        # Enough to overfill the result, whatever the characters.
        raw = self._read(start, (READ_BYTES + 4) * max(self._unit, 2))
        marks, wanted = self._narrow(raw), min(limit or READ_LINES, READ_LINES)
        end = len(raw)
        if marks.count(self._newline) >= wanted:
            end = _after(marks, self._newline, wanted) * self._unit
        encoding = self._encoding
        at_end = start + end >= self._size
        is_open = encoding.is_guess or (encoding == Encoding() and self._head.isascii())
        if len(self._head) < self._size and is_open:
            # The start of a large file may be plain ASCII, or UTF-8 with a stray byte.
            own = encoding_of(raw, whole=start + len(raw) >= self._size)
            if own.unit == 1 and (self._head.isascii() or "\ufffd" not in raw[:end].decode(errors="replace")[:-1]):
                encoding = own
        text, newline = raw[:end].decode(encoding.codec, "replace"), self._newline.decode()
        cut_after = 0
        if len(text) > READ_BYTES // 4 and len(encoded := text.encode()) > READ_BYTES:
            text = encoded[:READ_BYTES].decode(errors="ignore")
            if newline in text:
                text = text[: text.rindex(newline) + 1]
            else:
                text, cut_after = _first_characters(raw, encoding.codec, len(text))
            at_end = False
        lines = text.count(newline) + (bool(text) and not text.endswith(newline))
        replaced = text.count("\ufffd")
        undecoded = replaced > 0 and replaced > raw[:end].decode(encoding.codec, "ignore").count("\ufffd")
        total = self.count() if not at_end and self._size <= _COUNTED_BYTES else None
        return Page(text, lines, encoding, at_end, cut_after, undecoded, total)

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


def _first_characters(raw: bytes, codec: str, most: int) -> tuple[str, int]:
    """Up to `most` characters, and the bytes that they take. Encoding them again need not give that number."""

    def decoded(size: int) -> tuple[str, int]:
        decoder = codecs.getincrementaldecoder(codec)("replace")
        return decoder.decode(raw[:size]), size - len(decoder.getstate()[0])

    return decoded(bisect.bisect_right(range(len(raw) + 1), most, key=lambda size: len(decoded(size)[0])) - 1)


def _after(marks: bytes, newline: bytes, count: int) -> int:
    return len(marks) - len(marks.split(newline, count)[-1])
