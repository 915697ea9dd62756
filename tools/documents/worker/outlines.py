"""Definitions or headings, each with its first and last line. Runs in a worker."""

import re
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from tools.documents.languages import MARKDOWN, Language, language_of
from tools.documents.wire import UnreadableError

if TYPE_CHECKING:
    from ast_grep_py import SgNode

_TITLE_CHARACTERS = 100
# A function of more lines than this is too long to read for the sake of one that is nested in it.
_LONG_LINES = 60
_FUNCTION_VALUES = {"arrow_function", "function_expression", "generator_function", "class"}
_NAMED_VALUES = {"variable_declarator", "field_definition", "public_field_definition", "pair", "assignment_expression"}
# These put decorators or a keyword before a definition, which belong to its lines.
_WRAPPERS = {"decorated_definition", "export_statement", "template_declaration"}
_TEST_BLOCK = re.compile(r"(?:describe|context|suite|it|test)(?:\.\w+)*[( ]\s*['\"`A-Z]")
_ANNOTATIONS = re.compile(r"(?:\s*(?:@(?!interface)[\w.]+(?:\((?:[^()]|\([^()]*\))*\))?|#?\[[^\n]*\](?=\s*\n)))*\s*")
_HEADING = re.compile(r" {0,3}(#{1,6})[ \t]+\S")
_UNDERLINE = re.compile(r" {0,3}(?:=+|--+)\s*")
_PARAGRAPH = re.compile(r" {0,3}(?![-*+>|<]|\d+[.)] )\S")
_FENCE = re.compile(r"\s*(`{3,}(?!.*`)|~{3,})")
_DIVIDER = re.compile(r"--- (.+) ---")


class _Entry(NamedTuple):
    first: int
    last: int
    depth: int
    title: str


class _Heading(NamedTuple):
    line: int
    level: int
    title: str


def of_file(text: str, name: str) -> str:
    language = language_of(name)
    assert language
    text = text.replace("\r\n", "\n") if "\n" in text else text.replace("\r", "\n")
    if language is MARKDOWN:
        lines = _lines(text)
        return _written(_sections(_markdown_headings(lines), len(lines)))
    try:
        from ast_grep_py import SgRoot
    except ImportError:
        raise UnreadableError("outlines of code need ast-grep-py, which is not installed. Use search_files") from None
    return _written(_Definitions(language).below(SgRoot(text, language.grammar).root(), 0, is_top=True))


def of_document(text: str, *, is_notebook: bool = False) -> str:
    """Its headings. Where it is divided into pages, slides or cells, each of those with its first line instead."""
    lines = _lines(text)
    dividers = [(number, found[1]) for number, line in enumerate(lines, 1) if (found := _DIVIDER.fullmatch(line))]
    if is_notebook:
        dividers = [(number, title) for number, title in dividers if title.startswith("Cell ")]
    headings = [_Heading(number, 1, f"{title}: {''.join(lines[number : number + 1])}") for number, title in dividers]
    if not dividers or dividers[0][0] > 1:
        headings = sorted([*headings, *_markdown_headings(lines)])
    return _written(_sections(headings, len(lines)))


def of_pdf(text: str, bookmarks: list[tuple[int, int, str]]) -> str:
    """A bookmark is a page, a level and a title. It leads to a page only, so its range takes in whole pages."""
    lines = _lines(text)
    starts = {int(line.split()[2]): at for at, line in enumerate(lines, 1) if re.match(r"--- Page \d+ of", line)}
    headings = sorted(
        (_Heading(starts[page], level, title) for page, level, title in bookmarks if page in starts),
        key=lambda heading: heading.line,
    )
    if not headings:
        return of_document(text)
    firsts = sorted(starts.values())
    ends = dict(zip(firsts, [*(first - 1 for first in firsts[1:]), len(lines)], strict=True))
    # A section may end on the page where the next one starts.
    return _written(
        entry._replace(last=ends.get(entry.last + 1, entry.last)) for entry in _sections(headings, len(lines))
    )


