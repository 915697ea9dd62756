"""Finds the folders that a command renamed into or out of what snapshots cover, so that undo renames them back."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePath

from tools.workspace.changes.history.versions import DENIED, RENAMED, SECRET_ALIAS, Step


def with_folder_moves(steps: Sequence[Step]) -> list[Step]:
    """`mv node_modules old` is recorded as a deletion and many new files. This makes one move of them."""
    gone: dict[tuple[int, bool], list[int]] = defaultdict(list)
    for at, (_, before, after, _) in enumerate(steps):
        if before and not after and before.is_folder and before.inode and not before.flags & (DENIED | SECRET_ALIAS):
            gone[before.inode, before.is_opaque].append(at)
    kept = dict(enumerate(steps))
    moved: set[str] = set()
    for at, (path, before, after, _) in enumerate(steps):
        if not after or not after.flags & RENAMED:
            continue
        if moved and not moved.isdisjoint(map(str, PurePath(path).parents)):
            del kept[at]
            continue
        if before or after.flags & (DENIED | SECRET_ALIAS):
            continue
        if not (departures := gone.get((after.inode, not after.is_opaque))):
            continue
        left_at = departures.pop(0)
        del kept[at], kept[left_at]
        # Steps are taken back last first: those under the new name before the move, those under the old one after it.
        move = Step(path, None, after._replace(flags=after.flags & ~RENAMED), steps[left_at].path)
        kept[max(at, left_at) if after.is_opaque else at] = move
        moved.add(path)
    return [kept[at] for at in sorted(kept)]
