"""What a path leads to for reading: a file on disk, or a member of an archive, however it is packed."""

import contextlib
import io
import os
import re
from collections.abc import Iterator
from typing import BinaryIO, Literal, NamedTuple

from tools.base.errors import RefusedError, ToolError
from tools.base.limits import MIB
from tools.base.wording import counted, readable, readable_size
from tools.documents import wire
from tools.documents.converter import SECONDS, Content
from tools.documents.kinds import ARCHIVE_FORMATS, FORMATS_WITH_MEMBERS, UNREAD, Format, format_of
from tools.documents.wire import Member, Message, Request
from tools.workspace.contents import files
from tools.workspace.contents.pages import CHUNK_BYTES
from tools.workspace.paths.resolution import Location
from tools.workspace.workspace import Workspace

MAX_NESTING = 4
_SEPARATOR = re.compile(r"[/\\]" if os.sep == "\\" else "/")


class Source(NamedTuple):
    shown: str
    # Its real path. For a member, the archive's with the member's name after it.
    absolute: str
    file: BinaryIO
    size: int
    head: bytes
    format: Format | None
    # None for a member, and for text that was made from a file.
    info: os.stat_result | None = None
    notice: str = ""
    # How many archives it is inside.
    depth: int = 0

    def with_text(self, text: bytes, notice: str) -> "Source":
        """The same name for the UTF-8 text that it was converted to."""
        notice = f"{self.notice} {notice}".strip()
        return self._replace(file=io.BytesIO(text), size=len(text), head=text, format=None, info=None, notice=notice)


class Unpacked(NamedTuple):
    members: list[Member]
    denied: int
    notice: str
    is_partial: bool


@contextlib.contextmanager
def locate_outer(workspace: Workspace, path: str) -> Iterator[tuple[Location, str]]:
    """Where `path` leads on disk, and the rest of it if it goes on into a file."""
    is_found = False
    try:
        with workspace.locate(path) as location:
            is_found = True
            yield location, ""
        return
    except ToolError as error:
        if is_found or not isinstance(error.__cause__, NotADirectoryError):
            raise
        cuts = list(_SEPARATOR.finditer(path, 1))
        outer = next((at for at in cuts if _is_file(workspace, path[: at.start()])), None)
        # A grant may name only the member of an archive outside. Locating the archive then asks for all of it.
        whole = ((at, workspace.roots[0] / os.path.expanduser(path[: at.start()])) for at in cuts)
        outer = outer or next((at for at, prefix in whole if os.path.isfile(prefix)), None)
        if outer is None:
            raise
    with workspace.locate(path[: outer.start()]) as location:
        yield location, "/".join(step for step in _SEPARATOR.split(path[outer.end() :]) if step not in ("", "."))


def _is_file(workspace: Workspace, path: str) -> bool:
    # An absolute path starts with folders that are outside the workspace.
    with contextlib.suppress(ToolError), workspace.locate(path, ask=False) as location:
        return not location.is_folder
    return False


@contextlib.contextmanager
def open_source(location: Location) -> Iterator[Source]:
    file, info = files.open_file(location)
    with file:
        head = file.read(min(info.st_size, CHUNK_BYTES))
        yield Source(location.shown, location.absolute, file, info.st_size, head, format_of(location.name, head), info)


def convert(
    workspace: Workspace, source: Source, task: Literal["text", "outline"], seconds: float = SECONDS
) -> Message:
    if source.format in UNREAD:
        raise ToolError(f"Cannot read {source.shown}: {UNREAD[source.format]}.")
    parts, argument = [(source.file, source.size)], ""
    with contextlib.ExitStack() as stack:
        if source.format == "sqlite":
            argument = str(source.size)
            if source.info and os.path.lexists(log_path := f"{source.absolute}-wal"):
                log = stack.enter_context(open_source(stack.enter_context(workspace.locate(log_path))))
                parts.append((log.file, log.size))
        request = Request(task, source.format, argument)
        return workspace.converter.convert(request, Content(*parts), source.shown, seconds)


