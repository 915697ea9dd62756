"""An .xlsx file as text: each sheet as a table, and then what lies on or around the sheets."""

import functools
import re
from collections.abc import Callable, Iterator

from tools.base.limits import MIB
from tools.documents.worker.office import layout
from tools.documents.worker.office.number_formats import is_date, serial_of
from tools.documents.worker.office.package import DAMAGE, is_on
from tools.documents.worker.office.sheets import overlays
from tools.documents.worker.office.sheets.addresses import area_of, column_letters, column_number, shifted
from tools.documents.worker.office.sheets.cell_styles import RichText
from tools.documents.worker.office.sheets.conditions import Conditions
from tools.documents.worker.office.sheets.grid import HIDDEN_LINES, NO_RESULT, Grids, Rows
from tools.documents.worker.office.sheets.workbook import (
    FORMULA,
    VALUE,
    Sheet,
    Workbook,
    attributes,
    plain_markup,
    rich_text,
    shared_formulas,
    unescaped,
)

# A row's start, or a cell: its column if that comes first, its other attributes, and a plain value or its content.
_ROW_OR_CELL = re.compile(
    r'<(?:c(?: r="([A-Z]+)\d+"|\b)([^>]*+)>(?:(?<=/>)'
    r"|(?><f\b[^>]*+>(?:(?<=/>)|[^<]*+</f>)(?=<v>[^0<]|<v>0[^<])|<is><t>(?=[^<]++</t></is></c>))?+"
    r"(?:(?:<v>|(?<=<t>))([^<]++)(?:</v>|</t></is>)</c>|(.*?)</c\s*>))|(row\b[^>]*+))",
    re.DOTALL,
)
# Some programs put a cell's address after its other attributes. It is moved to the front, where it is quick to read.
_LATE_ADDRESS = re.compile(r'<c((?> [st]="\w++")++)( r="\w++")')
# The version of the calculation engine that this library names in its files.
_XLSXWRITER = "124519"
_ROW_NUMBER = re.compile(r"""\sr\s*=\s*["'](\d+)""")
_SHARED_STRING = re.compile(r"<si\b[^>]*+>(?:(?<=/>)|<t>([^<]*+)</t></si>|(.*?)</si\s*>)", re.DOTALL)
_HIDDEN_LINE = re.compile(r"""hidden=["'](?:1|true)""")


def read_workbook(workbook: Workbook) -> tuple[str, list[str]]:
    reader, grids, beside = _Reader(workbook), Grids(), overlays.Overlays(workbook.package)
    conditions, lost = Conditions(workbook), 0
    for sheet in workbook.sheets:
        if grids.is_full:
            break
        try:
            xml = plain_markup(workbook.package.read(sheet.part))
            rows = reader.rows(xml)
        except DAMAGE:
            lost += 1
            continue
        reader.add_overlays(beside, sheet, xml, rows)
        conditions.add(sheet.name, xml)
        grids.add(sheet.name, rows, sheet.is_hidden)
    if lost:
        reader.notices[f"Damaged and left out: {lost} of {len(workbook.sheets)} sheets."] = None
    return layout.stacked([*grids.blocks, *beside.sections()]), [
        *reader.notices,
        *conditions.notices(),
        *grids.notices(),
    ]


