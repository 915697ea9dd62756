"""What a Word document's styles say about a paragraph or a run."""

import re
from typing import NamedTuple
from xml.etree.ElementTree import Element

from tools.documents.worker.office import runs
from tools.documents.worker.office.package import LOCAL, OPEN_XML, parse
from tools.documents.worker.office.symbols import symbol_font

W = f"{{{OPEN_XML}/wordprocessingml/2006/main}}"
VALUE = f"{W}val"

_SWITCHES = {f"{W}strike": runs.STRUCK, f"{W}dstrike": runs.STRUCK, f"{W}vanish": runs.HIDDEN}
_LEVELS = {"superscript": runs.RAISED, "subscript": runs.LOWERED}
_FONTS, _ALIGNMENT, _POSITION, _STYLE = (f"{W}{name}" for name in ("rFonts", "vertAlign", "position", "rStyle"))
_TELLING = frozenset({*_SWITCHES, _FONTS, _ALIGNMENT, _POSITION, _STYLE})
_ASCII = f"{W}ascii"
# In half points. Converters nudge whole lines by less than this.
_LEAST_RISE = 4
_ROOT = re.compile(rb"<(\w+:|)styles\b[^>]*>")


class Look(NamedTuple):
    """Of a run."""

    marks: int = 0
    # The symbol font that it is in, if any.
    font: str = ""


class Style(NamedTuple):
    """Of a paragraph."""

    look: Look = Look()
    heading: int = 0
    is_quote: bool = False
    list_id: str = ""
    list_level: int | None = None


def is_set(switch: Element) -> bool:
    return switch.get(VALUE) not in ("0", "false", "off")


class Styles:
    """Parses a style when it is first used. A file defines hundreds, which are often larger than its text."""

    def __init__(self, xml: bytes) -> None:
        if xml[:2] in (b"\xff\xfe", b"\xfe\xff"):
            xml = xml.decode("utf-16").encode()
        self._xml = xml
        self._root = _ROOT.search(xml)
        self._starts: dict[str | None, int] = {}
        self._chains: dict[str | None, list[Element]] = {}
        self._paragraphs: dict[str | None, Style] = {}
        if self._root:
            for tag in re.finditer(rb"""<%sstyle\s[^>]*?styleId=(["'])(.*?)\1[^>]*>""" % self._root[1], xml):
                self._starts[tag[2].decode(errors="replace")] = tag.start()
                if b"default=" in tag[0] and re.search(rb"default=.(1|true|on)", tag[0]) and b"paragraph" in tag[0]:
                    self._starts[None] = tag.start()

    def chain(self, name: str | None) -> list[Element]:
        """The style after those that it is based on. None names the default for paragraphs."""
        if name not in self._chains:
            # Set first, so that styles which are based on each other come to an end.
            self._chains[name] = []
            if self._root and (start := self._starts.get(name)):
                prefix, end = self._root[1], self._xml.index(b">", start) + 1
                if self._xml[end - 2 : end] != b"/>":
                    end = self._xml.index(b">", self._xml.index(b"</%sstyle" % prefix, start)) + 1
                style = parse(self._root[0] + self._xml[start:end] + b"</%sstyles>" % prefix)[0]
                base = style.find(f"{W}basedOn")
                self._chains[name] = [*(() if base is None else self.chain(base.get(VALUE, ""))), style]
        return self._chains[name]

    def paragraph(self, name: str | None) -> Style:
        if (style := self._paragraphs.get(name)) is None:
            style = Style()
            for element in self.chain(name):
                for child in element:
                    kind = LOCAL[child.tag]
                    if kind == "name":
                        title = child.get(VALUE, "").lower()
                        if found := re.fullmatch(r"heading ([1-9])|title", title):
                            style = style._replace(heading=int(found[1] or 1))
                        style = style._replace(is_quote=title in ("quote", "intense quote"))
                    elif kind == "pPr":
                        style = with_properties(style, child)
                    elif kind == "rPr":
                        style = style._replace(look=self.look(style.look, child))
            self._paragraphs[name] = style
        return style

    def look(self, look: Look, properties: Element, may_name_style: bool = True) -> Look:
        """`look`, changed by an rPr element."""
        for option in properties:
            if (tag := option.tag) not in _TELLING:
                continue
            if tag == _FONTS:
                if (name := option.get(_ASCII)) and (font := symbol_font(name)) != look.font:
                    look = Look(look.marks, font)
            elif tag == _STYLE:
                for style in self.chain(option.get(VALUE, "")) if may_name_style else ():
                    for inherited in style.findall(f"{W}rPr"):
                        look = self.look(look, inherited, may_name_style=False)
            elif tag == _ALIGNMENT:
                level = _LEVELS.get(option.get(VALUE, ""), 0)
                if level or properties.find(_POSITION) is None:
                    look = Look(look.marks & ~(runs.RAISED | runs.LOWERED) | level, look.font)
            elif tag == _POSITION:
                amount = re.match(r"(-?[\d.]+)(pt)?", option.get(VALUE, ""))
                rise = float(amount[1]) * (2 if amount[2] else 1) if amount else 0
                if abs(rise) >= _LEAST_RISE:
                    look = Look(look.marks | (runs.RAISED if rise > 0 else runs.LOWERED), look.font)
            elif is_set(option):
                look = Look(look.marks | _SWITCHES[tag], look.font)
            elif tag != f"{W}dstrike" or properties.find(f"{W}strike") is None:
                look = Look(look.marks & ~_SWITCHES[tag], look.font)
        return look


def with_properties(style: Style, properties: Element) -> Style:
    """`style`, changed by a pPr element."""
    if (outline := properties.find(f"{W}outlineLvl")) is not None:
        # Level 9 is body text.
        style = style._replace(heading=(int(outline.get(VALUE, 9)) + 1) % 10)
    if (numbering := properties.find(f"{W}numPr")) is not None:
        values = {LOCAL[option.tag]: option.get(VALUE, "0") for option in numbering}
        level = int(values["ilvl"]) if "ilvl" in values else style.list_level
        style = Style(style.look, style.heading, style.is_quote, values.get("numId", style.list_id), level)
    return style
