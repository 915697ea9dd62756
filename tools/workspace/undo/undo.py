"""Taking changes back. An undo is itself a change, with an id of its own."""

import functools
import itertools
import os
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tools.base.errors import ToolError
from tools.base.state import state_home
from tools.base.wording import USER, counted, readable
from tools.workspace.changes.applying import Applier, carry_out, paths_of
from tools.workspace.changes.disk import Disk
from tools.workspace.changes.history.history import Change, History
from tools.workspace.changes.history.versions import Step, Version
from tools.workspace.changes.locks import lock_paths
from tools.workspace.changes.moves import with_folder_moves
from tools.workspace.changes.reversal import Plan, plan_reversal
from tools.workspace.snapshots.summary import listed, listed_in_full, summarise
from tools.workspace.snapshots.tracker import catch_up
from tools.workspace.tree.tree import Tree
from tools.workspace.undo.configs import differ_plainly, is_config
from tools.workspace.undo.selection import Selection, choose, last_changes, named_steps, touches
from tools.workspace.undo.shared import shared_paths, steps_to_leave, still_standing

_CONFLICTS_NAMED = 10


class ConflictError(ToolError):
    """Later work is in the way, so nothing was changed. The caller adds how to ask for the rest."""

    def __init__(self, message: str, paths: list[str]) -> None:
        super().__init__(message)
        self.paths = paths


class Undone(NamedTuple):
    # Empty if nothing was done, as in a dry run.
    undo_id: str
    # Whole sentences.
    summary: str
    # The first few files, for the audit log.
    path: str
    # The hooks and configs that were left as they are. Undoing again with `configs` restores them.
    configs: list[str]
    changes: list[Change]
    # Files were left because they may be somebody else's work. The caller adds how to name them.
    needs_paths: bool = False


class Limits(NamedTuple):
    """What narrows an agent's undo."""

    # Raises ToolError if the agent may not take these steps back.
    check: Callable[[Sequence[Step]], None]
    # More paths that count as executable config.
    protected: Sequence[str]


def undo(
    history: History,
    selection: Selection,
    *,
    agent: str = USER,
    rest: bool = False,
    configs: bool = False,
    force: bool = False,
    dry_run: bool = False,
    limits: Limits | None = None,
) -> Undone:
    """`rest` goes on despite conflicts, which it leaves. `configs` includes hooks and configs that commands wrote.

    Files that may be somebody else's work go back only if the selection's `paths` name them, or with `force`.
    """
    kept = catch_up(history)
    for change in map(history.find, kept):
        # Repeating an undo that was killed at its very end must not take back one change more.
        if change.kind == "undo" and change.agent == agent and not dry_run:
            return Undone(change.id, "An undo that was interrupted had in fact finished.", "", [], [])
    if not history.exists():
        _require_changes(choose(history, selection), selection)
    with history.quota.paused():
        changes = choose(history, selection)
        _require_changes(changes, selection)
        every_step = with_folder_moves(history.steps(changes))
        steps = named_steps(every_step, changes, selection.paths) if selection.paths else every_step
        if not steps and selection.paths:
            raise ToolError(f"{_sentence(_name(changes))} did not change {listed(map(readable, selection.paths))}.")
        shared = set() if force or selection.paths else shared_paths(history, changes, selection)
        if limits:
            limits.check(steps)
        with Tree(_roots_of(changes)) as tree, lock_paths(state_home(), *paths_of(steps)):
            for root in {tree.root_of(step.path) for step in steps}:
                if not os.path.isdir(root):
                    raise ToolError(f"The folder {readable(root)} is gone. Put it back first.")

            def is_guarded(path: str, version: Version) -> bool:
                return not configs and is_config(tree.roots, limits.protected if limits else (), path, version)

            disk = Disk(history, tree, every_step)
            left = steps_to_leave(disk, steps, shared)
            taken = [step for step in steps if step not in left]
            plan = plan_reversal(disk, taken, is_guarded, functools.partial(differ_plainly, history, tree.roots))
            _require_way(history, plan, changes, tree, rest)
            skipped = set(every_step).difference(taken)
            standing = still_standing(disk, [step for step in every_step if step in skipped])
            sentences = _describe(plan, changes, tree, dry_run, is_partial=bool(standing))
            if missed := [path for path in selection.paths if not touches(steps, changes, path)]:
                sentences.append(f"It did not change {listed(map(readable, missed))}.")
            if left:
                sentences += _describe_left(standing, changes, tree)
                if selection.is_last:
                    sentences += _describe_previous(history, selection)
            names = listed(tree.shown(step.path) for step in plan.steps)
            undone = Undone("", " ".join(sentences), names, sorted(map(tree.shown, plan.configs)), changes, bool(left))
            if dry_run or (left and not plan.steps):
                return undone
            pending = history.begin(agent, tree.roots, plan.steps, undoes=_finished(history, changes, standing))
            tree.close()
            carry_out(history, pending, Applier(tree, history.contents.chunks, plan.in_place, restoring=True))
    return undone._replace(undo_id=pending.id)


