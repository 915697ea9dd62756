"""A worksheet's XML, cut into rows so that single cells can be changed while every other byte stays as it was."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from tools.documents.wire import UnreadableError
from tools.documents.worker.office.sheets.addresses import Area, area_of, column_letters, shifted
from tools.documents.worker.office.sheets.workbook import (
    FORMULA,
    attributes,
    is_plain,
    plain_markup,
    prefix_of,
    shared_formulas,
    unescaped,
)

_CELL = re.compile(r"<c\b([^>]*?)(?:/>|>(.*?)</c\s*>)", re.DOTALL)
_ROW_START = re.compile(r"<row\b([^>]*?)(/?)>")
_UNPREFIXED = re.compile(r"</?(?=[\w.-]+[\s/>])")


class Cell(NamedTuple):
    # Its attributes other than its address.
    options: dict[str, str]
    content: str = ""


class Formula(NamedTuple):
    row: int
    column: int
    text: str
    # The cells that hold its result. An array formula has several.
    results: Area
    options: dict[str, str]


class Part:
    """A part's XML without the prefix of its elements, which is put back afterwards."""

    def __init__(self, data: bytes) -> None:
        self._start = b"\xef\xbb\xbf" if data.startswith(b"\xef\xbb\xbf") else b""
        self._prefix = prefix_of(data[:4096].decode(errors="replace"))
        self.xml = plain_markup(data)
        if not is_plain(data) or self.bytes_of(self.xml) != data:
            raise UnreadableError("its XML is in an unusual form. Open it and save it again first")

    def bytes_of(self, xml: str) -> bytes:
        return self._start + (_UNPREFIXED.sub(rf"\g<0>{self._prefix}", xml) if self._prefix else xml).encode()


class SheetMarkup:
    def __init__(self, data: bytes) -> None:
        self._part = Part(data)
        xml = re.sub(r"<sheetData\s*/>", "<sheetData></sheetData>", self._part.xml, count=1)
        start, end = xml.index(">", xml.index("<sheetData")) + 1, xml.rindex("</sheetData")
        first, *rows = re.split(r"(?=<row\b)", xml[start:end])
        self.head, self.tail = xml[:start] + first, xml[end:]
        self._rows: dict[int, str] = {}
        number = 0
        for row in rows:
            last, number = number, int(attributes(row[: row.index(">")]).get("r", number + 1))
            if number <= last:
                raise UnreadableError("the rows of one of its sheets are out of order. Open it and save it again first")
            self._rows[number] = row
        # The rows that were looked into: each cell by its column, with its markup while it is unchanged.
        self._cells: dict[int, dict[int, tuple[Cell, str]]] = {}
        self._changed: set[int] = set()

    @property
    def is_changed(self) -> bool:
        return bool(self._changed)

    def _row(self, row: int) -> dict[int, tuple[Cell, str]]:
        if row not in self._cells:
            self._cells[row], column = {}, 0
            for found in _CELL.finditer(self._rows.get(row, "")):
                options = attributes(found[1])
                address = options.pop("r", None)
                column = area_of(address).left if address else column + 1
                self._cells[row][column] = Cell(options, found[2] or ""), found[0] if address else ""
        return self._cells[row]

    def cell(self, row: int, column: int) -> Cell:
        """One that is not stored has the style of its row, or else of its column."""
        if column in self._row(row):
            return self._row(row)[column][0]
        options = attributes(self._rows.get(row, "").partition(">")[0])
        if options.get("customFormat") in ("1", "true"):
            return Cell({"s": options.get("s", "0")})
        for options in map(attributes, re.findall(r"<col\s[^>]*", self.head)):
            if int(options["min"]) <= column <= int(options["max"]) and "style" in options:
                return Cell({"s": options["style"]})
        return Cell({})

    def stored_in(self, area: Area) -> Iterator[tuple[int, int]]:
        for row in range(area.top, area.bottom + 1):
            if row in self._rows or row in self._cells:
                yield from [(row, column) for column in self._row(row) if area.left <= column <= area.right]

    def put(self, row: int, column: int, cell: Cell) -> None:
        self._row(row)[column] = cell, ""
        self._changed.add(row)

    def formulas(self) -> list[Formula]:
        """Each with its own text, also where the file stores one text for many cells."""
        found, shared = [], shared_formulas(self._part.xml)
        for row in {*self._changed, *(row for row, xml in self._rows.items() if "<f" in xml)}:
            for column, (cell, _) in self._row(row).items():
                if formula := FORMULA.search(cell.content):
                    options, text = attributes(formula[1]), unescaped(formula[2] or "")
                    if not text and options.get("si") in shared:
                        text, top, left = shared[options["si"]]
                        text = shifted(text, row - top, column - left)
                    is_array = options.get("t") in ("array", "dataTable") and "ref" in options
                    results = area_of(options["ref"]) if is_array else Area(row, column, row, column)
                    found.append(Formula(row, column, text, results, options))
        return found

    def to_bytes(self) -> bytes:
        rows = self._rows | {row: self._row_markup(row) for row in self._changed}
        if len(rows) > len(self._rows):
            # A row without a number counts on from the one before it, which may now be another.
            for number, xml in rows.items():
                if not re.match(r"<row\b[^>]*\sr\s*=", xml):
                    rows[number] = f'<row r="{number}"{xml[4:]}'
        head = re.sub(r"""(<dimension\s+ref=["'])([A-Z\d:]+)""", self._dimension, self.head)
        return self._part.bytes_of("".join([head, *(rows[number] for number in sorted(rows)), self.tail]))

    def _dimension(self, found: re.Match[str]) -> str:
        old, columns = area_of(found[2]), [column for row in self._changed for column in self._cells[row]]
        rows, columns = [old.top, old.bottom, *self._changed], [old.left, old.right, *columns]
        if (new := Area(min(rows), min(columns), max(rows), max(columns))) == old:
            return found[0]
        return f"{found[1]}{column_letters(new.left)}{new.top}:{column_letters(new.right)}{new.bottom}"

    def _row_markup(self, row: int) -> str:
        xml = self._rows.get(row, f'<row r="{row}"/>')
        start = _ROW_START.match(xml)
        assert start
        # The span of a row's columns is only a hint, and may no longer be right.
        options = re.sub(r"""\sspans=["'][^"']*["']""", "", start[1])
        rest = "</row>" + xml[start.end() :] if start[2] else _CELL.sub("", xml[start.end() :])
        cells = (
            markup or _cell_markup(f"{column_letters(column)}{row}", cell)
            for column, (cell, markup) in sorted(self._cells[row].items())
        )
        return f"<row{options}>{''.join(cells)}{rest}"


def _cell_markup(address: str, cell: Cell) -> str:
    options = "".join(f' {name}="{value}"' for name, value in cell.options.items())
    return f'<c r="{address}"{options}>{cell.content}</c>'
