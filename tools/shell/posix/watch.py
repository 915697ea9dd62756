"""Runs the guard when the workspace changes, and hands what it decides to the keeper."""

import asyncio
import sys
from collections.abc import Callable

from tools.shell.guard import committed
from tools.shell.guard.guard import Activity, Findings, Guard
from tools.shell.guard.index import Index
from tools.shell.guard.secret_values import SecretValues
from tools.shell.guard.writers import Writers
from tools.shell.policy import Policy
from tools.shell.posix.connection import Connection, StartError
from tools.shell.runner import wire

if sys.platform == "win32":
    raise ImportError("not for Windows")

# How long new folders may wait to be read. A protected name does not wait.
_JOB_SECONDS, _FOREGROUND_SECONDS = 0.05, 0.5
# So that a command which keeps writing such names does not keep the server busy.
_REST_SECONDS = 0.01


class Watch:
    def __init__(
        self,
        policy: Policy,
        index: Index,
        writers: Writers,
        connection: Connection,
        secrets: SecretValues,
        report: Callable[[Findings], None],
        *,
        sees_new_disks: bool,
    ) -> None:
        self.guard = Guard(policy, index, writers, self._catch_up)
        self._grants, self._connection, self._secrets, self._report = policy.grants, connection, secrets, report
        self._sees_new_disks = sees_new_disks
        # Mount points that commands are kept from.
        self.closed: list[str] = []
        self._loop: asyncio.AbstractEventLoop | None = None
        self._review: asyncio.Task[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        # The urgency of the changes that the event loop has been told of since the last review began.
        self._announced: set[bool] = set()
        self._commands_ran = self._is_patient = False
        self._reviewed_at = self._due = 0.0
        # The keeper answers one question at a time.
        self.turn = asyncio.Lock()
        # Why protection could not be kept up, if so. The sandbox is closed by then.
        self.failure = ""

    def start(self) -> None:
        self._loop = asyncio.get_running_loop()
        self.guard.index.on_change = self._on_change
        self._unsubscribe = self._grants.on_change(lambda: self._schedule(0))

    def note_command(self) -> None:
        self._commands_ran = True

    def _on_change(self, is_urgent: bool) -> None:
        """In the feed's thread. With no command running, the next one's start is soon enough."""
        if self._commands_ran and is_urgent not in self._announced and (loop := self._loop):
            self._announced.add(is_urgent)
            lazy = _FOREGROUND_SECONDS if self._activity(at_result=False).wait_for_end else _JOB_SECONDS
            loop.call_soon_threadsafe(self._schedule, 0 if is_urgent else lazy)

    def on_finish(self) -> None:
        """No call waits for the end of a job or a cancelled command."""
        self._schedule(_JOB_SECONDS)

    def _schedule(self, seconds: float) -> None:
        if self._loop:
            when = max(self._loop.time() + seconds, self._reviewed_at + _REST_SECONDS)
            if self._timer is None or when < self._due:
                if self._timer:
                    self._timer.cancel()
                self._timer, self._due = self._loop.call_at(when, self._on_timer), when

    def _on_timer(self) -> None:
        self._timer = None
        if self._review:
            self._schedule(_REST_SECONDS)
        else:
            self._begin(at_result=False)

    def _activity(self, *, at_result: bool) -> Activity:
        commands = list(self._connection.commands.values())
        in_foreground = any(command.is_foreground for command in commands)
        return Activity(self._commands_ran, running=bool(commands), wait_for_end=in_foreground and not at_result)

    def is_settled(self) -> bool:
        """Whether nothing has changed since the last review. If something has, a review begins."""
        if not self._review:
            self._begin(at_result=False)
        return not self._review

    async def settle(self, *, at_result: bool = False) -> None:
        """Catch up with every change made to the workspace before this call."""
        if self._review:
            await asyncio.shield(self._review)
        # One that another call has begun since will do, unless it leaves files for later.
        while self._review and at_result and self._is_patient:
            await asyncio.shield(self._review)
        if not self._review:
            self._begin(at_result=at_result)
        if self._review:
            await asyncio.shield(self._review)

    def _begin(self, *, at_result: bool) -> None:
        self._announced.clear()
        activity = self._activity(at_result=at_result)
        self._commands_ran = activity.running
        if not self.failure and self.guard.is_stale(self._grants.effective(), activity):
            self._is_patient = activity.wait_for_end
            self._review = asyncio.create_task(self._run(activity))

    async def _run(self, activity: Activity) -> None:
        just_made = self.guard.index.just_made
        seen = dict(just_made)
        try:
            async with self.turn:
                self._report(await asyncio.to_thread(self._update, activity))
                if (questions := self.guard.denied.questions) and self._connection.is_open:
                    self.guard.denied.answer(await committed.contents(self._connection, list(questions)))
                    self._report(await asyncio.to_thread(self._update, activity))
            for path, event in seen.items():
                if just_made.get(path) is event:
                    del just_made[path]
        except Exception as error:  # Whatever it was, no command may run on protection that is out of date.
            self.failure = f"a file in the workspace could not be protected ({error}). Move it, or change deny_paths."
            self._connection.hang_up(f"The command was ended: {self.failure}")
        finally:
            self._review = None
            self._reviewed_at = asyncio.get_running_loop().time()

    def _update(self, activity: Activity) -> Findings:
        findings, has_changed = self.guard.review(self._grants.effective(), activity)
        submounts = self.guard.index.submounts
        # Commands would otherwise write beneath a new disk, where the user never finds it.
        closed = sorted(submounts.stalled if self._sees_new_disks else submounts.stalled | submounts.moved)
        if has_changed or closed != self.closed:
            self.closed = closed
            self._tell_keeper("protect", self.guard.protected(closed))
        self._secrets.follow(self.guard.denied.secret)
        return findings

    def _catch_up(self) -> None:
        pass

    def _tell_keeper(self, verb: wire.Verb, body: object) -> None:
        try:
            if self._connection.is_open:
                self._connection.ask_keeper(wire.pack((verb, body)))
        except StartError:
            # A keeper that has ended took every command with it, and the journal is still to be read.
            if self._connection.is_open:
                raise

    async def stop(self) -> None:
        """Call it before the connection is closed, and `aclose` after."""
        if self._loop:
            self._loop = None
            self._unsubscribe()
        if self._timer:
            self._timer.cancel()
        if self._review:
            await self._review

    async def aclose(self) -> None:
        if self._commands_ran or self.guard.has_waiting_files:
            await self.settle(at_result=True)
        await asyncio.to_thread(self.guard.close, is_reviewed=bool(self._reviewed_at) and not self.failure)
