"""Replaces text in a Word document, and keeps its formatting.

`old` is looked for in the text as it is read. Only the words that differ from `new` are changed, each in the run that
holds it. The result is then read again, and is refused unless it says what was asked for.
"""

import difflib
import re
from collections import defaultdict
from collections.abc import Iterator
from xml.etree.ElementTree import Element

from tools.base.editing_hints import nearest
from tools.base.encoding import lines_in_common
from tools.documents.wire import UnreadableError
from tools.documents.worker.office import runs
from tools.documents.worker.office.package import LOCAL, Package, escaped, is_on
from tools.documents.worker.office.word.markup import Markup
from tools.documents.worker.office.word.styles import W, is_set
from tools.documents.worker.office.word.tracing import Place, TracedText

_WORDS = re.compile(r"[^\W\d_]+|\d+|_+|\n+|\\\||<br>|.")
_MARKER = r"(?:[-☐☑☒]|\(?\w{1,5}(?:\.\w{1,5})*[.)]|\d+(?:\.\d+)+) "
_MARKERS = re.compile(rf"(^ *|\| |<br>|# ){_MARKER}", re.MULTILINE)
_WORDS_COMPARED_IN_FULL = 2000
_LINES_NAMED = 10
_SCRIPTS = runs.RAISED | runs.LOWERED
# All that a paragraph may hold if it is to be removed with its text.
_ONLY_TEXT = frozenset(
    {"r", "t", "tab", "br", "noBreakHyphen", "softHyphen", "sym", "lastRenderedPageBreak", "proofErr"}
)
_BY_HAND = "Ask the user to make this change in Word"
_UNPROTECT = "Ask the user to stop the protection in Word"
_BOXES = {"☐": 0, "☒": 1}
_NOT_AS_ASKED = (
    "the document would not read as `new` afterwards. Only words can be changed, and paragraphs or list items added or "
    "removed: not the marks that reading adds (#, |, ^, list numbers, square brackets), nor a table's rows, and two "
    "paragraphs cannot be joined. Change less at a time"
)


def replace_text(package: Package, main: str, old: str, new: str, everywhere: bool) -> tuple[bytes, int, int, str]:
    """The new file, the number of matches, the line of the first, and any remark."""
    is_form, remark = _settings(package, main)
    old, new = old.replace("\r\n", "\n").replace("\xa0", " "), new.replace("\r\n", "\n")
    traced = TracedText(package, main)
    text = f"{traced.text}\n"
    starts = _find(text, old, everywhere)
    # Word by word keeps the most formatting, but may pair a word with a mark that reading added.
    for differences in dict.fromkeys(tuple(_differences(old, new, by_word)) for by_word in (True, False)):
        edit = _Edit(package, traced, is_form)
        for start in starts:
            for first, last, words in differences:
                edit.change(start + first, start + last, words)
        data = package.with_parts(edit.parts())
        result = TracedText(Package(data), main).text
        if result != traced.text and _gist(result, edit.renumbers) == _gist(text.replace(old, new), edit.renumbers):
            return data, len(starts), text.count("\n", 0, starts[0]) + 1, remark
    raise UnreadableError(_NOT_AS_ASKED)


def _settings(package: Package, main: str) -> tuple[bool, str]:
    """Whether only its form's fields may be changed, and any remark."""
    is_form, remark = False, ""
    for part in package.related(main, "settings"):
        settings = package.tree(part)
        for protection in settings.findall(f"{W}documentProtection"):
            if is_on(protection.get(f"{W}enforcement")) and (allowed := protection.get(f"{W}edit")) != "none":
                is_form = allowed == "forms"
                if not is_form:
                    raise UnreadableError(f"editing it is restricted. {_UNPROTECT}")
        if any(map(is_set, settings.findall(f"{W}trackRevisions"))):
            remark = " The document has Track Changes on, but this edit is not marked as a change."
    return is_form, remark


def _find(text: str, old: str, everywhere: bool) -> list[int]:
    pattern = re.escape(old)
    starts = [found.start() for found in re.finditer(pattern if everywhere else f"(?={pattern})", text)]
    if not starts:
        raise UnreadableError(f"`old` was not found in it. {nearest(text, old)}")
    if len(starts) > 1 and not everywhere:
        lines = ", ".join(str(text.count("\n", 0, start) + 1) for start in starts[:_LINES_NAMED])
        more = " and more" if len(starts) > _LINES_NAMED else ""
        raise UnreadableError(
            f"`old` occurs more than once, at lines {lines}{more}. Add surrounding text to pick one, or set replace_all"
        )
    return starts


