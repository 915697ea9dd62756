"""The paragraphs, lists, tables and frames of an OpenDocument file, which all three of its kinds share."""

import re
from collections.abc import Iterator
from xml.etree.ElementTree import Element

from tools.documents.worker.office import equations, layout, runs, symbols
from tools.documents.worker.office.drawings import embedded_object
from tools.documents.worker.office.package import DAMAGE, LOCAL, Package, whole_elements
from tools.documents.worker.office.sheets.cell_styles import PLAIN, Font

OFFICE, STYLE, TEXT, TABLE, DRAW, PRESENTATION, FORM, CHART = (
    f"{{urn:oasis:names:tc:opendocument:xmlns:{name}:1.0}}"
    for name in ("office", "style", "text", "table", "drawing", "presentation", "form", "chart")
)
_STYLE_NAME, _FAMILY, _NAME = f"{TEXT}style-name", f"{STYLE}family", f"{STYLE}name"
_ADDRESS = "{http://www.w3.org/1999/xlink}href"
_FONT_FAMILY = "{urn:oasis:names:tc:opendocument:xmlns:xsl-fo-compatible:1.0}font-family"
_CHANGES = {"insertion": runs.INSERTED, "deletion": runs.DELETED}
_CHARACTERS = {"tab": "\t", "line-break": "\n"}
# Declarations and patterns, which put nothing on the page.
_UNSHOWN = re.compile(r".*-(decls|source)|tracked-changes|forms|notes|binary-data|number|annotation-end|title|desc")
_SPACES = re.compile(r"[ \t\r\n]+")
_ALL_STYLES = re.compile(whole_elements(b"office:automatic-styles"))
_MOST_REPEATS = 1000


