"""Says in one short line what steps have changed."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from tools.workspace.changes import repositories
from tools.workspace.changes.history.contents import Contents
from tools.workspace.changes.history.versions import (
    BEING_WRITTEN,
    DENIED,
    HOLDS_SECRET,
    OPAQUE,
    SAVED_AGAIN,
    SECRET_ALIAS,
    SKIPPED,
    Step,
    same_content,
)
from tools.workspace.snapshots import git_summary

_NAMES_SHOWN, _NAMES_SHOWN_IN_FULL = 3, 40
_NAME_CHARACTERS = 60

Shown = Callable[[str], str]


def listed(names: Iterable[str]) -> str:
    """The first few, with long names cut short."""
    every = dict.fromkeys(names)
    return _first(
        [name if len(name) <= _NAME_CHARACTERS else f"…{name[-_NAME_CHARACTERS:]}" for name in every], _NAMES_SHOWN
    )


def listed_in_full(names: Iterable[str]) -> str:
    """For names that the reader may have to pass back. Too many are counted by their top folder."""
    every = list(dict.fromkeys(names))
    if len(every) > _NAMES_SHOWN_IN_FULL:
        by_top: dict[str, list[str]] = {}
        for name in every:
            by_top.setdefault(name if os.path.isabs(name) else name.partition("/")[0], []).append(name)
        every = [within[0] if len(within) == 1 else f"{len(within):,} in {top}/" for top, within in by_top.items()]
    return _first(every, _NAMES_SHOWN_IN_FULL)


def _first(names: list[str], count: int) -> str:
    return ", ".join(names[:count]) + (f" and {len(names) - count:,} more" if len(names) > count else "")


def summarise(
    steps: Sequence[Step],
    shown: Shown,
    verbs: Sequence[str] = ("changed", "created", "deleted"),
    join: Callable[[Iterable[str]], str] = listed,
    *,
    contents: Contents | None = None,
    is_past: bool = True,
) -> str:
    """Such as "changed a.py, .git; deleted old/ (12 files)". A whole folder that came or went is named once.

    With `contents`, it starts with what became of commits, branches and stashes, in the place of ".git".
    """
    changed: dict[str, None] = {}
    created, deleted = dict[str, bool](), dict[str, bool]()
    moved = []
    for path, before, after, source in steps:
        if source and (git := repositories.git_folder_of(path)) and git != path:
            changed[git] = None
        elif source:
            moved.append(f"{shown(source)} to {shown(path)}")
        elif before and after:
            changed[path] = None
        elif version := before or after:
            (deleted if before else created)[path] = version.is_folder
    for path in created.keys() & deleted.keys():
        del created[path], deleted[path]
        changed[path] = None
    whole = {path for path in (*created, *deleted) if repositories.git_folder_of(path) == path}
    for group in (changed, created, deleted):
        for path in [path for path in group if (git := repositories.git_folder_of(path)) and git not in whole]:
            del group[path]
            changed[repositories.git_folder_of(path) or path] = None
    events = []
    for git, within in _by_repository(steps, whole).items() if contents else ():
        if contents and (found := git_summary.describe(within, contents, is_past=is_past)):
            place = os.path.dirname(shown(git))
            events += [f"{one} in {place}" if place and not os.path.isabs(place) else one for one in found]
            changed.pop(git, None)
            changed |= {step.path: None for step in within if repositories.is_setting(step.path)}
    names = (
        [shown(path) for path in sorted(changed, key=lambda path: path.endswith(".git")) if path not in created],
        _by_top_folder(created, shown),
        _by_top_folder(deleted, shown),
    )
    parts = [_first(events, _NAMES_SHOWN)] if events else []
    parts += [f"{verb} {join(group)}" for verb, group in zip(verbs, names, strict=True) if group]
    return "; ".join([*parts, f"moved {join(moved)}"] if moved else parts)


def _by_repository(steps: Sequence[Step], whole: set[str]) -> dict[str, list[Step]]:
    """The steps on git's own files, except in repositories that came or went `whole`."""
    found: dict[str, list[Step]] = {}
    for step in steps:
        if (git := repositories.git_folder_of(step.path)) and git not in whole:
            found.setdefault(git, []).append(step)
    return found


def _by_top_folder(paths: dict[str, bool], shown: Shown) -> list[str]:
    tops: dict[str, str] = {}
    files: Counter[str] = Counter()
    for path in sorted(paths):
        tops[path] = top = tops.get(os.path.dirname(path), path)
        files[top] += not paths[path]
    names = []
    for top, count in files.items():
        held = f" ({count:,} file{'s' if count > 1 else ''})" if count else ""
        names.append(f"{shown(top)}/{held}" if paths[top] else shown(top))
    return names


def about_deletions(steps: Iterable[Step], shown: Shown, *, is_long: bool) -> list[str]:
    """The warning, if one is due, that what a command deleted may have been newer than the history's copy."""
    deleted = {
        path: before
        for path, before, after, _ in steps
        if before and not after and not repositories.git_folder_of(path)
    }
    if saved := sorted(shown(path) + "/" * one.is_folder for path, one in deleted.items() if one.flags & SAVED_AGAIN):
        return [f"What was saved in {listed(saved)} while it ran, and then deleted, is beyond undo."]
    # Scans see no saves, so there it is unknown.
    return ["Anything that was saved while it ran, and then deleted, is beyond undo."] if deleted and is_long else []


def beyond_undo(steps: Sequence[Step], shown: Shown, shortage: Callable[[], str]) -> str:
    """Names what was changed and cannot be brought back, with the reasons."""
    arrived = {step.after.identity for step in steps if step.after and not step.before}
    departed = {step.before.identity for step in steps if step.before and not step.after}
    reasons: dict[str, list[str]] = {}
    for path, before, after, source in steps:
        version = before or after
        if (
            source
            or not version
            or version.can_be_made
            or (before is None and not version.flags & OPAQUE & ~HOLDS_SECRET)
        ):
            continue
        was_renamed = version.identity in (arrived if before else departed)
        if was_renamed or (same_content(before, after) and not version.is_opaque):
            continue
        if version.flags & (DENIED | SECRET_ALIAS):
            reason = "no copy is kept of a name in deny_paths, even if git tracks it"
        elif version.flags & HOLDS_SECRET:
            reason = "it held a secret, so no copy was kept"
        elif version.flags & SKIPPED:
            reason = "snapshots leave it out"
        elif version.flags & BEING_WRITTEN:
            reason = "a program was writing it when the command began"
        else:
            reason = shortage()
        reasons.setdefault(reason, []).append(shown(path))
    return "; ".join(f"{listed(sorted(paths))} ({reason})" for reason, paths in reasons.items())
