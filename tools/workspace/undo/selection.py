"""Which changes an undo or a diff is about."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from tools.base.errors import ToolError
from tools.base.wording import is_within, readable
from tools.workspace.changes.history.history import Change, History
from tools.workspace.changes.history.versions import Step

_PAGE = 50


class Selection(NamedTuple):
    """With none of the first three, the last change that still stands."""

    id: str | None = None
    agent: str | None = None
    # Seconds since the epoch, or the id of the first change to include.
    since: float | str | None = None
    # Only the last change of `agent`, and not all of them.
    only_last: bool = False
    # Only these files and folders: real paths, or relative to the working folder.
    paths: Sequence[str] = ()

    @property
    def is_last(self) -> bool:
        return not self.id and self.since is None and (self.agent is None or self.only_last)


class Chosen(NamedTuple):
    # Newest first.
    changes: list[Change]
    # Changes that may be partly the user's or another agent's. They are taken only by id.
    passed_over: list[Change]


def choose(history: History, selection: Selection) -> Chosen:
    if selection.id:
        change = history.find(selection.id)
        if selection.agent is not None and change.agent != selection.agent:
            raise ToolError(f"Change {change.id} is not agent {readable(selection.agent)}'s. The user can undo it.")
        return Chosen([change], [])
    if selection.is_last:
        return _last(history, selection)
    first = history.find(selection.since).number if isinstance(selection.since, str) else 0
    since = selection.since if isinstance(selection.since, float | int) else 0
    within = [change for change in history.changes(agent=selection.agent, since=since) if change.number >= first]
    numbers, chosen = {change.number for change in within}, Chosen([], [])
    for change in within:
        # An undo and what it took back cancel out. An agent's undo never redoes anything by being left alone.
        is_void = change.kind == "undo" and (
            selection.since is None or any(one.number in numbers for one in history.taken_back_by(change))
        )
        if not (change.undone or is_void):
            is_doubtful = change.is_shared and (change.kind != "command" or selection.agent is not None)
            (chosen.passed_over if is_doubtful else chosen.changes).append(change)
    return chosen


def _last(history: History, selection: Selection) -> Chosen:
    passed_over, below = list[Change](), None
    while page := history.changes(agent=selection.agent, below=below, limit=_PAGE):
        for change in page:
            if change.undone or change.kind == "undo":
                continue
            # An undo of some paths leaves the change standing, so its steps are looked at.
            steps = steps_of(history, [change], selection.paths) if selection.paths else None
            if steps is not None and all(history.is_taken_back(change, step) for step in steps):
                continue
            if not change.is_shared:
                return Chosen([change], passed_over)
            passed_over.append(change)
        below = page[-1].number
    return Chosen([], passed_over)


def steps_of(history: History, changes: Sequence[Change], paths: Sequence[str] = ()) -> list[Step]:
    steps = history.steps(changes)
    if not paths or not changes:
        return steps
    wanted = {os.path.normpath(os.path.join(change.roots[0], path)) for change in changes for path in paths}
    return [
        step
        for step in steps
        if any(is_within(path, top) for path in (step.path, step.source) if path for top in wanted)
    ]
