"""A short diff for the person who is asked to approve a change."""

import bisect
import difflib
import itertools

from tools.base.encoding import encoding_of, lines_in_common

_LINES = 40
_LINE_CHARACTERS = 200
# difflib is quadratic at worst.
_COMPARED_LINES = 1000


def short_diff(old: bytes, new: bytes) -> str:
    """The changed lines, and then each change that lines do not show."""
    encodings = [encoding_of(data) for data in (old, new)]
    texts = [encoding.decode(data) for encoding, data in zip(encodings, (old, new), strict=True)]
    parts = _changed_lines(*map(_lines, texts))
    if old and new:
        parts += _changed_line_ends(*texts, always=not parts)
        if bool(encodings[0].bom) != bool(encodings[1].bom):
            parts.append(f"[the byte order mark is {'removed' if encodings[0].bom else 'added'}]")
    return "\n".join(parts) or ("[no change]" if old == new else "[the same text, in other bytes]")


def _lines(text: str) -> list[str]:
    lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    return lines if lines[-1] else lines[:-1]


def _changed_lines(before: list[str], after: list[str]) -> list[str]:
    start = max(lines_in_common(before, after) - 2, 0)
    end = start + _COMPARED_LINES
    diff = itertools.islice(difflib.unified_diff(before[start:end], after[start:end], lineterm="", n=2), 2, None)
    lines = ["@@" if line.startswith("@@") else line for line in diff][1:]
    shown = [_cut(line, lines[:_LINES]) for line in lines[:_LINES]]
    if len(lines) > _LINES or before[end:] != after[end:]:
        shown.append("[more changes follow]")
    return [f"@@ from line {start + 1}", *shown] if shown else []


def _cut(line: str, lines: list[str]) -> str:
    """A long line is shown from just before the place where it differs from its other version."""
    if len(line) <= _LINE_CHARACTERS:
        return line
    others = [other[1:] for other in lines if {other[0], line[0]} == {"+", "-"}]
    shared = max((_shared_start(line[1:], other) for other in others), default=0)
    start = 1 + max(shared - _LINE_CHARACTERS // 4, 0) if shared > _LINE_CHARACTERS // 2 else 1
    end = start + _LINE_CHARACTERS - 1
    return f"{line[0]}{'[line cut] ' if start > 1 else ''}{line[start:end]}{' [line cut]' if line[end:] else ''}"


def _shared_start(one: str, other: str) -> int:
    return bisect.bisect(range(len(one)), False, key=lambda at: not other.startswith(one[: at + 1]))


def _changed_line_ends(old: str, new: str, *, always: bool) -> list[str]:
    before, after = _line_ends(old), _line_ends(new)
    notes = []
    ends_line = [text.endswith(("\n", "\r")) for text in (old, new)]
    if ends_line[0] != ends_line[1]:
        notes.append(f"[the line end at the end of the file is {'removed' if ends_line[0] else 'added'}]")
    # Adding or removing lines moves the counts one way only.
    shifts = [after[kind] - before[kind] for kind in before]
    if min(shifts) < 0 < max(shifts) or (always and not notes and old != new):
        notes.append(f"[line ends change from {_counts(before)} to {_counts(after)}]")
    return notes


def _line_ends(text: str) -> dict[str, int]:
    both = text.count("\r\n")
    return {"CRLF": both, "LF": text.count("\n") - both, "CR": text.count("\r") - both}


def _counts(ends: dict[str, int]) -> str:
    return " and ".join(f"{count:,} {kind}" for kind, count in ends.items() if count)
