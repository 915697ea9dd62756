"""Taking back a change. An undo is itself a change, with an id of its own."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tools.base.errors import ToolError
from tools.base.protection import Protection
from tools.base.wording import readable, temporary_name
from tools.workspace.changes.changes import content_digest
from tools.workspace.changes.history import History, Saved, digest
from tools.workspace.contents import files
from tools.workspace.paths.resolution import Location
from tools.workspace.workspace import Workspace

_OTHERS = "To undo another change, give the id that `log` shows."


class Undone(NamedTuple):
    undo_id: str
    path: str
    summary: str


def undo(state: Path, change_id: str | None = None) -> Undone:
    """Take back the change named, or else the newest change by a file tool that still stands."""
    history = History(state)
    named = (saved for saved in history.changes() if change_id and saved.id == change_id.lower())
    saved = next(named if change_id else _standing(history, state), None)
    if saved is None and change_id:
        raise ToolError(f"There is no change {readable(change_id)} in this folder's history. `log` shows the ids.")
    if saved is None:
        raise ToolError("There is no change left to undo in this folder's history.")
    with _opened(saved, state) as (workspace, location), workspace.changes.lock(location):
        if not _is_as_left(saved, location):
            if not saved.entry.to and content_digest(location) == saved.entry.before:
                raise ToolError(f"{location.shown} is already as it was before change {saved.id}. {_OTHERS}")
            raise ToolError(
                f"{location.shown} has changed since change {saved.id}, so it was left as it is. "
                f"Undo any later change that a file tool made to it first. {_OTHERS}"
            )
        undone = _move_back(workspace, saved, location) if saved.entry.to else _restore(workspace, saved, location)
        location.remove_parents(saved.entry.made)
        return undone


def _standing(history: History, state: Path) -> Iterator[Saved]:
    taken_back: set[str] = set()
    for saved in history.changes():
        if saved.id in taken_back or not (saved.landed or _landed_unmarked(saved, state)):
            continue
        if saved.entry.undoes:
            taken_back.add(saved.entry.undoes)
        else:
            yield saved


def _landed_unmarked(saved: Saved, state: Path) -> bool:
    """Whether a change that a kill interrupted was made. If not, clear away what it left."""
    with _opened(saved, state) as (workspace, location), workspace.changes.lock(location):
        with contextlib.suppress(OSError):
            location.folder.remove(temporary_name(saved.id))
        return _is_as_left(saved, location)


@contextlib.contextmanager
def _opened(saved: Saved, state: Path) -> Iterator[tuple[Workspace, Location]]:
    roots = tuple(root for root in map(Path, saved.entry.roots) if root.is_dir())
    if not roots:
        raise ToolError(f"The folder {readable(saved.entry.roots[0])} is gone. Put it back first.")
    workspace = Workspace(roots, Protection(()), state)
    with workspace.locate(saved.entry.to or saved.entry.path, "create", follow=False) as location:
        yield workspace, location


def _is_as_left(saved: Saved, location: Location) -> bool:
    should_exist = bool(saved.entry.to or saved.entry.after)
    return content_digest(location) == saved.entry.after and (location.info is not None) == should_exist


def _move_back(workspace: Workspace, saved: Saved, location: Location) -> Undone:
    with workspace.locate(saved.entry.path, "create", follow=False) as origin:
        # Where the disk ignores case, a file renamed only in case still answers to its old name.
        if origin.info and not (location.info and os.path.samestat(origin.info, location.info)):
            raise ToolError(f"{origin.shown} exists again, so {location.shown} was not moved back. Move it aside.")
        undo_id = workspace.changes.move(location, origin, undoes=saved.id)
        return Undone(undo_id, origin.shown, f"Moved {location.shown} back to {origin.shown}")


def _restore(workspace: Workspace, saved: Saved, location: Location) -> Undone:
    entry, current = saved.entry, files.load(location)
    if current and entry.before is None:
        undo_id = workspace.changes.delete(location, current, undoes=saved.id)
        return Undone(undo_id, location.shown, f"Removed {location.shown}, which the change had created")
    now = current.data if current else b""
    data = now[: entry.head] + saved.removed_bytes() + now[len(now) - entry.tail :]
    if digest(data) != entry.before:
        raise ToolError(f"The saved copy for change {saved.id} is damaged, so {location.shown} was left as it is.")
    stored = workspace.changes.store(location, current, data, in_place=True, mode=entry.mode, undoes=saved.id)
    return Undone(stored.undo_id, location.shown, f"Restored {location.shown}")