def _differences(old: str, new: str, by_word: bool) -> Iterator[tuple[int, int, str]]:
    """Each stretch of `old` that changes, with what takes its place."""
    gone = len(old) - len(new)
    line_starts = (found.end() for found in re.finditer(r"\A|\n", old)) if gone > 0 else ()
    for start in line_starts:
        # Whole lines that are removed, even if the next one starts with the same words.
        if old[start + gone - 1 : start + gone] == "\n" and old[:start] + old[start + gone :] == new:
            yield start, start + gone, ""
            return
    before, after = _WORDS.findall(old), _WORDS.findall(new)
    shared = lines_in_common(before, after)
    position, before, after = len("".join(before[:shared])), before[shared:], after[shared:]
    shared = lines_in_common(before[::-1], after[::-1])
    before, after = before[: len(before) - shared], after[: len(after) - shared]
    if not by_word:
        yield position, position + len("".join(before)), "".join(after)
        return
    matcher = difflib.SequenceMatcher(None, before, after, autojunk=len(after) > _WORDS_COMPARED_IN_FULL)
    for kind, first, last, new_first, new_last in matcher.get_opcodes():
        length = len("".join(before[first:last]))
        if kind != "equal":
            yield position, position + length, "".join(after[new_first:new_last])
        position += length


def _gist(text: str, without_markers: bool) -> list[list[str]]:
    """What must agree between the text that was asked for and the one that results."""
    text = runs.joined([(text, 0)]).replace("\\|", "|")
    text = _MARKERS.sub(r"\1", text) if without_markers else text
    return list(filter(None, map(str.split, text.replace("<br>", "\n").split("\n"))))


