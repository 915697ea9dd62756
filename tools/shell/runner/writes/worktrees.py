"""Git takes a worktree that it cannot see for a deleted one, and would delete its index and HEAD."""

import os
import re
import time
from collections.abc import Callable

from tools.shell.runner.paths import read_small, within, within_any
from tools.shell.runner.wire import Plan

_RECORDS = re.compile(r"(.*/worktrees/[^/]+)(?:/(.*))?", re.DOTALL)
# While `git worktree add` runs, its records do not yet lead anywhere.
_ADDING_SECONDS = 10


class Worktrees:
    def __init__(self, plan: Plan, name_of: Callable[[str], str]) -> None:
        self._plan, self._name_of = plan, name_of
        self._made_by_commands: set[str] = set()

    def note_folder(self, path: str) -> None:
        """A command is about to make it."""
        if os.path.dirname(path).endswith("/worktrees") and not os.path.lexists(path):
            self._made_by_commands.add(path)

    def endangered(self, path: str, *, removing: bool) -> str:
        """The folder of records of a worktree of the user's that this change to `path` would break, if any."""
        if not (found := _RECORDS.fullmatch(path)) or "/.git/" not in f"/{self._name_of(found[1])}":
            return ""
        # Git rightly locks and updates other worktrees' HEAD and logs.
        folder, record = found[1], found[2] or ""
        is_vital = not record.endswith(".lock") if removing else record in ("gitdir", "index")
        return folder if is_vital and self._is_out_of_sight(folder) else ""

    def _is_out_of_sight(self, folder: str) -> bool:
        plan = self._plan
        try:
            marker = os.path.normpath(os.path.join(folder, read_small(f"{folder}/gitdir").strip()))
            is_granted = within_any(marker, plan["writable"]) and not within_any(marker, plan["hidden"])
            if marker.endswith("/.git") and (is_granted or within(marker, plan["temp"])):
                return False
            # It must point back, or a command could learn here which files exist outside.
            if read_small(marker).strip().endswith(f"/{os.path.basename(folder)}"):
                return True
        except (OSError, ValueError):
            pass
        try:
            return folder not in self._made_by_commands and time.time() - os.lstat(folder).st_mtime < _ADDING_SECONDS
        except OSError:
            return False
