"""Editing a notebook by the text that `read_file` shows. Only the `source` of the cells concerned is written anew."""

import bisect
import itertools
import json
import re
from collections.abc import Iterator

from tools.base.encoding import Encoding
from tools.base.errors import ToolError
from tools.documents.kinds import format_named
from tools.documents.notebook import Part, parts_of
from tools.documents.wire import UnreadableError
from tools.workspace.contents import editing
from tools.workspace.contents.editing import Edit, Text

_BETWEEN_VALUES = re.compile(r"[\s,:]*")
_CELL_HEADING = re.compile(r"^--- Cell \d+ \(\w+\) ---$", re.MULTILINE)
_DECODER = json.JSONDecoder()


def replace(file: Text, old: str, new: str, everywhere: bool) -> Edit:
    """As `editing.replace`, which does the work for other files, and for text from a notebook's raw JSON."""
    parts = _parts(file.text) if format_named(file.name) == "notebook" else None
    if parts is None:
        return editing.replace(file, old, new, everywhere)
    view = "".join(part.text for part in parts)
    if old and old != new and (places := _places(parts, view, old)):
        if len(places) > 1 and not everywhere:
            lines = ", ".join(str(view.count("\n", 0, place) + 1) for place in places[:10])
            raise ToolError(
                f"`old` occurs more than once in {file.name}, at lines {lines}. "
                "Add surrounding text to pick one, or set replace_all."
            )
        data = _with_sources(file, _new_sources(file.name, parts, places, old, new))
        return Edit(data, len(places), view.count("\n", 0, places[0]) + 1, "")
    if old not in view and old.replace("\r\n", "\n") not in file.text.replace("\r\n", "\n"):
        # This fails, and names the nearest text as the view has it.
        editing.replace(Text(file.name, view.encode(errors="replace"), Encoding(), view), old, new, everywhere)
    if old in view and old not in file.text:
        raise _not_source(file.name)
    edit = editing.replace(file, old, new, everywhere)
    if _parts(file.encoding.decode(edit.data)) is None:
        raise ToolError(f"This edit of the raw JSON would leave {file.name} no valid notebook, so nothing was changed.")
    return edit


def _parts(text: str) -> list[Part] | None:
    try:
        return parts_of(text)
    except UnreadableError:
        return None


def _starts(parts: list[Part]) -> list[int]:
    return [0, *itertools.accumulate(len(part.text) for part in parts)]


def _touched(starts: list[int], place: int, length: int) -> range:
    return range(bisect.bisect_right(starts, place) - 1, bisect.bisect_left(starts, place + length))


def _places(parts: list[Part], view: str, old: str) -> list[int]:
    """Where `old` stands in the view, leaving out matches that are all within a heading or an output."""
    starts = _starts(parts)
    return [
        found.start()
        for found in re.finditer(re.escape(old), view)
        if any(parts[index].cell is not None for index in _touched(starts, found.start(), len(old)))
    ]


def _new_sources(name: str, parts: list[Part], places: list[int], old: str, new: str) -> dict[int, str]:
    """`old` may run over headings and outputs, if `new` has the same ones. What lies between them is source."""
    if _CELL_HEADING.findall(old) != _CELL_HEADING.findall(new):
        raise _not_source(name)
    starts = _starts(parts)
    sources: dict[int, str] = {}
    for place in reversed(places):
        spans = [
            (parts[index], max(place - starts[index], 0), place + len(old) - starts[index])
            for index in _touched(starts, place, len(old))
        ]
        # The line break after a cell is the view's own, so `new` may drop it or go on after it.
        rest = new
        if spans[-1][0].cell is None and spans[-1][0].text[: spans[-1][2]] == "\n":
            spans, rest = spans[:-1], new.removesuffix("\n")
        for (part, start, end), is_last in zip(spans, [*[False] * (len(spans) - 1), True], strict=True):
            if part.cell is None:
                fixed = part.text[start:end]
                if not rest.startswith(fixed) or (is_last and rest != fixed):
                    raise _not_source(name)
                rest = rest[len(fixed) :]
                continue
            later = spans[[span[0] for span in spans].index(part) + 1 :]
            following = "".join(p.text[a:b] for p, a, b in itertools.takewhile(lambda s: s[0].cell is None, later))
            size = len(rest) if is_last else rest.find(following) if len(following) > 1 else -1
            if size < 0:
                raise _not_source(name)
            source = sources.get(part.cell, part.text)
            sources[part.cell], rest = source[:start] + rest[:size] + source[min(end, len(part.text)) :], rest[size:]
    return sources


def _not_source(name: str) -> ToolError:
    return ToolError(
        f"This edit would change the cell headings or outputs of {name}, so nothing was changed. "
        "To add, remove or retype a cell, read it with raw=true and edit the JSON."
    )


def _with_sources(file: Text, sources: dict[int, str]) -> bytes:
    text, pieces, done = file.text, [], 0
    cells = _member(text, text.index("{"), "cells")[0]
    for index, (cell, _) in enumerate(_values(text, cells)):
        if index in sources:
            start, end = _member(text, cell, "source")
            line = text[text.rfind("\n", 0, start) + 1 : start]
            indent = line[: len(line) - len(line.lstrip())]
            line_end = "\r\n" if "\r\n" in text[:start] else "\n"
            pieces += [text[done:start], _as_json(sources[index], text[start:end], indent, line_end, file)]
            done = end
    return file.encoding.bom + "".join([*pieces, text[done:]]).encode(file.encoding.codec, file.encoding.lossless)


def _as_json(source: str, before: str, indent: str, line_end: str, file: Text) -> str:
    """In the layout that the value had `before`, so that a diff shows only the lines that changed."""
    in_ascii = file.encoding.is_guess or (file.text.isascii() and "\\u" in before)
    if before.startswith('"'):
        return json.dumps(source, ensure_ascii=in_ascii)
    lines = [json.dumps(line, ensure_ascii=in_ascii) for line in re.findall(r"[^\n]*\n|[^\n]+", source)]
    if not lines or not ("\n" in before or (before == "[]" and indent)):
        return f"[{', '.join(lines)}]"
    lead = before[1 : before.index('"')] if '"' in before else f"{line_end}{indent} "
    return f"[{lead}{f',{lead}'.join(lines)}{line_end}{indent}]"


def _values(text: str, at: int) -> Iterator[tuple[int, int]]:
    """Where each item of the JSON array at `at` starts and ends. Of an object, its keys and values by turns."""
    end = at + 1
    while (gap := _BETWEEN_VALUES.match(text, end)) and text[gap.end()] not in "]}":
        end = _DECODER.raw_decode(text, gap.end())[1]
        yield gap.end(), end


def _member(text: str, at: int, name: str) -> tuple[int, int]:
    spans = list(_values(text, at))
    return {json.loads(text[a:b]): value for (a, b), value in zip(spans[::2], spans[1::2], strict=True)}[name]
