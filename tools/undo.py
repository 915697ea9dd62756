"""undo: take back one of this agent's changes, by a file tool or a command."""

import functools
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from pydantic import Field

from tools.base.errors import RefusedError
from tools.base.grant_store import own_program
from tools.base.result import Result
from tools.base.wording import counted, is_within
from tools.move_file import check_move
from tools.tool import DESTRUCTIVE, Arguments, Context, Tool
from tools.workspace.changes import repositories
from tools.workspace.changes.history.versions import BY_COMMAND, Step
from tools.workspace.workspace import Workspace

if TYPE_CHECKING:
    from tools.workspace.undo.undo import Undone

# Each takes two conversions, and a command may have changed thousands.
_DOCUMENTS_SHOWN = 10


class Undo(Arguments):
    id: str | None = None
    paths: list[str] = Field(default_factory=list)
    rest: bool = False
    force: bool = False
    # One more path. Its default names no file, and makes this call wait for all the changes sent before it.
    path: str = "."


def undo(arguments: Undo, context: Context) -> Result:
    undone = _undo(arguments, context.workspace, dry_run=False)
    ids = " ".join(change.id for change in undone.changes)
    notices = [f"To redo it, undo id={undone.undo_id}."] if undone.undo_id and undone.path else []
    if undone.needs_paths:
        notices.append(
            f"To take back what the command itself did, name those files: undo id={ids} paths=[…]. "
            "A folder stands for all that is in it."
        )
    if undone.configs:
        notices.append(f"Only the user can restore hooks and configs: {own_program()} undo DIR {ids} --configs")
    return Result(undone.summary, " ".join(notices), undo_id=undone.undo_id)


def preview(arguments: Undo, context: Context) -> Result:
    """A document cannot be merged, so the whole of it goes back. The user is shown what that does to its text."""
    from tools.workspace.undo.diff import FileChange, diff_of

    workspace = context.workspace
    undone = _undo(arguments, workspace, dry_run=True)
    files = (FileChange(undone.changes[-1].roots[0], step) for step in undone.steps)
    documents = [file for file in files if file.is_document and file.status == "modified"]
    parts = [undone.summary]
    for file in documents[:_DOCUMENTS_SHOWN]:
        diff = diff_of(workspace.changes.history, file, converter=workspace.converter)
        parts.append(f"Restore {file.shown} ({diff.note or 'its permissions'})\n{diff.text}".removesuffix("\n"))
    if len(documents) > _DOCUMENTS_SHOWN:
        parts.append(f"Not shown: the text of {counted(len(documents) - _DOCUMENTS_SHOWN, 'more document')}.")
    return Result("\n".join(parts))


def _undo(arguments: Undo, workspace: Workspace, *, dry_run: bool) -> "Undone":
    from tools.workspace.undo import undo as undoing
    from tools.workspace.undo.selection import Selection

    # Models fill optional arguments with "", which must not name the whole workspace.
    paths = [path for path in arguments.paths if path] + ([] if arguments.path == "." else [arguments.path])
    changes = workspace.changes
    try:
        return undoing.undo(
            changes.history,
            Selection(arguments.id, changes.agent, only_last=True, paths=paths),
            agent=changes.agent,
            rest=arguments.rest,
            overwrite=arguments.force and not arguments.rest,
            dry_run=dry_run,
            limits=undoing.Limits(functools.partial(_check, workspace), workspace.pinned_paths()),
        )
    except undoing.ConflictError as conflict:
        raise conflict.with_advice("pass force=true", "pass rest=true") from None


def _check(workspace: Workspace, steps: Sequence[Step]) -> None:
    """The agent's rights may have shrunk since the change, and a moved folder may have gained files."""
    from tools.shell.recorder import recorded_roots

    # Commands may write to a linked worktree's repository, and the plan judges the hooks and configs that they wrote.
    outside = recorded_roots(workspace.roots)[len(workspace.roots) :]
    steps = [step for step in steps if not any(_is_gits_work(step, repository) for repository in outside)]
    granted = list(workspace.granted.places(changing=True).values())
    for step in steps:
        # A write to a granted place also makes the folders on the way there.
        if step.after and step.after.is_folder and not step.source and any(is_within(to, step.path) for to in granted):
            continue
        for path in filter(None, (step.path, step.source)):
            is_granted = any(is_within(path, place) for place in granted) and not workspace.granted.is_closed(
                path, True
            )
            if not (workspace.is_served(path) or is_granted):
                raise RefusedError("That change is not all within this agent's workspace. The user can undo it.")
    # A clone comes back whole, with its config.
    clones = [os.path.dirname(step.path) for step in steps if not step.after and os.path.basename(step.path) == ".git"]
    for step in steps:
        if step.source:
            with (
                workspace.locate(step.path, "create", follow=False) as source,
                workspace.locate(step.source, "create", follow=False) as target,
            ):
                check_move(workspace, source, target)
        elif _needs_grant(workspace, step) and not any(is_within(step.path, top) for top in clones):
            workspace.judge(step.path, changing=True)


def _is_gits_work(step: Step, repository: str) -> bool:
    paths = [path for path in (step.path, step.source) if path]
    is_by_command = any(version and version.flags & BY_COMMAND for version in (step.before, step.after))
    return all(is_within(path, repository) and (is_by_command or not repositories.is_setting(path)) for path in paths)


def _needs_grant(workspace: Workspace, step: Step) -> bool:
    """Whether it puts back a config that a file tool may have written. The plan judges what commands wrote."""
    from tools.workspace.undo.configs import differ_plainly

    path, before, after, _ = step
    if not (before and before.is_file):
        return False
    if any(version and version.flags & BY_COMMAND for version in (before, after)):
        return False
    if not any(map(workspace.protection.is_executable_config, workspace.relative_paths(path))):
        return False
    roots = [str(root) for root in workspace.roots]
    return not differ_plainly(workspace.changes.history, roots, path, after, before)


TOOL = Tool(
    "undo",
    "Undo last edit or command",
    Undo,
    undo,
    DESTRUCTIVE,
    preview,
    paths=("paths", "path"),
    logged=("id",),
    unlisted=("rest", "force", "path"),
    adapt=lambda tool, setup: replace(tool, acts_as=lambda arguments: setup.confirmed_changes),
)