def _roots_of(changes: Sequence[Change]) -> list[str]:
    return [root for change in changes for root in change.roots]


def _finished(history: History, changes: list[Change], standing: Sequence[Step]) -> list[Change]:
    """A change counts as undone once the last of its files has gone back."""
    paths = {step.path for step in standing}
    return [one for one in changes if not paths or paths.isdisjoint(step.path for step in history.steps([one]))]


def _require_changes(changes: list[Change], selection: Selection) -> None:
    if not changes:
        whose = f" by agent {readable(selection.agent)}" if selection.agent is not None else ""
        when = " since then" if selection.since is not None else ""
        raise ToolError(f"There is no change left to undo{whose}{when} in this folder's history.")


def _require_way(history: History, plan: Plan, changes: list[Change], tree: Tree, rest: bool) -> None:
    if plan.conflicts and not rest:
        paths = sorted(plan.conflicts)
        named = "; ".join(f"{tree.shown(path)} {plan.conflicts[path]}" for path in paths[:_CONFLICTS_NAMED])
        more = f"; and {len(paths) - _CONFLICTS_NAMED:,} more" if len(paths) > _CONFLICTS_NAMED else ""
        message = f"Nothing was changed, as undoing {_name(changes)} would overwrite later work: {named}{more}."
        if later := history.later_changes(paths[:_CONFLICTS_NAMED], changes):
            message += f" The later work includes change {listed(change.id for change in later)}."
        raise ConflictError(message, [tree.shown(path) for path in paths])
    # Any other undo that finds nothing to do is still recorded, so that the next one goes further back.
    if not (plan.steps or plan.conflicts or plan.lost or plan.configs) and all(change.undone for change in changes):
        raise ToolError(f"Everything is already as it was before {_name(changes)}.")


def _name(changes: Sequence[Change]) -> str:
    if len(changes) > 1:
        return counted(len(changes), "change")
    command = readable(changes[0].command)
    return f"change {changes[0].id}" + (f" (`{command[:60]}{'…' if command[60:] else ''}`)" if command else "")


def _sentence(start: str) -> str:
    return start[0].upper() + start[1:]


def _describe(plan: Plan, changes: list[Change], tree: Tree, dry_run: bool, *, is_partial: bool) -> list[str]:
    name = _name(changes)
    what = f"part of {name}" if is_partial else name
    if not plan.steps and is_partial:
        sentences = [f"Nothing of {name} {'would be' if dry_run else 'was'} taken back."]
    elif not plan.steps:
        sentences = [f"{_sentence(name)} left nothing that undo can take back."]
    elif dry_run:
        sentences = [f"Take back {what}: {summarise(plan.steps, tree.shown, ('revert', 'restore', 'remove'))}."]
    else:
        sentences = [f"Took back {what}: {summarise(plan.steps, tree.shown, ('reverted', 'restored', 'removed'))}."]
    for paths, reason in (
        (plan.conflicts.keys(), "for the sake of later work"),
        (plan.lost, "as the history has no copy"),
        (plan.configs, "as programs outside the sandbox obey such files"),
    ):
        if paths:
            sentences.append(f"Left as it is, {reason}: {listed(map(tree.shown, sorted(paths)))}.")
    return sentences


def _describe_left(steps: Sequence[Step], changes: list[Change], tree: Tree) -> list[str]:
    who = "the user or another agent" if any(change.overlapped for change in changes) else "the user"
    files = summarise(steps, tree.shown, join=listed_in_full)
    return [f"Left as it is, as {who} may have done some of this while the command ran: {files}."]


def _describe_previous(history: History, selection: Selection) -> list[str]:
    """A bare undo stops at a change that still stands, so whoever meant the one before it needs its id."""
    previous = list(itertools.islice(last_changes(history, selection), 1, 2))
    return [f"Before it came {_name(previous)}."] if previous else []
