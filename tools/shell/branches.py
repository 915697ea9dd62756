"""Raises an alert when a branch that is not the agent's own changes while its commands run.

An agent in a linked worktree can write to all of the shared repository, since git needs that to commit. We read the
branches from git's files, because git obeys the repository's settings and so must not run outside the sandbox.
"""

import asyncio
import contextlib
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from tools.base.grant_store import shell_word
from tools.base.limits import MIB
from tools.base.wording import readable
from tools.shell.access import git
from tools.shell.hooks import Command, Hook, Remark
from tools.shell.runner.paths import read_small

if sys.platform == "win32":
    raise ImportError("not for Windows")

_POLL_SECONDS = 2.0
_FILE_BYTES = 64 * MIB
_BRANCHES_NAMED = 3
_COMMIT = r"[0-9a-f]{40}(?:[0-9a-f]{24})?"
_PACKED = re.compile(rf"(?m)^({_COMMIT}) refs/heads/(.+)$")
# A line of a reflog starts with the old commit and the new one.
_LOGGED = re.compile(rf"(?m)^{_COMMIT} ({_COMMIT}) ")


class _Branches(NamedTuple):
    """A repository at one moment."""

    commits: dict[str, str]
    # By path, the size of each branch's reflog and of the HEAD reflog of each other worktree.
    log_sizes: dict[str, int]


class BranchWatch(Hook):
    """The agent's own branches are the one that its worktree had at first, and those that its commands made."""

    def __init__(self, repository: Path, worktree: Path, log_alert: Callable[[str], None]) -> None:
        """`worktree` is the folder of git's records of the agent's worktree."""
        self._repository, self._worktree, self._log_alert = repository, worktree, log_alert
        self._own = {_text(worktree / "HEAD").strip().removeprefix("ref: refs/heads/")}
        self._before = _Branches({}, {})
        self._running: set[Command] = set()
        self._unsaid: list[str] = []
        self._one_at_a_time = asyncio.Lock()
        self._polling: asyncio.Task[None] | None = None

    @classmethod
    def of(cls, root: Path, log_alert: Callable[[str], None]) -> "BranchWatch | None":
        """None unless `root` is a linked worktree."""
        if (repository := git.outside_folder(root)) and (worktree := git.own_folder(root)) != repository:
            return cls(repository, worktree, log_alert)
        return None

    async def before_start(self, command: Command) -> None:
        async with self._one_at_a_time:
            if not self._running:
                self._before = await asyncio.to_thread(self._look)
            self._running.add(command)
        self._polling = self._polling or asyncio.create_task(self._poll())

    async def after_end(self, command: Command) -> None:
        if command in self._running:
            await self._review()
            self._running.remove(command)
        if self._polling and not self._running:
            self._polling.cancel()
            self._polling = None

    async def remark(self, command: Command, failed: bool) -> Remark:
        said, self._unsaid = self._unsaid, []
        return Remark(_joined(said))

    async def _poll(self) -> None:
        """A job may run for hours, with no call to look at it."""
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            await self._review()

    async def _review(self) -> None:
        async with self._one_at_a_time:
            self._before, alerts = await asyncio.to_thread(self._compare, self._before)
        # The log gets a line for each, since it may be the only record of the commit that a branch was at.
        for alert in alerts:
            self._log_alert(alert)
        self._unsaid += alerts

    def _compare(self, before: _Branches) -> tuple[_Branches, list[str]]:
        now, alerts = self._look(), []
        changed = [name for name in before.commits | now.commits if before.commits.get(name) != now.commits.get(name)]
        # When a worktree moves the branch that it has checked out, git adds the new commit to that worktree's log.
        by_others = {commit for log in self._others_logs() for commit in _logged(log, before)} if changed else set()
        for name in sorted(set(changed) - self._own):
            old, new = before.commits.get(name), now.commits.get(name)
            if new and {new, *_logged(self._repository / "logs/refs/heads" / name, before)} <= by_others:
                continue
            if old:
                alerts.append(
                    f"The branch {readable(name)!r} is not this agent's, and was {'moved' if new else 'deleted'} while "
                    f"its command ran. `git update-ref {shell_word(f'refs/heads/{name}')} {old}` puts it back."
                )
            else:
                self._own.add(name)
        return now, alerts

    def _look(self) -> _Branches:
        heads = self._repository / "refs/heads"
        # Loose refs first: git packs a ref before it removes the loose file, so none is missed in between.
        loose = {file.relative_to(heads).as_posix(): _text(file).strip() for file in _files_in(heads)}
        commits = {name: commit for commit, name in _PACKED.findall(_text(self._repository / "packed-refs"))}
        commits |= {name: text for name, text in loose.items() if re.fullmatch(_COMMIT, text)}
        sizes = {}
        for log in (*self._others_logs(), *_files_in(self._repository / "logs/refs/heads")):
            with contextlib.suppress(OSError):
                sizes[str(log)] = log.lstat().st_size
        return _Branches(commits, sizes)

    def _others_logs(self) -> list[Path]:
        folders = (self._repository, *self._repository.glob("worktrees/*"))
        return [folder / "logs/HEAD" for folder in folders if folder != self._worktree]


def _logged(log: Path, since: _Branches) -> list[str]:
    """The commits that a reflog has gained."""
    return _LOGGED.findall(_text(log, since.log_sizes.get(str(log), 0)))


def _files_in(top: Path) -> list[Path]:
    return [Path(folder, name) for folder, _, names in os.walk(top) for name in names if not name.endswith(".lock")]


def _text(path: Path, start: int = 0) -> str:
    """Empty if there is no such regular file."""
    try:
        return read_small(path, _FILE_BYTES, start)
    except OSError:
        return ""


def _joined(alerts: list[str]) -> str:
    more = len(alerts) - _BRANCHES_NAMED
    return " ".join([*alerts[:_BRANCHES_NAMED], *[f"The log names {more} more such branches."] * (more > 0)])
