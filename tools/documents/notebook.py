"""A Jupyter notebook as cells. The worker joins the parts for reading, and an edit finds its cell among them."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from tools.documents.wire import UnreadableError

_COLOURS = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_EMBEDDED = re.compile(r"(?<=;base64,)[A-Za-z0-9+/=]{200,}")
_TEXT_TYPES = ("text/plain", "text/markdown", "text/latex", "text/html")


class Part(NamedTuple):
    text: str
    # The index of the cell whose source this is. None for headings and outputs.
    cell: int | None = None


def parts_of(notebook: str) -> list[Part]:
    try:
        return [part for index, cell in enumerate(json.loads(notebook)["cells"]) for part in _cell(index, cell)]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise UnreadableError("it is not a valid notebook of format 4") from None


def _cell(index: int, cell: dict[str, Any]) -> Iterator[Part]:
    source = "".join(cell["source"])
    yield Part(f"--- Cell {index + 1} ({cell['cell_type']}) ---\n")
    yield Part(source, index)
    after = "" if source.endswith("\n") else "\n"
    after += "".join(f"[Attachment: {name}]\n" for name in cell.get("attachments") or ())
    if outputs := "".join(map(_output, cell.get("outputs") or ())):
        after += f"--- Output ---\n{outputs}"
    yield Part(after)


def _output(output: dict[str, Any]) -> str:
    if output.get("output_type") == "error":
        text = "\n".join(output.get("traceback") or [f"{output.get('ename')}: {output.get('evalue')}"])
    elif data := output.get("data"):
        # One result comes in several forms, of which the plainest will do.
        lines = [_EMBEDDED.sub("…", "".join(data[kind])).rstrip("\n") for kind in _TEXT_TYPES if kind in data][:1]
        lines += [f"[Picture: {kind}]" for kind in data if kind.startswith("image/")]
        text = "\n".join(lines) or f"[Data: {', '.join(data)}]"
    else:
        text = "".join(output.get("text", ""))
    # A progress bar redraws its line, and only the last drawing shows.
    lines = [line.rstrip("\r").rpartition("\r")[2] for line in _COLOURS.sub("", text).removesuffix("\n").split("\n")]
    return "\n".join(lines) + "\n" if text else ""
