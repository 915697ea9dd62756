"""read_file: a page of a text file, document or archive, its outline, or an image."""

import io
import os

from pydantic import Field

from tools import aliases
from tools.base.encoding import Encoding, encoding_of, is_binary
from tools.base.errors import ToolError
from tools.base.limits import MIB, READ_BYTES
from tools.base.result import Image, Result
from tools.base.wording import counted, readable_size
from tools.documents.converter import Content, TooSlowError
from tools.documents.kinds import TEXT_FORMATS
from tools.documents.languages import language_of
from tools.documents.wire import Request
from tools.tool import READ_ONLY, Arguments, Context, Tool
from tools.workspace import sources
from tools.workspace.contents.pages import Lines, Page
from tools.workspace.contents.seen import version_of
from tools.workspace.paths.resolution import Location
from tools.workspace.sources import Source
from tools.workspace.workspace import Workspace

_OUTLINED_BYTES = 8 * MIB
_NAME_THE_ENCODING = "If that is wrong, pass encoding=NAME (utf-8, cp1252, …) to read, edit, write or search it."


class ReadFile(Arguments):
    path: str
    offset: int = 1
    limit: int | None = Field(None, ge=0)
    outline: bool = False
    # The rest are not in the schema: a notice names each where it is of use.
    encoding: str | None = None
    raw: bool = False
    page: int | None = Field(None, ge=1)
    column: int = Field(1, ge=1)


def read_file(arguments: ReadFile, context: Context) -> Result:
    workspace = context.workspace
    with sources.locate_outer(workspace, arguments.path) as (location, inner), sources.open_source(location) as file:
        source = sources.descend(workspace, file, inner)
        if source.format == "image" or arguments.page:
            return _read_image(workspace, source, arguments.page)
        if source.format in TEXT_FORMATS and (arguments.raw or arguments.encoding):
            source = source._replace(format=None)
        if arguments.outline:
            return _read_outline(workspace, source, arguments)
        if source.format is None:
            return _read_text(workspace, location, source, arguments)
        return _read_document(workspace, location, source, arguments)


def _read_image(workspace: Workspace, source: Source, page: int | None) -> Result:
    if source.format not in ("image", "pdf", "notebook") or (source.format == "image" and (page or 1) > 1):
        raise ToolError(f"{source.shown} is not a PDF or a notebook, so it has no page to show. Use offset and limit.")
    request = Request("image", source.format, str(page or ""))
    reply = workspace.converter.convert(request, Content((source.file, source.size)), source.shown)
    return Result("", f"{source.shown}: {reply.note}", Image(reply.body, reply.label))


def _read_document(workspace: Workspace, location: Location, source: Source, arguments: ReadFile) -> Result:
    is_text = source.format in TEXT_FORMATS
    try:
        reply = sources.convert(workspace, source, "text")
    except ToolError as error:
        if not is_text or isinstance(error, TooSlowError):
            raise
        return _read_text(workspace, location, source._replace(notice=f"{error} This is its raw text."), arguments)
    notice = f"{reply.note} raw=true gives the file's own text." if is_text else reply.note
    if is_text and source.info:
        # What was shown is not all that the file holds, so it must not be written back in the file's place.
        workspace.seen.read(location, version_of(source.info, source.head), 1, 0, at_end=False)
    return _read_converted(source.with_text(reply.body, notice.strip()), arguments, has_outline=True)


def _read_outline(workspace: Workspace, source: Source, arguments: ReadFile) -> Result:
    name = os.path.basename(source.absolute)
    if source.format:
        reply = sources.convert(workspace, source, "outline")
    elif not language_of(name):
        raise ToolError(f"{source.shown} is not of a kind that has an outline. Read it, or use search_files.")
    elif source.size > _OUTLINED_BYTES:
        raise ToolError(f"{source.shown} is over the limit of {_OUTLINED_BYTES // MIB} MiB for an outline.")
    else:
        source.file.seek(0)
        data = source.file.read(source.size)
        text = encoding_of(data, named=arguments.encoding).decode(data).encode()
        content = Content((io.BytesIO(text), len(text)))
        reply = workspace.converter.convert(Request("outline", None, name), content, source.shown)
    notice = "" if reply.body else f"{source.shown} has no definitions or headings. Read it without outline."
    return _read_converted(source.with_text(reply.body, notice), arguments, has_outline=False)


