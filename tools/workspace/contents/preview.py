"""A short diff for the person who is asked to approve a change."""

import difflib
import itertools

from tools.base.encoding import decode, lines_in_common

_LINES = 40
_LINE_CHARACTERS = 200
# difflib is quadratic at worst.
_COMPARED_LINES = 1000


def short_diff(old: bytes, new: bytes) -> str:
    before, after = (decode(data).splitlines() for data in (old, new))
    start = max(lines_in_common(before, after) - 2, 0)
    end = start + _COMPARED_LINES
    diff = itertools.islice(difflib.unified_diff(before[start:end], after[start:end], lineterm="", n=2), 2, None)
    lines = ["@@" if line.startswith("@@") else line for line in diff][1:]
    shown = [line if len(line) <= _LINE_CHARACTERS else f"{line[:_LINE_CHARACTERS]} [line cut]" for line in lines]
    if len(lines) > _LINES or before[end:] != after[end:]:
        shown[_LINES:] = ["[more changes follow]"]
    return "\n".join([f"@@ from line {start + 1}", *shown]) if shown else "[no line changes]"
