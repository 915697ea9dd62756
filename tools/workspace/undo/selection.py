"""Which changes an undo or a diff is about."""

import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import NamedTuple

from tools.base.errors import ToolError
from tools.base.wording import is_within, readable
from tools.workspace.changes import repositories
from tools.workspace.changes.groups import group_of
from tools.workspace.changes.history.history import Change, History
from tools.workspace.changes.history.states import State
from tools.workspace.changes.history.versions import Step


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


def choose(history: History, selection: Selection) -> list[Change]:
    """Newest first."""
    if selection.id:
        change = history.find(selection.id)
        if selection.agent is not None and change.agent != selection.agent:
            raise ToolError(f"Change {change.id} is not agent {readable(selection.agent)}'s. The user can undo it.")
        return [change]
    if selection.is_last:
        return list(itertools.islice(last_changes(history, selection), 1))
    first = history.find(selection.since).number if isinstance(selection.since, str) else 0
    since = selection.since if isinstance(selection.since, float | int) else 0
    # Undos are left out, so that taking back many changes never redoes one.
    return [
        change
        for change in history.changes(agent=selection.agent, since=since)
        if change.number >= first and not change.undone and change.kind not in ("undo", "outside")
    ]


def last_changes(history: History, selection: Selection) -> Iterator[Change]:
    """The changes that a bare undo would take back, one after another."""
    for change in history.standing(selection.agent):
        recorded = history.recorded([change]) if selection.paths else []
        steps = [one.step for one in recorded if one.state == State.STANDING]
        if not selection.paths or named_steps(steps, [change], selection.paths):
            yield change


def named_steps(steps: Sequence[Step], changes: Sequence[Change], paths: Sequence[str]) -> list[Step]:
    """The steps within `paths`, and those on the files that must go together with them."""
    tops = _real_paths(changes, paths)
    named = {step for step in steps if _is_within_any(step, tops)}
    groups = {group_of(step.path) for step in named if not repositories.is_setting(step.path)}
    return [
        step
        for step in steps
        if step in named or (group_of(step.path) in groups and not repositories.is_setting(step.path))
    ]


def with_parents(named: Sequence[Step], steps: Sequence[Step]) -> list[Step]:
    """The `named` steps, and the deletions of the folders that their files need in order to come back."""
    needed = {str(folder) for step in named if step.before for folder in PurePath(step.path).parents}
    chosen = set(named)
    return [step for step in steps if step in chosen or (step.path in needed and not step.after)]


def touches(steps: Sequence[Step], changes: Sequence[Change], path: str) -> bool:
    tops = _real_paths(changes, [path])
    return any(_is_within_any(step, tops) for step in steps)


def _real_paths(changes: Sequence[Change], paths: Sequence[str]) -> set[str]:
    """In a linked worktree or a submodule, `.git` also stands for the repository outside."""
    real = set()
    for first, *others in {tuple(change.roots) for change in changes}:
        for path in (os.path.normpath(os.path.join(first, path)) for path in paths):
            real.add(path)
            if path == first or is_within(path, marker := os.path.join(first, ".git")):
                below = "" if path == first else path[len(marker) :]
                real.update(root + below for root in others if repositories.is_repository(root))
    return real


def _is_within_any(step: Step, tops: set[str]) -> bool:
    return any(is_within(path, top) for path in (step.path, step.source) if path for top in tops)
