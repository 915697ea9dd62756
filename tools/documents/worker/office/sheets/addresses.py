"""Cells' addresses, and the references to cells in a formula."""

import functools
import re
from typing import NamedTuple

LAST_ROW, LAST_COLUMN = 1_048_576, 16_384

_CELL = r"\$?[A-Za-z]{1,3}\$?\d{1,7}"
_AREA = rf"{_CELL}(?::{_CELL})?|\$?[A-Za-z]{{1,3}}:\$?[A-Za-z]{{1,3}}|\$?\d{{1,7}}:\$?\d{{1,7}}"
# Goes through a formula. Quoted text and what stands in square brackets are matched whole, so as to be passed over.
TERM = re.compile(
    r'"(?:[^"]|"")*"'
    r"|(?P<sheet>'(?:[^']|'')+'!|(?:\[\d+\])?[\w.]+(?::[\w.]+)?!)?"
    rf"(?:(?P<area>{_AREA})(?![\w.(\[!])|(?P<name>(?:[^\W\d]|\\)[\w.\\?]*)(?P<call>\()?)"
    r"|(?P<columns>\[(?:'.|[^\[\]']|\[(?:'.|[^\[\]'])*\])*\])|#[A-Z/0]+[!?]?|[\d.]+(?:[eE][+-]?\d+)?"
)
_CORNER = re.compile(r"(\$?)([A-Za-z]*)(\$?)(\d*)")


class Area(NamedTuple):
    top: int
    left: int
    bottom: int
    right: int

    def holds(self, row: int, column: int) -> bool:
        return self.top <= row <= self.bottom and self.left <= column <= self.right


@functools.lru_cache(maxsize=LAST_COLUMN)
def column_number(letters: str) -> int:
    return functools.reduce(lambda number, letter: number * 26 + ord(letter) - 64, letters.upper(), 0)


@functools.lru_cache(maxsize=LAST_COLUMN)
def column_letters(number: int) -> str:
    return column_letters((number - 1) // 26) + chr(65 + (number - 1) % 26) if number > 0 else ""


def area_of(reference: str) -> Area:
    """Of B2, B2:C5, B:C or 2:5."""
    corners = [corner.replace("$", "") for corner in reference.split(":")]
    letters = [corner.rstrip("0123456789") for corner in corners]
    rows = [int(corner[len(start) :]) for corner, start in zip(corners, letters, strict=True) if corner != start]
    columns = [column_number(start) for start in letters if start]
    rows, columns = rows or [1, LAST_ROW], columns or [1, LAST_COLUMN]
    return Area(min(rows), min(columns), max(rows), max(columns))


def shifted(formula: str, down: int, across: int) -> str:
    """The formula as it reads when it is copied to another cell."""

    def corner(text: str) -> str:
        found = _CORNER.fullmatch(text)
        assert found
        fixed_column, letters, fixed_row, row = found.groups()
        if letters and not fixed_column:
            letters = column_letters((column_number(letters) + across - 1) % LAST_COLUMN + 1)
        if row and not (fixed_row or (fixed_column and not letters)):
            row = str((int(row) + down - 1) % LAST_ROW + 1)
        return fixed_column + letters + fixed_row + row

    def term(found: re.Match[str]) -> str:
        area = found["area"]
        return (found["sheet"] or "") + ":".join(map(corner, area.split(":"))) if area else found[0]

    return TERM.sub(term, formula)
