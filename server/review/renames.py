"""Finds the renames in what a command did, which the history has as one deletion and one new file."""

from collections import Counter
from collections.abc import Sequence
from pathlib import PurePath

from tools.workspace.changes import repositories
from tools.workspace.changes.history.versions import Step, Version, same_content


def with_renames(steps: Sequence[Step]) -> list[Step]:
    """Each rename becomes one move. A renamed folder stands for all that went along with it unchanged."""
    counts = Counter(step.path for step in steps)
    single = [one for one in steps if counts[one.path] == 1 and not repositories.git_folder_of(one.path)]
    gone = {one.path: one.before for one in single if one.before and not one.after}
    new = {one.path: one.after for one in single if one.after and not one.before and not one.source}
    by_likeness = {_likeness(version): path for path, version in gone.items()}
    sources = {path: old for path, version in new.items() if (old := by_likeness.pop(_likeness(version), None))}
    sources = {path: old for path, old in sources.items() if same_content(gone[old], new[path])}
    # A new folder often gets a deleted one's inode, so it counts as renamed only if some file went along.
    carriers = {pair for path, old in sources.items() if not new[path].is_folder for pair in _parents(path, old)}
    sources = {path: old for path, old in sources.items() if not new[path].is_folder or (path, old) in carriers}
    left, kept = set(sources.values()), []
    for step in steps:
        if old := sources.get(step.path):
            if not any(sources.get(folder) == was for folder, was in _parents(step.path, old)):
                kept.append(step._replace(source=old))
        elif step.path not in left:
            kept.append(step)
    return kept


def _likeness(version: Version) -> object:
    """What a rename keeps. The digest is left out, since the new name's copy may not have been made yet."""
    return version.mode, version.identity


def _parents(path: str, old: str) -> list[tuple[str, str]]:
    """The pairs of folders below which the two paths are the same."""
    pairs, one, other = [], PurePath(path), PurePath(old)
    while one.name and one.name == other.name:
        one, other = one.parent, other.parent
        pairs.append((str(one), str(other)))
    return pairs
