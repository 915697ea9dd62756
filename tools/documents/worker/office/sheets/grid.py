"""Sheets as tables, with the letters of their columns and the numbers of their rows. Shared by all the formats."""

import re
from itertools import repeat

from tools.base.limits import READ_BYTES, READ_LINES
from tools.documents.wire import TEXT_CHARACTERS

# The texts of the cells that hold something, by row and by column letter. Each is fit to stand in a table.
Rows = dict[int, dict[str, str]]

HIDDEN_LINES = "Hidden rows and columns are included."
NO_RESULT = "Formulas that were saved without a result are shown as =formula."
NOT_APPLIED = (
    "Conditional formats are not applied, so the page may show some cells in another number format, struck out or "
    "without their values"
)
# A read can start anywhere in a long sheet, so the letters are repeated.
_ROWS_BETWEEN_LETTERS = 100
_NAMES_LISTED = 10
_STARTS_LISTED = 30


class Grids:
    """Collects the sheets of one workbook."""

    def __init__(self) -> None:
        self.blocks: list[str] = []
        self._hidden: list[str] = []
        self._room = TEXT_CHARACTERS

    @property
    def is_full(self) -> bool:
        return self._room < 0

    def add(self, name: str, rows: Rows, is_hidden: bool) -> None:
        """Rows and columns with nothing in them are left out."""
        name = " ".join(name.splitlines())
        if is_hidden:
            self._hidden.append(name[:31])
        columns = sorted(set[str]().union(*rows.values()), key=lambda letters: (len(letters), letters))
        letters = f"| Row | {' | '.join(columns)} |"
        lines, blank = [f"## {name}\n" if columns else f"## {name}\n\n(empty)"], repeat("")
        for count, number in enumerate(sorted(filter(rows.get, rows))):
            if not count % _ROWS_BETWEEN_LETTERS:
                lines.append(letters)
            lines.append(line := f"| {number} | {' | '.join(map(rows[number].get, columns, blank))} |")
            self._room -= len(line)
            if self._room < 0:
                break
        self.blocks.append("\n".join(lines))

    def notices(self) -> list[str]:
        notices = []
        if self._hidden:
            more = " and more" if len(self._hidden) > _NAMES_LISTED else ""
            notices.append(f"Hidden sheets are included: {', '.join(self._hidden[:_NAMES_LISTED])}{more}.")
        return notices + _starts("\n\n".join(self.blocks) if len(self.blocks) > 1 else "")


def _starts(text: str) -> list[str]:
    """A notice of the line at which each sheet starts, where one read cannot show them all."""
    text = text[:TEXT_CHARACTERS]
    if text.count("\n") < READ_LINES and len(text[:READ_BYTES].encode(errors="replace")) < READ_BYTES:
        return []
    # A cell's text is always within a row, so only a sheet's name starts a line like this.
    headings = list(re.finditer(r"\n## (.*)", f"\n{text}"))
    starts, line, position = [], 1, 0
    for heading in headings[:_STARTS_LISTED]:
        line += text.count("\n", position, heading.start())
        position = heading.start()
        starts.append(f"{heading[1][:31]} (line {line})")
    unnamed = len(headings) - len(starts)
    more = f" and {unnamed:,} more, each under a line that starts with ##" if unnamed else ""
    return [f"Sheets: {', '.join(starts)}{more}."]
