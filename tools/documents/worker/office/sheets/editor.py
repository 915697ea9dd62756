"""Sets cells of a workbook. Formulas that depend on them lose their saved results, and are worked out on opening."""

import math
import re
from collections.abc import Iterator, Mapping
from xml.parsers import expat

from tools.base.wording import counted
from tools.documents.wire import UnreadableError
from tools.documents.worker.office.number_formats import is_date, serial_of
from tools.documents.worker.office.package import escaped, is_on, links_part
from tools.documents.worker.office.sheets import dependents
from tools.documents.worker.office.sheets.addresses import LAST_COLUMN, LAST_ROW, Area, area_of
from tools.documents.worker.office.sheets.formulas import stored_formula
from tools.documents.worker.office.sheets.markup import Cell, Formula, Part, SheetMarkup
from tools.documents.worker.office.sheets.workbook import FORMULA, Workbook, attributes, inline_text

_ADDRESS = re.compile(r"(?:(.+)!)?(\$?[A-Za-z]{1,3}\$?[1-9][0-9]{0,6})", re.DOTALL)
_LOOKS_NUMERIC = re.compile(r"-?[1-9]\d{0,14}(\.\d+)?|-?0\.\d+|0")
# The elements that the format puts after calcPr.
_AFTER_CALCULATION = re.compile(
    r"<(?:oleSize|customWorkbookViews|pivotCaches|smartTag\w+|webPublish\w+|fileRecoveryPr|extLst|/workbook)\b"
)
_NAMES_LISTED = 20


def set_cells(workbook: Workbook, cells: Mapping[str, object]) -> tuple[bytes, str]:
    """The new file, and any remarks."""
    edit = _Edit(workbook)
    for address, value in cells.items():
        edit.put(address, value)
    parts = edit.parts()
    for content in filter(None, parts.values()):
        # Raises if the markup is not well-formed.
        expat.ParserCreate(namespace_separator=" ").Parse(content, True)
    return workbook.package.with_parts(parts), "".join(f" {remark}" for remark in edit.remarks.values())


