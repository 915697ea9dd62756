"""A Word document as text: the body, the notes, and then headers, footers and comments."""

from collections.abc import Callable, Iterator
from xml.etree.ElementTree import Element

from tools.documents.worker.office import equations, layout, runs, symbols
from tools.documents.worker.office.drawings import A, Drawings, embedded_object
from tools.documents.worker.office.package import DAMAGE, LOCAL, Package, R, chosen
from tools.documents.worker.office.runs import Run
from tools.documents.worker.office.word.fields import Field
from tools.documents.worker.office.word.numbering import Numbering
from tools.documents.worker.office.word.styles import VALUE, Look, Styles, W, is_set, with_properties

_CHANGES = {"ins": runs.INSERTED, "moveTo": runs.INSERTED, "del": runs.DELETED, "moveFrom": runs.DELETED}
_CHARACTERS = {"tab": "\t", "ptab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
_RUN, _TEXT, _RUN_PROPERTIES, _PROPERTIES, _STYLE = (f"{W}{name}" for name in ("r", "t", "rPr", "pPr", "pStyle"))
_MOST_COLUMNS = 64
# Word fills an empty field of a form with these. They are shown as a line to write on.
_EN_SPACE = "\u2002"

# Is told of each element that gives text, with that text, its look and the fields around it. Returns the text to use.
Tracer = Callable[[Element, str, Look, list[Field]], str]


class WordReader:
    def __init__(self, package: Package, main: str, document: Element, trace: Tracer | None = None) -> None:
        self._package, self._main, self._part, self._trace = package, main, main, trace
        # The parts that were read.
        self.trees = {main: document}
        self.notices: list[str] = []
        # The paragraphs that are items of lists.
        self.items: set[Element] = set()
        self._styles = Styles(b"".join(map(package.read, self._related("styles")[:1])))
        self._numbering: Numbering | None = None
        self._notes: dict[tuple[str, str | None], int] = {}
        # Those that have begun and not ended. One may span many paragraphs.
        self._fields: list[Field] = []
        # Text boxes, charts and the like, which follow the paragraph that they are anchored in.
        self._floating: list[str] = []

    def text(self) -> str:
        blocks = self._blocks(self.trees[self._main], 0, [])
        if self._open_instruction():
            self._say("One of its fields has no end, so the results of later fields may be left out.")
        for read in (self._footnotes, self._margins, self._comments):
            try:
                blocks += read()
            except DAMAGE:
                self._say("Some of its notes, headers, footers or comments are damaged, and left out.")
        return layout.stacked(blocks)

    def _say(self, notice: str) -> None:
        if notice not in self.notices:
            self.notices.append(notice)

    def _related(self, *kinds: str) -> list[str]:
        """Where the document links to none of a kind, the usual name is tried."""
        usual = [name for kind in kinds for name in (f"word/{kind}.xml", f"word/{kind}1.xml") if name in self._package]
        return self._package.related(self._main, *kinds) or usual

    def _visit(self, *kinds: str) -> Iterator[Element]:
        for part in sorted(set(self._related(*kinds))):
            self._part, self._fields = part, []
            self.trees[part] = self._package.tree(part)
            yield self.trees[part]

    def _footnotes(self) -> list[str]:
        notes = []
        for tree in self._visit(*{f"{kind}s" for kind, _ in self._notes}):
            for note in tree:
                if number := self._notes.get((LOCAL[note.tag], note.get(f"{W}id"))):
                    notes.append((number, layout.stacked(self._blocks(note, 0, []))))
        return [layout.hanging(f"[^{number}]: ", text) for number, text in sorted(notes) if text]

    def _margins(self) -> list[str]:
        texts = [self._flat(tree) for tree in self._visit("header", "footer")]
        return [layout.section("Headers and footers", dict.fromkeys(texts))]

    def _comments(self) -> list[str]:
        found = [(one.get(f"{W}author"), self._flat(one)) for tree in self._visit("comments") for one in tree]
        return [layout.section("Comments", (f"{author or 'Unnamed'}: {text}" for author, text in found if text))]

    def _flat(self, container: Element) -> str:
        return " ".join(" ".join(filter(None, self._blocks(container, 0, []))).splitlines())

    def _blocks(self, container: Element, marks: int, blocks: list[str]) -> list[str]:
        for child in container:
            name = LOCAL[child.tag]
            if name == "p":
                self._paragraph(child, marks, blocks)
            elif name == "tbl":
                blocks.append(self._table(child, marks))
            elif name == "altChunk":
                blocks.append(embedded_object(self._package.target(self._part, child.get(f"{R}id"))))
            elif name in ("oMath", "oMathPara"):
                blocks.append(f"$${equations.from_office(child)}$$")
            elif len(child) and not name.endswith("Pr"):
                self._blocks(*self._inside(child, name, marks), blocks)
        return blocks

    def _inside(self, wrapper: Element, name: str, marks: int) -> tuple[Element, int]:
        """The content of an element that only wraps others, known here or not, and the marks that it gives them."""
        if name == "AlternateContent":
            return chosen(wrapper), marks
        if name in _CHANGES:
            self._say(runs.TRACKED)
            return wrapper, marks | _CHANGES[name]
        if name == "sdt" and any(map(is_set, wrapper.iterfind(f"{W}sdtPr/{W}showingPlcHdr"))):
            return wrapper, marks | runs.PLACEHOLDER
        return wrapper, marks

    def _members(self, container: Element, wanted: str, marks: int) -> Iterator[tuple[Element, int]]:
        """A table's rows or a row's cells, which may be wrapped."""
        for child in container:
            if (name := LOCAL[child.tag]) == wanted:
                yield child, marks
            elif len(child) and not name.endswith(("Pr", "PrEx", "Grid")):
                inner, inner_marks = self._inside(child, name, marks)
                yield from self._members(inner, wanted, inner_marks)

    def _table(self, table: Element, table_marks: int) -> str:
        rows = []
        for row, row_marks in self._members(table, "tr", table_marks):
            cells: list[str] = []
            for properties in row.findall(f"{W}trPr"):
                for option in properties:
                    if (name := LOCAL[option.tag]) == "gridBefore":
                        cells += [""] * min(int(option.get(VALUE, 0)), _MOST_COLUMNS)
                    elif name in _CHANGES:
                        row_marks = self._inside(option, name, row_marks)[1]
            for cell, marks in self._members(row, "tc", row_marks):
                text = "\n".join(filter(None, self._blocks(cell, marks, [])))
                if not text and self._trace and (paragraph := cell.find(f"{W}p")) is not None:
                    text = self._trace(paragraph, "", Look(marks), self._fields)
                cells.append(text)
                shape = cell.find(f"{W}tcPr")
                if shape is not None and (span := shape.find(f"{W}gridSpan")) is not None:
                    cells += [""] * (min(int(span.get(VALUE, 1)), _MOST_COLUMNS) - 1)
            rows.append(cells)
        return layout.table(rows)

    def _paragraph(self, paragraph: Element, marks: int, blocks: list[str]) -> None:
        name = None
        if (properties := paragraph.find(_PROPERTIES)) is None:
            style = self._styles.paragraph(None)
        else:
            name = None if (named := properties.find(_STYLE)) is None else named.get(VALUE)
            style = with_properties(self._styles.paragraph(name), properties)
        marker, level = "", 0
        if style.list_id and style.list_id != "0":
            marker, level = self._lists().next_marker(style.list_id, style.list_level, name)
            self.items.add(paragraph)
        line: list[Run] = []
        self._inlines(paragraph, style.look, marks, line)
        if line and (text := runs.joined(line).strip()):
            if style.heading:
                text = layout.heading(style.heading, f"{marker} {text}" if marker not in ("", "-") else text)
            elif marker:
                text = layout.item(marker, text, level)
            elif style.is_quote:
                text = layout.quoted(text)
            blocks.append(text)
        elif marker not in ("", "-"):
            blocks.append(layout.Item("  " * level + marker))
        if self._floating:
            blocks += self._floating
            self._floating = []

    def _lists(self) -> Numbering:
        if self._numbering is None:
            try:
                definitions = self._package.tree(self._related("numbering")[0])
            except DAMAGE:
                definitions = Element("numbering")
                self._say("The numbers of its lists are damaged, and left out.")
            self._numbering = Numbering(definitions, self._styles)
        return self._numbering

    def _inlines(self, container: Element, look: Look, marks: int, line: list[Run]) -> None:
        for child in container:
            if (tag := child.tag) == _RUN:
                self._run(child, look, marks, line)
                continue
            if tag == _PROPERTIES:
                continue
            name, start = LOCAL[tag], len(line)
            if name in ("oMath", "oMathPara"):
                fence = "$" if name == "oMath" else "$$"
                line.append((fence + equations.from_office(child) + fence, marks))
            elif name == "fldSimple":
                self._fields.append(Field(child.get(f"{W}instr", ""), None, line, start))
                self._inlines(child, look, marks, line)
                self._end_field(marks, line)
            elif name == "subDoc":
                line.append((embedded_object(self._package.target(self._part, child.get(f"{R}id"))), marks))
            elif len(child) and not name.endswith("Pr"):
                inner, inner_marks = self._inside(child, name, marks)
                self._inlines(inner, look, inner_marks, line)
                if name == "hyperlink" and (address := self._package.target(self._part, child.get(f"{R}id"))):
                    place = child.get(f"{W}anchor")
                    runs.as_link(line, start, f"{address}#{place}" if place else address)

    def _run(self, run: Element, look: Look, outer_marks: int, line: list[Run]) -> None:
        for child in run:
            if (tag := child.tag) == _RUN_PROPERTIES:
                look = self._styles.look(look, child)
                continue
            marks = look.marks | outer_marks
            if tag == _TEXT or (name := LOCAL[tag]) == "delText":
                text = child.text or ""
                if look.font:
                    text = symbols.in_font(text, look.font)
                elif not text.isascii() and symbols.PRIVATE.search(text):
                    fonts = run.find(f"{W}rPr/{W}rFonts")
                    text = symbols.private_in_font(text, "" if fonts is None else fonts.get(f"{W}hAnsi", ""))
                if "\n" in text:
                    text = text.replace("\n", " ")
            elif name in _CHARACTERS:
                text = _CHARACTERS[name]
            elif name == "sym":
                text = symbols.symbol(chr(int(child.get(f"{W}char", "FFFD"), 16)), child.get(f"{W}font", ""))
            elif name == "symEx":
                text = "".join(chr(int(value, 16)) for key, value in child.items() if LOCAL[key] == "char")
            else:
                self._special(child, name, look, outer_marks, line)
                continue
            if self._fields and not text.strip(_EN_SPACE) and self._fields[-1].kind == "FORMTEXT":
                text = "_" * len(text)
            if self._fields and self._fields[-1].line is not None and (field := self._open_instruction()):
                # The result of a field inside another's instruction is a part of that instruction.
                field.instruction += text
            elif self._trace:
                line.append((self._trace(child, text, Look(marks, look.font), self._fields), marks))
            else:
                line.append((text, marks))

    def _special(self, element: Element, name: str, look: Look, outer_marks: int, line: list[Run]) -> None:
        """Whatever a run can hold that is not plain characters."""
        marks = look.marks | outer_marks
        # Pictures and the marks of notes are raised or lowered only to sit well in the line.
        level_marks = marks & ~(runs.RAISED | runs.LOWERED)
        if name == "fldChar":
            stage = element.get(f"{W}fldCharType")
            if stage == "begin":
                self._fields.append(Field(form=element.find(f"{W}ffData")))
            elif stage == "end":
                self._end_field(marks, line)
            elif self._fields:
                self._fields[-1].line, self._fields[-1].start = line, len(line)
        elif name in ("instrText", "delInstrText"):
            if field := self._open_instruction():
                field.instruction += element.text or ""
        elif name in ("footnoteReference", "endnoteReference"):
            key = name.removesuffix("Reference"), element.get(f"{W}id")
            line.append((f"[^{self._notes.setdefault(key, len(self._notes) + 1)}]", level_marks))
        elif name == "ruby":
            for base in element.findall(f"{W}rubyBase"):
                self._inlines(base, look, outer_marks, line)
            reading = "".join(text.text or "" for text in element.iterfind(f"{W}rt//{W}t"))
            line.append((f"({reading})", marks))
        elif name == "AlternateContent":
            self._run(chosen(element), look, outer_marks, line)
        elif len(element):
            self._drawing(element, level_marks, line)

    def _open_instruction(self) -> Field | None:
        return next((field for field in reversed(self._fields) if field.line is None), None)

    def _end_field(self, marks: int, line: list[Run]) -> None:
        if not self._fields:
            return
        field = self._fields.pop()
        if self._open_instruction():
            return
        if field.line is line and len(line) > field.start and (address := field.address):
            runs.as_link(line, field.start, address)
        has_result = field.line is not None and (field.line is not line or len(line) > field.start)
        if drawn := field.drawn(has_result):
            if self._trace and field.form is not None and (box := field.form.find(f"{W}checkBox")) is not None:
                drawn = self._trace(box, drawn, Look(marks), self._fields)
            line.append((drawn, marks))

    def _drawing(self, container: Element, marks: int, line: list[Run]) -> None:
        for child in container:
            name, text = LOCAL[child.tag], ""
            if name == "txbxContent":
                outer = self._floating, self._fields
                self._floating, self._fields = [], []
                blocks = self._blocks(child, marks, outer[0])
                self._floating, self._fields = blocks, outer[1]
                continue
            if name == "graphicData":
                self._floating.append(Drawings(self._package, self._part).graphic(child, marks))
            elif child.tag == f"{A}p":
                text = "".join(part.text or "" for part in child.iter(f"{A}t")) + " "
            elif name == "docPr":
                text = layout.picture(child.get("descr"))
            elif name == "textpath":
                # WordArt, which is also how a watermark is stored.
                text = child.get("string", "")
            elif name == "OLEObject":
                text = embedded_object(child.get("ProgID"))
            elif name == "control":
                text = embedded_object(child.get(f"{W}name"))
            if text:
                line.append((text, marks))
            if len(child):
                self._drawing(chosen(child) if name == "AlternateContent" else child, marks, line)
