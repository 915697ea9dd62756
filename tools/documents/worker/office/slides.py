"""A PowerPoint file as text: each slide with its speaker notes, then what the masters put on them, and the comments."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from xml.etree.ElementTree import Element

from tools.documents.worker.office import layout, runs
from tools.documents.worker.office.drawings import A, Drawings
from tools.documents.worker.office.package import DAMAGE, LOCAL, OPEN_XML, Package, R, chosen, is_on, whole_elements

_P = f"{{{OPEN_XML}/presentationml/2006/main}}"
_TITLES = ("title", "ctrTitle")
_MARGINS = ("dt", "ftr", "hdr")
PAGE_NUMBER = "[page]"
# The outlines, fills and animations of shapes.
_MERE_APPEARANCE = re.compile(
    whole_elements(
        b"p:(?:spPr|grpSpPr|style|timing|cNvSpPr|titleStyle|otherStyle)",
        b"a:(?:endParaRPr|bodyPr|tcPr|defRPr|solidFill)",
    )
)


def slide_heading(number: int, count: int, is_hidden: bool) -> str:
    return f"--- Slide {number} of {count}{' (hidden)' if is_hidden else ''} ---\n"


class MasterTexts:
    """The fixed text that masters and layouts put on slides. Each is given once, with the slides that show it."""

    def __init__(self) -> None:
        self._slides: dict[str, list[int]] = {}

    def add(self, number: int, blocks: Iterable[str]) -> None:
        for text in dict.fromkeys(map(layout.one_line, blocks)):
            if text not in ("", PAGE_NUMBER):
                self._slides.setdefault(text, []).append(number)

    def section(self) -> str:
        lines = (f"Slide{'s' * (len(shown) > 1)} {_ranges(shown)}: {text}" for text, shown in self._slides.items())
        return layout.section("From the slide masters", lines)


def _ranges(numbers: list[int]) -> str:
    groups = ([number for _, number in group] for _, group in groupby(enumerate(numbers), lambda one: one[1] - one[0]))
    return ", ".join(f"{group[0]}-{group[-1]}" if len(group) > 1 else str(group[0]) for group in groups)


def read_slides(package: Package, main: str, presentation: Element) -> tuple[str, list[str]]:
    parts = [package.target(main, entry.get(f"{R}id")) for entry in presentation.iterfind(f"{_P}sldIdLst/{_P}sldId")]
    reader, pages, comments = _Reader(package), [], []
    masters, notices = MasterTexts(), dict[str, None]()
    for number, part in enumerate(parts, 1):
        try:
            slide = package.tree(part, _MERE_APPEARANCE)
            notes = (
                reader.text(name, package.tree(name, _MERE_APPEARANCE), is_notes=True)
                for name in package.related(part, "notesSlide")
            )
            text = layout.stacked([reader.text(part, slide), *map(layout.quoted, notes)])
            comments += [f"Slide {number}: {words}" for words in _comments(package, part)]
        except DAMAGE:
            continue
        pages.append(slide_heading(number, len(parts), not is_on(slide.get("show", "1"))) + (text and f"{text}\n\n"))
        try:
            masters.add(number, reader.inherited(part, slide))
        except DAMAGE:
            notices["Some of its slide masters are damaged, and their text is left out."] = None
    if lost := len(parts) - len(pages):
        notices[f"Damaged and left out: {lost} of {len(parts)} slides."] = None
    return "".join(pages) + layout.stacked([masters.section(), layout.section("Comments", comments)]), [*notices]


def _comments(package: Package, slide: str) -> Iterator[str]:
    for part in package.related(slide, "comments"):
        for element in package.tree(part).iter():
            if LOCAL[element.tag] in ("text", "txBody"):
                yield layout.one_line(" ".join(Drawings(package, part).paragraphs(element)) or element.text or "")


class _Reader:
    def __init__(self, package: Package) -> None:
        self._package = package
        self._templates: dict[str, Element] = {}
        self._fixed: dict[str, list[str]] = {}
        self._styles: dict[tuple[str, str, str], list[Element]] = {}

    def text(self, part: str, page: Element, is_notes: bool = False) -> str:
        shapes = page.find(f"{_P}cSld/{_P}spTree")
        return "" if shapes is None else layout.stacked(self._blocks(part, shapes, 0, is_notes))

    def inherited(self, part: str, page: Element) -> Iterator[str]:
        """The text that a slide shows from its layout, or a layout from its master."""
        if is_on(page.get("showMasterSp", "1")):
            for name in self._package.related(part, "slideMaster" if page.tag == f"{_P}sldLayout" else "slideLayout"):
                if name not in self._fixed:
                    # Set first, so that layouts which refer to each other come to an end.
                    self._fixed[name] = []
                    self._fixed[name] = self._fixed_text(name)
                yield from self._fixed[name]

    def _fixed_text(self, name: str) -> list[str]:
        """A template's placeholders, even its footer, show only through their like on a slide."""
        template = self._template(name)
        shapes = Element("shapes")
        shapes.extend(
            one for one in template.iterfind(f"{_P}cSld/{_P}spTree/*") if next(one.iter(f"{_P}ph"), None) is None
        )
        for field in shapes.iter(f"{A}fld"):
            for text in field.iter(f"{A}t") if field.get("type") == "slidenum" else ():
                text.text = PAGE_NUMBER
        # Logos and ornaments would only be noise.
        own = [text for text in self._blocks(name, shapes, 0, False) if not text.startswith("[Picture: ")]
        return own if template.tag == f"{_P}sldMaster" else [*self.inherited(name, template), *own]

    def _blocks(self, part: str, group: Element, inherited_marks: int, is_notes: bool) -> Iterator[str]:
        drawings = Drawings(self._package, part)
        for shape in group:
            name = LOCAL[shape.tag]
            if name == "AlternateContent":
                yield from self._blocks(part, chosen(shape), inherited_marks, is_notes)
            if name not in ("sp", "grpSp", "pic", "graphicFrame"):
                continue
            about = next(shape.iter(f"{_P}cNvPr"), shape)
            marks = inherited_marks | (runs.HIDDEN if is_on(about.get("hidden")) else 0)
            if name == "grpSp":
                yield from self._blocks(part, shape, marks, is_notes)
            elif name == "pic":
                yield layout.picture(about.get("descr"))
            elif name == "graphicFrame":
                yield from (drawings.graphic(data, marks) for data in shape.iter(f"{A}graphicData"))
            elif (body := shape.find(f"{_P}txBody")) is not None:
                holder = next(shape.iter(f"{_P}ph"), None)
                kind = "" if holder is None else holder.get("type", "body")
                if kind in _TITLES:
                    title = " ".join(drawings.paragraphs(body, (), marks))
                    yield title and layout.heading(2, title)
                elif kind != "sldNum" and not (is_notes and kind in _MARGINS):
                    inherits = holder is not None and not is_notes and kind not in _MARGINS
                    styles = (
                        self._list_styles(part, kind, holder.get("idx", "0")) if inherits and holder is not None else []
                    )
                    yield from drawings.paragraphs(body, styles, marks)

    def _list_styles(self, slide: str, kind: str, index: str) -> list[Element]:
        """A placeholder takes its bullets from its like on the slide's layout, and then from the master."""
        for name in self._package.related(slide, "slideLayout"):
            if (key := (name, kind, index)) not in self._styles:
                self._styles[key] = styles = [
                    style
                    for shape in self._template(name).iter(f"{_P}sp")
                    if any(holder.get("idx", "0") == index for holder in shape.iter(f"{_P}ph"))
                    for style in shape.iter(f"{A}lstStyle")
                ]
                for master in self._package.related(name, "slideMaster"):
                    styles += self._template(master).iter(f"{_P}bodyStyle")
            return self._styles[key]
        return []

    def _template(self, name: str) -> Element:
        if name not in self._templates:
            self._templates[name] = self._package.tree(name, _MERE_APPEARANCE)
        return self._templates[name]
