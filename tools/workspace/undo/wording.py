"""What an undo says that it did, or would do, and what it left."""

import itertools
from collections.abc import Sequence

from tools.base.wording import counted, readable, shortened
from tools.workspace.changes import repositories
from tools.workspace.changes.history.history import Change, History
from tools.workspace.changes.history.versions import Step
from tools.workspace.changes.plans import IN_USE, Plan
from tools.workspace.snapshots.summary import listed, listed_in_full, summarise
from tools.workspace.tree.tree import Tree
from tools.workspace.undo.selection import Selection, last_changes

_CONFLICTS_NAMED, _CONFLICTS_SHOWN = 10, 3


def name(changes: Sequence[Change]) -> str:
    if len(changes) > 1:
        return counted(len(changes), "change")
    command = readable(changes[0].command)
    return f"change {changes[0].id}" + (f" (`{shortened(command, 60)}`)" if command else "")


def sentence(start: str) -> str:
    return start[0].upper() + start[1:]


def describe(
    history: History, plan: Plan, changes: Sequence[Change], tree: Tree, *, dry_run: bool, is_partial: bool
) -> list[str]:
    whole = name(changes)
    if not plan.steps and is_partial:
        sentences = [f"Nothing of {whole} {'would be' if dry_run else 'was'} taken back."]
    elif not plan.steps:
        sentences = [f"{sentence(whole)} left nothing that undo can take back."]
    else:
        action = "Take back" if dry_run else "Took back"
        if redone := _redone_by(history, changes):
            action, whole = "Redo" if dry_run else "Redid", name(redone)
        verbs = ("revert", "restore", "remove") if dry_run else ("reverted", "restored", "removed")
        summary = summarise(plan.steps, tree.shown, verbs, contents=history.contents, is_past=not dry_run)
        sentences = [f"{action} {'part of ' * is_partial}{whole}: {summary}."]
    written = {step.path for step in plan.steps}
    for paths, start in (
        (plan.merged & written, f"Later edits {'would be' if dry_run else 'were'} kept in"),
        (plan.overwritten & written, f"Later work {'would be' if dry_run else 'was'} overwritten in"),
        (plan.conflicts.keys(), "Left as it is, for the sake of later work:"),
        (plan.lost, "Left as it is, as the history has no copy:"),
        (plan.configs, "Left as it is, as programs outside the sandbox obey such files:"),
        (plan.in_use, "Left as it is, as it holds other files:"),
    ):
        if paths:
            sentences.append(f"{start} {listed(map(tree.shown, sorted(paths)))}.")
    return sentences


def _redone_by(history: History, changes: Sequence[Change]) -> list[Change]:
    """The edits and commands that come back if `changes` is one undo of them."""
    taken = history.taken_back_by(changes[0]) if changes[0].kind == "undo" else []
    return [] if any(change.kind == "undo" for change in taken) else taken


def describe_conflicts(
    history: History, plan: Plan, changes: Sequence[Change], tree: Tree, selection: Selection
) -> str:
    paths = sorted(plan.conflicts)
    named = "; ".join(f"{tree.shown(path)} {plan.conflicts[path]}" for path in paths[:_CONFLICTS_NAMED])
    more = f"; and {len(paths) - _CONFLICTS_NAMED:,} more" if len(paths) > _CONFLICTS_NAMED else ""
    if set(plan.conflicts.values()) == {IN_USE}:
        return f"Nothing was changed, as {name(changes)} cannot be undone yet: {named}{more}."
    sentences = [f"Nothing was changed, as undoing {name(changes)} would overwrite later work: {named}{more}."]
    if later := history.later_changes(paths[:_CONFLICTS_NAMED], changes):
        sentences.append(f"The later work includes change {listed(change.id for change in later)}.")
    sentences += describe_previous(history, selection)
    lines = [f"{tree.shown(path)} {plan.overlaps[path]}" for path in paths if plan.overlaps.get(path)]
    return "\n".join([" ".join(sentences), *lines[:_CONFLICTS_SHOWN]])


def describe_repeat(plan: Plan, changes: Sequence[Change], tree: Tree) -> str:
    if not plan.conflicts:
        return f"Everything is already as it was before {name(changes)}."
    return f"{sentence(name(changes))} was undone already. Changed since: {listed(map(tree.shown, plan.conflicts))}."


def describe_left(history: History, steps: Sequence[Step], changes: Sequence[Change], tree: Tree) -> list[str]:
    who = "the user or another agent" if any(change.overlapped for change in changes) else "the user"
    files = summarise(steps, tree.shown, join=listed_in_full)
    own = [step for step in steps if repositories.git_folder_of(step.path)]
    events = summarise(own, tree.shown, contents=history.contents)
    if events != summarise(own, tree.shown):
        files += f" (in git: {events})"
    return [f"Left as it is, as {who} may have done some of this while the command ran: {files}."]


def describe_previous(history: History, selection: Selection) -> list[str]:
    """A bare undo stops at a change that still stands, so whoever meant the one before it needs its id."""
    previous = list(itertools.islice(last_changes(history, selection), 1, 2)) if selection.is_last else []
    return [f"Before it came {name(previous)}."] if previous else []
