"""An OpenDocument text, presentation or spreadsheet as text."""

import io
import re
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from tools.documents.wire import DAMAGED, ENCRYPTED, TOO_LARGE, UnreadableError
from tools.documents.worker.office import layout, number_formats, runs
from tools.documents.worker.office.opendocument.text import DRAW, OFFICE, PRESENTATION, STYLE, TABLE, TEXT, TextReader
from tools.documents.worker.office.package import DAMAGE, LOCAL, Package, parse, pruned, whole_elements
from tools.documents.worker.office.sheets.addresses import LAST_COLUMN, column_letters
from tools.documents.worker.office.sheets.grid import HIDDEN_LINES, NO_RESULT, NOT_APPLIED, Grids, Rows
from tools.documents.worker.office.slides import PAGE_NUMBER, MasterTexts, slide_heading

_MANIFEST = "META-INF/manifest.xml"
_ROW, _SHEET, _STYLES, _PARAGRAPH = f"{TABLE}table-row", f"{TABLE}table", f"{OFFICE}automatic-styles", f"{TEXT}p"
_REPEATS, _TYPE, _VALUE = f"{TABLE}number-columns-repeated", f"{OFFICE}value-type", f"{OFFICE}value"
_MASTERS = f"{OFFICE}master-styles/{STYLE}master-page"
_SLIDE_MARGINS = ("header", "footer", "date-time")
_CELL_STYLE = f"{TABLE}style-name"
_ENCRYPTION = re.compile(rb"<(?:\w+:)?encryption-data\b")
# Most of a file's styles and shapes say nothing about its text.
_MERE_APPEARANCE = re.compile(
    rb"</?(?:style:(?:(?:paragraph|graphic|list-level|page-layout|table-cell|table-column|table-row)-properties"
    rb"|tab-stops?|font-face|list-level-label-alignment)|draw:(?:enhanced-geometry|equation|handle))[\s/>][^<]*+"
)
# A spreadsheet's page styles and number formats. Each cell stores the text that it shows.
_PRINTED_PAGES = re.compile(whole_elements(rb"office:(?:automatic|master)-styles", rb"number:\w++-style"))
# The empty cells that end a row. Only the first of a stretch is tried, which keeps the search linear.
_CELL, _EMPTY = b"<table:table-cell", rb'(?> table:(?:style-name|number-columns-repeated)="[^"]*+")*+/>'
_LAST_CELLS = re.compile(rb"%s(?<!/>%s)%s(?>%s%s)*+(?=</table:table-row>)" % (_CELL, _CELL, _EMPTY, _CELL, _EMPTY))
# A row or a cell may be stored once and repeated.
_MOST_CELLS = 12_000_000


def read_open_document(package: Package) -> tuple[str, list[str]]:
    if _MANIFEST in package and _ENCRYPTION.search(package.read(_MANIFEST)):
        raise UnreadableError(ENCRYPTED)
    reader, notices = TextReader(package), []
    content = pruned(package.read("content.xml"), _MERE_APPEARANCE)
    is_spreadsheet = re.search(rb":body>\s*<\w+:spreadsheet\b", content)
    try:
        unneeded = _PRINTED_PAGES if is_spreadsheet else _MERE_APPEARANCE
        styles = package.tree("styles.xml", unneeded) if "styles.xml" in package else Element("styles")
    except DAMAGE:
        styles, notices = Element("styles"), ["Its styles, headers and footers are damaged, and left out."]
    reader.learn(styles)
    if is_spreadsheet:
        text, found = _Spreadsheet(reader).read(pruned(content, _LAST_CELLS))
        notices += found
    else:
        root = parse(content)
        if (body := root.find(f"{OFFICE}body/*")) is None:
            raise UnreadableError(DAMAGED)
        margins = _margins(reader, styles) if LOCAL[body.tag] == "text" else ""
        reader.learn(root)
        main = list(reader.blocks(body)) if LOCAL[body.tag] == "text" else [_slides(reader, body, styles)]
        text = layout.stacked([*main, *reader.notes, margins])
    text = layout.stacked([text.rstrip("\n"), layout.section("Comments", reader.comments)])
    return text, [*notices, runs.TRACKED] if reader.has_changes else notices


def _margins(reader: TextReader, styles: Element) -> str:
    shown = (one for one in styles.iterfind(f"{_MASTERS}/*") if one.get(f"{STYLE}display") != "false")
    texts = (layout.one_line(" ".join(reader.blocks(margin))) for margin in shown)
    return layout.section("Headers and footers", dict.fromkeys(texts))


