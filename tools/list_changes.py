"""list_changes: what this agent has changed, for the model or on the user's screen."""

import time

import anyio.to_thread

from tools.base.errors import RefusedError, ToolError
from tools.base.grant_store import own_program, shell_word
from tools.base.limits import RESULT_BYTES
from tools.base.result import Result
from tools.base.wording import clipped, cut_at, is_within, readable
from tools.tool import READ_ONLY, Arguments, Context, Tool
from tools.workspace.changes.history.history import Change, History
from tools.workspace.workspace import Workspace

_LISTED = 20
_SUMMARISED_STEPS = 500
_ROOM = RESULT_BYTES - 500


class ListChanges(Arguments):
    id: str | None = None
    show: bool = False


async def list_changes(arguments: ListChanges, context: Context) -> Result:
    workspace = context.workspace
    if arguments.id:
        result = await anyio.to_thread.run_sync(_diff, workspace, arguments.id, abandon_on_cancel=True)
    else:
        result = await anyio.to_thread.run_sync(_recent, workspace, abandon_on_cancel=True)
    return result.with_notice(await _show(context)) if arguments.show else result


async def _show(context: Context) -> str:
    reason = "This server does not use the screen."
    if context.show_page:
        try:
            return await context.show_page()
        except ToolError as error:
            reason = str(error)
    command = f"{own_program()} review {shell_word(str(context.workspace.grants.store.folder))}"
    return f"The review page was not opened. {reason} The user can run `{command}` in their own terminal."


def _recent(workspace: Workspace) -> Result:
    history = workspace.changes.history
    changes = history.changes(agent=workspace.changes.agent, limit=_LISTED + 1)
    lines = [clipped(_line(history, change), _ROOM // _LISTED - 1) for change in changes[:_LISTED]]
    if not lines:
        return Result("This agent has no recorded changes.")
    return Result("\n".join(lines), f"These are the newest {_LISTED}." if len(changes) > _LISTED else "")


def _line(history: History, change: Change) -> str:
    from tools.workspace.snapshots.summary import summarise

    if (count := history.count(change)) > _SUMMARISED_STEPS:
        summary = f"changed {count:,} files and folders"
    else:
        summary = summarise(history.steps([change]), change.shown, contents=history.contents) or "changed nothing"
    remarks = {"undone": change.undone, "an undo": change.kind == "undo", "may include others' work": change.is_shared}
    remarks["partly undone"] = not change.undone and history.count(change, only_undone=True) > 0
    tags = "".join(f" ({remark})" for remark, holds in remarks.items() if holds)
    command = f"  $ {readable(cut_at(change.command, 60))}" if change.command else ""
    return f"{change.id} {time.strftime('%b %d %H:%M', time.localtime(change.time))}{tags} {summary}{command}"


def _diff(workspace: Workspace, change_id: str) -> Result:
    from tools.workspace.undo.diff import diff_of, files_of
    from tools.workspace.undo.selection import Selection, choose

    history = workspace.changes.history
    files = files_of(history, choose(history, Selection(change_id, workspace.changes.agent)))
    text, shown, is_cut = "", 0, False
    for file in files:
        if is_cut := is_cut or (room := _ROOM - len(text.encode(errors="replace"))) <= 0:
            break
        heading = f"{file.status} {file.shown}" + (f" from {file.shown_source}" if file.step.source else "")
        if file.is_folder or file.is_git:
            text += f"{heading}\n"
        elif not _may_read(workspace, file.path):
            text += f"{heading} (off limits)\n"
        else:
            diff = diff_of(history, file, room, converter=workspace.converter)
            text += f"{heading} ({diff.note})\n{diff.text}" if diff.note else f"{heading}\n{diff.text}"
            is_cut = diff.is_cut
        shown += 1
    is_cut = is_cut or len(text.encode(errors="replace")) > _ROOM
    notice = f"Cut in file {shown} of {len(files)}. With show=true the user sees the rest." if is_cut else ""
    return Result(clipped(text, _ROOM).rstrip("\n") or "No file differs.", notice, is_output=True)


def _may_read(workspace: Workspace, path: str) -> bool:
    """The agent's rights may have shrunk since the change."""
    try:
        workspace.judge(path, changing=False)
    except RefusedError:
        return False
    granted = workspace.granted.places(changing=False).values()
    return workspace.is_served(path) or any(is_within(path, place) for place in granted)


TOOL = Tool(
    "list_changes",
    "List your changes. id: diff. show: open for user",
    ListChanges,
    list_changes,
    READ_ONLY,
    logged=("id",),
)
