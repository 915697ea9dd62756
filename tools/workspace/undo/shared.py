"""What an undo leaves of a change that may hold somebody else's work, as a job's or a slow command's may.

Bringing a deleted file back overwrites nothing, so that is always done. Every other file waits until it is named.
"""

import os
from collections.abc import Sequence

from tools.workspace.changes import repositories
from tools.workspace.changes.disk import Disk
from tools.workspace.changes.groups import group_of
from tools.workspace.changes.history.history import Change, History
from tools.workspace.changes.history.versions import MAYBE_SAVED_BY_USER, Step
from tools.workspace.undo.selection import Selection


def shared_paths(history: History, changes: Sequence[Change], selection: Selection) -> set[str]:
    """The paths that these changes wrote or made, where that may have been the user or another agent."""
    # Whoever takes back every agent's work since some moment need not know which agent wrote what.
    takes_all_agents = selection.since is not None and selection.agent is None
    paths = set()
    for change in changes:
        is_shared = change.may_hold_users_work if takes_all_agents else change.is_shared
        if is_shared or change.kind == "command":
            steps = history.steps([change])
            paths |= {path for path, _, after, _ in steps if after and (is_shared or after.flags & MAYBE_SAVED_BY_USER)}
    return paths


def steps_to_leave(disk: Disk, steps: Sequence[Step], shared: set[str]) -> set[Step]:
    """The steps on the `shared` paths that still stand, and those that cannot be taken back without them."""
    standing = still_standing(disk, [step for step in steps if step.path in shared])
    groups = {group_of(path) for step in standing for path in (step.path, step.source) if path}
    # A file of which the history has no copy can only come back by being renamed.
    identities = {step.after.identity for step in standing if step.after}
    # Nothing can be restored below a file that took a folder's place.
    replaced = tuple(
        os.path.join(path, "")
        for path, before, after, _ in standing
        if before and after and before.is_folder and not after.is_folder
    )
    return {
        step
        for step in (steps if standing else ())
        if any(group_of(path) in groups for path in (step.path, step.source) if path)
        or step.path.startswith(replaced)
        or (step.before and not step.before.can_be_made and step.before.identity in identities)
    }


def still_standing(disk: Disk, steps: Sequence[Step]) -> list[Step]:
    """The first step on each path that is not as it was before that step. Undo leaves git's new objects in place."""
    first = {step.path: step for step in reversed(steps) if step.before or not repositories.is_object(step.path)}
    return [step for step in reversed(first.values()) if not _is_taken_back(disk, step)]


def _is_taken_back(disk: Disk, step: Step) -> bool:
    path, before, after, _ = step
    try:
        found = disk.version(path, step)
    except OSError:
        return False
    has_new_mode = bool(found and before and after and found.mode == after.mode != before.mode)
    return disk.matches(path, found, before) and not has_new_mode
