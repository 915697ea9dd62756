"""A PDF page's words and lines, split by where the glyphs stand. Runs in a worker.

PDFium puts spaces where the drawing commands suggest them, so two cells that one command drew would read as one.
"""

import bisect
import ctypes
import math
import re
from array import array
from collections.abc import Iterator
from itertools import accumulate, pairwise, repeat
from operator import sub
from typing import NamedTuple

import pypdfium2  # type: ignore[import-untyped]
from pypdfium2 import raw

# In heights of the text. Letters may be spaced out for show, so it takes more to part them than to part digits.
_DIGIT_GAP = 0.24
_LETTER_GAP = 0.5
CELL_GAP = 0.7
_NO_GAP = 0.1
# Text recognition leaves a little room before a decimal point, though less than a space.
_POINT_GAP = 0.16
_LINE_STEP = 0.6
_RAISED = 0.15
# PDFium's mark for a hyphen and the line break after it.
HYPHEN = "\ufffe"
UNKNOWN = "\ufffd"
_UNMAPPED = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")
_WORD = re.compile(f"[^\\s{HYPHEN}]+{HYPHEN}?|{HYPHEN}")
_DIGIT = re.compile(r"\d")
_NOT_PROSE = re.compile(f"[\\d\ud800-\udfff{HYPHEN}]|[^\\S ]")
_POINT_AFTER_DIGITS = re.compile(r"\d[\d ]{0,8}\d[.,]")
_WITHIN_NUMBER = re.compile(r"\d[\d.,]|[.,]\d")

# With plain addresses for arguments, a call for each glyph is several times cheaper.
_loose_box = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)(
    ctypes.cast(raw.FPDFText_GetLooseCharBox, ctypes.c_void_p).value or 0
)


class Word(NamedTuple):
    """Measured as the page lies when the word is upright."""

    text: str
    left: float
    right: float
    baseline: float
    height: float
    # Quarter turns: a wide table is often printed sideways.
    turns: int


class Cell(NamedTuple):
    text: str
    left: float
    right: float


