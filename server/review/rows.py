"""Text as the page draws it: a page of rows at a time, with line numbers and the changed words marked."""

import itertools
import re
from collections.abc import Iterator, Sequence

from server.review.query import Reply
from tools.base.hunks import replacements
from tools.base.wording import plain

ROWS_AT_ONCE = 400

_HUNK = re.compile(r"@@ -(\d+)\S* \+(\d+)")
_WORD = re.compile(r"\w{1,40}|\W")
_KINDS = {"+": "plus", "-": "minus", " ": "same", "@": "hunk", "[": "note"}


def text_rows(lines: Sequence[str], offset: int) -> Reply:
    rows = [{"kind": "text", "parts": [plain(line)]} for line in lines[offset : offset + ROWS_AT_ONCE]]
    return {"rows": rows, "total": len(lines)}


def diff_rows(lines: Sequence[str], offset: int) -> Reply:
    """Every second one of a row's `parts` is what differs from the line's other version."""
    partners, rows = _partners(lines), []
    for at, number in itertools.islice(enumerate(_numbers(lines)), offset, offset + ROWS_AT_ONCE):
        line = lines[at]
        parts = _parts(line, lines[partners[at]]) if at in partners else [line]
        rows.append({"kind": _KINDS.get(line[:1], "heading"), "line": number, "parts": list(map(plain, parts))})
    return {"rows": rows, "total": len(lines)}


def _numbers(lines: Sequence[str]) -> Iterator[int | None]:
    before = after = 0
    for line in lines:
        if hunk := _HUNK.match(line):
            before, after = int(hunk[1]), int(hunk[2])
        sign = line[:1]
        yield {"-": before, "+": after, " ": after}.get(sign)
        before, after = before + (sign in ("-", " ")), after + (sign in ("+", " "))


def _partners(lines: Sequence[str]) -> dict[int, int]:
    """Pairs the removed lines with the added ones that follow them, in order."""
    partners: dict[int, int] = {}
    for run in re.finditer(r"(-+)(\+*)", "".join(line[:1] or " " for line in lines)):
        for old, new in zip(range(*run.span(1)), range(*run.span(2)), strict=False):
            partners[old], partners[new] = new, old
    return partners


def _parts(line: str, other: str) -> list[str]:
    """Lines that have little in common get no marks, which would cover nearly all of them."""
    is_old = line[0] == "-"
    words, others = _WORD.findall(line[1:]), _WORD.findall(other[1:])
    parts, at = [], 0
    for span in replacements(words, others) if is_old else replacements(others, words):
        start, end = span[:2] if is_old else span[2:]
        parts += ["".join(words[at:start]), "".join(words[start:end])]
        at = end
    parts.append("".join(words[at:]))
    if 3 * sum(map(len, parts[::2])) < max(len(line), len(other)) - 1:
        return [line]
    return [line[0] + parts[0], *parts[1:]]
