"""Taking changes back. An undo is itself a change, with an id of its own."""

import functools
import os
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tools.base.errors import ToolError
from tools.base.state import state_home
from tools.base.wording import USER, counted, readable
from tools.workspace.changes import repositories
from tools.workspace.changes.applying import Applier, carry_out, paths_of
from tools.workspace.changes.disk import Disk
from tools.workspace.changes.history.history import Change, History
from tools.workspace.changes.history.versions import DOUBTS, Step, Version
from tools.workspace.changes.locks import lock_paths
from tools.workspace.changes.moves import with_folder_moves
from tools.workspace.changes.reversal import ONLY_COPY, SAVED_TOO, Plan, plan_reversal
from tools.workspace.snapshots.summary import listed, summarise
from tools.workspace.snapshots.tracker import catch_up
from tools.workspace.tree.tree import Tree
from tools.workspace.undo.configs import IsPlain, differ_plainly, is_config
from tools.workspace.undo.selection import Chosen, Selection, choose, steps_of

_CONFLICTS_NAMED = 10


class ConflictError(ToolError):
    """Later work is in the way, so nothing was changed. The caller adds how to ask for the rest."""

    def __init__(self, message: str, paths: list[str]) -> None:
        super().__init__(message)
        self.paths = paths


class Undone(NamedTuple):
    # Empty for a dry run.
    undo_id: str
    # Whole sentences.
    summary: str
    # The first few files, for the audit log.
    path: str
    # The hooks and configs that were left as they are. Undoing again with `configs` restores them.
    configs: list[str]
    changes: list[Change]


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
    is_plain: IsPlain = lambda name, old, new: False,
) -> Undone:
    """`rest` goes on despite conflicts, which it leaves. `configs` includes hooks and configs that commands wrote.

    Without `configs`, such a file goes back only if `is_plain` vouches for the difference. `force` includes files that
    somebody else saved too while the command ran, and files that it moved in.
    """
    kept = catch_up(history)
    for change in map(history.find, kept):
        # Repeating an undo that was killed at its very end must not take back one change more.
        if change.kind == "undo" and change.agent == agent and not dry_run:
            return Undone(change.id, "An undo that was interrupted had in fact finished.", "", [], [])
    if not history.exists():
        _require_changes(choose(history, selection), selection)
    with history.quota.paused():
        chosen = choose(history, selection)
        _require_changes(chosen, selection)
        steps = steps_of(history, chosen.changes, selection.paths)
        if not steps and selection.paths:
            raise ToolError(
                f"{_name(chosen.changes).capitalize()} did not change {listed(map(readable, selection.paths))}."
            )
        is_whole = len(steps) == sum(map(history.count, chosen.changes))
        steps = with_folder_moves(steps)
        if force:
            steps = [
                step._replace(after=step.after and step.after._replace(flags=step.after.flags & ~DOUBTS))
                for step in steps
            ]
        if limits:
            limits.check(steps)
        with Tree(_roots_of(chosen.changes)) as tree, lock_paths(state_home(), *paths_of(steps)):
            for root in {tree.root_of(step.path) for step in steps}:
                if not os.path.isdir(root):
                    raise ToolError(f"The folder {readable(root)} is gone. Put it back first.")

            def is_guarded(path: str, version: Version) -> bool:
                return not configs and is_config(tree.roots, limits.protected if limits else (), path, version)

            is_harmless = functools.partial(differ_plainly, history, is_plain, tree.roots)
            plan = plan_reversal(Disk(history, tree, steps), steps, is_guarded, is_harmless)
            _require_way(history, plan, chosen.changes, tree, rest)
            names = listed(tree.shown(step.path) for step in plan.steps)
            left = sorted(map(tree.shown, plan.configs))
            undone = Undone("", _describe(plan, chosen, tree, dry_run), names, left, chosen.changes)
            if dry_run:
                return undone
            pending = history.begin(agent, tree.roots, plan.steps, undoes=chosen.changes if is_whole else [])
            tree.close()
            carry_out(history, pending, Applier(tree, history.contents.chunks, plan.in_place, restoring=True))
    return undone._replace(undo_id=pending.id)


