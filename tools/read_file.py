"""read_file: a page of a text file or document, or an image."""

import io
from typing import BinaryIO

from pydantic import Field

from tools.base.encoding import Encoding, encoding_of, is_binary
from tools.base.errors import ToolError
from tools.base.limits import READ_BYTES
from tools.base.result import Result
from tools.base.wording import counted, readable_size
from tools.documents.kinds import MediaKind, kind_of
from tools.tool import READ_ONLY, Arguments, Context, Tool
from tools.workspace.contents import files
from tools.workspace.contents.pages import CHUNK_BYTES, Lines, Page
from tools.workspace.contents.seen import version_of
from tools.workspace.paths.resolution import Location
from tools.workspace.workspace import Workspace


class ReadFile(Arguments):
    path: str
    offset: int = 1
    limit: int | None = Field(None, ge=0)


def read_file(arguments: ReadFile, context: Context) -> Result:
    workspace = context.workspace
    with workspace.locate(arguments.path) as location:
        file, info = files.open_file(location)
        with file:
            head = file.read(min(info.st_size, CHUNK_BYTES))
            if kind := kind_of(location.name, head):
                return _read_media(workspace, location, file, info.st_size, kind, arguments)
            encoding = encoding_of(head, whole=len(head) >= info.st_size)
            version = version_of(info, head)
            if is_binary(head, encoding):
                workspace.seen.read(location, version, 1, 0, at_end=False)
                sign = "NUL" if b"\0" in head else "control"
                return Result("", f"{location.shown} is a binary file of {info.st_size} bytes: it holds {sign} bytes.")
            lines = Lines(file, info.st_size, head, encoding)
            lines.remember_in(workspace.line_indexes, (info.st_dev, info.st_ino), version)
            first, page = _page_at(lines, location, arguments)
    intact = not (page.line_cut or page.undecoded)
    workspace.seen.read(location, version, first, page.lines if intact else 0, page.at_end and intact)
    return Result(page.text, _notice(page, first, info.st_size))


def _read_media(
    workspace: Workspace, location: Location, file: BinaryIO, size: int, kind: MediaKind, arguments: ReadFile
) -> Result:
    files.require_loadable(location, size)
    file.seek(0)
    if kind == "image":
        image, description = workspace.converter.image(file.read(size), location.shown)
        return Result("", description, image)
    converted = workspace.converter.text(file.read(size), location.shown, kind)
    data = converted.text.encode(errors="replace")
    if not data:
        return Result("", converted.notice or f"{location.shown} has no text.")
    first, page = _page_at(Lines(io.BytesIO(data), len(data), data, Encoding()), location, arguments)
    return Result(page.text, f"{converted.notice} {_notice(page, first, len(data))}".strip())


def _page_at(lines: Lines, location: Location, arguments: ReadFile) -> tuple[int, Page]:
    first = arguments.offset or 1
    start = lines.start_of(first)
    if start is None:
        raise ToolError(
            f"{location.shown} has {counted(lines.count(), 'line')}, so offset {first} is past its end. "
            "A negative offset counts from the end."
        )
    first = 1 if start == 0 else first
    page = lines.page(start, arguments.limit)
    if page.line_cut:
        page = page._replace(at_end=first == -1 or lines.start_of(first + 1) is None)
    if first < 0 and not page.at_end:
        # The next offset must still be right when a log has grown.
        first += lines.count() + 1
    return first, page


def _notice(page: Page, first: int, size: int) -> str:
    said = []
    if not page.text:
        said.append("The file is empty.")
    if page.line_cut:
        said.append(f"Line {first} was cut at {READ_BYTES // 1000} KB; run_command can show the rest of it.")
    if not page.at_end:
        last = first + page.lines - 1
        of_lines = f"{page.total} lines" if page.total else readable_size(size)
        said.append(f"Lines {first} to {last} of {of_lines}. Continue with offset={last + 1}.")
    if page.encoding.is_guess:
        said.append(f"Not UTF-8: the encoding was guessed to be {page.encoding.codec}.")
    if page.undecoded:
        said.append(f"Some bytes did not decode as {page.encoding.codec} and show as \ufffd; edit_file keeps them.")
    return " ".join(said)


TOOL = Tool(
    "read_file",
    "Read text, PDF, Office or image. offset: first line, negative from the end; limit: lines",
    ReadFile,
    read_file,
    READ_ONLY,
    paths=("path",),
    brief=True,
    verbatim=True,
)
