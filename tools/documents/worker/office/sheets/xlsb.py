"""An .xlsb workbook: the parts of an .xlsx file, with binary records in place of XML."""

import struct
from collections.abc import Iterator

from tools.documents.worker.office import layout
from tools.documents.worker.office.package import DAMAGE, Package
from tools.documents.worker.office.sheets.addresses import column_letters
from tools.documents.worker.office.sheets.binary import ERRORS, LEFT_OUT, Cells, font_of, stretches
from tools.documents.worker.office.sheets.cell_styles import RichText
from tools.documents.worker.office.sheets.grid import HIDDEN_LINES, Grids, Rows

_ROW, _RK, _SHARED, _STRING_ITEM, _FONT, _FORMAT, _STYLE, _COLUMNS, _RICH = 0, 2, 7, 19, 43, 44, 47, 60, 62
_OPTIONS, _SHEET, _CELL_STYLES_START = 153, 156, 617
# Each kind of value has one record for a constant, and one for a formula's result.
_ERRORS, _TRUTHS, _REALS, _TEXTS = (3, 11), (4, 10), (5, 9), (6, 8)


def read_xlsb(package: Package, main: str) -> tuple[str, list[str]]:
    cells, grids, notices = Cells(), Grids(), {LEFT_OUT: None}
    for part in package.related(main, "styles"):
        _learn_styles(cells, package.read(part))
    for part in package.related(main, "sharedStrings"):
        cells.strings += [_rich(data, cells) for kind, data in _records(package.read(part)) if kind == _STRING_ITEM]
    for kind, data in _records(package.read(main)):
        if kind == _OPTIONS:
            cells.is_1904 = bool(data[0] & 1)
        elif kind == _SHEET:
            link, end = _text(data, 8)
            try:
                rows = _rows(package.read(package.target(main, link)), cells, notices)
                grids.add(_text(data, end)[0], rows, data[0] != 0)
            except (*DAMAGE, struct.error):
                notices["Some of its sheets are damaged, and left out."] = None
    return layout.stacked(grids.blocks), [*notices, *grids.notices()]


def _records(part: bytes) -> Iterator[tuple[int, bytes]]:
    """A record's type and size each take seven bits a byte."""
    at = 0
    while at < len(part):
        kind = part[at]
        if kind > 127:
            at += 1
            kind = kind & 127 | part[at] << 7
        size, shift, at = part[at + 1] & 127, 7, at + 2
        while part[at - 1] > 127 and shift < 28:
            size, shift, at = size | (part[at] & 127) << shift, shift + 7, at + 1
        yield kind, part[at : at + size]
        at += size


def _text(data: bytes, at: int) -> tuple[str, int]:
    """The text that starts there, and where it ends."""
    end = at + 4 + 2 * max(struct.unpack_from("<i", data, at)[0], 0)
    return data[at + 4 : end].decode("utf-16-le", "replace"), end


def _rich(data: bytes, cells: Cells) -> str | RichText:
    text, end = _text(data, 1)
    if not data[0] & 1:
        return text
    count = struct.unpack_from("<I", data, end)[0]
    return stretches(text, list(struct.iter_unpack("<HH", data[end + 4 : end + 4 + 4 * count])), cells.fonts)


def _learn_styles(cells: Cells, part: bytes) -> None:
    for kind, data in _records(part):
        if kind == _FONT:
            cells.fonts.append(font_of(data, _text(data, 21)[0]))
        elif kind == _FORMAT:
            cells.codes[struct.unpack_from("<H", data)[0]] = _text(data, 2)[0]
        elif kind == _CELL_STYLES_START:
            # The named styles come first, in records of the same type.
            cells.styles.clear()
        elif kind == _STYLE:
            cells.styles.append(struct.unpack_from("<HH", data, 2)[::-1])


def _rows(part: bytes, cells: Cells, notices: dict[str, None]) -> Rows:
    rows: Rows = {}
    row: dict[str, str] = {}
    for kind, data in _records(part):
        if kind == _ROW:
            row = rows.setdefault(struct.unpack_from("<I", data)[0] + 1, {})
        if (kind == _ROW and data[11] & 0x10) or (kind == _COLUMNS and data[16] & 1):
            notices[HIDDEN_LINES] = None
        elif _RK <= kind <= _ERRORS[1] or kind == _RICH:
            column, style = struct.unpack_from("<HxxH", data)
            if text := _value(kind, data, style, cells):
                row[column_letters(column + 1)] = text
    return rows


def _value(kind: int, data: bytes, style: int, cells: Cells) -> str:
    if kind == _RK:
        return cells.packed(style, struct.unpack_from("<i", data, 8)[0])
    if kind == _SHARED:
        return cells.shared(style, struct.unpack_from("<I", data, 8)[0])
    if kind in _REALS:
        return cells.number(style, struct.unpack_from("<d", data, 8)[0])
    if kind in _TRUTHS:
        return "TRUE" if data[8] else "FALSE"
    if kind in _ERRORS:
        return ERRORS.get(data[8], "#N/A")
    return cells.text(style, _text(data, 8)[0] if kind in _TEXTS else _rich(data[8:], cells))