def descend(workspace: Workspace, source: Source, inner: str) -> Source:
    """The member that the path `inner` leads to. An archive, or a folder in one, comes as a list of its members."""
    while source.format in ARCHIVE_FORMATS or (inner and source.format in FORMATS_WITH_MEMBERS):
        if _is_denied(workspace, source, inner):
            raise _off_limits(f"{source.shown}/{readable(inner)}")
        unpacked = unpack(workspace, source, Request("extract", source.format, inner))
        member = next((one for one in unpacked.members if not one.name or f"{inner}/".startswith(f"{one.name}/")), None)
        if member is None:
            return _list_folder(source, inner, unpacked)
        source = open_member(source._replace(notice=unpacked.notice if unpacked.is_partial else ""), member)
        inner = inner[len(member.name) :].lstrip("/")
    if inner:
        raise ToolError(f"Cannot use {source.shown}/{readable(inner)}: {source.shown} is a file, not a folder.")
    return source


def unpack(workspace: Workspace, archive: Source, request: Request, seconds: float = SECONDS) -> Unpacked:
    if archive.depth >= MAX_NESTING:
        raise ToolError(
            f"{archive.shown} is an archive inside {MAX_NESTING} others, which is the limit. Use run_command."
        )
    reply = workspace.converter.convert(request, Content((archive.file, archive.size)), archive.shown, seconds)
    members = wire.unpack(reply.body)
    allowed = [member for member in members if not _is_denied(workspace, archive, member.name or _stem(archive))]
    return Unpacked(allowed, len(members) - len(allowed), reply.note, reply.label == wire.PARTIAL)


def open_member(archive: Source, member: Member) -> Source:
    if member.name:
        shown, absolute = f"{archive.shown}/{readable(member.name)}", os.path.join(archive.absolute, member.name)
    else:
        shown, absolute = archive.shown, os.path.join(os.path.dirname(archive.absolute), _stem(archive))
    if member.obstacle:
        raise ToolError(f"Cannot read {shown}: it is {readable(member.obstacle)}.")
    data, notice = member.data, archive.notice
    if len(data) < member.size:
        cause = "it is cut short or damaged"
        if len(data) == wire.UNPACKED_BYTES:
            cause = f"the limit is {wire.UNPACKED_BYTES // MIB} MiB"
        notice = f"{notice} Only its first {readable_size(len(data))} were unpacked: {cause}.".strip()
    head = data[:CHUNK_BYTES]
    form = format_of(os.path.basename(absolute), head)
    return Source(shown, absolute, io.BytesIO(data), len(data), head, form, None, notice, archive.depth + 1)


def listing(members: list[Member]) -> bytes:
    lines = (
        f"{readable(name)} {f'({readable(obstacle)})' if obstacle else readable_size(size)}\n"
        for name, size, obstacle, _ in members
    )
    return "".join(lines).encode()


def _list_folder(archive: Source, inner: str, unpacked: Unpacked) -> Source:
    shown = f"{archive.shown}/{readable(inner)}".removesuffix("/")
    if not unpacked.members and unpacked.denied:
        raise _off_limits(shown)
    if not unpacked.members and inner:
        raise ToolError(f"{shown} was not found. {unpacked.notice or f'Read {archive.shown} to see what it holds.'}")
    said = [f"An archive: {counted(len(unpacked.members), 'member')}. Read one as {archive.shown}/NAME."]
    if unpacked.denied:
        said.append(f"Left out: {unpacked.denied} in deny_paths.")
    return archive.with_text(listing(unpacked.members), " ".join([*said, unpacked.notice]))


def _stem(archive: Source) -> str:
    return os.path.splitext(os.path.basename(archive.absolute))[0]


def _is_denied(workspace: Workspace, archive: Source, name: str) -> bool:
    """An archive may have been made from any folder, so a rule counts wherever in the member's name it fits."""
    steps = name.split("/")
    if not any(map(workspace.protection.may_deny, (*steps, os.path.basename(archive.absolute)))):
        return False
    places = ["/".join(steps[start:]) for start in range(len(steps))]
    for folder in (archive.absolute, os.path.dirname(archive.absolute)):
        places += workspace.relative_paths(os.path.join(folder, name))
    return bool(name) and any(map(workspace.protection.denying_rule, places))


def _off_limits(shown: str) -> RefusedError:
    return RefusedError(
        f"{shown} is off limits: what it holds is in deny_paths. Ask the user for what you need from it."
    )
