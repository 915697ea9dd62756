"""write_file: create, replace or add to a text file, or create a Word or Excel file."""

import json
import os
from typing import Any

from tools import aliases
from tools.base.encoding import Encoding, codec_named, decode, line_end_of, with_line_end
from tools.base.errors import ToolError
from tools.base.result import Result
from tools.base.wording import readable_size
from tools.documents.kinds import is_named_like_media
from tools.tool import DESTRUCTIVE, Arguments, Context, Tool
from tools.workspace.changes import writes
from tools.workspace.changes.history.versions import version_of as version_of_file
from tools.workspace.contents import documents, files
from tools.workspace.contents.editing import as_text, refuse_media, require_text
from tools.workspace.contents.files import LoadedFile
from tools.workspace.contents.preview import whole_diff
from tools.workspace.contents.seen import version_of
from tools.workspace.paths.resolution import Location
from tools.workspace.workspace import Workspace


class WriteFile(Arguments):
    path: str
    content: str | dict[str, Any] | list[Any]
    append: bool = False
    encoding: str | None = None


def write_file(arguments: WriteFile, context: Context) -> Result:
    workspace = context.workspace
    if _adds_to_secrets(arguments, workspace):
        return _append_unread(arguments, context)
    with workspace.locate(arguments.path, "create") as location, workspace.changes.lock(location):
        old = files.load(location)
        context.shell.refuse_new_blanks(old.data if old and not arguments.append else b"", str(arguments.content))
        data, remarks = _compose(arguments, context, location, old)
        if old and not arguments.append:
            workspace.seen.check_overwrite(location, version_of(old.info, old.data))
        stored = workspace.changes.store(location, old, data, in_place=arguments.append)
        if old and arguments.append:
            # Another writer's lines, added meanwhile, have not been seen.
            after = version_of(stored.info, data) if stored.info.st_size == len(data) else None
            workspace.seen.edited(location, version_of(old.info, old.data), after)
        else:
            workspace.seen.wrote(location, version_of(stored.info, data))
    done = "Created" if not old else "Appended to" if arguments.append else "Replaced"
    summary = f"{done} {location.shown} ({readable_size(len(data))}).{remarks}{stored.remark}"
    return Result(summary, undo_id=stored.undo_id)


def _adds_to_secrets(arguments: WriteFile, workspace: Workspace) -> bool:
    if not arguments.append:
        return False
    with workspace.locate(arguments.path, "append") as location:
        return not location.is_folder and workspace.is_secret_env_file(location.absolute)


def _append_unread(arguments: WriteFile, context: Context) -> Result:
    """Nothing of the file may reach the result or the history, so this change has no undo."""
    workspace, content = context.workspace, str(arguments.content)
    context.shell.refuse_new_blanks("", content)
    with workspace.locate(arguments.path, "append") as location, workspace.changes.lock(location):
        workspace.require_grant_to_append(location, content)
        if not (old := files.load(location)):
            raise ToolError(f"{location.shown} was moved or deleted just now. Try again.")
        # The agent cannot see whether the last line has its end.
        if decode(old.data)[-1:] not in "\r\n":
            arguments = arguments.model_copy(update={"content": f"\n{content}"})
        writes.change_end(location, version_of_file(old.info), _compose(arguments, context, location, old)[0])
    return Result(f"Appended to {location.shown}. The history holds no denied file, so this cannot be undone.")


def preview(arguments: WriteFile, context: Context) -> Result:
    if _adds_to_secrets(arguments, context.workspace):
        return Result(f"Append to {arguments.path}\n{whole_diff(b'', str(arguments.content).encode(errors='replace'))}")
    with context.workspace.locate(arguments.path, "create") as location:
        old = files.load(location)
        data, _ = _compose(arguments, context, location, old)
    action = "Create" if not old else "Append to" if arguments.append else "Replace"
    diff = documents.diff(context.workspace.converter, location.shown, old.data if old else b"", data)
    return Result(f"{action} {location.shown}\n{diff}")


def _compose(arguments: WriteFile, context: Context, location: Location, old: LoadedFile | None) -> tuple[bytes, str]:
    """The file's new bytes, in its own encoding and line ends, and what to say about them."""
    if arguments.path.endswith(("/", os.sep)):
        raise ToolError(f"{location.shown}/ names a folder. Write a file in it, and the folder is made too.")
    content, remarks = arguments.content, ""
    suffix = documents.suffix_to_create(location.name)
    if suffix and old and documents.is_office(location.name, old.data):
        raise ToolError(
            f"{location.shown} exists, and writing text over it would destroy its formatting and all else in it. "
            "Change it with edit_file, or write under another name."
        )
    if suffix and not (old and old.data):
        if not isinstance(content, str):
            raise ToolError(f"Give the content of {location.shown} as {documents.MADE_FROM[suffix]} text.")
        return documents.create(context.workspace.converter, location.shown, suffix, content)
    if not isinstance(content, str):
        try:
            content = json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n"
        except ValueError:
            raise ToolError("The content is an object with a number too large for JSON. Send it as text.") from None
        remarks = " The content came as an object and was written as JSON."
    if not (old and old.data) and is_named_like_media(location.name):
        raise refuse_media(location.shown)
    named = arguments.encoding
    file = (require_text if arguments.append else as_text)(location.shown, old.data, named) if old else None
    if file is None:
        return Encoding(codec_named(named or "utf-8"), is_named=True).encode(content, location.shown), remarks
    line_end = line_end_of(file.text)
    if line_end != "\n" and "\n" in content and "\r" not in content:
        content = with_line_end(content, line_end)
        remarks += " Its line ends stay " + ("CRLF." if line_end == "\r\n" else "CR.")
    if file.encoding.bom:
        content = content.removeprefix("\ufeff")
    start = file.data if arguments.append else file.encoding.bom
    return start + file.encode(content), remarks + file.remark_on(content)


TOOL = Tool(
    "write_file",
    "Write text, Markdown to docx, CSV to xlsx; makes folders",
    WriteFile,
    write_file,
    DESTRUCTIVE,
    preview,
    paths=("path",),
    brief=True,
    unlisted=("encoding",),
    aliases=aliases.WRITE,
)