class _Edit:
    def __init__(self, workbook: Workbook) -> None:
        self._workbook, self._package = workbook, workbook.package
        self._numbers = {sheet.name.lower(): number for number, sheet in enumerate(workbook.sheets)}
        self._sheets: dict[int, SheetMarkup] = {}
        self._fixed_areas: dict[int, list[tuple[Area, str]]] = {}
        self._changed: dict[dependents.Reference, str] = {}
        self._has_new_formula = self._has_lost_formula = False
        # One of each kind.
        self.remarks: dict[str, str] = {}

    def _sheet(self, number: int) -> SheetMarkup:
        if number not in self._sheets:
            self._sheets[number] = SheetMarkup(self._package.read(self._workbook.sheets[number].part))
        return self._sheets[number]

    def _worksheets(self) -> list[int]:
        parts = self._package.related(self._workbook.main, "worksheet")
        return [number for number, sheet in enumerate(self._workbook.sheets) if sheet.part in parts]

    def _locate(self, address: str) -> dependents.Reference:
        found = _ADDRESS.fullmatch(address)
        if not found or (area := area_of(found[2])).top > LAST_ROW or area.left > LAST_COLUMN:
            raise UnreadableError(f"{address[:80]!r} is not the address of one cell. Write it as Sheet1!B2")
        name, worksheets = (found[1] or "").lower(), self._worksheets()
        if not name and len(worksheets) == 1:
            return worksheets[0], area
        number = self._numbers.get(name, self._numbers.get(name[1:-1].replace("''", "'") if name[:1] == "'" else name))
        if number is None or number not in worksheets:
            names = ", ".join(self._workbook.sheets[at].name for at in worksheets[:_NAMES_LISTED])
            raise UnreadableError(f"{address[:80]!r} does not start with the name of one of its sheets: {names}")
        return number, area

    def put(self, address: str, value: object) -> None:
        number, area = reference = self._locate(address)
        if reference in self._changed:
            raise UnreadableError(f"{self._changed[reference]} and {address} are the same cell. Give it once")
        self._changed[reference] = address
        sheet, (row, column) = self._sheet(number), area[:2]
        if number not in self._fixed_areas:
            self._fixed_areas[number] = list(self._areas_not_to_set(number))
        for fixed, reason in self._fixed_areas[number]:
            if fixed.holds(row, column):
                raise UnreadableError(f"{address} is {reason}")
        old = sheet.cell(row, column)
        style = self._workbook.style(int(old.options.get("s") or 0))
        protections = map(attributes, re.findall(r"<sheetProtection\s[^>]*", sheet.tail))
        if style.is_locked and any(is_on(options.get("sheet")) for options in protections):
            raise UnreadableError(f"{address} is locked, on a protected sheet. Ask the user to unprotect the sheet")
        if formula := FORMULA.search(old.content):
            self._has_lost_formula = True
            self.remarks.setdefault("replaced", f"The formula in {address} was replaced.")
            if formula[2] and (group := attributes(formula[1]).get("si")):
                _unshare(sheet, group)
        kind, content = self._stored(address, value, style.code)
        options = {"s": old.options["s"]} if "s" in old.options else {}
        sheet.put(row, column, Cell(options | ({"t": kind} if kind else {}), content))

    def _stored(self, address: str, value: object, code: str) -> tuple[str, str]:
        """The cell's type and content."""
        match value:
            case None | "":
                return "", ""
            case bool():
                return "b", f"<v>{int(value)}</v>"
            case int() if abs(value) >= 10**15:
                raise UnreadableError(f"a cell keeps 15 digits of a number, so give the value for {address} as text")
            case int() | float() if math.isfinite(value):
                return "", f"<v>{value!r}</v>"
            case {"formula": str(text), **rest} if not rest:
                self._has_new_formula = True
                return "", f"<f>{escaped(stored_formula(text, self._numbers, address))}</f>"
            case str():
                if is_date(code) and (serial := serial_of(value, self._workbook.is_1904)) is not None:
                    return "", f"<v>{serial:.17g}</v>"
                if value.startswith("="):
                    self.remarks.setdefault(
                        "=", f'{address} is stored as text. For a formula, pass {{"formula": "…"}}.'
                    )
                elif _LOOKS_NUMERIC.fullmatch(value) and code != "@":
                    self.remarks.setdefault(
                        "1", f"{address} is stored as text, which sums skip. A number has no quotes."
                    )
                return "inlineStr", inline_text(value, address)
        raise UnreadableError(
            f'the value for {address} must be a number, a text, true, false, null or {{"formula": "…"}}'
        )

    def _areas_not_to_set(self, number: int) -> Iterator[tuple[Area, str]]:
        """Setting one of these would not show, would not last, or would make Excel call the file corrupt."""
        sheet, part = self._sheet(number), self._workbook.sheets[number].part
        for merged in re.findall(r"""<mergeCell\s+ref=["']([^"']+)""", sheet.tail):
            area, reason = area_of(merged), f"inside the merged cells {merged}. Set {merged.partition(':')[0]} instead"
            yield from ((area._replace(top=area.top + 1), reason), (area._replace(left=area.left + 1), reason))
        for formula in sheet.formulas():
            if formula.results[:2] != formula.results[2:]:
                yield (
                    formula.results,
                    f"a part of the array formula in {formula.options['ref']}, which is changed only whole",
                )
        for table in map(self._package.tree, self._package.related(part, "table")):
            area, name = area_of(table.get("ref", "A1")), table.get("displayName")
            if table.get("headerRowCount") != "0":
                yield (
                    area._replace(bottom=area.top),
                    f"a heading of the table {name}. Ask the user to rename it in Excel",
                )
            if table.get("totalsRowCount", "0") != "0":
                yield area._replace(top=area.bottom), f"in the totals of the table {name}. Ask the user to change them"
        for pivot in map(self._package.tree, self._package.related(part, "pivotTable")):
            for location in pivot.findall("{*}location"):
                yield (
                    area_of(location.get("ref", "A1")),
                    "inside a pivot table. Change the cells that it sums up instead",
                )

    def parts(self) -> dict[str, bytes | None]:
        workbook, package = self._workbook, self._package
        with_formulas = (
            at
            for at in self._worksheets()
            if at in self._sheets or re.search(rb"[<:]f[\s>]", package.read(workbook.sheets[at].part))
        )
        stale = dependents.stale(workbook, {at: self._sheet(at).formulas() for at in with_formulas}, self._changed)
        for number, formula in stale:
            _drop_result(self._sheet(number), formula)
        parts: dict[str, bytes | None] = {
            workbook.sheets[number].part: sheet.to_bytes() for number, sheet in self._sheets.items() if sheet.is_changed
        }
        if stale:
            self.remarks["stale"] = (
                f"{counted(len(stale), 'formula')} will be worked out when a spreadsheet program opens it."
            )
        if stale or self._has_new_formula:
            parts[workbook.main] = _recalculating(Part(package.read(workbook.main)))
        if package.related(workbook.main, "pivotCacheDefinition"):
            self.remarks["pivot"] = "Its pivot tables keep their old figures until the user refreshes them."
        if self._has_lost_formula:
            parts |= self._without_calculation_chain()
        return parts

    def _without_calculation_chain(self) -> dict[str, bytes | None]:
        """That part lists the cells with formulas. Excel rebuilds a missing one, and rejects one that is wrong."""
        parts: dict[str, bytes | None] = {}
        for chain in self._package.related(self._workbook.main, "calcChain"):
            parts[chain] = None
            for listing in (links_part(self._workbook.main), "[Content_Types].xml"):
                entry = rb"<((?:\w+:)?(?:Relationship|Override))\s[^>]*calcChain[^>]*>(?:(?<!/>)\s*</\1>)?"
                parts[listing] = re.sub(entry, b"", self._package.read(listing))
        return parts


def _unshare(sheet: SheetMarkup, group: str) -> None:
    """The cell that holds the text of a shared formula is about to change, so the others each get their own."""
    for formula in sheet.formulas():
        if formula.options.get("si") == group:
            cell = sheet.cell(formula.row, formula.column)
            content = f"<f>{escaped(formula.text)}</f>{FORMULA.sub('', cell.content)}"
            sheet.put(formula.row, formula.column, cell._replace(content=content))


def _drop_result(sheet: SheetMarkup, formula: Formula) -> None:
    for row, column in sheet.stored_in(formula.results):
        cell = sheet.cell(row, column)
        kept = FORMULA.search(cell.content)
        options = {name: value for name, value in cell.options.items() if name not in ("t", "vm")}
        if (bare := Cell(options, kept[0] if kept else "")) != cell:
            sheet.put(row, column, bare)


def _recalculating(main: Part) -> bytes:
    xml = re.sub(r"""\sfullCalcOnLoad=["']\w*["']""", "", main.xml)
    if "<calcPr" in xml:
        return main.bytes_of(xml.replace("<calcPr", '<calcPr fullCalcOnLoad="1"', 1))
    place = _AFTER_CALCULATION.search(xml, xml.index("</sheets"))
    assert place
    return main.bytes_of(f'{xml[: place.start()]}<calcPr fullCalcOnLoad="1"/>{xml[place.start() :]}')
