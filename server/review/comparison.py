"""What happened to one file, in the form that suits it: lines, pictures, or a sentence."""

import base64
import stat
from typing import NamedTuple

from tools.base.encoding import is_binary
from tools.base.errors import ToolError
from tools.base.wording import readable_size
from tools.documents.converter import Content, Converter, document_text
from tools.documents.kinds import kind_of
from tools.documents.wire import Request
from tools.workspace.changes.history.contents import DamagedError
from tools.workspace.changes.history.history import History
from tools.workspace.contents.preview import compare
from tools.workspace.undo.diff import FileChange, content_of, without_comparing

_HEAD_BYTES = 8192


class Comparison(NamedTuple):
    # Whole sentences.
    notes: list[str]
    lines: list[str]
    # Each with its `label`, and its `url` if it could be drawn.
    images: list[dict[str, str]]

    def count_lines(self, sign: str) -> int:
        return sum(line[0] == sign for line in self.lines)


def compare_file(history: History, converter: Converter, file: FileChange, *, with_images: bool = True) -> Comparison:
    notes = _about_names_and_modes(file)
    if settled := without_comparing(file):
        notes += [f"No diff: {settled.note}."] if settled.note else []
        return Comparison(notes, [], [])
    try:
        old, new = (content_of(history, file, version) for version in (file.step.before, file.step.after))
    except DamagedError as error:
        return Comparison([*notes, f"No diff: {error}."], [], [])
    sides = {label: data for label, data in (("Before", old), ("After", new)) if data}
    kinds = {kind_of(file.path, data[:_HEAD_BYTES]) for data in sides.values()}
    if kinds == {"image"}:
        return Comparison(notes, [], [_image(converter, *side) for side in sides.items() if with_images])
    if kinds and kinds <= {"pdf", "office"}:
        before, after = (document_text(converter, file.path, data) if data else "" for data in (old, new))
        if before is not None and after is not None:
            lines = compare(before.encode(), after.encode()).lines
            about = "Only its text is compared, not its formatting or pictures." if lines else "No text differs."
            return Comparison([*notes, f"This is a document. {about}"], lines, [])
    if any(map(is_binary, sides.values())):
        sizes = " and ".join(f"{readable_size(len(data))} {label.lower()}" for label, data in sides.items())
        return Comparison([*notes, f"This is a binary file, of {sizes}."], [], [])
    lines, clauses = compare(old, new)
    notes += [f"{clause[0].upper()}{clause[1:]}." for clause in clauses]
    return Comparison(notes if sides else [*notes, "The file is empty."], lines, [])


def _about_names_and_modes(file: FileChange) -> list[str]:
    _, before, after, source = file.step
    if source:
        return [f"Renamed from {file.shown_source}."]
    if before and after and before.mode != after.mode:
        old, new = (f"{stat.S_IMODE(one.mode):o} ({stat.filemode(one.mode)})" for one in (before, after))
        return [f"The mode changes from {old} to {new}."]
    version = after or before
    return ["This is a symbolic link. Its line is where it leads."] if version and stat.S_ISLNK(version.mode) else []


def _image(converter: Converter, label: str, data: bytes) -> dict[str, str]:
    """The confined worker decodes it first, and turns formats that browsers lack into ones that they have."""
    try:
        reply = converter.convert(Request("image", "image"), Content.of(data), "the image")
    except ToolError as error:
        return {"label": f"{label}: {error}"}
    url = f"data:{reply.label};base64,{base64.b64encode(reply.body).decode()}"
    return {"label": f"{label}: {reply.note.partition(', sent as')[0]}, {readable_size(len(data))}", "url": url}
