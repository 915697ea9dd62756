"""edit_file: replace text that occurs once, or all of its occurrences."""

from tools.base.errors import ToolError
from tools.base.result import Result
from tools.tool import DESTRUCTIVE, Arguments, Context, Tool
from tools.workspace.contents import editing, files
from tools.workspace.contents.files import LoadedFile
from tools.workspace.contents.preview import short_diff
from tools.workspace.contents.seen import version_of
from tools.workspace.paths.resolution import Location


class EditFile(Arguments):
    path: str
    old: str
    new: str
    replace_all: bool = False


def edit_file(arguments: EditFile, context: Context) -> Result:
    workspace = context.workspace
    with workspace.locate(arguments.path, "change") as location, workspace.changes.lock(location):
        old, edit = _prepare(arguments, location)
        stored = workspace.changes.store(location, old, edit.data)
        workspace.seen.edited(location, version_of(old.info, old.data), version_of(stored.info, edit.data))
    where = "at line" if edit.matches == 1 else f"in {edit.matches} places, from line"
    summary = f"Edited {location.shown} {where} {edit.first_line}.{edit.remark}{stored.remark}"
    return Result(summary, undo_id=stored.undo_id)


def preview(arguments: EditFile, context: Context) -> Result:
    with context.workspace.locate(arguments.path, "change") as location:
        old, edit = _prepare(arguments, location)
    return Result(f"Edit {location.shown}\n{short_diff(old.data, edit.data)}")


def _prepare(arguments: EditFile, location: Location) -> tuple[LoadedFile, editing.Edit]:
    old = files.load(location)
    if old is None:
        raise ToolError(f"{location.shown} was moved or deleted just now. Look for it with search_files.")
    file = editing.require_text(location.shown, old.data)
    return old, editing.replace(file, arguments.old, arguments.new, arguments.replace_all)


TOOL = Tool(
    "edit_file",
    "Replace exact text; old must occur once unless replace_all",
    EditFile,
    edit_file,
    DESTRUCTIVE,
    preview,
    paths=("path",),
    brief=True,
)
