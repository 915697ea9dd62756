"""Decides when the guard reviews the workspace: before and after each command, and at each change while one runs."""

import asyncio
import contextlib
import itertools
import os
import time
from collections.abc import Callable, Collection
from typing import Protocol, TypeVar

from tools.base.errors import ToolError
from tools.shell.backend import Launcher
from tools.shell.guard import committed
from tools.shell.guard.guard import Findings, Guard
from tools.shell.guard.rules import Activity, Enforcer
from tools.shell.policy import Policy
from tools.workspace.tree.tree import Tree

# How long new folders may wait to be read. A protected name does not wait.
_FOLDER_SECONDS = 0.05
# Where changes are found only by scans, the least time between two, and the most.
_SCAN_SECONDS, _LONGEST_SECONDS = 0.1, 1.0
# Reviews that nothing urgent asks for take about this share of the time.
_SHARE = 0.2
_URGENT_REST_SECONDS = 0.002
_MAX_JUST_MADE, _MAX_INLINE_ENTRIES = 64, 500


class Guarded(Protocol):
    """What the guard needs of a sandbox."""

    enforcer: Enforcer
    # For the guard's own questions to git.
    launcher: Launcher
    # True once none of its processes can be left.
    has_ended: bool

    @property
    def is_open(self) -> bool: ...

    def end_commands(self, reason: str) -> None: ...


class _Process(Protocol):
    is_foreground: bool
    is_gone: bool


_Started = TypeVar("_Started", bound=_Process)


