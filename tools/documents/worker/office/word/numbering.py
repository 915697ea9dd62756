"""The numbers of a Word document's lists and headings, as Word shows them. A text refers to its clauses by these."""

import re
from typing import NamedTuple
from xml.etree.ElementTree import Element

from tools.documents.worker.office import layout, symbols
from tools.documents.worker.office.package import LOCAL
from tools.documents.worker.office.word.styles import VALUE, Styles, W, is_set

_NUMERALS = {"lowerLetter": "a", "upperLetter": "A", "lowerRoman": "i", "upperRoman": "I"}
_ALPHABETS = {
    "russianLower": "абвгдежзиклмнопрстуфхцчшщыэюя",
    "russianUpper": "АБВГДЕЖЗИКЛМНОПРСТУФХЦЧШЩЫЭЮЯ",
    "decimalEnclosedCircle": "①②③④⑤⑥⑦⑧⑨⑩⑪⑫⑬⑭⑮⑯⑰⑱⑲⑳",
    "ideographTraditional": "甲乙丙丁戊己庚辛壬癸",
}
_LEVEL_NUMBER = re.compile(r"%([1-9])")


class _Level(NamedTuple):
    start: int = 1
    format: str = "decimal"
    text: str = ""
    # The paragraph style that puts a paragraph at this level.
    style: str = ""
    # It starts again after a paragraph of a level below this.
    restarts_after: int = 9
    # The levels above it are shown in digits, as in legal texts.
    is_legal: bool = False


class _List(NamedTuple):
    levels: dict[int, _Level]
    # Lists that share a definition count on from each other.
    counts: dict[int, int]
    # The levels that start afresh where this list is first used.
    restarts: set[int]


class Numbering:
    def __init__(self, definitions: Element, styles: Styles) -> None:
        self._styles = styles
        self._abstract = {one.get(f"{W}abstractNumId"): one for one in definitions.findall(f"{W}abstractNum")}
        self._concrete = {one.get(f"{W}numId"): one for one in definitions.findall(f"{W}num")}
        self._lists: dict[str, _List] = {}
        self._counts: dict[Element | None, dict[int, int]] = {}

    def next_marker(self, list_id: str, depth: int | None, style: str | None) -> tuple[str, int]:
        """Counts a paragraph. Returns its marker and its level."""
        if list_id not in self._lists:
            self._lists[list_id] = self._list(list_id)
        levels, counts, restarts = self._lists[list_id]
        if depth is None:
            depth = next((at for at, level in levels.items() if level.style == style), 0)
        if (level := levels.get(depth)) is None:
            return "", 0
        if depth in restarts:
            restarts.remove(depth)
            counts.pop(depth, None)
        for at, other in levels.items():
            if at < depth:
                counts.setdefault(at, other.start)
            elif at > depth and depth < other.restarts_after:
                counts.pop(at, None)
        counts[depth] = counts.get(depth, level.start - 1) + 1

        def number(place: re.Match[str]) -> str:
            shown = levels.get(at := int(place[1]) - 1, _Level())
            return _numeral("decimal" if level.is_legal else shown.format, counts.get(at, shown.start))

        return level.text if level.format == "bullet" else _LEVEL_NUMBER.sub(number, level.text).strip(), depth

    def _list(self, list_id: str) -> _List:
        abstract = self._definition(list_id)
        if abstract is not None and (link := abstract.find(f"{W}numStyleLink")) is not None:
            for style in self._styles.chain(link.get(VALUE, "")):
                for named in style.iter(f"{W}numId"):
                    abstract = self._definition(named.get(VALUE, ""))
        levels = {_depth(level): _level(level) for level in (() if abstract is None else abstract.findall(f"{W}lvl"))}
        restarts = set()
        for override in self._concrete[list_id].findall(f"{W}lvlOverride") if list_id in self._concrete else ():
            depth = _depth(override)
            for level in override.findall(f"{W}lvl"):
                levels[depth] = _level(level)
            for start in override.findall(f"{W}startOverride"):
                levels[depth] = levels.get(depth, _Level())._replace(start=int(start.get(VALUE, 1)))
                restarts.add(depth)
        return _List(levels, self._counts.setdefault(abstract, {}), restarts)

    def _definition(self, list_id: str) -> Element | None:
        link = self._concrete[list_id].find(f"{W}abstractNumId") if list_id in self._concrete else None
        return None if link is None else self._abstract.get(link.get(VALUE))


def _depth(element: Element) -> int:
    return min(int(element.get(f"{W}ilvl", 0)), 9)


def _level(element: Element) -> _Level:
    options = {LOCAL[option.tag]: option for option in element.iter()}
    values = {name: option.get(VALUE, "") for name, option in options.items()}
    form, text = values.get("numFmt", "decimal"), values.get("lvlText", "")
    if form == "bullet":
        font = options["rFonts"].get(f"{W}ascii", "") if "rFonts" in options else ""
        text = layout.bullet(symbols.in_font(text, font))
    is_legal = "isLgl" in options and is_set(options["isLgl"])
    restarts_after = int(values.get("lvlRestart") or 9)
    return _Level(int(values.get("start") or 0), form, text, values.get("pStyle", ""), restarts_after, is_legal)


def _numeral(form: str, number: int) -> str:
    """A form that is not known here gives digits, which have the same value."""
    if form in ("none", "bullet"):
        return ""
    if form == "decimalZero":
        return f"{number:02}"
    if 0 < number <= len(_ALPHABETS.get(form, "")):
        return _ALPHABETS[form][number - 1]
    if "Counting" in form and form.startswith(("chinese", "japanese", "taiwanese")) and 0 < number < 100:
        tens, ones = divmod(number, 10)
        digits = ["", *"一二三四五六七八九"]
        return (digits[tens] if tens > 1 else "") + ("十" if tens else "") + digits[ones]
    return layout.numeral(_NUMERALS.get(form, "1"), number)
