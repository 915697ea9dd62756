"""The text of shapes, tables, charts and diagrams, which Word, Excel and PowerPoint store in the same way."""

from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element

from tools.documents.worker.office import equations, layout, runs, symbols
from tools.documents.worker.office.number_formats import formatter
from tools.documents.worker.office.package import DAMAGE, LOCAL, OPEN_XML, Package, R, chosen, is_on

A = f"{{{OPEN_XML}/drawingml/2006/main}}"
_C = f"{{{OPEN_XML}/drawingml/2006/chart}}"
_NUMERALS = {"alphaLc": "a", "alphaUc": "A", "romanLc": "i", "romanUc": "I"}
_BULLETS = frozenset(f"{A}bu{kind}" for kind in ("None", "AutoNum", "Char", "Blip"))


class Drawings:
    """Reads the drawings in one part of a package. What it cannot read is named in the text, where it stands."""

    def __init__(self, package: Package, part: str) -> None:
        self._package, self._part = package, part

    def paragraphs(self, body: Element, inherited: Sequence[Element] = (), marks: int = 0) -> Iterator[str]:
        """`inherited` are the list styles that the shape takes its bullets from, the nearest first."""
        counters: dict[int, tuple[object, int]] = {}
        styles = [*body.findall(f"{A}lstStyle"), *inherited]
        for paragraph in body.findall(f"{A}p"):
            if not (text := self._line(paragraph, marks)):
                continue
            own = paragraph.find(f"{A}pPr")
            level = min(int(own.get("lvl", 0)), 8) if own is not None else 0
            levels = (own, *(style.find(f"{A}lvl{level + 1}pPr") for style in styles))
            bullet = next((one for found in levels if found is not None for one in found if one.tag in _BULLETS), None)
            kind = "buNone" if bullet is None else LOCAL[bullet.tag]
            series, count = counters.get(level, (None, 0))
            counters = {depth: counter for depth, counter in counters.items() if depth < level}
            if bullet is not None and kind == "buAutoNum":
                count = count + 1 if series == bullet.attrib else int(bullet.get("startAt", 1))
                counters[level] = bullet.attrib, count
                yield layout.item(_marker(bullet.get("type", ""), count), text, level)
            else:
                yield text if kind == "buNone" else layout.item("-", text, level)

    def _line(self, paragraph: Element, marks: int) -> str:
        line: list[runs.Run] = []
        for child in paragraph:
            name = LOCAL[child.tag]
            if name in ("r", "fld"):
                self._add_run(child, marks, line)
            elif name == "br":
                line.append(("\n", marks))
            elif name in ("m", "AlternateContent"):
                line.append((f"${equations.from_office(child if name == 'm' else chosen(child))}$", marks))
        return runs.joined(line).strip()

    def _add_run(self, run: Element, marks: int, line: list[runs.Run]) -> None:
        text, address = run.findtext(f"{A}t", ""), ""
        if (style := run.find(f"{A}rPr")) is not None:
            if rise := float(style.get("baseline", "0").rstrip("%")):
                marks |= runs.RAISED if rise > 0 else runs.LOWERED
            if style.get("strike", "noStrike") != "noStrike":
                marks |= runs.STRUCK
            for option in style:
                name = LOCAL[option.tag]
                if name == "latin" and (font := symbols.symbol_font(option.get("typeface"))):
                    text = symbols.in_font(text, font)
                elif name == "sym":
                    text = symbols.private_in_font(text, option.get("typeface", ""))
                elif name == "hlinkClick" and not option.get("action"):
                    address = self._package.target(self._part, option.get(f"{R}id"))
        line.append((runs.linked(text, address) if address else text, marks))

    def graphic(self, data: Element, marks: int = 0) -> str:
        """The content of a graphicData element."""
        for child in data:
            name = LOCAL[child.tag]
            try:
                if name == "tbl":
                    return self._table(child, marks)
                if name == "chart":
                    return self._chart(self._package.tree(self._package.target(self._part, child.get(f"{R}id"))))
                if name == "relIds":
                    diagram = self._package.tree(self._package.target(self._part, child.get(f"{R}dm")))
                    texts = (self._words(body) for body in diagram.iterfind("{*}ptLst/{*}pt/{*}t"))
                    return "\n".join(f"- {text}" for text in texts if text)
            except DAMAGE:
                return "[A chart, table or diagram that is damaged]"
        embedded = data.find(".//{*}oleObj")
        return "" if embedded is None else embedded_object(embedded.get("progId"))

    def _words(self, body: Element) -> str:
        return " ".join(self._line(paragraph, 0) for paragraph in body.iter(f"{A}p")).strip()

    def _table(self, table: Element, marks: int) -> str:
        def text(cell: Element) -> str:
            body = cell.find(f"{A}txBody")
            is_covered = is_on(cell.get("hMerge")) or is_on(cell.get("vMerge"))
            return "" if body is None or is_covered else "\n".join(self.paragraphs(body, (), marks))

        return layout.table([list(map(text, row.findall(f"{A}tc"))) for row in table.findall(f"{A}tr")])

    def chart_titles(self, chart: Element) -> str:
        """Its own title and those of its axes, which give the units."""
        titles = (self._words(title) or title.findtext(f".//{_C}v", "") for title in chart.iter(f"{_C}title"))
        words = layout.one_line("; ".join(filter(None, titles)))
        return f"[Chart: {words}]" if words else "[Chart]"

    def _chart(self, chart: Element) -> str:
        if not chart.tag.startswith(_C):
            return "[A chart of a kind that is not read]"
        is_1904 = any(is_on(flag.get("val", "1")) for flag in chart.findall(f"{_C}date1904"))
        # Series with the same categories share a table.
        tables: dict[tuple[tuple[int, str], ...], list[tuple[str, dict[int, str]]]] = {}
        for series in chart.iter(f"{_C}ser"):
            parts = {LOCAL[part.tag]: part for part in series}
            name = " ".join(value.text or "" for value in series.iterfind(f"{_C}tx//{_C}v"))
            labels = _points(parts.get("cat", parts.get("xVal")), is_1904)
            columns = tables.setdefault(tuple(labels.items()), [])
            columns.append((name, _points(parts.get("val", parts.get("yVal")), is_1904)))
            if sizes := _points(parts.get("bubbleSize"), is_1904):
                columns.append((f"{name} (size)", sizes))
        blocks = [self.chart_titles(chart)]
        for categories, columns in tables.items():
            labels = dict(categories)
            places = sorted(set(labels).union(*(points for _, points in columns)))
            rows = [[labels.get(at, ""), *(points.get(at, "") for _, points in columns)] for at in places]
            blocks.append(layout.table([["", *(name for name, _ in columns)], *rows]))
        return "\n".join(filter(None, blocks))


def _points(source: Element | None, is_1904: bool) -> dict[int, str]:
    """Categories may have several levels, which are stored from the innermost out."""
    points: dict[int, str] = {}
    if source is not None:
        code = source.findtext(f".//{_C}formatCode", "General")
        are_numbers = any(LOCAL[child.tag].startswith("num") for child in source)
        for point in source.iter(f"{_C}pt"):
            at, text = int(point.get("idx", 0)), point.findtext(f"{_C}v", "")
            if are_numbers:
                text = formatter(point.get("formatCode", code), is_1904)(text)
            points[at] = f"{text} / {points[at]}" if at in points else text
    return points


def _marker(scheme: str, number: int) -> str:
    text = layout.numeral(_NUMERALS.get(scheme[:7], "1"), number)
    return f"({text})" if scheme.endswith("ParenBoth") else f"{text})" if scheme.endswith("ParenR") else f"{text}."


def embedded_object(program: str | None) -> str:
    return f"[Embedded object, not read: {program}]" if program else "[Embedded object, not read]"
