"""The parts of an .xlsx file that reading and editing both need: its sheets, its styles, and the cells' markup.

Cells are found with regular expressions, in a third of the time and a tenth of the memory that a tree would take.
"""

import functools
import html
import re
from typing import NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from tools.documents.wire import UnreadableError
from tools.documents.worker.office import runs, symbols
from tools.documents.worker.office.number_formats import BUILT_IN
from tools.documents.worker.office.package import LOCAL, Package, R, escaped, is_on, is_utf8, parse
from tools.documents.worker.office.sheets.addresses import area_of
from tools.documents.worker.office.sheets.cell_styles import PLAIN, CellStyle, Font, RichText

FORMULA = re.compile(r"<f\b([^>]*?)(?:/>|>([^<]*)</f\s*>)")
VALUE = re.compile(r"<v\b[^>]*?(?:/>|>([^<]*)</v\s*>)")

_LONGEST_TEXT = 32_767
_ATTRIBUTE = re.compile(r"""([\w:]+)\s*=\s*(?:"([^"]*)"|'([^']*)')""")
_ROOT = re.compile(r"<([\w.-]+:|)[\w.-]+[\s/>]")
_ENTITY = re.compile(r"&#(?:x([\da-fA-F]+)|(\d+));|&\w+;")
_ESCAPE = re.compile(r"_x([\da-fA-F]{4})_")
_STRETCH = re.compile(r"<rPh\b.*?</rPh>|(?:<rPr>(.*?)</rPr>\s*)?<t(?:\s[^>]*)?(?<!/)>([^<]*)</t\s*>", re.DOTALL)
_FONT_OPTION = re.compile(r"<(strike|vertAlign|rFont|name)\b([^>]*)>")
_STYLE_LISTS = re.compile(r"<(numFmts|fonts|cellXfs|dxfs)\b[^>]*(?<!/)>")


class Sheet(NamedTuple):
    name: str
    part: str
    is_hidden: bool


class Workbook:
    def __init__(self, package: Package, main: str, root: Element) -> None:
        self.package, self.main, self.root = package, main, root
        self.sheets = [
            Sheet(
                unescaped(entry.get("name", "")),
                package.target(main, entry.get(f"{R}id")),
                entry.get("state", "visible") != "visible",
            )
            for entry in root.iterfind("{*}sheets/{*}sheet")
        ]
        self.is_1904 = any(is_on(options.get("date1904")) for options in root.iterfind("{*}workbookPr"))
        styles = self.markup_of("styles")
        lists = {
            found[1]: styles[found.end() : styles.find(f"</{found[1]}", found.end())]
            for found in reversed(list(_STYLE_LISTS.finditer(styles)))
        }
        defined = map(attributes, re.findall(r"""<numFmt\s(?:[^>"']|"[^"]*"|'[^']*')*""", lists.get("numFmts", "")))
        self._codes = BUILT_IN | {int(one["numFmtId"]): one.get("formatCode", "") for one in defined}
        self._fonts = re.split(r"<font\b", lists.get("fonts", ""))[1:]
        self._styles = re.split(r"<xf\b", lists.get("cellXfs", ""))[1:]
        self._conditional = lists.get("dxfs", "")

    def markup_of(self, kind: str) -> str:
        """Of the workbook's one part of this kind, or the empty text."""
        parts = [*self.package.related(self.main, kind), f"xl/{kind}.xml"]
        return plain_markup(self.package.read(parts[0])) if parts[0] in self.package else ""

    def conditional_formats(self) -> list[str]:
        return re.split(r"<dxf\b", self._conditional)[1:]

    def style(self, index: int) -> CellStyle:
        if not 0 <= index < len(self._styles):
            return CellStyle()
        options = attributes(self._styles[index])
        fonts = self._fonts[int(options.get("fontId", 0)) :]
        code = self._codes.get(int(options.get("numFmtId", 0)), "General")
        return CellStyle(code, _font(fonts[0]) if fonts else PLAIN, is_on(options.get("locked", "1")))


def prefix_of(xml: str) -> str:
    """That of the root element, with its colon. Most programs use none."""
    root = _ROOT.search(xml)
    return root[1] if root else ""


def is_plain(data: bytes) -> bool:
    """Whether it is UTF-8 with no comment, CDATA section or entity of its own, which the patterns would misread."""
    return is_utf8(data) and b"<!" not in data


def plain_markup(data: bytes) -> str:
    """A part as text, in the one spelling that the patterns here expect."""
    if not is_plain(data):
        root = parse(data)
        for element in root.iter():
            element.tag = LOCAL[element.tag]
        return ElementTree.tostring(root, "unicode")
    xml = data.decode("utf-8-sig")
    prefix = prefix_of(xml)
    return xml.replace(f"<{prefix}", "<").replace(f"</{prefix}", "</") if prefix else xml


def attributes(markup: str) -> dict[str, str]:
    return {name: unescaped(double or single) for name, double, single in _ATTRIBUTE.findall(markup)}


def unescaped(text: str) -> str:
    """Undoes XML's escapes, and the format's own for the characters that XML cannot hold."""
    if "&" in text:
        text = _ENTITY.sub(_character, text)
    if "_x" in text:
        text = _ESCAPE.sub(lambda found: chr(int(found[1], 16)), text)
        text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text


def _character(entity: re.Match[str]) -> str:
    return chr(int(entity[1], 16) if entity[1] else int(entity[2])) if entity.lastindex else html.unescape(entity[0])


def shared_formulas(xml: str) -> dict[str, tuple[str, int, int]]:
    """A formula that was filled into many cells is stored in the first. Gives its text, row and column by its id."""
    shared = {}
    for found in re.finditer(r"<c\b([^>]*)>\s*<f\s([^>]*\bsi=[^>]*)(?<!/)>([^<]+)", xml):
        options = attributes(found[2])
        first = area_of(attributes(found[1]).get("r") or options["ref"])
        shared[options["si"]] = unescaped(found[3]), first.top, first.left
    return shared


def inline_text(text: str, address: str) -> str:
    """The content of a cell that holds this text."""
    if len(text.encode("utf-16-le", "surrogatepass")) > 2 * _LONGEST_TEXT:
        raise UnreadableError(f"the text for {address} is over the limit of {_LONGEST_TEXT:,} characters for a cell")
    literal = re.sub(r"_(?=x[\da-fA-F]{4}_)", "_x005F_", text.replace("\r\n", "\n"))
    return f'<is><t xml:space="preserve">{escaped(literal)}</t></is>'


def rich_text(markup: str) -> RichText:
    """The content of a shared string, a cell or a comment. The readings of Japanese words are left out."""
    return [(unescaped(text), _font(font) if font else None) for font, text in _STRETCH.findall(markup) if text]


@functools.lru_cache(maxsize=256)
def _font(markup: str) -> Font:
    options = {name: attributes(rest).get("val", "1") for name, rest in _FONT_OPTION.findall(markup)}
    marks = {"superscript": runs.RAISED, "subscript": runs.LOWERED}.get(options.get("vertAlign", ""), 0)
    marks |= runs.STRUCK if is_on(options.get("strike")) else 0
    return Font(marks, symbols.symbol_font(options.get("rFont") or options.get("name")))