def _lines(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n")


def _written(entries: Iterable[_Entry]) -> str:
    lines = []
    for first, last, depth, title in entries:
        title = " ".join(title.split())
        if len(title) > _TITLE_CHARACTERS:
            title = f"{title[:_TITLE_CHARACTERS]}…"
        lines.append(f"{' ' * depth}{first}-{last} {title}\n")
    return "".join(lines)


def _markdown_headings(lines: list[str]) -> list[_Heading]:
    headings, fence, paragraph = [], "", ""
    front_matter = lines.index("---", 1) + 1 if lines[0] == "---" and "---" in lines[1:] else 0
    for number, line in enumerate(lines[front_matter:], front_matter + 1):
        previous, paragraph = paragraph, ""
        if fence:
            if line.strip().startswith(fence) and not line.strip().strip(fence[0]):
                fence = ""
        elif found := _FENCE.match(line):
            fence = found[1]
        elif found := _HEADING.match(line):
            headings.append(_Heading(number, len(found[1]), line))
        elif previous and _UNDERLINE.fullmatch(line):
            headings.append(_Heading(number - 1, 1 if "=" in line else 2, previous))
        elif _PARAGRAPH.match(line):
            paragraph = line
    return headings


def _sections(headings: list[_Heading], total: int) -> list[_Entry]:
    """Each runs up to the next heading of its own level or a higher one."""
    entries: list[_Entry] = []
    unclosed: list[int] = []
    for index, heading in enumerate(headings):
        while unclosed and headings[unclosed[-1]].level >= heading.level:
            closed = unclosed.pop()
            entries[closed] = entries[closed]._replace(last=heading.line - 1)
        entries.append(_Entry(heading.line, total, len(unclosed), heading.title))
        unclosed.append(index)
    return entries


class _Definitions:
    def __init__(self, language: Language) -> None:
        self._containers, self._values = set(language.containers.split()), set(language.values.split())
        self._kinds = self._containers | set(language.leaves.split())

    def below(self, parent: "SgNode", depth: int, is_top: bool = False) -> Iterator[_Entry]:
        # A stack, since a long chain of operators or `else if` nests deeper than Python can recurse.
        waiting = [(child, is_top) for child in reversed(parent.named_children())]
        while waiting:
            node, is_top = waiting.pop()
            kind, (first, last) = node.kind(), _span(node)
            is_block = kind in ("call", "call_expression") and last > first and _TEST_BLOCK.match(node.text())
            is_value = is_top and kind in self._values and last > first and not self._only_wraps(node)
            if is_block or is_value or self._defines(node):
                outer = node.parent()
                whole = outer if outer and outer.kind() in _WRAPPERS else node
                yield _Entry(_span(whole)[0], last, depth, _title(node))
                if is_block or kind in self._containers or kind == "if_statement" or last - first > _LONG_LINES:
                    yield from self.below(node, depth + 1)
            else:
                waiting += [(child, is_top and kind in _WRAPPERS) for child in reversed(node.named_children())]

    def _defines(self, node: "SgNode") -> bool:
        kind = node.kind()
        if kind in _NAMED_VALUES:
            value = node.field("value") or node.field("right")
            return value is not None and value.kind() in _FUNCTION_VALUES
        # In C, `struct point` is the same kind of node where it is only used.
        return kind in self._kinds and not (kind.endswith("_specifier") and node.field("body") is None)

    def _only_wraps(self, statement: "SgNode") -> bool:
        """Whether it is a docstring, or holds something that is listed in its own right."""
        inner = statement.named_children()
        return bool(inner) and (
            inner[0].kind() == "string" or self._defines(inner[0]) or bool(_TEST_BLOCK.match(statement.text()))
        )


def _span(node: "SgNode") -> tuple[int, int]:
    place = node.range()
    # A node that takes in its last line break ends at the start of the next line.
    return place.start.line + 1, max(place.start.line + 1, place.end.line + (place.end.column > 0))


def _title(node: "SgNode") -> str:
    """The signature: what stands before the body, or else the first line."""
    text = node.text()
    body = (node.field("value") or node.field("right") or node).field("body")
    head = text[: text.rfind(body.text())] if body else text
    annotations = _ANNOTATIONS.match(head, 0, 2000)
    head = head[annotations.end() if annotations else 0 :]
    if not body:
        head = head.partition("\n")[0]
    # A comment at the start of a body may count as part of what stands before it.
    head = re.sub(r"\s(?:#|//) .*", "", head[:2000])
    if node.kind() == "type_definition" and (name := node.field("declarator")) and name.text() not in head:
        head = f"{head.rstrip(' {')} {name.text()}"
    return re.sub(r"(?<=\()\s+|,?\s+(?=\))", "", " ".join(head.split())).rstrip(" {:")