class TextReader:
    def __init__(self, package: Package) -> None:
        self._package = package
        self._styles: dict[tuple[str | None, str | None], Element] = {}
        self._fonts: dict[tuple[str, str | None, Font], Font] = {}
        self._changes: dict[str | None, Element] = {}
        self._controls: dict[str | None, Element] = {}
        # The marks of the tracked changes that have begun and not ended.
        self._open: dict[str | None, int] = {}
        self._counts: dict[str | None, list[int]] = {}
        self._levels: dict[Element | None, dict[int, Element]] = {}
        self._floating: list[str] = []
        self.notes: list[str] = []
        self.comments: list[str] = []
        # Where the comments that are found next stand. Without one, they go under their authors.
        self.place = ""
        # The text of the slide's header, footer and date, by the tags of the fields that show them.
        self.fields: dict[str, str] = {}
        self.has_changes = False

    def learn(self, root: Element) -> None:
        """Takes note of the styles, tracked changes and form controls in it."""
        for style in root.iter(f"{STYLE}style"):
            self._styles[style.get(_FAMILY), style.get(_NAME)] = style
        for style in (*root.iter(f"{TEXT}list-style"), *root.iter(f"{TEXT}outline-style")):
            self._styles[LOCAL[style.tag], None if "outline" in style.tag else style.get(_NAME)] = style
        for region in root.iter(f"{TEXT}changed-region"):
            self._changes.update((name, change) for name in region.attrib.values() for change in region[:1])
        for forms in root.iter(f"{OFFICE}forms"):
            self._controls.update(
                (name, one) for one in forms.iter() for key, name in one.items() if LOCAL[key] == "id"
            )

    def option(self, family: str, name: str | None, key: str) -> str | None:
        style = self._styles.get((family, name))
        return None if style is None else next((options.get(key) for options in style if key in options.attrib), None)

    def font(self, family: str, name: str | None, outer: Font = PLAIN) -> Font:
        if (font := self._fonts.get(key := (family, name, outer))) is None:
            # Set first, so that styles which are based on each other come to an end.
            font = self._fonts[key] = outer
            if (style := self._styles.get((family, name))) is not None:
                font = self.font(family, style.get(f"{STYLE}parent-style-name"), outer)
                for options in style.findall(f"{STYLE}text-properties"):
                    font = _changed(font, options)
                self._fonts[key] = font
        return font

    def has_telling_conditions(self) -> bool:
        """Whether a conditional format gives some cell another number format, or marks such as a line through it."""
        rules = (rule for style in self._styles.values() for rule in style.findall(f"{STYLE}map"))
        return any(
            self.font("table-cell", name) != PLAIN or f"{STYLE}data-style-name" in style.attrib
            for name in {rule.get(f"{STYLE}apply-style-name") for rule in rules}
            if (style := self._styles.get(("table-cell", name))) is not None
        )

    def blocks(self, container: Element, font: Font = PLAIN) -> Iterator[str]:
        for child in container:
            name = LOCAL[child.tag]
            if name in ("p", "h"):
                if not (child.text or len(child)):
                    continue
                text = self.line(child, font)
                if name == "h" and text:
                    level = int(child.get(f"{TEXT}outline-level", 1))
                    is_numbered = container.tag != f"{TEXT}list-item" and child.get(f"{TEXT}is-list-header") != "true"
                    marker = (
                        self._marker(self._styles.get(("outline-style", None)), None, level, None)
                        if is_numbered
                        else ""
                    )
                    text = layout.heading(level, f"{marker} {text}".lstrip())
                floating, self._floating = self._floating, []
                yield text
                yield from floating
            elif name == "list":
                yield from self._list(child, font, None, 1)
            elif name == "table":
                yield layout.table([self._row(row, font) for row in rows_of(child) for _ in _repeats(row, "rows")])
            elif name == "annotation":
                self._comment(child)
            elif name in ("change-start", "change-end", "change"):
                yield runs.joined(self._change(child, name, []))
            elif name == "object":
                yield self._object(child)
            elif name == "control":
                yield self._control(child)
            elif name == "frame" and child.get(f"{PRESENTATION}class") == "title":
                title = " ".join(self.blocks(child, font)).strip()
                yield title and layout.heading(2, title)
            elif name == "image":
                yield layout.picture(container.findtext("{*}desc") or container.findtext("{*}title"))
            elif not _UNSHOWN.fullmatch(name):
                is_hidden = child.get(f"{TEXT}display") == "none"
                yield from self.blocks(child, font._replace(marks=font.marks | runs.HIDDEN) if is_hidden else font)

    def _row(self, row: Element, font: Font) -> list[str]:
        texts = (("\n".join(filter(None, self.blocks(cell, font))), cell) for cell in row)
        return [text for text, cell in texts for _ in _repeats(cell, "columns")]

    def _list(self, items: Element, font: Font, style_name: str | None, level: int) -> Iterator[str]:
        style_name = items.get(_STYLE_NAME, style_name)
        continues = items.get(f"{TEXT}continue-numbering") == "true" or items.get(f"{TEXT}continue-list")
        if level == 1 and not continues:
            self._counts[style_name] = []
        for item in items:
            marker = ""
            if LOCAL[item.tag] == "list-item" and len(item) and LOCAL[item[0].tag] != "list":
                style = self._styles.get(("list-style", style_name))
                marker = self._marker(style, style_name or "", level, item.get(f"{TEXT}start-value"))
            for child in item:
                if LOCAL[child.tag] == "list":
                    yield from self._list(child, font, style_name, level + 1)
                    continue
                holder = Element(item.tag)
                holder.append(child)
                for text in filter(None, self.blocks(holder, font)):
                    if LOCAL[child.tag] == "h":
                        yield text if marker in ("", "-") else text.replace("# ", f"# {marker} ", 1)
                    else:
                        yield layout.item(marker or " ", text, level - 1)
                    marker = ""

    def _marker(self, style: Element | None, series: str | None, level: int, start: str | None) -> str:
        """Counts an item. `series` is None for headings."""
        if (levels := self._levels.get(style)) is None:
            listed = () if style is None else style
            levels = self._levels[style] = {int(one.get(f"{TEXT}level", 1)): one for one in listed}
        own = levels.get(level := min(level, 10))
        if own is None or not own.get(f"{STYLE}num-format"):
            return "" if series is None else layout.bullet("" if own is None else own.get(f"{TEXT}bullet-char", ""))
        counts = self._counts.setdefault(series, [])
        is_first = len(counts) < level
        counts += [int(levels.get(at + 1, own).get(f"{TEXT}start-value", 1)) for at in range(len(counts), level)]
        counts[level - 1 :] = [int(start) if start else counts[level - 1] + (not is_first)]
        shown = range(max(level - int(own.get(f"{TEXT}display-levels", 1)), 0), level)
        numbers = (layout.numeral(levels.get(at + 1, own).get(f"{STYLE}num-format", "1"), counts[at]) for at in shown)
        return (own.get(f"{STYLE}num-prefix", "") + ".".join(numbers) + own.get(f"{STYLE}num-suffix", "")).strip()

    def line(self, paragraph: Element, font: Font) -> str:
        font = self.font("paragraph", paragraph.get(_STYLE_NAME), font)
        return runs.joined(self._inlines(paragraph, font, [])).strip()

    def _inlines(self, container: Element, font: Font, line: list[runs.Run]) -> list[runs.Run]:
        self._add(container.text, font, line)
        for child in container:
            name, start, drawn = LOCAL[child.tag], len(line), ""
            if name == "span":
                self._inlines(child, self.font("text", child.get(_STYLE_NAME), font), line)
            elif name == "s":
                drawn = " " * min(int(child.get(f"{TEXT}c", 1)), _MOST_REPEATS)
            elif name in _CHARACTERS:
                drawn = _CHARACTERS[name]
            elif name == "note":
                floating, self._floating = self._floating, []
                text = layout.stacked(
                    block for body in child.findall(f"{TEXT}note-body") for block in self.blocks(body)
                )
                self._floating = floating
                self.notes.append(layout.hanging(f"[^{len(self.notes) + 1}]: ", text))
                drawn = f"[^{len(self.notes)}]"
            elif name == "annotation":
                self._comment(child)
            elif name in ("change-start", "change-end", "change"):
                self._change(child, name, line)
            elif child.tag in self.fields:
                drawn = self.fields[child.tag]
            elif name == "control":
                drawn = self._control(child)
            elif name == "fieldmark" and "CHECKBOX" in "".join(child.attrib.values()):
                drawn = runs.box(any({"Checkbox_Checked", "true"} <= {*option.attrib.values()} for option in child))
            elif child.tag.startswith(DRAW):
                floating, self._floating = self._floating, []
                blocks = list(filter(None, self.blocks(child)))
                # An equation or a picture stands in the line, and a text box beside it.
                is_inline = bool(blocks) and all(block.startswith(("$", "[")) for block in blocks)
                drawn, self._floating = (blocks[0], floating) if is_inline else ("", floating + blocks)
            elif name in ("hidden-text", "placeholder"):
                mark = (
                    runs.PLACEHOLDER
                    if name == "placeholder"
                    else runs.HIDDEN * (child.get(f"{TEXT}is-hidden") == "true")
                )
                line.append((child.text or child.get(f"{TEXT}string-value", ""), font.marks | mark))
            elif not _UNSHOWN.fullmatch(name) or child.tag == f"{TEXT}title":
                self._inlines(child, font, line)
                if name == "ruby-text":
                    line[start:] = [("(", font.marks), *line[start:], (")", font.marks)]
                elif name == "a" and not child.get(_ADDRESS, "#").startswith("#"):
                    runs.as_link(line, start, child.get(_ADDRESS, ""))
            if drawn:
                line.append((drawn, font.marks | self._tracked()))
            self._add(child.tail, font, line)
        return line

    def _add(self, text: str | None, font: Font, line: list[runs.Run]) -> None:
        if text:
            text, marks = font.run(text if text.isprintable() and "  " not in text else _SPACES.sub(" ", text))
            line.append((text, marks | self._tracked() if self._open else marks))

    def _tracked(self) -> int:
        return sum(set(self._open.values()))

    def _change(self, mark: Element, name: str, line: list[runs.Run]) -> list[runs.Run]:
        """The changes are listed at the top of the file, with any deleted text, and the body refers to them."""
        key = mark.get(f"{TEXT}change-id")
        if name == "change-end":
            self._open.pop(key, None)
        elif (change := self._changes.pop(key, None)) is not None and (marks := _CHANGES.get(LOCAL[change.tag])):
            self.has_changes = True
            if name == "change-start":
                self._open[key] = marks
            else:
                paragraphs = (one for one in change if LOCAL[one.tag] != "change-info")
                line.append((" ".join(self.line(one, PLAIN) for one in paragraphs).strip(), marks))
        return line

    def _comment(self, annotation: Element) -> None:
        text = " ".join(self.line(paragraph, PLAIN) for paragraph in annotation.iter(f"{TEXT}p"))
        self.comments.append(f"{self.place or annotation.findtext('{*}creator') or 'Unnamed'}: {layout.one_line(text)}")

    def _control(self, shape: Element) -> str:
        if (control := self._controls.get(shape.get(f"{DRAW}control"))) is None:
            return ""
        values = {LOCAL[key]: value for key, value in control.items()}
        if LOCAL[control.tag] in ("checkbox", "radio"):
            is_checked = values.get("current-state") == "checked" or values.get("current-selected") == "true"
            return f"{runs.box(is_checked)} {values.get('label', '')}".rstrip()
        picked = [one.get(f"{FORM}label", "") for one in control if one.get(f"{FORM}current-selected") == "true"]
        return ", ".join(picked) or values.get("current-value") or values.get("label") or values.get("value", "")

    def _object(self, link: Element) -> str:
        try:
            folder = link.get(_ADDRESS, "").strip("./")
            root = self._package.tree(f"{folder}/content.xml", _ALL_STYLES) if folder else link[0]
        except DAMAGE:
            return embedded_object(None)
        if LOCAL[root.tag] == "math":
            return f"${equations.from_mathml(root)}$"
        if (chart := root.find(f"{OFFICE}body/{OFFICE}chart")) is None:
            return embedded_object(None)
        titles = "; ".join(layout.one_line("".join(title.itertext())) for title in chart.iter(f"{CHART}title"))
        rows = [[cell.findtext(f"{TEXT}p", "") for cell in row] for row in chart.iter(f"{TABLE}table-row")]
        return f"[Chart{titles and ': '}{titles}] Its values, without their formats:\n{layout.table(rows)}".rstrip()


