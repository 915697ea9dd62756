"""A PDF page's lines, with the cells of its tables padded to where they stand. Runs in a worker.

PDFium puts one space for a gap of any width, so a value after an empty cell would seem to be in that cell.
"""

import re
from collections.abc import Iterator
from itertools import pairwise

from tools.documents.worker.glyphs import HYPHEN, Cell, Line
from tools.documents.worker.rows import ROW_DISTANCE, TABLE_GAP, in_rows

# Narrower than most letters, so that cells fit and a table has the same scale on each of its pages.
_POINTS_PER_SPACE = 4.0
_WIDEST_LINE = 300
_LIST_MARKER = re.compile(r"\S|[(\[]?\w{1,4}[.)\]]|\d{1,2}(\.\d{1,2})*\.?")


def page_lines(drawn: list[Line]) -> list[str]:
    lines = in_rows(drawn)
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
            texts[number] = text.rstrip()
    # A word that a hyphen splits over two lines of prose is joined again, so that it can be searched for.
    following, joined = dict(pairwise(drawn)), [""]
    for number, (line, text) in enumerate(zip(lines, texts, strict=True)):
        after = following.get(line)
        is_prose = after and len(after.cells) == 1 and (number not in rows or len(line.cells) == 1)
        goes_on = text.endswith(HYPHEN) and is_prose and lines[number + 1 : number + 2] == [after]
        if joined[-1]:
            text = text.lstrip()
        joined[-1] += (text[:-1] if goes_on else text).replace(HYPHEN, "-")
        if not goes_on:
            joined.append("")
    return joined[:-1]


def _table_rows(lines: list[Line]) -> Iterator[tuple[int, list[Cell]]]:
    margins = {_ends(line) for line in lines if len(line.cells) == 1 and " " in line.text}
    for block in _blocks(lines):
        if _is_table([lines[number] for number in block], margins):
            yield from ((number, lines[number].cells) for number in block)


def _blocks(lines: list[Line]) -> Iterator[list[int]]:
    """Each run of lines with gaps, and the lines among and after them that keep to one column."""
    block: list[int] = []
    columns: list[Cell] = []
    for number, line in enumerate(lines):
        cell = line.cells[0]
        spans_columns = len(line.cells) == 1 and sum(c.left < cell.right and cell.left < c.right for c in columns) > 1
        if block and (spans_columns or abs(line.baseline - lines[block[-1]].baseline) > ROW_DISTANCE * line.height):
            yield block
            block, columns = [], []
        if block or len(line.cells) > 1:
            block.append(number)
            columns = max(columns, line.cells, key=len)
    if block:
        yield block


def _is_table(block: list[Line], margins: set[tuple[int, int]]) -> bool:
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
        is_wide = max(gaps) > TABLE_GAP * line.height * (2 if is_item or (is_even and len(gaps) > 1) else 1)
        # A row whose first cell is empty has no gap to show for it.
        if is_wide or (not is_item and last_start > line.cells[0].right):
            return True
    return False


def _ends(line: Line) -> tuple[int, int]:
    return round(line.cells[0].left), round(line.cells[-1].right)
