"""What lies on or around the sheets of an .xlsx file: comments, text boxes, form controls, headers and footers."""

import html
import re
from collections.abc import Iterator
from xml.etree.ElementTree import Element

from tools.documents.worker.office import layout, runs
from tools.documents.worker.office.drawings import Drawings, embedded_object
from tools.documents.worker.office.package import LOCAL, Package, R, chosen
from tools.documents.worker.office.sheets.addresses import column_letters
from tools.documents.worker.office.sheets.cell_styles import PLAIN
from tools.documents.worker.office.sheets.grid import Rows
from tools.documents.worker.office.sheets.workbook import Sheet, attributes, plain_markup, rich_text, unescaped

_MARGIN = re.compile(r"<((?:odd|even|first)(?:Header|Footer))\b[^>]*(?<!/)>([^<]*)")
# The codes in a header: a font, a size, a colour, or one letter for a place, a style or a value such as the page.
_MARGIN_CODE = re.compile(r'&(?:"[^"]*"|\d+|K[\da-fA-F+-]{6}|(.))')
_MARGIN_VALUES = {"&": "&", "L": " ", "C": " ", "R": " ", "P": "[page]", "N": "[pages]", "D": "[date]", "T": "[time]"}


class Overlays:
    def __init__(self, package: Package) -> None:
        self._package = package
        self._comments: list[str] = []
        self._boxes: list[str] = []
        self._margins: list[str] = []

    def sections(self) -> list[str]:
        found = {"Comments": self._comments, "Text boxes": self._boxes, "Headers and footers": self._margins}
        return [layout.section(title, lines) for title, lines in found.items()]

    def add(self, sheet: Sheet, xml: str, rows: Rows) -> None:
        """A check box goes into the cell that it lies on."""
        package, tail = self._package, xml[max(xml.rfind("</sheetData"), 0) :]
        margins = (_MARGIN_CODE.sub(_margin_code, unescaped(text)) for _, text in _MARGIN.findall(tail))
        self._margins += [f"{sheet.name}: {text}" for text in dict.fromkeys(map(layout.one_line, margins)) if text]
        self._comments += [f"{sheet.name}!{cell}: {text}" for cell, text in self._notes(sheet.part).items() if text]
        boxes = [embedded_object(name) for name in dict.fromkeys(re.findall(r'<oleObject\b[^>]*progId="([^"]*)', tail))]
        for part in package.related(sheet.part, "drawing"):
            boxes += self._shapes(part, package.tree(part))
        self._boxes += [f"{sheet.name}: {text}" for text in map(layout.one_line, boxes) if text]
        for part in package.related(sheet.part, "vmlDrawing"):
            for row, column, text in _controls(package.read(part).decode(errors="replace")):
                cells = rows.setdefault(row, {})
                cells[column] = f"{cells.get(column, '')} {layout.table_cell(text)}".strip()

    def _notes(self, sheet: str) -> dict[str, str]:
        threads: dict[str, list[str]] = {}
        for part in self._package.related(sheet, "threadedComment"):
            for comment in self._package.tree(part):
                threads.setdefault(comment.get("ref", ""), []).append(comment.findtext("{*}text", ""))
        for part in self._package.related(sheet, "comments"):
            for note in re.split(r"<comment\s", plain_markup(self._package.read(part)))[1:]:
                text = runs.joined([(font or PLAIN).run(stretch) for stretch, font in rich_text(note)])
                # Excel repeats each thread as a note, for its older versions.
                threads.setdefault(attributes(note.partition(">")[0]).get("ref", ""), [text])
        return {cell: layout.one_line(" / ".join(texts)) for cell, texts in threads.items()}

    def _shapes(self, part: str, container: Element) -> Iterator[str]:
        drawings = Drawings(self._package, part)
        for child in container:
            name = LOCAL[child.tag]
            if name == "txBody":
                yield " ".join(drawings.paragraphs(child))
            elif name == "graphicData":
                for chart in child.findall("{*}chart"):
                    # Its values are in the cells.
                    yield drawings.chart_titles(self._package.tree(self._package.target(part, chart.get(f"{R}id"))))
                if child.find("{*}chart") is None:
                    yield drawings.graphic(child)
            elif name == "sp" and child.find(".//{*}compatExt") is not None:
                # A copy of a form control.
                continue
            elif name not in ("spPr", "from", "to", "pic", "style"):
                yield from self._shapes(part, chosen(child) if name == "AlternateContent" else child)


def _margin_code(code: re.Match[str]) -> str:
    return _MARGIN_VALUES.get(code[1] or "", "")


def _controls(markup: str) -> Iterator[tuple[int, str, str]]:
    """Check boxes and option buttons. Their part is often not well-formed XML."""
    for shape in re.split(r"<\w+:shape\s", markup)[1:]:
        corner = re.search(r":Anchor>\s*(\d+),\s*\d+,\s*(\d+)", shape)
        if corner and re.search(r"""ObjectType=["'](?:Checkbox|Radio)""", shape):
            caption = re.search(r":textbox\b[^>]*>(.*?)</\w+:textbox", shape, re.DOTALL)
            words = layout.one_line(html.unescape(re.sub(r"<[^>]*>", "", caption[1]))) if caption else ""
            state = runs.box(re.search(r":Checked>\s*1", shape) is not None)
            yield int(corner[2]) + 1, column_letters(int(corner[1]) + 1), f"{state} {words}"
