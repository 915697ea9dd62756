"""Editing and creating Word and Excel files. A confined worker does the work, and only bytes come back."""

import json
import os
from collections.abc import Mapping

from tools.base.errors import ToolError
from tools.documents.converter import Content, Converter, document_text
from tools.documents.kinds import kind_of
from tools.documents.wire import Request
from tools.workspace.contents.editing import Edit
from tools.workspace.contents.preview import whole_diff

# What each kind of new document is made from.
MADE_FROM = {".docx": "Markdown", ".xlsx": "CSV"}


def is_office(name: str, data: bytes) -> bool:
    return kind_of(name, data[:8192]) == "office"


def edit(converter: Converter, name: str, data: bytes, order: Mapping[str, object]) -> Edit:
    reply = converter.convert(Request("edit", "office", json.dumps(order)), Content.of(data), name)
    matches, first_line, remark = json.loads(reply.note)
    return Edit(reply.body, int(matches), int(first_line), str(remark))


def suffix_to_create(name: str) -> str | None:
    suffix = os.path.splitext(name)[1].lower()
    return suffix if suffix in MADE_FROM else None


def create(converter: Converter, name: str, suffix: str, text: str) -> tuple[bytes, str]:
    """The new file, and what to say about it."""
    try:
        content = Content.of(text.removeprefix("\ufeff").encode())
    except UnicodeEncodeError:
        raise ToolError(f"Cannot create {name}: the content holds half of a surrogate pair. Leave it out.") from None
    reply = converter.convert(Request("create", "office", suffix), content, name)
    return reply.body, f" It was made from the {MADE_FROM[suffix]}.{reply.note}"


def diff(converter: Converter, name: str, old: bytes, new: bytes) -> str:
    """The diff of two versions of a file. For a document it is of their text."""
    if not is_office(name, new):
        return whole_diff(old, new)
    texts = [document_text(converter, name, data) if data else "" for data in (old, new)]
    if texts[0] == texts[1]:
        return "[the text that it shows does not change]"
    return whole_diff(*((text or "").encode() for text in texts))