class _Edit:
    def __init__(self, package: Package, traced: TracedText, is_form: bool) -> None:
        self._package, self._traced, self._is_form = package, traced, is_form
        # By source: the offsets of its characters that go, and the words that come before each offset.
        self._removed: dict[int, set[int]] = defaultdict(set)
        self._added: dict[int, dict[int, str]] = defaultdict(dict)
        self._line_starts: dict[int, str] = {}
        # Those that lose text together with a line's end, and so go if nothing is left of them.
        self._cut_paragraphs: set[Element] = set()
        self._markups: dict[str, Markup] = {}
        self.renumbers = False

    def change(self, start: int, end: int, words: str) -> None:
        """What cannot be done is passed over here, and found when the result is read."""
        traced, sources = self._traced, self._traced.sources
        characters, cells = traced.places(start, end)
        removed = [characters[at] for at in range(start, end) if at in characters]
        if len(removed) == end - start == 1 and words in _BOXES and self._tick(removed[0].source, words):
            return
        for source, offset in removed:
            self._removed[source].add(offset)
        if "\n" in traced.text[start:end]:
            self._cut_paragraphs.update(traced.paragraph_of(source) for source in {place.source for place in removed})
        neighbours = [Place(before.source, before.offset + 1)] if (before := characters.get(start - 1)) else []
        neighbours += [characters[end]] if end in characters else []
        # Words that are added next to a power or a tracked change do not become a part of it.
        neighbours.sort(key=lambda place: sources[place.source].look.marks)
        empty = [cells[at] for at in range(start - 1, end + 2) if at in cells]
        host = next((place for place in (*removed, *neighbours, *empty) if sources[place.source].takes_text), None)
        if not (words and host):
            return
        after = characters.get(end)
        if after and sources[host.source].look.marks & _SCRIPTS and not sources[after.source].look.marks & _SCRIPTS:
            # A power without brackets is one word.
            words, space, rest = words.partition(" ")
            self._add(after, space + rest, start)
        self._add(host, words if sources[host.source].text else words.strip(), start)

    def _tick(self, number: int, sign: str) -> bool:
        """Sets a check box's state. False if that source is only a character that looks like one."""
        element = self._traced.sources[number].element
        boxes = [one for control in self._controls(element)[:1] for one in control.findall("{*}checkbox/{*}checked")]
        if element.tag != f"{W}checkBox" and not (boxes and element.tag == f"{W}t"):
            return False
        self._check(number, is_tick=True)
        if any(LOCAL[outer.tag] == "AlternateContent" for outer in self._traced.ancestors(element)):
            raise UnreadableError(f"that check box is in a text box. {_BY_HAND}")
        markup = self._markup(element)
        w = markup.prefix(boxes[0] if boxes else element)
        state = f'<{w}checked {w}val="{_BOXES[sign]}"/>'
        if boxes:
            markup.replace(boxes[0], state)
            markup.replace(element, f"<{markup.prefix(element)}t>{sign}</{markup.prefix(element)}t>")
        else:
            options = "".join(markup.source(option) for option in element if option.tag != f"{W}checked")
            markup.replace(element, f"<{w}checkBox>{options}{state}</{w}checkBox>")
        return True

    def _add(self, place: Place, words: str, position: int) -> None:
        if words:
            added, text = self._added[place.source], self._traced.text
            added[place.offset] = added.get(place.offset, "") + words
            self._line_starts[place.source] = text[text.rfind("\n", 0, position) + 1]

    def parts(self) -> dict[str, bytes | None]:
        for number in sorted({*self._removed, *self._added}):
            source = self._traced.sources[number]
            self._check(number)
            if not source.takes_text and len(self._removed[number]) < len(source.text):
                raise UnreadableError(f"a part of that text is in a symbol font. {_BY_HAND}")
            for element in (source.element, *self._copies(source.element)):
                self._rewrite(number, element)
        self._remove_emptied_paragraphs()
        return {part: markup.result() for part, markup in self._markups.items()}

    def _markup(self, element: Element) -> Markup:
        *_, root = self._traced.ancestors(element)
        part = next(name for name, tree in self._traced.trees.items() if tree is root)
        if part not in self._markups:
            self._markups[part] = Markup(self._package.read(part), root)
        return self._markups[part]

    def _check(self, number: int, is_tick: bool = False) -> None:
        source = self._traced.sources[number]
        if source.look.marks & (runs.INSERTED | runs.DELETED):
            raise UnreadableError("that text is a tracked change. Ask the user to accept or reject it first")
        if kinds := [kind for kind in source.fields if kind not in ("HYPERLINK", "FORMTEXT")]:
            raise UnreadableError(f"that text comes from a {kinds[0]} field, and Word would put it back. {_BY_HAND}")
        controls, is_box = self._controls(source.element), source.element.tag == f"{W}checkBox"
        if self._is_form and not (controls or is_box or "FORMTEXT" in source.fields):
            raise UnreadableError(f"it is a protected form, and that text is outside its fields. {_UNPROTECT}")
        if not is_tick and (is_box or any(control.find("{*}checkbox") is not None for control in controls)):
            raise UnreadableError("a check box can only be changed from ☐ to ☒ or back, with the words beside it kept")
        for control in controls:
            options = {LOCAL[option.tag]: "".join(option.attrib.values()) for option in control}
            if options.keys() & {"dataBinding", "dropDownList"} or "ontentLocked" in options.get("lock", ""):
                raise UnreadableError(
                    f"that text is in a control that is locked or keeps its value elsewhere. {_BY_HAND}"
                )

    def _controls(self, element: Element) -> list[Element]:
        """The properties of the content controls around it."""
        return [one for outer in self._traced.ancestors(element) for one in outer.findall(f"{W}sdtPr")]

    def _copies(self, element: Element) -> Iterator[Element]:
        """A text box is stored twice, the second time for older programs."""
        branch = element
        for outer in self._traced.ancestors(element):
            if LOCAL[outer.tag] == "AlternateContent":
                own = list(branch.iter(element.tag))
                for other in (list(one.iter(element.tag)) for one in outer if one is not branch):
                    if [one.text for one in other] == [one.text for one in own]:
                        yield other[own.index(element)]
                    elif other:
                        raise UnreadableError(f"that text is in a box whose two stored copies differ. {_BY_HAND}")
            branch = outer

    def _rewrite(self, number: int, element: Element) -> None:
        source, markup, removed, added = (
            self._traced.sources[number],
            self._markup(element),
            self._removed[number],
            self._added[number],
        )
        if not source.takes_text:
            markup.replace(element, "")
            return
        w, stored = markup.prefix(element), (element.text or "") if source.text else ""
        parent = next(self._traced.ancestors(element))
        is_placeholder = source.look.marks & runs.PLACEHOLDER
        xml = f'<{w}t xml:space="preserve">'
        for offset in range(len(stored) + 1):
            if offset in added:
                xml += self._words(added[offset], self._line_starts[number], element, markup)
            if offset not in removed:
                xml += escaped(stored[offset : offset + 1])
        xml += f"</{w}t>"
        if not source.text:
            # An empty cell. Its paragraph's mark has the formatting that typed text would get.
            style = re.sub(
                rf"<{w}(ins|del|moveTo|moveFrom)\b[^>]*/>", "", markup.source(element.find(f"{W}pPr/{W}rPr"))
            )
            start = re.sub(r"/>$", ">", re.sub(rf"</{w}p\s*>$", "", markup.source(element)))
            xml = f"{start}<{w}r>{style}{xml}</{w}r></{w}p>"
        markup.replace(element, xml)
        if is_placeholder:
            flags = [flag for control in self._controls(element) for flag in control.findall(f"{W}showingPlcHdr")]
            for gone in (*flags, *parent.findall(f"{W}rPr/{W}rStyle")):
                markup.replace(gone, "")

    def _words(self, words: str, line_start: str, element: Element, markup: Markup) -> str:
        """As markup that stands inside a w:t. A blank line or a list's marker starts a paragraph."""
        w, (run, paragraph, *_) = markup.prefix(element), self._traced.ancestors(element)
        end, start = f"</{w}t>", f'<{w}t xml:space="preserve">'
        if line_start == "|":
            words = words.replace("\\|", "|").replace("<br>", "\n")
        if re.search(r"\n(#+ |\| )", words):
            raise UnreadableError(f"headings and table rows cannot be added. {_BY_HAND}")
        properties = markup.source(paragraph.find(f"{W}pPr"))
        is_item = line_start not in "#|" and self._is_item(element)
        pieces = re.split(rf"\n+ *{_MARKER}|\n\n+" if is_item else r"\n\n+", words)
        if len(pieces) > 1:
            if (
                paragraph.tag != f"{W}p"
                or re.search(r"sectPr|Change\b|:ins |:del ", properties)
                or element.tag != f"{W}t"
            ):
                raise UnreadableError(f"a new paragraph cannot be started at that place. {_BY_HAND}")
            self.renumbers = True
        # What follows a heading is plain text.
        properties, style = ("", "") if line_start == "#" else (properties, markup.source(run.find(f"{W}rPr")))
        lines = (
            escaped(piece).replace("\t", f"{end}<{w}tab/>{start}").replace("\n", f"{end}<{w}br/>{start}")
            for piece in pieces
        )
        return f"{end}</{w}r></{w}p><{w}p>{properties}<{w}r>{style}{start}".join(lines)

    def _is_item(self, element: Element) -> bool:
        return any(outer in self._traced.items for outer in self._traced.ancestors(element))

    def _remove_emptied_paragraphs(self) -> None:
        if not self._cut_paragraphs:
            return
        traced = self._traced
        kept = (
            at
            for at, source in enumerate(traced.sources)
            if self._added.get(at) or len(self._removed.get(at, ())) < len(source.text)
        )
        emptied = self._cut_paragraphs - set(map(traced.paragraph_of, kept))
        for paragraph in emptied:
            content = (one for child in paragraph if child.tag != f"{W}pPr" for one in (child, *child))
            is_bare = all(LOCAL[one.tag] in _ONLY_TEXT or one.tag == f"{W}rPr" for one in content)
            siblings = [one for one in next(traced.ancestors(paragraph)) if one.tag in (f"{W}p", f"{W}tbl")]
            rest = [one.tag for one in siblings if one is paragraph or one not in emptied]
            at = sum(one not in emptied for one in siblings[: siblings.index(paragraph)])
            # A cell must end in a paragraph, and two tables with nothing between them become one.
            is_needed = f"{W}p" not in rest[max(at - 1, 0) : at] + rest[at + 1 : at + 2]
            self.renumbers = True
            if is_bare and not is_needed and paragraph.find(f"{W}pPr/{W}sectPr") is None:
                self._markup(paragraph).replace(paragraph, "")
