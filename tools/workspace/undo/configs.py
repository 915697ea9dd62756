"""Which steps of an undo touch executable config."""

import contextlib
import stat
from collections.abc import Sequence

from tools.base import git_config
from tools.base.limits import MIB
from tools.base.protection import Protection, may_hold_config
from tools.base.wording import is_within
from tools.workspace.changes import repositories
from tools.workspace.changes.history.contents import DamagedError
from tools.workspace.changes.history.history import History
from tools.workspace.changes.history.versions import Version
from tools.workspace.tree.tree import relative_to

_NO_RULES = Protection(())


def is_config(roots: Sequence[str], protected: Sequence[str], path: str, version: Version) -> bool:
    if version.is_entered:
        return False
    may_stand_for_folder = version.is_folder or stat.S_ISLNK(version.mode)
    for name in _names(roots, path):
        if _NO_RULES.is_executable_config(name) or (may_stand_for_folder and may_hold_config(name)):
            return True
    return any(is_within(path, place) for place in protected)


def differ_plainly(history: History, roots: Sequence[str], path: str, old: Version | None, new: Version | None) -> bool:
    """Whether `path` is a git config, and its two versions differ in no setting that can name a program."""
    name = min(filter(git_config.is_config, _names(roots, path)), key=len, default="")
    digests = [one.digest for one in (old, new) if one and one.is_file and one.digest and one.size <= MIB]
    if name and len(digests) == 2 and all(map(history.has_content, digests)):
        with contextlib.suppress(DamagedError, ValueError):
            texts = (history.contents.read(digest).decode(errors="surrogateescape") for digest in digests)
            before, after = map(git_config.parse, texts)
            return not git_config.needing_grants(before, after, name, ())
    return False


def _names(roots: Sequence[str], path: str) -> list[str]:
    names = [(root, relative_to(root, path)) for root in roots if is_within(path, root)]
    # A linked worktree's repository is a root itself, so the path from there lacks the `.git` that the rules look for.
    return [name for _, name in names] + [f".git/{name}" for root, name in names if repositories.is_repository(root)]