class _Reader:
    def __init__(self, workbook: Workbook) -> None:
        self._workbook = workbook
        self.notices: dict[str, None] = {}
        self._strings: list[str | RichText] = [
            rich_text(rich) if rich else unescaped(text)
            for text, rich in _SHARED_STRING.findall(workbook.markup_of("sharedStrings"))
        ]
        # By the attributes of a cell: the function from its stored value to its text.
        self._shows: dict[str, Callable[[str], str]] = {}
        self._show = functools.cache(self._new_show)
        self._calculation = next((one.attrib for one in workbook.root.iterfind("{*}calcPr")), {})
        self._xml = ""
        self._shared: dict[str, tuple[str, int, int]] | None = None
        self._has_placeholders: bool | None = None

    def add_overlays(self, beside: overlays.Overlays, sheet: Sheet, xml: str, rows: Rows) -> None:
        try:
            beside.add(sheet, xml, rows)
        except DAMAGE:
            self.notices["Some of its comments, text boxes or form controls are damaged, and left out."] = None

    def rows(self, xml: str) -> Rows:
        if not re.search(r"</\w*[sS]heet\s*>\s*$|<\w*sheet\b[^>]*/>\s*$", xml[-2000:]):
            raise ValueError("the sheet is cut short")
        self._xml, self._shared, self._has_placeholders = xml, None, None
        rows: Rows = {}
        row: dict[str, str] = {}
        number, last, shows = 0, "", self._shows
        for chunk in _chunks(xml):
            for column, options, value, content, row_start in _ROW_OR_CELL.findall(chunk):
                if row_start:
                    found = _ROW_NUMBER.search(row_start)
                    number = int(found[1]) if found else number + 1
                    row, last = rows.setdefault(number, {}), ""
                    continue
                if not column:
                    address = attributes(options).get("r") if "r" in options else None
                    column = column_letters(area_of(address).left if address else column_number(last) + 1)
                last = column
                if value:
                    if (show := shows.get(options)) is None:
                        show = shows[options] = self._show(*_kind_and_style(options))
                    if text := show(value):
                        row[column] = text
                elif content and (text := self._unusual(options, content, number, column)):
                    row[column] = text
        starts = (xml.rfind("<", 0, found.start()) for found in _HIDDEN_LINE.finditer(xml))
        if any(xml.startswith(("<row ", "<col "), start) for start in starts):
            self.notices[HIDDEN_LINES] = None
        return rows

    def _new_show(self, kind: str, index: int) -> Callable[[str], str]:
        style, is_1904 = self._workbook.style(index), self._workbook.is_1904
        texts, numbers = style.texts(), style.numbers(is_1904)

        def shared(stored: str) -> str:
            if stored.strip().isdecimal() and int(stored) < len(self._strings):
                return texts(self._strings[int(stored)])
            self.notices["The text of some cells is missing from the file, and shown as [missing text]."] = None
            return "[missing text]"

        def date(stored: str) -> str:
            serial = serial_of(stored, is_1904) if is_date(style.code) else None
            return texts(stored) if serial is None else numbers(repr(serial))

        match kind:
            case "n":
                # Columns of dates and prices repeat their values.
                return numbers if style.code == "General" else functools.lru_cache(4096)(numbers)
            case "s":
                return functools.lru_cache(4096)(shared)
            case "b":
                return lambda stored: "TRUE" if is_on(stored.strip()) else "FALSE"
            case "d":
                return date
        return lambda stored: texts(unescaped(stored))

    def _unusual(self, options: str, content: str, row: int, column: str) -> str:
        """A cell with formatted text, with a formula whose result is 0 or missing, or in an uncommon spelling."""
        kind, index = _kind_and_style(options)
        value = VALUE.search(content)
        stored = (value[1] or "") if value else ""
        if formula := FORMULA.search(content):
            has_result = stored or (value and kind == "str") or "<is" in content
            if not has_result or (stored == "0" and self._are_zeros_placeholders()):
                self.notices[NO_RESULT] = None
                return layout.table_cell(f"={self._formula(formula, row, column_number(column))}")
        if "<is" in content:
            return self._workbook.style(index).texts()(rich_text(content))
        return stored and self._show(kind, index)(stored)

    def _are_zeros_placeholders(self) -> bool:
        """Some libraries save 0 in place of a result, and ask for all to be worked out on opening.

        The editor asks for that too, in files whose zeros are real. So there must be a second sign.
        """
        if self._has_placeholders is None:
            self._has_placeholders = is_on(self._calculation.get("fullCalcOnLoad")) and (
                self._calculation.get("calcId") == _XLSXWRITER or not re.search(r"</f><v>(?!0?</v>)", self._xml)
            )
        return self._has_placeholders

    def _formula(self, formula: re.Match[str], row: int, column: int) -> str:
        if formula[2]:
            return unescaped(formula[2])
        if self._shared is None:
            self._shared = shared_formulas(self._xml)
        text, top, left = self._shared.get(attributes(formula[1]).get("si", ""), ("?", row, column))
        return shifted(text, row - top, column - left)


@functools.lru_cache(maxsize=4096)
def _kind_and_style(options: str) -> tuple[str, int]:
    found = attributes(options)
    return found.get("t") or "n", int(found.get("s") or 0)


def _chunks(xml: str) -> Iterator[str]:
    """The rows, some at a time, so that the matches for a large sheet are not all in memory."""
    start, end = xml.find("<sheetData"), xml.rfind("</sheetData")
    while 0 <= start < end:
        cut = xml.find("<row", start + MIB // 4, end)
        chunk = xml[start : end if cut < 0 else cut]
        yield chunk if '<c r="' in chunk else _LATE_ADDRESS.sub(lambda cell: f"<c{cell[2]}{cell[1]}", chunk)
        start = cut
