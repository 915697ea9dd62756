"""anydoc's document as text that keeps its headings, lists and tables. Runs in a worker.

anydoc's own Markdown puts emphasis marks and escapes among the words, where a search would trip over them.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby

from anydoc import Block, Document, Inline, List, Table

_BLANK_ROWS_SHOWN = 4
_ROMAN = {"m": 1000, "cm": 900, "d": 500, "cd": 400, "c": 100, "xc": 90, "l": 50, "xl": 40}
_ROMAN |= {"x": 10, "ix": 9, "v": 5, "iv": 4, "i": 1}
_LARGEST_ROMAN = 3999


def as_markup(document: Document) -> str:
    writer = _Writer()
    parts = [writer.blocks(document.blocks)]
    notes = sorted((writer.number(note.id), writer.blocks(note.blocks)) for note in document.notes)
    parts += [_hanging(f"[^{number}]: ", text) for number, text in notes if text]
    text = "\n\n".join(filter(None, parts))
    return text and f"{text}\n"


def table_cell(text: str) -> str:
    """One line, with nothing that could pass for the end of the cell."""
    return "<br>".join(filter(None, map(str.strip, text.replace("|", "\\|").splitlines())))


class _Writer:
    def __init__(self) -> None:
        self._notes: dict[str | None, int] = {}

    def number(self, note: str | None) -> int:
        return self._notes.setdefault(note, len(self._notes) + 1)

    def blocks(self, blocks: Iterable[Block], gap: str = "\n\n") -> str:
        return gap.join(filter(None, map(self._block, blocks)))

    def _block(self, block: Block) -> str:
        if (content := block.content) is not None:
            text = self._inlines(content).strip()
            return f"{'#' * level} {' '.join(text.splitlines())}" if text and (level := block.level) else text
        if table := block.table:
            return self._table(table)
        if items := block.list:
            return self._list(items)
        match block.kind:
            case "block_quote":
                return "\n".join(f"> {line}".rstrip() for line in self.blocks(block.blocks or ()).splitlines())
            case "code_block":
                return f"```\n{(block.text or '').rstrip()}\n```"
            case "math":
                return f"$${block.text}$$"
        return "---"

    def _inlines(self, inlines: list[Inline]) -> str:
        if len(inlines) == 1 and not _is_struck(inlines[0]):
            return self._inline(inlines[0])
        # Unlike bold, a line through the words changes what they say.
        texts = (("".join(map(self._inline, run)), struck) for struck, run in groupby(inlines, _is_struck))
        return "".join([f"~~{text}~~" if struck and text.strip() else text for text, struck in texts])

    def _inline(self, inline: Inline) -> str:
        match inline.kind:
            case "text":
                return (inline.text or "").replace("\xa0", " ")
            case "line_break":
                return "\n"
            case "link":
                text, target = self._inlines(inline.content or []), inline.target
                if not target or target.kind == "anchor" or target.value in (text, f"mailto:{text}", ""):
                    return text
                return f"[{text}]({target.value})"
            case "image":
                return f"[Picture: {alt}]" if (alt := " ".join((inline.alt or "").split())) else ""
            case "note_ref":
                return f"[^{self.number(inline.note_id)}]"
            case "math":
                return f"${inline.text}$"
            case "checkbox":
                return "[x] " if inline.checked else "[ ] "
        return ""

    def _list(self, items: List) -> str:
        return "\n".join(
            _hanging(f"{item.marker_label or _marker(items.marker, number)} ", self.blocks(item.blocks, "\n")).rstrip()
            for number, item in enumerate(items.items, items.start)
        )

    def _table(self, table: Table) -> str:
        rows = [
            [self.blocks(blocks, "\n") if (cell := slot.cell) and (blocks := cell.blocks) else "" for slot in slots]
            for slots in table.grid
        ]
        if table.kind == "layout" and sum(map(len, rows)) == 1:
            return "".join(map("".join, rows))
        while rows and not any(rows[-1]):
            rows.pop()
        width = max((number for row in rows for number, text in enumerate(row, 1) if text), default=0)
        return "\n".join(_lines(rows, width))


def _is_struck(inline: Inline) -> bool:
    return bool((style := inline.style) and style.strike)


def _lines(rows: list[list[str]], width: int) -> Iterator[str]:
    for filled, group in groupby(rows, any):
        run = list(group)
        if filled or len(run) <= _BLANK_ROWS_SHOWN:
            yield from (f"| {' | '.join(map(table_cell, row[:width]))} |" for row in run)
        else:
            yield f"({len(run):,} blank rows)"


def _marker(kind: str, number: int) -> str:
    """As Word shows it, since a text refers to its own clauses by these."""
    if kind == "bullet":
        return "-"
    if kind == "decimal" or not 0 < number <= _LARGEST_ROMAN:
        return f"{number}."
    letters = ""
    if kind.endswith("alpha"):
        rounds, letter = divmod(number - 1, 26)
        letters = chr(ord("a") + letter) * (rounds + 1)
    else:
        for numeral, value in _ROMAN.items():
            times, number = divmod(number, value)
            letters += numeral * times
    return f"{letters.upper() if kind.startswith('upper') else letters}."


def _hanging(label: str, text: str) -> str:
    return label + re.sub(r"\n(?=.)", "\n  ", text)