def _read_converted(source: Source, arguments: ReadFile, *, has_outline: bool) -> Result:
    if not source.size:
        return Result("", source.notice or f"{source.shown} has no text.")
    first, page = _page_at(Lines(source.file, source.size, source.head, Encoding()), source, arguments)
    return Result(page.text, _notice(source, page, first, arguments, has_outline))


def _read_text(workspace: Workspace, location: Location, source: Source, arguments: ReadFile) -> Result:
    head, info = source.head, source.info
    encoding = encoding_of(head, whole=len(head) >= source.size, named=arguments.encoding)
    if not arguments.encoding and is_binary(head, encoding):
        if info:
            workspace.seen.read(location, version_of(info, head), 1, 0, at_end=False)
        sign = "NUL" if b"\0" in head else "control"
        said = f"{source.shown} is a binary file of {source.size} bytes: it holds {sign} bytes. {source.notice}"
        return Result("", said.strip())
    lines = Lines(source.file, source.size, head, encoding)
    if info and not encoding.is_named:
        lines.remember_in(workspace.line_indexes, info)
    first, page = _page_at(lines, source, arguments)
    if info:
        intact = not (page.cut_after or page.undecoded or arguments.column > 1)
        workspace.seen.read(
            location, version_of(info, head), first, page.lines if intact else 0, page.at_end and intact
        )
    has_outline = not page.at_end and source.size <= _OUTLINED_BYTES and language_of(source.absolute) is not None
    return Result(page.text, _notice(source, page, first, arguments, has_outline))


def _page_at(lines: Lines, source: Source, arguments: ReadFile) -> tuple[int, Page]:
    first, skip = arguments.offset or 1, arguments.column - 1
    start = lines.start_of(first)
    if start is None:
        raise ToolError(
            f"{source.shown} has {counted(lines.count(), 'line')}, so offset {first} is past its end. "
            "A negative offset counts from the end."
        )
    first = 1 if start == 0 else first

    def next_line() -> int | None:
        return None if first == -1 else lines.start_of(first + 1)

    if skip and start + skip >= (next_line() or source.size):
        raise ToolError(f"Line {first} of {source.shown} ends before column {arguments.column}. Leave column out.")
    page = lines.page(start, arguments.limit, skip)
    if page.cut_after:
        page = page._replace(at_end=next_line() is None)
    if first < 0 and (page.cut_after or not page.at_end):
        # The next offset must still be right when a log has grown.
        first += lines.count() + 1
    return first, page


def _notice(source: Source, page: Page, first: int, arguments: ReadFile, has_outline: bool) -> str:
    said = [source.notice] if source.notice else []
    if not page.text:
        said.append("The file is empty.")
    if page.cut_after:
        column = arguments.column + page.cut_after
        said.append(f"Line {first} was cut at {READ_BYTES // 1000} KB. Continue with offset={first}, column={column}.")
        if not page.at_end:
            said.append(f"The next line is at offset={first + 1}.")
    elif not page.at_end:
        last = first + page.lines - 1
        of_lines = f"{page.total} lines" if page.total else readable_size(source.size)
        said.append(f"Lines {first} to {last} of {of_lines}. Continue with offset={last + 1}.")
        if has_outline and first == 1 and page.lines != arguments.limit:
            said.append("outline=true lists its parts with their lines.")
    if page.encoding.is_guess:
        said.append(f"Not UTF-8: the encoding was guessed to be {page.encoding.codec}.")
    if page.undecoded:
        said.append(f"Some bytes did not decode as {page.encoding.codec} and show as \ufffd; edit_file keeps them.")
    if page.encoding.is_guess or (page.undecoded and not page.encoding.is_named):
        said.append(_NAME_THE_ENCODING)
    return " ".join(said)


TOOL = Tool(
    "read_file",
    "Read text, document, archive or image. offset: first line, negative from end; limit: lines; "
    "outline: definitions only",
    ReadFile,
    read_file,
    READ_ONLY,
    paths=("path",),
    brief=True,
    verbatim=True,
    aliases=aliases.READ,
    unlisted=("encoding", "raw", "page", "column"),
)