def _slides(reader: TextReader, body: Element, styles: Element) -> str:
    pages, text, inherited = body.findall(f"{DRAW}page"), "", MasterTexts()
    masters = {master.get(f"{STYLE}name"): master for master in styles.iterfind(_MASTERS)}
    declared = {(one.tag, one.get(f"{PRESENTATION}name")): one.text or "" for one in body if one.tag.endswith("-decl")}
    # Most slides show the same of their master.
    shown: dict[tuple[str | None, ...], list[str]] = {}
    for number, page in enumerate(pages, 1):
        reader.place, style = f"Slide {number}", page.get(f"{DRAW}style-name")
        reader.fields = {
            f"{PRESENTATION}{kind}": declared.get(
                (f"{PRESENTATION}{kind}-decl", page.get(f"{PRESENTATION}use-{kind}-name")), ""
            )
            for kind in _SLIDE_MARGINS
        }
        visibility = reader.option("drawing-page", style, f"{PRESENTATION}visibility")
        notes = (layout.quoted(layout.stacked(reader.blocks(one))) for one in page.findall(f"{PRESENTATION}notes"))
        content = layout.stacked([*reader.blocks(page), *notes])
        text += slide_heading(number, len(pages), visibility == "hidden") + (content and f"{content}\n\n")
        if (master := masters.get(name := page.get(f"{DRAW}master-page-name"))) is not None:
            if (key := (name, style, *reader.fields.values())) not in shown:
                shown[key] = _from_master(reader, master, style)
            inherited.add(number, shown[key])
    return text + inherited.section()


def _from_master(reader: TextReader, master: Element, style: str | None) -> list[str]:
    """`style` is the slide's, which says what it shows of its master. The other placeholders never show."""

    def is_shown(what: str) -> bool:
        return reader.option("drawing-page", style, f"{PRESENTATION}{what}") != "false"

    kinds = [None, *(kind for kind in _SLIDE_MARGINS if is_shown(f"display-{kind}"))]
    shapes = Element("shapes")
    if is_shown("background-objects-visible"):
        shapes.extend(one for one in master if one.tag.startswith(DRAW) and one.get(f"{PRESENTATION}class") in kinds)
    for field in shapes.iter(f"{TEXT}page-number"):
        field.text = PAGE_NUMBER
    return [text for text in reader.blocks(shapes) if not text.startswith("[Picture: ")]


class _Spreadsheet:
    """Reads a row at a time, since the tree of a large sheet would not fit in memory."""

    def __init__(self, reader: TextReader) -> None:
        self._reader = reader
        self._notices: dict[str, None] = {}

    def read(self, content: bytes) -> tuple[str, list[str]]:
        reader, grids, room = self._reader, Grids(), _MOST_CELLS
        rows: Rows = {}
        number, comments, boxes = 1, 0, list[str]()
        for _, element in ElementTree.iterparse(io.BytesIO(content)):
            if (tag := element.tag) == _ROW:
                cells, count = self._cells(element, number), int(element.get(f"{TABLE}number-rows-repeated", 1))
                if (room := room - len(cells) * count) < 0:
                    raise UnreadableError(TOO_LARGE)
                rows.update((at, cells) for at in range(number, number + count if cells else 0))
                number += count
                element.clear()
            elif tag == _SHEET:
                name = element.get(f"{TABLE}name", "")
                grids.add(name, rows, reader.option("table", element.get(_CELL_STYLE), f"{TABLE}display") == "false")
                reader.comments[comments:] = [f"{name}!{comment}" for comment in reader.comments[comments:]]
                for shapes in element.findall(f"{TABLE}shapes"):
                    boxes += [f"{name}: {layout.one_line(text)}" for text in reader.blocks(shapes) if text]
                rows, number, comments = {}, 1, len(reader.comments)
                element.clear()
            elif tag in (_STYLES, f"{OFFICE}forms"):
                reader.learn(element)
        if re.search(rb""":visibility=["'](?:collapse|filter)""", content):
            self._notices[HIDDEN_LINES] = None
        if reader.has_telling_conditions():
            self._notices[f"{NOT_APPLIED}."] = None
        return layout.stacked([*grids.blocks, layout.section("Text boxes", boxes)]), [*self._notices, *grids.notices()]

    def _cells(self, row: Element, number: int) -> dict[str, str]:
        cells, column = {}, 1
        for cell in row:
            count = int(cell.get(_REPEATS, 1))
            if (len(cell) or len(cell.attrib) > 1) and (text := self._text(cell, column, number)):
                for at in range(column, min(column + count, LAST_COLUMN + 1)):
                    cells[column_letters(at)] = text
            column += count
        return cells

    def _text(self, cell: Element, column: int, row: int) -> str:
        font = self._reader.font("table-cell", cell.get(_CELL_STYLE))
        if len(cell) == 1 and cell[0].tag == _PARAGRAPH and not len(cell[0]):
            shown = runs.joined([font.run(cell[0].text or "")])
        else:
            self._reader.place = f"{column_letters(column)}{row}"
            shown = "\n".join(filter(None, self._reader.blocks(cell, font)))
        kind = cell.get(_TYPE)
        if kind in ("float", "percentage", "currency") and (stored := cell.get(_VALUE)) != shown and stored:
            shown = number_formats.checked(shown, float(stored))
        elif kind == "date":
            day, _, time = cell.get(f"{OFFICE}date-value", shown).partition("T")
            shown = day if time in ("", "00:00:00") else f"{day} {time}"
        elif not shown and kind:
            shown = cell.get(f"{OFFICE}{kind}-value", "")
        elif not shown and (formula := cell.get(f"{TABLE}formula")) and not len(cell):
            self._notices[NO_RESULT] = None
            shown = formula[formula.find("=") :]
        return layout.table_cell(shown)
