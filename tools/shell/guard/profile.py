"""Enforces the guard's rules under Seatbelt, whose profile lists the files and is fixed when its sandbox starts."""

import os
from collections.abc import Collection

from tools.base.protection import AGENT_FOLDERS, EXECUTABLE_CONFIGS, fold, role_of
from tools.shell.guard.rules import Author, Enforcer, Rules
from tools.shell.policy import Existing
from tools.shell.runner.paths import within, within_any

# The profile closes these names at the top of a root, whether or not they exist.
_CLOSED_AT_TOP = AGENT_FOLDERS | {name for name in EXECUTABLE_CONFIGS if "/" not in name}


def listed(rules: Rules) -> Existing:
    holders = {_holder_of(path, entry.name) for path, entry in rules.config.items() if _is_by_name(rules, path)}
    linked = {path for path, entry in rules.config.items() if entry.alias_of}
    return Existing(
        denied=tuple(sorted({*rules.masked, *rules.used})),
        open=tuple(sorted(rules.open)),
        config=tuple(sorted(holders)),
        linked=tuple(sorted(path for path in linked if os.path.dirname(path) not in linked)),
        worktree_records=rules.worktree_records,
    )


def _is_by_name(rules: Rules, path: str) -> bool:
    return rules.config[path].kind == "config" and not rules.config[path].alias_of


def _holder_of(path: str, name: str) -> str:
    """The `.git`, `.vscode` or the like that holds a protected file, or that file if it needs no folder."""
    return os.path.normpath(os.path.join(path, *[".."] * role_of(name).count("/")))


class Profile(Enforcer):
    def __init__(self, existing: Existing, roots: Collection[str], own: Collection[str]) -> None:
        self._existing, self._roots, self._own = existing, roots, own

    def author_of(self, path: str) -> Author:
        """Only at a root's top. A nested project can be moved to the temp folder, changed there, and moved back."""
        if within_any(path, (*self._existing.denied, *self._own)):
            return Author.USER
        for root in self._roots:
            if within(path, root) and path != root:
                top = path[len(root) + 1 :].partition("/")[0]
                if fold(top) in _CLOSED_AT_TOP or f"{root}/{top}" in self._existing.config:
                    return Author.USER
        return Author.UNKNOWN
