"""The formats that the library anydoc reads for us: .doc, .ppt, RTF and EPUB.

Its own Markdown puts emphasis marks and escapes among the words, where a search would trip over them.
"""

import re
from collections.abc import Iterable

import anydoc
from anydoc import Block, Inline, List, Table

from tools.documents.wire import DAMAGED, ENCRYPTED, TOO_LARGE, UnreadableError
from tools.documents.worker.office import layout, rtf, runs, symbols
from tools.documents.worker.office.package import Package

_TOO_OLD = "it is damaged, or from Word 95 or earlier. Save it again as .docx"
_OLD_FORMAT = (
    "In this old format, {} are not marked, and symbols may be wrong: 10^6 reads as 106{}. It may also have {} "
    "that are left out. Save it as {} for those."
)
_NOTICES = {
    "doc": _OLD_FORMAT.format(
        "raised, lowered and hidden text and tracked changes",
        ", and a 100 that was changed to 900 may read as 100900",
        "text boxes, check boxes, drop-down choices, equations, phonetic guides, headers, footers or comments",
        ".docx",
    ),
    "ppt": _OLD_FORMAT.format(
        "slide breaks, hidden slides and raised or lowered text",
        "",
        "list numbers, dates that update, footers, text of slide masters, charts or comments",
        ".pptx",
    ),
}
_NUMERALS = {"lower_alpha": "a", "upper_alpha": "A", "lower_roman": "i", "upper_roman": "I"}
_SCRIPT = re.compile(rb"<(/?)su([pb])(?:\s[^<>]*)?(?<!/)>")


def read_legacy(data: bytes) -> tuple[str, list[str]]:
    # Left to guess, anydoc calls a locked file unsupported. Its Word reader says that it is encrypted.
    form = anydoc.format_from_bytes(data) or "doc"
    text, notices = _read(rtf.with_cues(data) if form == "rtf" else data, form)
    return text, [_NOTICES[form]] if form in _NOTICES else notices


def read_epub(package: Package) -> tuple[str, list[str]]:
    def with_cue(tag: re.Match[bytes]) -> bytes:
        cue = rtf.cue(0 if tag[1] else runs.RAISED if tag[2] == b"p" else runs.LOWERED)
        return tag[0] + cue.encode("ascii", "xmlcharrefreplace")

    if "META-INF/container.xml" not in package:
        raise UnreadableError(DAMAGED)
    pages = {name: package.read(name) for name in package.names() if name.endswith(("html", "htm"))}
    cued = {name: _SCRIPT.sub(with_cue, page) for name, page in pages.items() if _SCRIPT.search(page)}
    return _read(package.with_parts(cued) if cued else package.data, "epub")


def _read(data: bytes, form: anydoc.Format) -> tuple[str, list[str]]:
    try:
        document = anydoc.to_document(data, form)
    except anydoc.ResourceLimitError as error:
        raise UnreadableError(TOO_LARGE) from error
    except anydoc.EncryptedError as error:
        raise UnreadableError(ENCRYPTED) from error
    except anydoc.ConvertError as error:
        raise UnreadableError(_TOO_OLD if "FIB magic" in str(error) else DAMAGED) from error
    writer = _Writer()
    parts = [writer.blocks(document.blocks)]
    notes = sorted((writer.number(note.id), writer.blocks(note.blocks)) for note in document.notes)
    parts += [layout.hanging(f"[^{number}]: ", text) for number, text in notes if text]
    # Code and pictures' descriptions have no runs, so their cues are still there.
    return rtf.CUE.sub("", layout.stacked(parts)), [runs.TRACKED] if writer.has_changes else []


class _Writer:
    def __init__(self) -> None:
        self._notes: dict[str | None, int] = {}
        self._marks, self._font = 0, ""
        self.has_changes = False

    def number(self, note: str | None) -> int:
        return self._notes.setdefault(note, len(self._notes) + 1)

    def blocks(self, blocks: Iterable[Block], gap: str = "\n\n") -> str:
        return gap.join(filter(None, map(self._block, blocks)))

    def _block(self, block: Block) -> str:
        if (content := block.content) is not None:
            self._marks, self._font = 0, ""
            text = runs.joined(self._inlines(content, [])).strip()
            return layout.heading(level, text) if text and (level := block.level) else text
        if table := block.table:
            return self._table(table)
        if items := block.list:
            return self._list(items)
        match block.kind:
            case "block_quote":
                return layout.quoted(self.blocks(block.blocks or ()))
            case "code_block":
                return f"```\n{(block.text or '').rstrip()}\n```"
            case "math":
                return f"$${block.text}$$"
        return "---"

    def _inlines(self, inlines: list[Inline], line: list[runs.Run]) -> list[runs.Run]:
        # anydoc cuts a text at each escaped character, and so also within a cue.
        text, marks = "", 0
        for inline in inlines:
            is_text = inline.kind == "text"
            own = runs.STRUCK if is_text and (style := inline.style) and style.strike else 0
            if text and (own != marks or not is_text):
                self._add_text(text, marks, line)
                text = ""
            if is_text:
                text += inline.text or ""
                marks = own
            else:
                self._add_other(inline, line)
        if text:
            self._add_text(text, marks, line)
        return line

    def _add_other(self, inline: Inline, line: list[runs.Run]) -> None:
        match inline.kind:
            case "line_break":
                line.append(("\n", 0))
            case "link":
                start = len(line)
                self._inlines(inline.content or [], line)
                if (target := inline.target) and target.kind != "anchor":
                    runs.as_link(line, start, target.value)
            case "image":
                line.append((layout.picture(inline.alt), 0))
            case "note_ref":
                line.append((f"[^{self.number(inline.note_id)}]", 0))
            case "math":
                line.append((f"${inline.text}$", 0))
            case "checkbox":
                line.append((f"{runs.box(bool(inline.checked))} ", 0))

    def _add_text(self, text: str, marks: int, line: list[runs.Run]) -> None:
        at = 0
        while True:
            cue = rtf.CUE.search(text, at)
            words = text[at : cue.start()] if cue else text[at:]
            line.append((symbols.in_font(words, self._font) if self._font else words, marks | self._marks))
            if not cue:
                return
            at, self._marks, self._font = cue.end(), int(cue[1]), cue[2]
            self.has_changes |= self._marks >= runs.INSERTED

    def _list(self, items: List) -> str:
        def marker(number: int) -> str:
            return "-" if items.marker == "bullet" else f"{layout.numeral(_NUMERALS.get(items.marker, '1'), number)}."

        return "\n".join(
            layout.item(item.marker_label or marker(number), self.blocks(item.blocks, "\n")).rstrip()
            for number, item in enumerate(items.items, items.start)
        )

    def _table(self, table: Table) -> str:
        rows = [
            [self.blocks(blocks, "\n") if (cell := slot.cell) and (blocks := cell.blocks) else "" for slot in slots]
            for slots in table.grid
        ]
        return (
            "".join(map("".join, rows)) if table.kind == "layout" and sum(map(len, rows)) == 1 else layout.table(rows)
        )
