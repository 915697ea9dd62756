"""A Jupyter notebook as cells. The worker joins the parts for reading, and an edit finds its cell among them."""

import base64
import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from tools.documents.wire import UnreadableError

_COLOURS = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_EMBEDDED = re.compile(r"(?<=;base64,)[A-Za-z0-9+/=]{200,}")
_PICTURE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_TEXT_TYPES = ("text/plain", "text/markdown", "text/latex", "text/html")


class Part(NamedTuple):
    text: str
    # The index of the cell whose source this is. None for headings and outputs.
    cell: int | None = None


def parts_of(notebook: str) -> list[Part]:
    return _read(notebook)[0]


def text_of(notebook: str) -> tuple[str, list[str]]:
    """With its notices."""
    parts, pictures = _read(notebook)
    notices = ["Pass page=N to see the picture that is marked so."] if pictures else []
    return "".join(part.text for part in parts), notices


def picture(notebook: str, number: int) -> bytes:
    pictures = _read(notebook)[1]
    if number > len(pictures):
        raise UnreadableError(f"it has no picture {number}: it has {len(pictures) or 'none'}")
    return base64.b64decode(pictures[number - 1])


def _read(notebook: str) -> tuple[list[Part], list[str]]:
    """The parts, and the pictures that can be shown, in base64."""
    pictures: list[str] = []
    try:
        cells = enumerate(json.loads(notebook)["cells"])
        return [part for index, cell in cells for part in _cell(index, cell, pictures)], pictures
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise UnreadableError("it is not a valid notebook of format 4") from None


def _cell(index: int, cell: dict[str, Any], pictures: list[str]) -> Iterator[Part]:
    source = "".join(cell["source"])
    yield Part(f"--- Cell {index + 1} ({cell['cell_type']}) ---\n")
    yield Part(source, index)
    after = "" if source.endswith("\n") else "\n"
    for name, forms in (cell.get("attachments") or {}).items():
        after += f"[Attachment: {name}]{''.join(_page(kind, forms[kind], pictures) for kind in forms)}\n"
    if outputs := "".join(_output(output, pictures) for output in cell.get("outputs") or ()):
        after += f"--- Output ---\n{outputs}"
    yield Part(after)


def _page(kind: str, content: str | list[str], pictures: list[str]) -> str:
    """Adds a picture to the list if it can be shown, and says how to ask for it."""
    if kind not in _PICTURE_TYPES:
        return ""
    pictures.append("".join(content))
    return f" (page={len(pictures)})"


def _output(output: dict[str, Any], pictures: list[str]) -> str:
    if output.get("output_type") == "error":
        text = "\n".join(output.get("traceback") or [f"{output.get('ename')}: {output.get('evalue')}"])
    elif data := output.get("data"):
        # One result comes in several forms, of which the plainest will do.
        lines = [_EMBEDDED.sub("…", "".join(data[kind])).rstrip("\n") for kind in _TEXT_TYPES if kind in data][:1]
        lines += [f"[Picture: {kind}]{_page(kind, data[kind], pictures)}" for kind in data if kind.startswith("image/")]
        text = "\n".join(lines) or f"[Data: {', '.join(data)}]"
    else:
        text = "".join(output.get("text", ""))
    # A progress bar redraws its line, and only the last drawing shows.
    lines = [line.rstrip("\r").rpartition("\r")[2] for line in _COLOURS.sub("", text).removesuffix("\n").split("\n")]
    return "\n".join(lines) + "\n" if text else ""
