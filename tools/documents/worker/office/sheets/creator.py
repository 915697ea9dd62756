"""A new workbook from CSV. A value becomes a number or a date only if the cell then shows exactly what was written."""

import csv
import io
import re

from tools.base.limits import WHOLE_FILE_BYTES
from tools.documents.wire import UnreadableError
from tools.documents.worker.office.number_formats import formatter, serial_of
from tools.documents.worker.office.package import OPEN_XML, RELATIONS, new_package
from tools.documents.worker.office.sheets.addresses import LAST_COLUMN, LAST_ROW, column_letters
from tools.documents.worker.office.sheets.workbook import inline_text

_NAMESPACES = f'xmlns="{OPEN_XML}/spreadsheetml/2006/main" xmlns:r="{RELATIONS}"'
_NUMBER = re.compile(r"-?[0-9][0-9,]{0,19}(\.[0-9]{1,15})?(%?)")
_DATES = {10: "yyyy-mm-dd", 16: "yyyy-mm-dd hh:mm", 19: "yyyy-mm-dd hh:mm:ss"}
# Lower numbers belong to the formats that are built in.
_FIRST_FORMAT = 164
_NARROWEST, _WIDEST = 9, 60


def create_workbook(text: str) -> tuple[bytes, str]:
    """The file, and any remark on it."""
    codes: dict[str, int] = {}
    widths: dict[int, int] = {}
    rows, remark = [], ""
    for number, values in enumerate(_records(text), 1):
        cells = ""
        for column, value in enumerate(values, 1):
            address = f"{column_letters(column)}{number}"
            if typed := _typed(value):
                cells += f'<c r="{address}" s="{codes.setdefault(typed[1], len(codes) + 1)}"><v>{typed[0]}</v></c>'
            elif value:
                cells += f'<c r="{address}" t="inlineStr">{inline_text(value, address)}</c>'
            if value.startswith("=") and not remark:
                remark = (
                    f" Values that start with =, as in {address}, are stored as text. "
                    f'For a formula, use edit_file with cells={{"{address}": {{"formula": "…"}}}}.'
                )
            widths[column] = max(widths.get(column, _NARROWEST), min(len(value) + 2, _WIDEST))
        rows.append(f'<row r="{number}">{cells}</row>')
    columns = "".join(f'<col min="{at}" max="{at}" width="{width}" customWidth="1"/>' for at, width in widths.items())
    sheet = f"{columns and f'<cols>{columns}</cols>'}<sheetData>{''.join(rows)}</sheetData>"
    book = '<sheets><sheet name="Sheet1" sheetId="1" r:id="r1"/></sheets>'
    parts = {
        "xl/workbook.xml": ("sheet.main", f"<workbook {_NAMESPACES}>{book}</workbook>"),
        "xl/worksheets/sheet1.xml": ("worksheet", f"<worksheet {_NAMESPACES}>{sheet}</worksheet>"),
        "xl/styles.xml": ("styles", _styles(list(codes))),
    }
    return new_package("xl/workbook.xml", parts), remark


def _records(text: str) -> list[list[str]]:
    csv.field_size_limit(WHOLE_FILE_BYTES)
    reader = csv.reader(io.StringIO(text, newline=""), strict=True)
    try:
        records = list(reader)
    except csv.Error as error:
        raise UnreadableError(f"line {reader.line_num} of the content is not valid CSV: {error}") from None
    if len(records) > LAST_ROW or max(map(len, records), default=0) > LAST_COLUMN:
        raise UnreadableError(f"a sheet holds at most {LAST_ROW:,} rows and {LAST_COLUMN:,} columns")
    return records


def _typed(value: str) -> tuple[str, str] | None:
    """The number to store, and its format. None for text, such as 007 or an id of more digits than a cell keeps."""
    if found := _NUMBER.fullmatch(value):
        number = float(value.replace(",", "").rstrip("%")) / (100 if found[2] else 1)
        code = ("#,##0" if "," in value else "0") + re.sub(r"\d", "0", found[1] or "") + found[2]
        stored = f"{number:.15g}"
        if len(re.sub(r"\D", "", value).lstrip("0")) > 15:
            return None
    elif len(value) in _DATES and (serial := serial_of(value, False)):
        stored, code = repr(serial), _DATES[len(value)]
    else:
        return None
    return (stored, code) if formatter(code)(stored) == value else None


def _styles(codes: list[str]) -> str:
    numbered = list(enumerate(codes, _FIRST_FORMAT))
    formats = "".join(f'<numFmt numFmtId="{number}" formatCode="{code}"/>' for number, code in numbered)
    style = '<xf numFmtId="{}" fontId="0" fillId="0" borderId="0" applyNumberFormat="1"/>'
    styles = "".join(style.format(number) for number in (0, *dict(numbered)))
    return (
        f"<styleSheet {_NAMESPACES}>{formats and f'<numFmts>{formats}</numFmts>'}"
        '<fonts><font><sz val="11"/><name val="Calibri"/></font></fonts>'
        '<fills><fill><patternFill patternType="none"/></fill><fill><patternFill patternType="gray125"/></fill></fills>'
        f"<borders><border/></borders><cellStyleXfs>{style.format(0)}</cellStyleXfs><cellXfs>{styles}</cellXfs></styleSheet>"
    )