class Line:
    """Words on one baseline, in reading order. Its cells are the runs with no wide gap, from left to right."""

    def __init__(self, words: list[Word]) -> None:
        if len({word.text for word in words}) < len(words):
            words = list(_without_overprints(words))
        self.words = words
        self.text = " ".join([word.text for word in words])
        middle = sorted(words, key=lambda word: word.height)[len(words) // 2]
        self.baseline, self.height, self.turns = middle.baseline, middle.height, middle.turns
        self.cells = list(self._cells())
        self.left, self.right = self.cells[0].left, self.cells[-1].right

    def _cells(self) -> Iterator[Cell]:
        words = self.words
        order = sorted(range(len(words)), key=[word.left for word in words].__getitem__)
        start, right = 0, words[order[0]].right
        for end, index in enumerate([*order[1:], None], 1):
            if index is None or words[index].left - right > CELL_GAP * self.height > 0:
                text = " ".join([words[at].text for at in sorted(order[start:end])])
                yield Cell(text, words[order[start]].left, right)
                start = end
            if index is not None:
                right = max(right, words[index].right)


def _without_overprints(words: list[Word]) -> Iterator[Word]:
    """Bold type may be imitated by drawing a word twice, a hair apart."""
    lefts: dict[str, list[float]] = {}
    for word in words:
        earlier = lefts.setdefault(word.text, [])
        at = bisect.bisect(earlier, word.left - _NO_GAP * word.height)
        if at == len(earlier) or earlier[at] >= word.left + _NO_GAP * word.height:
            earlier.insert(at, word.left)
            yield word


class _Edges(NamedTuple):
    """Of each glyph, for one direction of writing."""

    lefts: list[float]
    rights: list[float]
    bottoms: list[float]
    tops: list[float]
    # To the next glyph.
    gaps: list[float]


class Glyphs:
    def __init__(self, page: pypdfium2.PdfTextPage) -> None:
        self._page = page
        count = page.count_chars()
        text: str = page.get_text_range(errors="surrogatepass")
        if len(text) != count:
            # PDFium counts in UTF-16, and leaves out of the text some glyphs whose meaning the file does not give.
            text = "".join(map(self._character, range(count)))
        # One character for each glyph.
        self._units = _UNMAPPED.sub(UNKNOWN, text)
        # Left, top, right and bottom of each.
        self._boxes = array("f", bytes(16 * count))
        address, handle = self._boxes.buffer_info()[0], ctypes.cast(page.raw, ctypes.c_void_p)
        sum(map(_loose_box, repeat(handle), range(count), range(address, address + 16 * count, 16)))
        self._edges: dict[int, _Edges] = {}
        self._origin = ctypes.c_double(), ctypes.c_double()
        self._put_points_in_place()

    def _put_points_in_place(self) -> None:
        """A decimal point may be drawn after its number's digits, in a gap left for it: `76.` is then 7.6."""
        boxes, units = self._boxes, list(self._units)
        for found in _POINT_AFTER_DIGITS.finditer(self._units):
            start, point = found.start(), found.end() - 1
            if boxes[4 * point] > boxes[4 * (point - 1)]:
                continue
            lefts, rights, bottoms, tops, _ = self._direction(point)[1]
            reach = _DIGIT_GAP * (tops[point] - bottoms[point])
            for digit in range(point - 2, start - 1, -1):
                is_beside = abs(lefts[point] - rights[digit]) < reach and abs(bottoms[point] - bottoms[digit]) < reach
                if units[digit] != " " and is_beside and lefts[point] < lefts[point - 1]:
                    units[digit + 1 : point + 1] = [units[point], *units[digit + 1 : point]]
                    moved = boxes[4 * (digit + 1) : 4 * (point + 1)]
                    boxes[4 * (digit + 1) : 4 * (point + 1)] = moved[-4:] + moved[:-4]
                    break
        self._units = "".join(units)
        self._edges.clear()

    def lines(self) -> Iterator[Line]:
        """In the order in which they were drawn."""
        for drawn in re.finditer("[^\r\n]+", self._units):
            if phrase := self._phrase(*drawn.span()):
                yield Line([phrase])
                continue
            words: list[Word] = []
            for word in self._words(*drawn.span()):
                last = words[-1] if words else word
                step = abs(word.baseline - last.baseline)
                if word.turns != last.turns or step > _LINE_STEP * max(word.height, last.height):
                    yield Line(words)
                    words = []
                elif words and _are_one_number(last, word):
                    word = words.pop()._replace(text=last.text + word.text, right=word.right)
                words.append(word)
            if words:
                yield Line(words)

    def _phrase(self, start: int, end: int) -> Word | None:
        """A line of prose as one piece, if it has no digit and no wide gap. Most lines do, and this is far quicker."""
        text = self._units[start:end].rstrip(" ")
        end = start + len(text)
        if len(text) < 2 or text[0] == " " or "  " in text or _NOT_PROSE.search(text):
            return None
        turns, edges = self._direction(start)
        lefts, rights, bottoms, tops, gaps = edges
        height, baseline, between = tops[start] - bottoms[start], self._baseline(start, turns), gaps[start : end - 1]
        word_starts = list(accumulate([len(word) + 1 for word in text.split(" ")], initial=start))[1:-1]
        is_even = (
            -height < min(between)
            and max(between) <= _LETTER_GAP * height
            and max([lefts[at] - rights[at - 2] for at in word_starts], default=0) <= CELL_GAP * height
            and lefts[start] < rights[end - 1]
            and abs(self._baseline(end - 1, turns) - baseline) < _NO_GAP * height
        )
        return Word(text, lefts[start], rights[end - 1], baseline, height, turns) if is_even else None

    def _words(self, start: int, end: int) -> Iterator[Word]:
        for found in _WORD.finditer(self._units, start, end):
            first, last = found.span()
            turns, edges = self._direction(first)
            for a, b, mark in self._pieces(edges, first, last, turns):
                text = mark + self._units[a:b]
                if not text.isascii():
                    text = text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "ignore")
                if text:
                    left, right = min(edges.lefts[a:b]), max(edges.rights[a:b])
                    yield Word(text, left, right, self._baseline(a, turns), edges.tops[a] - edges.bottoms[a], turns)

    def _pieces(self, edges: _Edges, first: int, last: int, turns: int) -> Iterator[tuple[int, int, str]]:
        """The parts of what PDFium took for one word, each with `^` if it is a digit raised after a number."""
        lefts, rights, bottoms, tops, gaps = edges
        units, height, mark = self._units, tops[first] - bottoms[first], ""
        between = gaps[first : last - 1]
        is_even = not between or (-height < min(between) and max(between) <= _DIGIT_GAP * height)
        if height > 0 and not (
            is_even and (len(set(bottoms[first:last])) == 1 or not _DIGIT.search(units, first, last))
        ):
            for before, at in pairwise(range(first, last)):
                size = max(tops[before] - bottoms[before], tops[at] - bottoms[at])
                # In either direction, since some scripts run from right to left.
                gap = max(lefts[at] - rights[before], lefts[before] - rights[at])
                are_digits = units[before].isdecimal() and units[at].isdecimal()
                if gap > (_DIGIT_GAP if are_digits else _LETTER_GAP) * size:
                    yield first, at, mark
                    first, mark = at, ""
                elif units[at].isdecimal() and (are_digits or units[before] in ".,"):
                    # A power or a footnote's mark. The boxes cannot tell, since old-style digits hang below the line.
                    rise = self._baseline(at, turns) - self._baseline(before, turns)
                    if _RAISED * size < abs(rise) < _LINE_STEP * size:
                        yield first, at, mark
                        first, mark = at, "^" if rise > 0 else ""
        yield first, last, mark

    def _baseline(self, index: int, turns: int) -> float:
        x, y = self._origin
        raw.FPDFText_GetCharOrigin(self._page.raw, index, x, y)
        return (y.value, x.value, -y.value, -x.value)[turns]

    def _character(self, index: int) -> str:
        handle = self._page.raw
        return HYPHEN if raw.FPDFText_IsHyphen(handle, index) else chr(raw.FPDFText_GetUnicode(handle, index))

    def _direction(self, index: int) -> tuple[int, _Edges]:
        """The quarter turns of a glyph, and all glyphs' edges as they lie when that one is upright."""
        turns = round(raw.FPDFText_GetCharAngle(self._page.raw, index) / math.pi * 2) % 4
        if turns not in self._edges:
            sides = [self._boxes[(side + turns) % 4 :: 4].tolist() for side in range(4)]
            for side in ((), (0, 2), (0, 1, 2, 3), (1, 3))[turns]:
                sides[side] = [-value for value in sides[side]]
            lefts, tops, rights, bottoms = sides
            self._edges[turns] = _Edges(lefts, rights, bottoms, tops, list(map(sub, lefts[1:], rights)))
        return turns, self._edges[turns]


def _are_one_number(first: Word, second: Word) -> bool:
    """Spreadsheets pad a cell with spaces, which may be drawn over the number in it."""
    height, most = max(first.height, second.height), _POINT_GAP if second.text[0] in ".," else _NO_GAP
    return (
        -_DIGIT_GAP * height < second.left - first.right < most * height
        and abs(second.baseline - first.baseline) < _NO_GAP * height
        and _WITHIN_NUMBER.fullmatch(first.text[-1] + second.text[0]) is not None
    )
