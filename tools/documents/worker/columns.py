"""A PDF page's lines, with the cells of its tables padded to where they stand. Runs in a worker.

PDFium puts one space for a gap of any width, so a value after an empty cell would seem to be in that cell.
"""

import ctypes
import math
import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import pypdfium2  # type: ignore[import-untyped]
from pypdfium2 import raw

# In heights of the line's text. Prose has gaps of the first size too, so it takes one of the second to make a table.
_CELL_GAP = 0.7
_TABLE_GAP = 1.6
_ROW_DISTANCE = 6
# Narrower than most letters, so that cells fit and a table has the same scale on each of its pages.
_POINTS_PER_SPACE = 4.0
_WIDEST_LINE = 300
_LIST_MARKER = re.compile(r"\S|[(\[]?\w{1,4}[.)\]]|\d{1,2}(\.\d{1,2})*\.?")
# U+FFFE stands for a hyphen and the line break after it. Joined again, the word can be searched for.
_NOT_TEXT = re.compile("[\ufffe\ud800-\udfff]")


class _Cell(NamedTuple):
    text: str
    left: float
    right: float


class _Line(NamedTuple):
    text: str
    cells: list[_Cell]
    level: float
    height: float


def page_lines(page: pypdfium2.PdfTextPage) -> list[str]:
    lines = list(_measure(page))
    rows = dict(_table_rows(lines))
    texts = [line.text for line in lines]
    if rows:
        origin = min(cells[0].left for cells in rows.values())
        width = max(cells[-1].left for cells in rows.values()) - origin
        fits = ((b.left - a.left) / (len(a.text) + 2) for cells in rows.values() for a, b in pairwise(cells))
        space = max(min(_POINTS_PER_SPACE, *fits), _POINTS_PER_SPACE / 2, width / _WIDEST_LINE)
        for number, cells in rows.items():
            text = ""
            for cell in cells:
                text = text.ljust(round((cell.left - origin) / space)) + cell.text + "  "
            texts[number] = text
    filled = [number for number, line in enumerate(lines) if line.cells]
    if filled and filled[0] not in rows:
        texts[filled[0]] = texts[filled[0]].lstrip()
    return texts[filled[0] : filled[-1] + 1] if filled else []


def _table_rows(lines: list[_Line]) -> Iterator[tuple[int, list[_Cell]]]:
    margins = {_ends(line) for line in lines if len(line.cells) == 1 and " " in line.text}
    for block in _blocks(lines):
        if _is_table([lines[number] for number in block], margins):
            yield from ((number, lines[number].cells) for number in block)


def _blocks(lines: list[_Line]) -> Iterator[list[int]]:
    """Each run of lines with gaps, and the lines among and after them that keep to one column."""
    block: list[int] = []
    columns: list[_Cell] = []
    for number, line in enumerate(lines):
        if not line.cells:
            continue
        cell = line.cells[0]
        spans_columns = len(line.cells) == 1 and sum(c.left < cell.right and cell.left < c.right for c in columns) > 1
        if block and (spans_columns or abs(line.level - lines[block[-1]].level) > _ROW_DISTANCE * line.height):
            yield block
            block, columns = [], []
        if block or len(line.cells) > 1:
            block.append(number)
            columns = max(columns, line.cells, key=len)
    if block:
        yield block


def _is_table(block: list[_Line], margins: set[tuple[int, int]]) -> bool:
    last_start = max(line.cells[0].left for line in block)
    has_rows = sum(line.cells[-1].left > block[0].cells[0].right for line in block) > 1
    for line in block:
        gaps = [b.left - a.right for a, b in pairwise(line.cells)]
        # A line on its own matters only where a figure could be put in the wrong column.
        if not gaps or not (has_rows or re.search(r"\d", line.cells[-1].text)):
            continue
        is_item = len(gaps) == 1 and _LIST_MARKER.fullmatch(line.cells[0].text)
        is_even = len(gaps) == line.text.count(" ") and max(gaps) - min(gaps) < line.height / 10
        if is_even and _ends(line) in margins:
            # Justified prose.
            continue
        is_wide = max(gaps) > _TABLE_GAP * line.height * (2 if is_item or (is_even and len(gaps) > 1) else 1)
        # A row whose first cell is empty has no gap to show for it.
        if is_wide or (not is_item and last_start > line.cells[0].right):
            return True
    return False


def _ends(line: _Line) -> tuple[int, int]:
    return round(line.cells[0].left), round(line.cells[-1].right)


def _measure(page: pypdfium2.PdfTextPage) -> Iterator[_Line]:
    text: str = page.get_text_range(errors="surrogatepass")
    handle, rectangle = page.raw, raw.FS_RECTF()
    sides = (ctypes.c_float * 4).from_buffer(rectangle)
    # PDFium counts in UTF-16, and has boxes for control characters that it leaves out of the text.
    units = re.sub("[\U00010000-\U0010ffff]", "__", text)
    is_shifted = len(units) != page.count_chars()

    def index(offset: int) -> int:
        return int(raw.FPDFText_GetCharIndexFromTextIndex(handle, offset)) if is_shifted else offset

    def box(offset: int) -> list[float]:
        raw.FPDFText_GetLooseCharBox(handle, index(offset), rectangle)
        return sides[:]

    # Which of left, top, right and bottom a letter starts and ends at: a wide table is often printed sideways.
    middle = re.compile(r"\S").search(units, len(units) // 2)
    turns = round(raw.FPDFText_GetCharAngle(handle, index(middle.start())) / math.pi * 2) % 4 if middle else 0
    start, top, end, bottom = ((side + turns) % 4 for side in range(4))
    sign = -1 if turns in (1, 2) else 1

    offset = 0
    for line, counted in zip(text.splitlines(), units.splitlines(keepends=True), strict=True):
        spans = [(box(offset + word.start()), box(offset + word.end() - 1)) for word in re.finditer(r"\S+", counted)]
        offset += len(counted)
        if not spans:
            yield _Line(line, [], 0, 0)
            continue
        height = sorted(abs(first[top] - first[bottom]) for first, _ in spans)[len(spans) // 2]
        gaps = enumerate(sign * (after[start] - before[end]) for (_, before), (after, _) in pairwise(spans))
        cuts = [0, *(number + 1 for number, gap in gaps if gap > _CELL_GAP * height > 0), len(spans)]
        words = line.split()
        cells = [
            _Cell(_NOT_TEXT.sub("", " ".join(words[a:b])), sign * spans[a][0][start], sign * spans[b - 1][1][end])
            for a, b in pairwise(cuts)
        ]
        yield _Line(_NOT_TEXT.sub("", line), cells, spans[0][0][bottom], height)
