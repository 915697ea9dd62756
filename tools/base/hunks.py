"""Unified diffs of lines, in time that grows with the text. difflib alone is quadratic, so it gets only small gaps."""

import bisect
import difflib
from collections import Counter
from collections.abc import Iterator, Sequence

CONTEXT = 3

_DIFFLIB_CELLS = 40_000
_MAX_DEPTH = 8

# The old lines from one index to another became the new lines from one index to another.
Replacement = tuple[int, int, int, int]


def split_lines(text: str) -> list[str]:
    """Each with its own end. Only LF ends a line, as for `patch`."""
    lines = [f"{line}\n" for line in text.split("\n")]
    lines[-1] = lines[-1][:-1]
    return lines if lines[-1] else lines[:-1]


def replacements(old: Sequence[str], new: Sequence[str]) -> Iterator[Replacement]:
    return _compare(old, new, (0, len(old), 0, len(new)), 0)


def _compare(old: Sequence[str], new: Sequence[str], span: Replacement, depth: int) -> Iterator[Replacement]:
    a, a_end, b, b_end = span
    while a < a_end and b < b_end and old[a] == new[b]:
        a, b = a + 1, b + 1
    while a < a_end and b < b_end and old[a_end - 1] == new[b_end - 1]:
        a_end, b_end = a_end - 1, b_end - 1
    cells = (a_end - a) * (b_end - b)
    anchors = _anchors(old[a:a_end], new[b:b_end]) if cells > 1 and depth < _MAX_DEPTH else []
    if anchors:
        at, to = a, b
        for x, y in [*anchors, (a_end - a, b_end - b)]:
            if (at, to) != (a + x, b + y):
                yield from _compare(old, new, (at, a + x, to, b + y), depth + 1)
            at, to = a + x + 1, b + y + 1
    elif 1 < cells <= _DIFFLIB_CELLS:
        for kind, i, j, k, m in difflib.SequenceMatcher(None, old[a:a_end], new[b:b_end], False).get_opcodes():
            if kind != "equal":
                yield a + i, a + j, b + k, b + m
    elif a < a_end or b < b_end:
        yield a, a_end, b, b_end


def _anchors(old: Sequence[str], new: Sequence[str]) -> list[tuple[int, int]]:
    """The longest run, in order, of lines that each side has once: patience diff."""
    in_old, in_new = Counter(old), Counter(new)
    places = {line: at for at, line in enumerate(new) if in_new[line] == 1 and in_old.get(line) == 1}
    pairs = [(at, places[line]) for at, line in enumerate(old) if line in places]
    tops: list[int] = []
    last: list[int] = []
    previous = []
    for number, (_, place) in enumerate(pairs):
        pile = bisect.bisect(tops, place)
        previous.append(last[pile - 1] if pile else -1)
        tops[pile : pile + 1], last[pile : pile + 1] = [place], [number]
    run, number = [], last[-1] if last else -1
    while number >= 0:
        run.append(pairs[number])
        number = previous[number]
    return run[::-1]


def hunks(old: Sequence[str], new: Sequence[str], skipped: int = 0, *, is_cut: bool = False) -> Iterator[str]:
    """The lines of the diff, each with its LF. Both sides follow `skipped` lines that they share.

    If they were cut short, a difference at their very end may come from the cut alone, and is left out.
    """
    group: list[Replacement] = []
    for replacement in replacements(old, new):
        if is_cut and group and (replacement[1], replacement[3]) == (len(old), len(new)):
            break
        if group and replacement[0] - group[-1][1] > 2 * CONTEXT:
            yield from _hunk(old, new, group, skipped)
            group = []
        group.append(replacement)
    if group:
        yield from _hunk(old, new, group, skipped)


def _hunk(old: Sequence[str], new: Sequence[str], group: list[Replacement], skipped: int) -> Iterator[str]:
    lead, trail = min(CONTEXT, group[0][0]), min(CONTEXT, len(old) - group[-1][1])
    at, end = group[0][0] - lead, group[-1][1] + trail
    yield f"@@ -{_range(at, end, skipped)} +{_range(group[0][2] - lead, group[-1][3] + trail, skipped)} @@\n"
    for a, a_end, b, b_end in [*group, (end, end, 0, 0)]:
        for sign, lines in ((" ", old[at:a]), ("-", old[a:a_end]), ("+", new[b:b_end])):
            for line in lines:
                yield sign + line if line.endswith("\n") else f"{sign}{line}\n\\ No newline at end of file\n"
        at = a_end


def _range(start: int, end: int, skipped: int) -> str:
    if end - start == 1:
        return str(skipped + end)
    return f"{skipped + start + (end > start)},{end - start}"