class Watch:
    """It runs on the event loop, and each review in a thread."""

    def __init__(self, policy: Policy, report: Callable[[Findings], None]) -> None:
        self._policy, self._grants, self._report = policy, policy.grants, report
        self._loop = asyncio.get_running_loop()
        self.sandboxes: list[Guarded] = []
        # The commands since the last review began, each with its text for as long as it is in the foreground.
        # A job that names `.env` is likelier to be waiting for the user's than to write its own.
        self._processes: list[tuple[_Process, str]] = []
        self._review: asyncio.Task[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._due = self._reviewed_at = self._review_seconds = 0.0
        # The urgency of the changes that the event loop has been told of since the last review began.
        self._announced: set[bool] = set()
        self._commands_ran = self._is_enforced = self._is_closed = False
        # Files and folders that have just come, whose secrets a command may print before the next review.
        self._just_made: dict[str, object] = {}
        # The keeper answers one question at a time.
        self.turn = asyncio.Lock()
        # Why the last review could not keep up the protection, if so.
        self.failure = ""
        self.guard = Guard(policy, self._on_change)

    def start(self, start: Callable[[], _Started], command: str, *, is_enforced: bool) -> _Started:
        """Call it straight after `settle`. With `is_enforced`, the kernel keeps the command from the user's files."""
        self._commands_ran, self._is_enforced = True, is_enforced
        self._mark_running()
        process = start()
        self._processes.append((process, command if process.is_foreground else ""))
        self._schedule_tick()
        return process

    def _mark_running(self) -> None:
        if self._judges:
            self.guard.store.mark_running(is_enforced=self._is_enforced)

    @property
    def _judges(self) -> bool:
        return self._policy.safety.sandbox != "none" and not self._policy.safety.read_only

    def _on_change(self, path: str, is_urgent: bool) -> None:
        """In the feed's thread. With no command running, the next one's start is soon enough."""
        if self._commands_ran and len(self._just_made) < _MAX_JUST_MADE and "/.git/" not in path:
            self._just_made[path] = object()
        self.wake(is_urgent)

    def wake(self, is_urgent: bool = True) -> None:
        """Ask for a review, from any thread."""
        if self._commands_ran and is_urgent not in self._announced:
            self._announced.add(is_urgent)
            seconds = 0 if is_urgent else self._rest(_FOLDER_SECONDS)
            with contextlib.suppress(RuntimeError):
                self._loop.call_soon_threadsafe(self._schedule, seconds)

    def _rest(self, at_least: float) -> float:
        return min(max(at_least, self._review_seconds / _SHARE), _LONGEST_SECONDS)

    def _schedule_tick(self) -> None:
        is_polled = self.guard.is_polled or any(sandbox.enforcer.is_polled for sandbox in self.sandboxes)
        self._schedule(self._rest(_SCAN_SECONDS) if is_polled else _LONGEST_SECONDS)

    def _schedule(self, seconds: float) -> None:
        when = max(self._loop.time() + seconds, self._reviewed_at + _URGENT_REST_SECONDS)
        if not self._is_closed and (self._timer is None or when < self._due):
            if self._timer:
                self._timer.cancel()
            self._timer, self._due = self._loop.call_at(when, self._on_timer), when

    def _on_timer(self) -> None:
        self._timer = None
        if self._review:
            self._schedule(_URGENT_REST_SECONDS)
        elif self._commands_ran:
            self._mark_running()
            self._begin(at_boundary=False)

    @property
    def is_idle(self) -> bool:
        return not self._review

    def is_settled(self) -> bool:
        """Whether nothing has changed since the last review. If something has, a review begins."""
        if not self._review:
            self._begin(at_boundary=True)
        return not self._review

    async def settle(self, *, only_for_commands: bool = False) -> None:
        """Catch up with every change that was made before this call. No review is running when it returns."""
        await self._await_reviews()
        if self._commands_ran or not only_for_commands:
            self._begin(at_boundary=True)
            await self._await_reviews()

    async def _await_reviews(self) -> None:
        while self._review:
            await asyncio.shield(self._review)

    def _activity(self, at_boundary: bool) -> Activity:
        alive = [process for process, _ in self._processes if not process.is_gone]
        # When a sandbox is cut off, its commands are reported as gone a moment before they are.
        is_dying = self._commands_ran and any(not (one.is_open or one.has_ended) for one in self.sandboxes)
        in_foreground = not at_boundary and any(process.is_foreground for process in alive)
        commands = tuple(filter(None, (command for _, command in self._processes)))
        return Activity(self._commands_ran, bool(alive) or is_dying, commands, in_foreground, at_boundary)

    def _begin(self, *, at_boundary: bool) -> None:
        self._announced.clear()
        activity, safety = self._activity(at_boundary), self._grants.effective()
        alive = ((one, command) for one, command in self._processes if not one.is_gone)
        self._processes = [(one, command if one.is_foreground else "") for one, command in alive]
        has_events = any(sandbox.enforcer.has_events() for sandbox in self.sandboxes)
        if self.failure or has_events or self.guard.is_stale(safety, activity):
            self._review = asyncio.create_task(self._run(activity))
        else:
            self._end_review(activity)

    def _end_review(self, activity: Activity) -> None:
        if activity.running:
            self._schedule_tick()
        elif not self.failure:
            self._commands_ran = False
            self.guard.store.mark_idle()

    async def _run(self, activity: Activity) -> None:
        seen, began = dict(self._just_made), time.monotonic()
        try:
            async with self.turn:
                await self._review_once(activity)
                self._review_seconds = time.monotonic() - began
                sandbox = next((one for one in reversed(self.sandboxes) if one.is_open), None)
                if sandbox and (questions := self.guard.denied.questions):
                    self.guard.denied.answer(await committed.contents(sandbox.launcher, list(questions)))
                    # Git may have run a filter that a command set up.
                    await self._review_once(activity._replace(ran=True))
            self.failure = ""
            for path, event in seen.items():
                if self._just_made.get(path) is event:
                    del self._just_made[path]
        except Exception as error:  # Whatever it was, no command may run on protection that is out of date.
            self.failure = f"a file in the workspace could not be protected ({error}). Move it, or change deny_paths."
            self._end_commands(self.failure)
        finally:
            self._review, self._reviewed_at = None, self._loop.time()
            self._end_review(activity)

    async def _review_once(self, activity: Activity) -> None:
        enforcers = [sandbox.enforcer for sandbox in self.sandboxes]
        safety = self._grants.effective()
        findings = await asyncio.to_thread(self.guard.review, safety, activity, enforcers, judges=self._judges)
        self._report(findings)
        if findings.reason_to_stop and activity.running:
            self._end_commands(findings.reason_to_stop)

    def _end_commands(self, reason: str) -> None:
        for sandbox in self.sandboxes:
            sandbox.end_commands(reason)

    def secrets(self) -> Collection[str]:
        """The values to blank in output. A job may print a file that the user saved a moment ago."""
        guard = self.guard
        if self._policy.safety.sandbox == "none":
            return ()
        if guard.workspace.is_local:
            guard.workspace.has_events()
            commands = "\n".join(command for _, command in self._processes)
            just_saved = {path: guard.denied.public_text(path) for path in self._just_denied()}
            guard.secrets.refresh(just_saved, os.fsencode(commands))
        return guard.secrets.values

    def _just_denied(self) -> list[str]:
        """It looks at few enough names for the event loop."""
        protection, paths = self._policy.protection, list(self._just_made)
        with Tree(self.guard.workspace.roots) as tree:
            for top in list(paths):
                with contextlib.suppress(OSError, ToolError):
                    paths += (path for path, _ in itertools.islice(tree.below(top), _MAX_INLINE_ENTRIES))
                if len(paths) > _MAX_INLINE_ENTRIES:
                    break
        named = (path for path in paths if protection.may_deny(os.path.basename(path)))
        return [path for path in named if protection.denying_rule(self.guard.workspace.name_of(path))]

    async def aclose(self) -> None:
        self._is_closed = True
        if self._timer:
            self._timer.cancel()
        await self._await_reviews()
        await asyncio.to_thread(self.guard.close)
