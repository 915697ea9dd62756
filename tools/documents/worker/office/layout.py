"""Blocks of text, tables, list markers and notes, written as in Markdown."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby

from tools.documents.worker.office.runs import without_anchors

_BLANK_ROWS_SHOWN = 4
_ROMAN = {"m": 1000, "cm": 900, "d": 500, "cd": 400, "c": 100, "xc": 90, "l": 50, "xl": 40}
_ROMAN |= {"x": 10, "ix": 9, "v": 5, "iv": 4, "i": 1}
_LARGEST_ROMAN = 3999
_NEEDS_CARE_IN_A_CELL = re.compile("[|\n\r\x0b\x0c\x1c-\x1e\x85\u2028\u2029]")


class Item(str):
    """A block that is an item of a list. No blank line parts two of them."""

    __slots__ = ()


def item(marker: str, text: str, level: int = 0) -> Item:
    return Item(hanging(f"{'  ' * level}{marker} ", text))


def heading(level: int, text: str) -> str:
    return f"{'#' * min(level, 6)} {' '.join(text.splitlines())}"


def quoted(text: str) -> str:
    return "\n".join(f"> {line}".rstrip() for line in text.splitlines())


def stacked(blocks: Iterable[str]) -> str:
    return "\n\n".join(
        ("\n" if kind is Item else "\n\n").join(group) for kind, group in groupby(filter(None, blocks), type)
    )


def section(title: str, lines: Iterable[str]) -> str:
    """Text that stands beside the body, such as comments."""
    text = "\n".join(filter(None, lines))
    return text and f"--- {title} ---\n{text}"


def one_line(text: str) -> str:
    return " ".join(text.split())


def table_cell(text: str) -> str:
    """One line, with nothing that could pass for the end of the cell."""
    if not _NEEDS_CARE_IN_A_CELL.search(text):
        return text.strip()
    return "<br>".join(filter(None, map(str.strip, text.replace("|", "\\|").splitlines())))


def table(rows: list[list[str]]) -> str:
    return "\n".join(_lines(rows, max(map(len, rows)))) if any(map(_is_filled, rows)) else ""


def _is_filled(row: list[str]) -> bool:
    return any(map(without_anchors, row))


def _lines(rows: list[list[str]], width: int) -> Iterator[str]:
    for filled, group in groupby(rows, _is_filled):
        run = list(group)
        if filled or len(run) <= _BLANK_ROWS_SHOWN:
            yield from (f"| {' | '.join(map(table_cell, row))} |{'  |' * (width - len(row))}" for row in run)
        else:
            yield f"({len(run):,} blank rows)"


def numeral(style: str, number: int) -> str:
    """`style` is how the first looks: a, A, i or I. Any other gives digits."""
    if style not in ("a", "A", "i", "I") or not 0 < number <= _LARGEST_ROMAN:
        return str(number)
    letters = ""
    if style in "aA":
        rounds, letter = divmod(number - 1, 26)
        letters = chr(ord("a") + letter) * (rounds + 1)
    else:
        for digits, value in _ROMAN.items():
            times, number = divmod(number, value)
            letters += digits * times
    return letters.upper() if style.isupper() else letters


def bullet(character: str) -> str:
    """A box or a tick says something, and any other bullet does not."""
    return character if character in ("☐", "☑", "☒", "✓", "✔", "✗", "✘") else "-"


def picture(description: str | None) -> str:
    return f"[Picture: {words}]" if (words := one_line(description or "")) else ""


def hanging(label: str, text: str) -> str:
    return label + (re.sub(r"\n(?=.)", "\n  ", text) if "\n" in text else text)
