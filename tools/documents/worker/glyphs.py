"""A PDF page's words and lines, split by where the glyphs stand. Runs in a worker.

PDFium puts spaces where the drawing commands suggest them, so two cells that one command drew would read as one.
"""

import ctypes
import math
import re
from collections.abc import Iterator
from itertools import pairwise, repeat
from operator import sub
from typing import NamedTuple

import pypdfium2  # type: ignore[import-untyped]
from pypdfium2 import raw

# In heights of the text. Letters may be spaced out for show, so it takes more to part them than to part digits.
_DIGIT_GAP = 0.24
_LETTER_GAP = 0.5
CELL_GAP = 0.7
_NO_GAP = 0.05
_LINE_STEP = 0.6
_RAISED = 0.15
# PDFium's mark for a hyphen and the line break after it.
HYPHEN = "\ufffe"
_WORD = re.compile(f"[^\\s{HYPHEN}]+{HYPHEN}?|{HYPHEN}")
_DIGIT = re.compile(r"\d")
_WITHIN_NUMBER = re.compile(r"\d[\d.,]|[.,]\d")

# With plain addresses for arguments, a call for each glyph is several times cheaper.
_loose_box = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)(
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
        text: str = page.get_text_range(errors="surrogatepass")
        # PDFium counts in UTF-16, and has boxes for control characters that it leaves out of the text.
        self._units = re.sub("[\U00010000-\U0010ffff]", lambda found: _surrogates(found[0]), text)
        count = len(self._units)
        self._indexes: range | list[int] = range(count)
        if count != page.count_chars():
            self._indexes = [raw.FPDFText_GetCharIndexFromTextIndex(page.raw, offset) for offset in range(count)]
        boxes = (ctypes.c_float * (4 * count))()
        places = range(ctypes.addressof(boxes), ctypes.addressof(boxes) + 16 * count, 16)
        sum(map(_loose_box, repeat(ctypes.cast(page.raw, ctypes.c_void_p).value), self._indexes, places))
        # Left, top, right and bottom of each.
        self._boxes: list[float] = boxes[:]
        self._edges: dict[int, _Edges] = {}
        self._origin = ctypes.c_double(), ctypes.c_double()

    def lines(self) -> Iterator[Line]:
        """In the order in which they were drawn."""
        for drawn in re.finditer("[^\r\n]+", self._units):
            words: list[Word] = []
            for word in self._words(*drawn.span()):
                last = words[-1] if words else word
                height = max(word.height, last.height)
                if word.turns != last.turns or abs(word.baseline - last.baseline) > _LINE_STEP * height:
                    yield Line(words)
                    words = []
                elif (
                    words
                    and -_DIGIT_GAP * height < word.left - last.right < _NO_GAP * height
                    and abs(word.baseline - last.baseline) < _NO_GAP * height
                    and _WITHIN_NUMBER.fullmatch(last.text[-1] + word.text[0])
                ):
                    # Spreadsheets pad a cell with spaces, which may be drawn over the number in it.
                    word = words.pop()._replace(text=last.text + word.text, right=word.right)
                words.append(word)
            if words:
                yield Line(words)

    def _words(self, start: int, end: int) -> Iterator[Word]:
        handle, (x, y) = self._page.raw, self._origin
        for found in _WORD.finditer(self._units, start, end):
            first, last = found.span()
            turns = round(raw.FPDFText_GetCharAngle(handle, self._indexes[first]) / math.pi * 2) % 4
            edges = self._edges.get(turns) or self._edges.setdefault(turns, self._turned(turns))
            for a, b, mark in self._pieces(edges, first, last):
                raw.FPDFText_GetCharOrigin(handle, self._indexes[a], x, y)
                baseline = (y.value, x.value, -y.value, -x.value)[turns]
                text = mark + self._units[a:b]
                if not text.isascii():
                    text = text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "ignore")
                if text:
                    height = edges.tops[a] - edges.bottoms[a]
                    yield Word(text, min(edges.lefts[a:b]), max(edges.rights[a:b]), baseline, height, turns)

    def _pieces(self, edges: _Edges, first: int, last: int) -> Iterator[tuple[int, int, str]]:
        """The parts of what PDFium took for one word, each with `^` if it is a digit raised after another."""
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
                rise = bottoms[at] - bottoms[before]
                if gap > (_DIGIT_GAP if are_digits else _LETTER_GAP) * size:
                    yield first, at, mark
                    first, mark = at, ""
                elif are_digits and abs(rise) > _RAISED * size:
                    yield first, at, mark
                    first, mark = at, "^" if 0 < rise < _LINE_STEP * size else ""
        yield first, last, mark

    def _turned(self, turns: int) -> _Edges:
        sides = [self._boxes[(side + turns) % 4 :: 4] for side in range(4)]
        for side in ((), (0, 2), (0, 1, 2, 3), (1, 3))[turns]:
            sides[side] = [-value for value in sides[side]]
        lefts, tops, rights, bottoms = sides
        return _Edges(lefts, rights, bottoms, tops, list(map(sub, lefts[1:], rights)))


def _surrogates(character: str) -> str:
    high, low = divmod(ord(character) - 0x10000, 0x400)
    return chr(0xD800 + high) + chr(0xDC00 + low)
