"""Puts the rows of a PDF's tables together, in whatever order their cells were drawn. Runs in a worker.

All else keeps the order of drawing, which is what reads two columns of prose one after the other.
"""

import bisect
from collections.abc import Iterable, Iterator
from itertools import pairwise

from tools.documents.worker.glyphs import Line

# In heights of the text. Prose has gaps between cells too, so it takes one of this size to make a table.
TABLE_GAP = 1.6
ROW_DISTANCE = 6
_SAME_ROW = 0.3
_SAME_BASELINE = 0.1
_NEXT_LINE = 2.2
_PROSE_WIDTH = 11
_PROSE_WORDS = 6
# A column of long cells belongs to a table if it has a line beside this share of the rows.
_ALIGNED_SHARE = 0.6


def in_rows(lines: list[Line]) -> list[Line]:
    prose = _prose(lines)
    place = {line: number for number, line in enumerate(lines)}
    # What each line of a table gives way to: one to all the rows, and the others to nothing.
    replaced: dict[Line, list[Line]] = {}
    for turns in {line.turns for line in lines}:
        bands = _bands(line for line in lines if line.turns == turns)
        for seeds in _clusters(bands, prose):
            rows = [[line for line in row if line not in replaced] for row in _table(seeds, bands, prose, place)]
            members = {line for row in rows for line in row}
            if certain := [line for row in seeds for line in row if line in members]:
                replaced |= {line: [] for line in members}
                replaced[min(certain, key=place.__getitem__)] = [_joined(row) for row in rows if row]
    return [row for line in lines for row in replaced.get(line, [line])]


def _prose(lines: list[Line]) -> set[Line]:
    """Long lines of words, and the headings and last lines that are drawn right before and after them."""
    long = {
        line
        for line in lines
        if (line.right - line.left > _PROSE_WIDTH * line.height or line.text.count(" ") + 1 >= _PROSE_WORDS)
        and all(b.left - a.right < TABLE_GAP * line.height for a, b in pairwise(line.cells))
        and sum(map(str.isalpha, line.text)) > len(line.text) / 2
    }
    prose = set(long)
    for above, below in pairwise(lines):
        is_next = 0 < above.baseline - below.baseline < _NEXT_LINE * above.height
        if is_next and (above in long or below in long) and abs(above.left - below.left) < _NEXT_LINE * above.height:
            prose.update(line for line in (above, below) if len(line.cells) == 1)
    return prose


def _bands(lines: Iterable[Line]) -> list[list[Line]]:
    """The lines that stand side by side, from the top down."""
    bands: list[list[Line]] = []
    for line in sorted(lines, key=lambda line: -line.baseline):
        if bands and bands[-1][0].baseline - line.baseline < _SAME_ROW * min(line.height, bands[-1][0].height):
            bands[-1].append(line)
        else:
            bands.append([line])
    return bands


def _clusters(bands: list[list[Line]], prose: set[Line]) -> Iterator[list[list[Line]]]:
    """Runs of two or more bands that look like rows, each band with only the lines that make it so."""
    runs: list[list[tuple[list[Line], list[Line]]]] = []
    for band in bands:
        if not (cells := [line for line in band if line not in prose]):
            continue
        baseline, height = cells[0].baseline, cells[0].height
        beside = [line for line in band if line in prose and abs(line.baseline - baseline) < _SAME_BASELINE * height]
        if _count_cells(cells + beside) > 1:
            if not runs or runs[-1][-1][0][0].baseline - baseline > ROW_DISTANCE * height:
                runs.append([])
            runs[-1].append((cells, beside))
    for run in runs:
        aligned = sum(bool(beside) for _, beside in run)
        takes_prose = aligned > 1 and aligned >= _ALIGNED_SHARE * len(run)
        seeds = [cells + beside if takes_prose else cells for cells, beside in run]
        if len(seeds := [row for row in _without_strays(seeds, prose) if _count_cells(row) > 1]) > 1:
            yield seeds


def _without_strays(seeds: list[list[Line]], prose: set[Line]) -> list[list[Line]]:
    """A short line in a column of prose may happen to stand beside a table's row."""
    members = {line for row in seeds for line in row}
    top, bottom = seeds[0][0], seeds[-1][0]
    reach = ROW_DISTANCE * top.height
    around = [line for line in prose - members if bottom.baseline - reach < line.baseline < top.baseline + reach]

    def is_stray(line: Line, row: list[Line]) -> bool:
        others = [other for other in row if other is not line]
        column = sum(_overlap(line, text) and not any(_overlap(text, other) for other in others) for text in around)
        return (
            bool(others)
            and line not in prose
            and column > 2
            and column > sum(_overlap(line, member) for member in members)
        )

    return [[line for line in row if not is_stray(line, row)] for row in seeds] if around else seeds


def _overlap(one: Line, other: Line) -> bool:
    return one.left < other.right and other.left < one.right


def _count_cells(lines: list[Line]) -> int:
    return sum(len(line.cells) for line in lines)


def _table(
    seeds: list[list[Line]], bands: list[list[Line]], prose: set[Line], place: dict[Line, int]
) -> list[list[Line]]:
    """The rows that the seeds span, with those that have one cell. Empty where the order of drawing is as good."""
    members = [line for row in seeds for line in row]
    if len(members) == len(seeds) and all(place[a] < place[b] for a, b in pairwise(members)):
        return []
    left, right = min(line.left for line in members), max(line.right for line in members)

    def row_at(index: int) -> list[Line]:
        return [line for line in bands[index] if left < line.right and line.left < right]

    def index_of(line: Line) -> int:
        return bisect.bisect_right(bands, -line.baseline, key=lambda band: -band[0].baseline) - 1

    rows = [row for index in range(index_of(members[0]), index_of(members[-1]) + 1) if (row := row_at(index))]
    if sum(sum(line in prose for line in row) > 1 for row in rows) > len(seeds):
        # Two columns of prose, whose short lines happen to stand side by side.
        return []
    step = max(a[0].baseline - b[0].baseline for a, b in pairwise(seeds)) + _SAME_ROW * members[0].height
    for end, onward in (
        (0, range(index_of(members[0]) - 1, -1, -1)),
        (-1, range(index_of(members[-1]) + 1, len(bands))),
    ):
        for row in filter(None, map(row_at, onward)):
            if prose.intersection(row) or abs(row[0].baseline - rows[end][0].baseline) > step:
                break
            rows.insert(len(rows) if end else 0, row)
    return rows


def _joined(row: list[Line]) -> Line:
    if len(row) == 1:
        return row[0]
    return Line([word for line in sorted(row, key=lambda line: line.left) for word in line.words])
