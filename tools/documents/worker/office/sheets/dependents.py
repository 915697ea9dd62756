"""Which formulas' saved results are out of date once some cells have changed. In doubt, a result is."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from tools.documents.worker.office.sheets.addresses import TERM, Area, area_of
from tools.documents.worker.office.sheets.markup import Formula
from tools.documents.worker.office.sheets.workbook import Workbook

# An area of the sheet with this number.
Reference = tuple[int, Area]

# These read cells that the formula does not name.
_READS_ANYWHERE = frozenset({"INDIRECT", "OFFSET", "CELL", "EVALUATE", "ANCHORARRAY"})
# These stretch their last range to the shape of their first.
_STRETCHING = re.compile(r"\b(SUMIF|AVERAGEIF)\(", re.IGNORECASE)
_WIDE_COLUMNS = 30
# Past this many comparisons, all results count as out of date.
_MOST_STEPS = 20_000_000


class _UnknownError(Exception):
    """What a formula reads cannot be told."""


def stale(
    workbook: Workbook, formulas: Mapping[int, list[Formula]], changed: Iterable[Reference]
) -> list[tuple[int, Formula]]:
    everything = [(sheet, formula) for sheet, listed in formulas.items() for formula in listed]
    references, found = _References(workbook), set[int]()
    readers: dict[Reference, list[int]] = defaultdict(list)
    for number, (sheet, formula) in enumerate(everything):
        try:
            for reference in references.of(formula, sheet):
                readers[reference].append(number)
        except (_UnknownError, RecursionError):
            found.add(number)
    # The areas of several cells, by sheet and column. Column 0 has the wide ones.
    ranges: dict[tuple[int, int], set[Area]] = defaultdict(set)
    for sheet, area in readers:
        if area[:2] != area[2:]:
            for column in range(area.left, area.right + 1) if area.right - area.left < _WIDE_COLUMNS else (0,):
                ranges[sheet, column].add(area)
    waiting, steps = [*changed, *((everything[at][0], everything[at][1].results) for at in found)], 0
    while waiting:
        sheet, area = waiting.pop()
        for column in range(area.left, area.right + 1):
            touched = [Area(row, column, row, column) for row in range(area.top, area.bottom + 1)]
            steps += len(touched)
            for candidates in (ranges[sheet, column], ranges[sheet, 0]):
                steps += len(candidates)
                hit = [
                    one for one in candidates if one[0] <= area[2] and area[0] <= one[2] and one[1] <= column <= one[3]
                ]
                candidates.difference_update(hit)
                touched += hit
            for number in {at for one in touched for at in readers.pop((sheet, one), ())} - found:
                found.add(number)
                waiting.append((everything[number][0], everything[number][1].results))
            if steps > _MOST_STEPS:
                return everything
    return [everything[number] for number in sorted(found)]


def sheet_names(prefix: str) -> list[str]:
    """Of a reference's start, such as `'My sheet'!`. Two names stand for the sheets from one to the other."""
    return (prefix[1:-2].replace("''", "'") if prefix.startswith("'") else prefix[:-1]).lower().split(":")


class _References:
    def __init__(self, workbook: Workbook) -> None:
        package = workbook.package
        self._sheets = {sheet.name.lower(): number for number, sheet in enumerate(workbook.sheets)}
        self._names: dict[str, list[str]] = defaultdict(list)
        for name in workbook.root.iterfind("{*}definedNames/{*}definedName"):
            self._names[name.get("name", "").upper()].append(name.text or "")
        self._tables = {
            table.get("displayName", "").upper(): (number, area_of(table.get("ref", "A1")))
            for number, sheet in enumerate(workbook.sheets)
            for table in map(package.tree, package.related(sheet.part, "table"))
        }

    def of(self, formula: Formula, sheet: int) -> list[Reference]:
        if not formula.text:
            raise _UnknownError
        found = list(self._in_text(formula.text, sheet, formula.row))
        if found and _STRETCHING.search(formula.text):
            down, across = (max(area[side + 2] - area[side] for _, area in found) for side in (0, 1))
            return [(at, Area(area.top, area.left, area.top + down, area.left + across)) for at, area in found]
        return found

    def _in_text(self, text: str, own_sheet: int, row: int | None) -> Iterator[Reference]:
        """`row` is None in the text of a defined name."""
        if ":" in TERM.sub("", text):
            # A range between two computed ends, as in A1:INDEX(B:B, 5).
            raise _UnknownError
        table_end = -1
        for term in TERM.finditer(text):
            name = (term["name"] or "").upper()
            if term["sheet"] and "[" in term["sheet"]:
                # Of another workbook.
                continue
            if area := term["area"]:
                if row is None and area.count("$") < len(re.findall(r"[A-Za-z]+|\d+", area)):
                    raise _UnknownError
                yield from ((sheet, area_of(area)) for sheet in self._sheets_of(term["sheet"], own_sheet))
            elif name in self._names:
                for definition in self._names[name]:
                    yield from self._in_text(definition, own_sheet, None)
            elif name in self._tables and not term["call"]:
                sheet, whole = self._tables[name]
                is_one_row = row and text[term.end() :].lower().startswith("[[#this row]")
                yield sheet, whole._replace(top=row, bottom=row) if row and is_one_row else whole
                table_end = term.end()
            elif (term["call"] and name.rpartition(".")[2] in _READS_ANYWHERE) or (
                term["columns"] and term.start() != table_end
            ):
                raise _UnknownError

    def _sheets_of(self, prefix: str | None, own: int) -> Iterable[int]:
        if not prefix:
            return (own,)
        ends = [self._sheets.get(name, -1) for name in sheet_names(prefix)]
        if -1 in ends:
            raise _UnknownError
        return range(min(ends), max(ends) + 1)