def rows_of(table: Element) -> Iterator[Element]:
    for child in table:
        if (name := LOCAL[child.tag]) == "table-row":
            yield child
        elif "row" in name:
            yield from rows_of(child)


def _repeats(element: Element, kind: str) -> range:
    return range(min(int(element.get(f"{TABLE}number-{kind}-repeated", 1)), _MOST_REPEATS))


def _changed(font: Font, options: Element) -> Font:
    marks, name = font.marks, options.get(f"{STYLE}font-name") or options.get(_FONT_FAMILY)
    if position := options.get(f"{STYLE}text-position", "").split():
        rise = {"super": 1.0, "sub": -1.0}.get(position[0]) or float(position[0].rstrip("%"))
        marks = marks & ~(runs.RAISED | runs.LOWERED) | (runs.RAISED if rise > 0 else runs.LOWERED if rise else 0)
    if line := options.get(f"{STYLE}text-line-through-style"):
        marks = marks & ~runs.STRUCK | (0 if line == "none" else runs.STRUCK)
    if display := options.get(f"{TEXT}display"):
        marks = marks & ~runs.HIDDEN | (runs.HIDDEN if display == "none" else 0)
    # A file that declares one font twice names the second "Symbol1".
    return Font(marks, symbols.symbol_font(re.sub(r"(?<=[a-z])\d+$", "", name)) if name else font.symbols)
