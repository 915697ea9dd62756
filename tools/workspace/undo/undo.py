"""Taking changes back. An undo is itself a change, with an id of its own."""

import functools
import os
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tools.base.errors import ToolError
from tools.base.state import state_home
from tools.base.wording import USER, readable
from tools.workspace.changes.applying import Applier, carry_out, paths_of
from tools.workspace.changes.disk import Disk
from tools.workspace.changes.history.history import Change, History, Recorded
from tools.workspace.changes.history.states import State
from tools.workspace.changes.history.versions import Step, Version
from tools.workspace.changes.locks import lock_paths
from tools.workspace.changes.moves import with_folder_moves
from tools.workspace.changes.plans import Plan, Rules
from tools.workspace.changes.reversal import plan_reversal
from tools.workspace.snapshots.summary import about_deletions, listed
from tools.workspace.snapshots.tracker import catch_up
from tools.workspace.tree.tree import Tree
from tools.workspace.undo import wording
from tools.workspace.undo.configs import differ_plainly, is_config
from tools.workspace.undo.merge import merge_file
from tools.workspace.undo.outcome import new_states
from tools.workspace.undo.selection import Selection, choose, named_steps, touches, with_parents
from tools.workspace.undo.shared import shared_paths, steps_to_leave, still_standing


class ConflictError(ToolError):
    """Later work is in the way, so nothing was changed. The caller adds the ways on."""

    def __init__(self, message: str, paths: list[str], *, can_overwrite: bool, has_rest: bool) -> None:
        super().__init__(message)
        self.paths = paths
        # Whether `overwrite` would settle a conflict, and whether `rest` would take anything back.
        self.can_overwrite, self.has_rest = can_overwrite, has_rest

    def with_advice(self, overwrite: str, rest: str) -> ToolError:
        """The arguments say how this caller asks for each."""
        ways = [f"To restore it anyway, which can be redone, {overwrite}."] * self.can_overwrite
        ways += [f"To take back only the rest, {rest}."] * self.has_rest
        return ToolError("\n".join([str(self), " ".join(ways)]).rstrip())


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
    # What was done to each file, or would be in a dry run.
    steps: Sequence[Step] = ()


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
    overwrite: bool = False,
    dry_run: bool = False,
    limits: Limits | None = None,
    only: Sequence[Recorded] | None = None,
) -> Undone:
    """Later edits to other lines of a text file are kept. Other later work is a conflict: `overwrite` restores such a
    file anyway, and `rest` leaves it and goes on. `configs` includes hooks and configs that commands wrote.

    Files that may be somebody else's work go back only if the selection's `paths` name them, or with `force`.
    `only` holds the steps that the user was shown. Whatever was recorded since then stays.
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
        if only is not None and not selection.id:
            numbers = {one.change for one in only}
            changes = [change for change in changes if change.number in numbers]
        _require_changes(changes, selection)
        # A change that is named again is looked at afresh: earlier releases counted it undone despite a conflict.
        is_repeat = all(change.undone for change in changes)
        recorded = [one for one in history.recorded(changes) if is_repeat or one.state != State.UNDONE]
        if only is not None:
            shown = {(one.number, one.step) for one in only}
            recorded = [one for one in recorded if (one.number, one.step) in shown]
        every_step = with_folder_moves([one.step for one in recorded])
        steps = _named(history, every_step, changes, selection.paths) if selection.paths else every_step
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
            is_harmless = functools.partial(differ_plainly, history, tree.roots)
            rules = Rules(is_guarded, is_harmless, overwrite=overwrite, recorded_at=min(one.time for one in changes))
            if not is_repeat:
                rules = rules._replace(merge=functools.partial(merge_file, history, disk))
            plan = plan_reversal(disk, taken, rules)
            if is_repeat and not plan.steps:
                raise ToolError(wording.describe_repeat(plan, changes, tree))
            if plan.conflicts and not rest:
                raise _conflict(history, plan, changes, tree, selection)
            states = new_states(history, changes, recorded, every_step, taken, plan)
            is_partial = any(states.get(one.number) != State.UNDONE for one in recorded)
            sentences = wording.describe(history, plan, changes, tree, dry_run=dry_run, is_partial=is_partial)
            written = {step.path for step in plan.steps}
            is_long = any(change.may_hold_users_work for change in changes)
            sentences += about_deletions((step for step in taken if step.path in written), tree.shown, is_long=is_long)
            if missed := [path for path in selection.paths if not touches(history.steps(changes), changes, path)]:
                sentences.append(f"It did not change {listed(map(readable, missed))}.")
            if left:
                standing = still_standing(disk, [step for step in steps if step in left])
                sentences += wording.describe_left(history, standing, changes, tree)
                sentences += wording.describe_previous(history, selection)
            names = listed(tree.shown(step.path) for step in plan.steps)
            held = sorted(map(tree.shown, plan.configs))
            undone = Undone("", " ".join(sentences), names, held, changes, bool(left), plan.steps)
            # Any other undo that finds nothing to do is still recorded, so that the next one goes further back.
            if dry_run or ((left or plan.conflicts) and not plan.steps):
                return undone
            pending = history.begin(agent, tree.roots, plan.steps, undoes=changes, new_states=states)
            tree.close()
            carry_out(history, pending, Applier(tree, history.contents.chunks, plan.in_place, restoring=True))
    return undone._replace(undo_id=pending.id)


def _named(history: History, steps: list[Step], changes: list[Change], paths: Sequence[str]) -> list[Step]:
    if named := named_steps(steps, changes, paths):
        return with_parents(named, steps)
    name, files = wording.name(changes), listed(map(readable, paths))
    if named_steps(history.steps(changes), changes, paths):
        raise ToolError(f"What {name} did to {files} is already undone.")
    raise ToolError(f"{wording.sentence(name)} did not change {files}.")


def _conflict(history: History, plan: Plan, changes: list[Change], tree: Tree, selection: Selection) -> ConflictError:
    return ConflictError(
        wording.describe_conflicts(history, plan, changes, tree, selection),
        sorted(map(tree.shown, plan.conflicts)),
        can_overwrite=bool(plan.overlaps),
        has_rest=bool(plan.steps),
    )


def _roots_of(changes: Sequence[Change]) -> list[str]:
    return [root for change in changes for root in change.roots]


def _require_changes(changes: list[Change], selection: Selection) -> None:
    if not changes:
        whose = f" by agent {readable(selection.agent)}" if selection.agent is not None else ""
        when = " since then" if selection.since is not None else ""
        raise ToolError(f"There is no change left to undo{whose}{when} in this folder's history.")
