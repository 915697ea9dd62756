"""edit_file: replace text that occurs once, or all of its occurrences, or set a workbook's cells.

Several edits land together or not at all.
"""

import json
from typing import Any

from pydantic import Field, field_validator
from pydantic.json_schema import SkipJsonSchema

from tools import aliases
from tools.base.errors import ToolError
from tools.base.result import Result
from tools.base.wording import counted
from tools.tool import DESTRUCTIVE, Arguments, Context, Tool
from tools.workspace.contents import documents, editing, notebooks
from tools.workspace.transaction import File, Transaction, transaction

MAX_EDITS = 1000
MAX_CELLS = 100_000

_FILES_NAMED = 20
_FAILURES_NAMED = 5


class Edit(Arguments):
    # Both are needed, but saying so in the schema would cost tokens in every request.
    old: str | None = None
    new: str | None = None
    path: str | None = None
    # Accepted, but left out of the schema for its cost. By default it is the call's own.
    replace_all: SkipJsonSchema[bool | None] = None


class EditFile(Arguments):
    path: str | None = None
    old: str | None = None
    new: str | None = None
    replace_all: bool = False
    edits: list[Edit] | None = Field(None, max_length=MAX_EDITS)
    cells: dict[str, Any] | None = Field(None, min_length=1, max_length=MAX_CELLS)
    encoding: str | None = None

    @field_validator("cells", mode="before")
    @classmethod
    def _from_json(cls, cells: object) -> object:
        """An object may come as JSON text, as it must from a shell."""
        return json.loads(cells) if isinstance(cells, str) else cells


def edit_file(arguments: EditFile, context: Context) -> Result:
    edits = _edits_of(arguments)
    for _, edit in edits:
        context.shell.refuse_new_blanks(edit.old or "", edit.new or "")
    with transaction(context.workspace, (path for path, _ in edits)) as change:
        made = _make(edits, change, arguments, context)
    if not any(file.is_changed for file in change.files):
        raise ToolError("The text would be the same afterwards, so nothing was changed.")
    lines = [_line_about(file, edits) for file, edits in list(made.items())[:_FILES_NAMED]]
    if len(made) > _FILES_NAMED:
        lines.append(f"And {counted(len(made) - _FILES_NAMED, 'more file')}.")
    return Result("\n".join(lines), undo_id=change.undo_id)


def preview(arguments: EditFile, context: Context) -> Result:
    edits = _edits_of(arguments)
    with transaction(context.workspace, (path for path, _ in edits), dry_run=True) as change:
        _make(edits, change, arguments, context)
    # Every file is named, since one answer approves them all.
    parts = [f"Edit {file.shown}" for file in change.files]
    for at, file in enumerate(change.files):
        old = file.old.data if file.old else b""
        parts[at] += f"\n{documents.diff(context.workspace.converter, file.shown, old, file.data)}"
    return Result("\n".join(parts))


def _edits_of(arguments: EditFile) -> list[tuple[str, Edit]]:
    """Each with its path. An edit that is given beside `edits` comes first."""
    if arguments.cells:
        if arguments.old or arguments.new or arguments.edits or not arguments.path:
            raise ToolError("edit_file takes cells with a path, and without old, new or edits.")
        return [(arguments.path, Edit())]
    edits = list(arguments.edits or ())
    if arguments.old or arguments.new or not edits:
        edits.insert(0, Edit.model_construct(old=arguments.old, new=arguments.new))
    for number, edit in enumerate(edits, 1):
        if edit.old is None or edit.new is None:
            missing, where = "old" if edit.old is None else "new", f" in edit {number}" if arguments.edits else ""
            raise ToolError(
                f"edit_file needs the argument {missing!r}{where}. Give old and new, or a list of them as edits."
            )
    if not arguments.path and not all(edit.path for edit in edits):
        raise ToolError(f"edit_file needs the argument 'path'{', or one in each edit' if arguments.edits else ''}.")
    return [(edit.path or arguments.path or "", edit) for edit in edits]


def _make(
    edits: list[tuple[str, Edit]], change: Transaction, arguments: EditFile, context: Context
) -> dict[File, list[editing.Edit]]:
    """In order, each on the text that those before it left. Every file's first failure is named, to save turns."""
    made: dict[File, list[editing.Edit]] = {}
    failures: dict[File, str] = {}
    for number, (path, edit) in enumerate(edits, 1):
        if (file := change[path]) in failures:
            continue
        everywhere = arguments.replace_all if edit.replace_all is None else edit.replace_all
        try:
            result = _make_one(file, edit, everywhere, arguments, context)
        except ToolError as error:
            if len(edits) == 1:
                raise
            failures[file] = f"Edit {number}: {error}"
            if len(failures) == _FAILURES_NAMED:
                break
        else:
            file.data = result.data
            made.setdefault(file, []).append(result._replace(data=b""))
    if failures:
        raise ToolError("\n".join([f"None of the {len(edits)} edits was made.", *failures.values()]))
    return made


def _make_one(file: File, edit: Edit, everywhere: bool, arguments: EditFile, context: Context) -> editing.Edit:
    old, new, converter = edit.old or "", edit.new or "", context.workspace.converter
    if not documents.is_office(file.shown, file.data):
        if arguments.cells:
            raise ToolError(f"{file.shown} is not an .xlsx or .xlsm workbook, so it has no cells. Use old and new.")
        return notebooks.replace(editing.require_text(file.shown, file.data, arguments.encoding), old, new, everywhere)
    if arguments.cells:
        return documents.edit(converter, file.shown, file.data, {"cells": arguments.cells})
    editing.require_change(old, new)
    return documents.edit(converter, file.shown, file.data, {"old": old, "new": new, "everywhere": everywhere})


def _line_about(file: File, edits: list[editing.Edit]) -> str:
    places = sum(edit.matches for edit in edits)
    line = min(edit.first_line for edit in edits)
    where = f"at line {line}" if places == 1 else f"in {places} places, from line {line}"
    where = where if line else f"in {counted(places, 'cell')}"
    remarks = "".join(dict.fromkeys(edit.remark for edit in edits))
    return f"Edited {file.shown} {where}.{remarks}{file.remark}"


TOOL = Tool(
    "edit_file",
    'Replace exact unique text, docx too. xlsx cells: {"Sheet!B2":5}',
    EditFile,
    edit_file,
    DESTRUCTIVE,
    preview,
    paths=("path", "edits.path"),
    brief=True,
    may_be_empty=("old", "new"),
    unlisted=("encoding",),
    aliases=aliases.EDIT,
)
