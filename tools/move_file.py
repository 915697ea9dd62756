"""move_file: rename a file or folder."""

import os
import stat
import time

from tools import aliases
from tools.base.errors import RefusedError, ToolError
from tools.base.protection import CLIENT_FOLDERS, fold
from tools.base.result import Result
from tools.base.wording import is_within
from tools.tool import Arguments, Context, Hints, Tool
from tools.workspace.paths.resolution import Location
from tools.workspace.tree.tree import Tree
from tools.workspace.workspace import Workspace

_CHECK_SECONDS = 20


class MoveFile(Arguments):
    path: str
    to: str


def move_file(arguments: MoveFile, context: Context) -> Result:
    workspace = context.workspace
    with (
        workspace.locate(arguments.path, "change", follow=False) as source,
        workspace.locate(arguments.to, "create", follow=False) as target,
    ):
        if not source.steps or any(is_within(str(root), source.absolute) for root in workspace.roots):
            raise RefusedError(f"{source.shown} is or holds a served folder, which must stay where it is.")
        if source.is_folder and target.info is None and is_within(target.absolute, source.absolute):
            raise ToolError(f"{source.shown} cannot be moved into itself.")
        if arguments.to.endswith(("/", os.sep)) and not source.is_folder:
            raise ToolError(f"`to` is the whole new path. Try {target.shown}/{source.shown.rpartition('/')[2]}.")
        check_move(workspace, source, target)
        with workspace.changes.lock(source, target):
            undo_id = workspace.changes.move(source, target)
            workspace.seen.moved(source, target)
    return Result(f"Moved {source.shown} to {target.shown}.", undo_id=undo_id)


def check_move(workspace: Workspace, source: Location, target: Location) -> None:
    """Refuse a move that would change what is protected."""
    if not source.is_folder and workspace.env_files.is_env_file(target.absolute):
        raise RefusedError(f"{target.shown} is a name in deny_paths, so no file is moved there. Use write_file.")
    if source.info and stat.S_ISLNK(source.info.st_mode):
        _check_link(workspace, source, target)
    if source.is_folder and target.info is None:
        _check_contents(workspace, source, target)


def _check_link(workspace: Workspace, source: Location, target: Location) -> None:
    """A link may stand in for a folder of configs, or be the way from a protected name to its file."""
    leads_to = os.path.realpath(source.absolute)
    # In the place of a granted file, it would carry that grant to wherever it leads.
    if not workspace.is_served(target.absolute):
        raise RefusedError(f"{source.shown} is a link, which cannot be moved outside the workspace.")
    if CLIENT_FOLDERS & {fold(source.name), fold(target.name)} or any(
        is_within(path, leads_to) for path in workspace.pinned_paths(source.absolute)
    ):
        raise _changes_protection(source.shown)


def _check_contents(workspace: Workspace, source: Location, target: Location) -> None:
    """A folder's new name must neither uncover a protected file nor turn a plain one into a hook or config."""
    old_folder, new_folder = source.absolute, target.absolute
    pinned = [*workspace.pinned_paths(old_folder), *workspace.granted.closed()]
    if any(is_within(fold(path), fold(old_folder)) for path in pinned):
        raise _changes_protection(source.shown)
    deadline = time.monotonic() + _CHECK_SECONDS
    with Tree([source.root]) as tree:
        for path, is_folder in tree.below(old_folder):
            new_path = new_folder + path.removeprefix(old_folder)
            if _protection_of(workspace, path, is_folder) != _protection_of(workspace, new_path, is_folder):
                raise _changes_protection(workspace.shown(path))
            if time.monotonic() > deadline:
                raise ToolError(
                    f"{source.shown} is too large to check in {_CHECK_SECONDS} s. Use mv through run_command."
                )


def _protection_of(workspace: Workspace, absolute: str, is_folder: bool) -> tuple[bool, bool]:
    protection, paths = workspace.protection, workspace.relative_paths(absolute)
    denied = any(protection.denying_rule(path, is_folder) for path in paths)
    return denied, any(protection.is_executable_config(path, is_folder) for path in paths)


def _changes_protection(name: str) -> RefusedError:
    return RefusedError(f"The move would take {name} into or out of a protected place. Ask the user to make it.")


TOOL = Tool(
    "move_file",
    "Move or rename; no overwrite",
    MoveFile,
    move_file,
    Hints(read_only=False, destructive=False, idempotent=True, open_world=False),
    paths=("path", "to"),
    brief=True,
    aliases=aliases.MOVE,
)