def _roots_of(changes: Sequence[Change]) -> list[str]:
    return [root for change in changes for root in change.roots]


def _require_changes(chosen: Chosen, selection: Selection) -> None:
    shared = [change for change in chosen.passed_over if change.kind == "command"]
    # Whoever asks for the last change does not mean an older one.
    if shared and selection.is_last:
        raise ToolError(
            f"Nothing was changed. The last change, {shared[0].id}, was made while another agent's command ran, "
            "and may be partly that one's, so it is undone only by its id."
        )
    if not chosen.changes:
        whose = f" by agent {readable(selection.agent)}" if selection.agent is not None else ""
        when = " since then" if selection.since is not None else ""
        message = f"There is no change left to undo{whose}{when} in this folder's history. {_passed_over(chosen)}"
        raise ToolError(message.strip())


def _require_way(history: History, plan: Plan, changes: list[Change], tree: Tree, rest: bool) -> None:
    if plan.conflicts and not rest:
        paths = sorted(plan.conflicts)
        named = "; ".join(f"{tree.shown(path)} {plan.conflicts[path]}" for path in paths[:_CONFLICTS_NAMED])
        more = f"; and {len(paths) - _CONFLICTS_NAMED:,} more" if len(paths) > _CONFLICTS_NAMED else ""
        harm = "lose files" if ONLY_COPY in plan.conflicts.values() else "overwrite later work"
        message = f"Nothing was changed, as undoing {_name(changes)} would {harm}: {named}{more}."
        if later := history.later_changes(paths[:_CONFLICTS_NAMED], changes):
            message += f" The later work includes change {listed(change.id for change in later)}."
        if not {ONLY_COPY, SAVED_TOO}.isdisjoint(plan.conflicts.values()):
            message += " After a look at `diff`, the user can take such a file back too, with `undo --force`."
        raise ConflictError(message, [tree.shown(path) for path in paths])
    # Any other undo that finds nothing to do is still recorded, so that the next one goes further back.
    if not (plan.steps or plan.conflicts or plan.lost or plan.configs) and all(change.undone for change in changes):
        raise ToolError(f"Everything is already as it was before {_name(changes)}.")


def _name(changes: Sequence[Change]) -> str:
    if len(changes) > 1:
        return counted(len(changes), "change")
    command = readable(changes[0].command)
    return f"change {changes[0].id}" + (f" (`{command[:60]}{'…' if command[60:] else ''}`)" if command else "")


def _describe(plan: Plan, chosen: Chosen, tree: Tree, dry_run: bool) -> str:
    name = _name(chosen.changes)
    if not plan.steps:
        sentences = [f"{name[0].upper()}{name[1:]} left nothing that undo can take back."]
    elif dry_run:
        sentences = [f"Take back {name}: {summarise(plan.steps, tree.shown, ('revert', 'restore', 'remove'))}."]
    else:
        sentences = [f"Took back {name}: {summarise(plan.steps, tree.shown, ('reverted', 'restored', 'removed'))}."]
    only_copies = {path for path, reason in plan.conflicts.items() if reason == ONLY_COPY}
    for paths, reason in (
        (plan.conflicts.keys() - only_copies, "for the sake of later work"),
        (only_copies, "as it may be the only copy"),
        (plan.lost, "as the history has no copy"),
        (plan.configs, "as programs outside the sandbox obey such files"),
    ):
        if paths:
            sentences.append(f"Left as it is, {reason}: {listed(map(tree.shown, sorted(paths)))}.")
    replaced = {step.path for step in plan.steps if step.before and not repositories.git_folder_of(step.path)}
    if unsure := sorted(plan.unsure & replaced):
        sentences.append(
            f"It cannot be told whether the user saved {listed(map(tree.shown, unsure))} while the command ran. "
            "If so, that work is kept in the history: undo this undo, for all or for one path."
        )
    return " ".join([*sentences, _passed_over(chosen)]).strip()


def _passed_over(chosen: Chosen) -> str:
    if not chosen.passed_over:
        return ""
    ids = listed(change.id for change in chosen.passed_over)
    return f"What may be the user's work, or another agent's, is undone only by its id: {ids}."
