"""What anydoc misses in a workbook: hidden cells, formulas with no saved result, and sheets past its size limit."""

import datetime
import io
import re

from tools.base.limits import READ_BYTES, READ_LINES
from tools.documents.wire import TEXT_CHARACTERS, TOO_LARGE, UnreadableError
from tools.documents.worker.markup import table_cell
from tools.documents.worker.package import Package

WORKBOOK = "xl/workbook.xml"
ENTRIES = "{*}sheets/{*}sheet"
_SHEETS = r"xl/worksheets/[^/]+\.xml"
_NAMES_LISTED = 10
_STARTS_LISTED = 30

# Programs other than spreadsheets write formulas and leave the results to whoever opens the file.
_NO_RESULT = rb"</(?:\w+:)?f>\s*(?:<(?:\w+:)?v\s*(?:/>|>%s</(?:\w+:)?v>)\s*)?</(?:\w+:)?c>"
_FORMULA = rb"<(\w+:|)c(\s[^<>]*|)>\s*<\1f\b[^<>]*>([^<]+)"
_CELL_TYPE = re.compile(rb"""\st=["'](\w*)["']""")
_HIDDEN = re.compile(rb"""hidden=["'](?:1|true)["']""")
_HIDDEN_LINE = re.compile(rb"(<(?:\w+:)?(?:row|col)\s[^<>]*?)" + _HIDDEN.pattern)
_HIDDEN_SHEET = re.compile(rb"""\sstate=["'](?:hidden|veryHidden)["']""")


def show_formulas(package: Package) -> list[str]:
    """Makes each formula that has no result its cell's text. Returns notices."""
    notices = []
    # XlsxWriter saves 0 in place of every result, and asks for all to be worked out on opening.
    no_result = _NO_RESULT % (b"0?" if b'fullCalcOnLoad="1"' in package.read(WORKBOOK) else b"")
    for name in package.matching(_SHEETS):
        content = package.read(name)
        if re.search(no_result, content) and (changed := re.sub(_FORMULA + no_result, _as_text, content)) != content:
            package.replace(name, changed)
            notices = ["Formulas that were saved without a result are shown as =formula."]
    return notices


def _as_text(cell: re.Match[bytes]) -> bytes:
    prefix, attributes, formula = cell.groups()
    if _CELL_TYPE.findall(attributes) == [b"str"] and re.search(rb"<(\w+:)?v\b", cell[0]):
        # The result is there, and is the empty text.
        return cell[0]
    return b'<%sc%s t="str"><%sv>=%s</%sv></%sc>' % (
        (prefix, _CELL_TYPE.sub(b"", attributes), prefix, formula, prefix, prefix)
    )


def show_hidden(package: Package) -> list[str]:
    """Left out, the rows under a filter would make every total wrong. Returns notices."""
    notices = []
    for name in package.matching(_SHEETS):
        if _HIDDEN.search(content := package.read(name)):
            content, lines = _HIDDEN_LINE.subn(rb"\1", content)
            if lines:
                package.replace(name, content)
                notices = ["Hidden rows and columns are included."]
    if hidden := [name for name, state in states(package).items() if state != "visible"]:
        package.replace(WORKBOOK, _HIDDEN_SHEET.sub(b"", package.read(WORKBOOK)))
        names = ", ".join(name[:31] for name in hidden[:_NAMES_LISTED]) + (
            " and more" if len(hidden) > _NAMES_LISTED else ""
        )
        notices.append(f"Hidden sheets are included: {names}.")
    return notices


def states(package: Package) -> dict[str, str]:
    """Each sheet's name, and whether it is visible."""
    entries = package.tree(WORKBOOK).findall(ENTRIES)
    return {sheet.get("name", ""): sheet.get("state", "visible") for sheet in entries}


def name_starts(text: str) -> list[str]:
    """A notice of the line at which each sheet starts, where one read cannot show them all."""
    text = text[:TEXT_CHARACTERS]
    if text.count("\n") <= READ_LINES and len(text[: READ_BYTES + 1].encode(errors="replace")) <= READ_BYTES:
        return []
    # A cell's text is always within a row, so only a sheet's name starts a line like this.
    headings = list(re.finditer(r"\n## (.*)", f"\n{text}"))
    if len(headings) < 2:
        return []
    starts, line, position = [], 1, 0
    for heading in headings[:_STARTS_LISTED]:
        line += text.count("\n", position, heading.start())
        position = heading.start()
        starts.append(f"{heading[1][:31]} (line {line})")
    unnamed = len(headings) - len(starts)
    more = f" and {unnamed:,} more, each under a line that starts with ##" if unnamed else ""
    return [f"Sheets: {', '.join(starts)}{more}."]


def read_values(data: bytes, notices: list[str]) -> tuple[str, list[str]]:
    """A large workbook, in a tenth of the memory that formatting it would take."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum

    workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
    lines: list[str] = []
    room = TEXT_CHARACTERS
    for sheet in workbook.sheets_metadata:
        if sheet.typ != SheetTypeEnum.WorkSheet or room < 0:
            continue
        lines.append(f"\n## {sheet.name}\n\n")
        try:
            rows = workbook.get_sheet_by_name(sheet.name).iter_rows(preserve_errors=True)
        except CalamineError as error:
            if "limit exceeded" in str(error):
                raise UnreadableError(TOO_LARGE) from error
            raise
        for row in rows:
            while row and row[-1] == "":
                row.pop()
            if row:
                lines.append(f"| {' | '.join(map(_cell, row))} |\n")
                room -= len(lines[-1])
                if room < 0:
                    break
    notice = "This workbook is large, so values are shown without their number formats, and blank rows are left out."
    return "".join(lines).lstrip(), [*notices, notice]


def _cell(value: object) -> str:
    match value:
        case float():
            # The digits that Excel keeps.
            return f"{value:.15g}"
        case str():
            return table_cell(value)
        case bool():
            return str(value).upper()
        case int() | datetime.date() | datetime.time() | datetime.timedelta():
            return str(value)
    # An error, such as #DIV/0!.
    return str(getattr(value, "value", value))
