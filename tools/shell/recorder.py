"""Makes what each command changes an entry in the undo history, and says so in its result."""

import asyncio
import contextlib
import logging
import os
import re
import sys
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakKeyDictionary

from tools.base.errors import ToolError, cause_of
from tools.base.limits import CALL_SECONDS
from tools.base.safety import Safety
from tools.base.wording import shortened
from tools.shell.hooks import Command, Hook, Remark
from tools.workspace.changes import repositories
from tools.workspace.changes.applying import recover
from tools.workspace.changes.history.attribution import Run
from tools.workspace.changes.history.database import HistoryError
from tools.workspace.changes.history.records import Kind
from tools.workspace.workspace import Workspace

if TYPE_CHECKING:
    from tools.workspace.snapshots.report import Report
    from tools.workspace.snapshots.tracker import Tracker

logger = logging.getLogger(__name__)

T = TypeVar("T")

# How long a command that may write waits for its files to be saved, and its result for the changes to be recorded.
BEFORE_SECONDS, AFTER_SECONDS = 10.0, 8.0
# One that plainly removes or overwrites files waits longer, and is then refused: another try costs less than a loss.
DESTRUCTIVE_SECONDS = 30.0
_DESTRUCTIVE = re.compile(
    r"(?<![\w-])(rm|mv|shred|truncate|unlink|rsync|rmtree|rimraf|-delete|sed +-\w*i\w*"
    r"|(?i:(remove|move)-item|del|erase|rd|rmdir)"
    r"|git +(checkout|clean|reset|restore|stash))(?![\w-])"
)
# The first snapshot waits this long, which keeps it out of the handshake and out of a `call` that runs no command.
_START_SECONDS = 0.5
_COMMAND_CHARACTERS = 200


@dataclass
class _Recording:
    """Only the tracker's thread sets `key`, `reported` and `beside_job`."""

    # The key of its current run, and the number of the last step that a result has named.
    key: str = ""
    reported: int | None = None
    # Another job was running when one of its runs began or ended, and may have made some of its changes.
    beside_job: bool = False
    inputs: int = 0
    # Why some of its changes are not in the history.
    gap: str = ""
    timer: asyncio.TimerHandle | None = None
    ending: "Future[Report] | None" = None


def recorded_roots(roots: Sequence[Path]) -> tuple[str, ...]:
    """With the repositories of linked worktrees and submodules, which commands may write too."""
    outside: list[str] = []
    if sys.platform != "win32" and any(os.path.isfile(root / ".git") for root in roots):
        from tools.shell.access.places import outside_repositories

        outside = list(filter(repositories.is_repository, outside_repositories(roots)))
    return (*map(str, roots), *outside)


class Recorder(Hook):
    def __init__(
        self, workspace: Workspace, safety: Safety, cap: float, *, has_commands: bool, secrets: re.Pattern[bytes]
    ) -> None:
        """`cap` is in bytes. `secrets` matches what is not stored of a command."""
        self._workspace = workspace
        self._agent = workspace.changes.agent
        self._roots = recorded_roots(workspace.roots)
        self._deny_paths = safety.deny_paths
        self._is_on = cap > 0 and not safety.read_only
        self._secrets = secrets
        self._recordings: WeakKeyDictionary[Command, _Recording] = WeakKeyDictionary()
        self._tracker: Tracker | None = None
        self._is_watching = self._is_closed = False
        self._starting = threading.Lock()
        self._timer = threading.Timer(_START_SECONDS, self._start, [has_commands and self._is_on])
        self._timer.daemon = True
        workspace.changes.history.quota.set_cap(cap)
        if not safety.read_only:
            # Before the first read, which must not see half of a set of edits.
            with contextlib.suppress(ToolError):
                recover(workspace.changes.history)
            self._timer.start()

    def _start(self, watches: bool) -> "Tracker | None":
        """An agent that runs no commands needs no snapshots, but what its rules newly deny is still purged."""
        from tools.workspace.snapshots.tracker import Tracker

        with self._starting:
            if self._is_closed or self._is_watching:
                return self._tracker
            self._tracker = tracker = self._tracker or Tracker.share(self._workspace.state)
            self._is_watching = watches
            tracker.submit(lambda: tracker.register(self._agent, self._roots, self._deny_paths, watches=watches))
            if watches:
                tracker.submit(tracker.switch)
            return tracker

    async def aclose(self) -> None:
        """Call it after the shell has closed."""
        self._timer.cancel()
        with self._starting:
            self._is_closed = True
            tracker, self._tracker = self._tracker, None
        if tracker:
            await asyncio.to_thread(tracker.release)

    async def before_start(self, command: Command) -> None:
        from tools.shell.read_only import is_read_only

        if self._is_on and not (command.is_bash and is_read_only(command.command)):
            await self._begin(command, is_destructive=_DESTRUCTIVE.search(command.command) is not None)

    async def before_input(self, command: Command) -> None:
        await self._begin(command, is_destructive=False)

    async def _begin(self, command: Command, *, is_destructive: bool) -> None:
        """From now until the next result, what changes goes to an entry of this call's own."""
        if not self._is_on or not (tracker := self._start(watches=True)):
            return
        recording = self._recordings.setdefault(command, _Recording())
        recording.inputs += 1
        run = self._run(command, f"{command.key}/{recording.inputs}", "command")
        patience = DESTRUCTIVE_SECONDS if is_destructive else BEFORE_SECONDS
        deadline = time.monotonic() + patience

        def begin_if_saved() -> bool:
            if tracker.copied.done():
                self._switch(tracker, recording, run, is_destructive)
                if tracker.copied.done():
                    return True
                # What the user does while we wait for the copier is not the command's.
                self._switch(tracker, recording, self._job(command) if command.id else None)
            return False

        if not await self._wait(tracker.submit(begin_if_saved), recording, patience):
            if not recording.gap:
                await _result(copied := tracker.copied, deadline - time.monotonic())
                if is_destructive and not copied.done():
                    raise ToolError(
                        "Nothing was run: files are still being saved for undo, and this command could remove some "
                        "that are not saved yet. Run it again."
                    )
            begun = tracker.submit(lambda: self._switch(tracker, recording, run, is_destructive))
            await self._wait(begun, recording, max(deadline - time.monotonic(), 0 if recording.gap else 2))
        # If the call is cancelled, no result comes to end the run.
        self._cancel_timer(recording)
        recording.timer = asyncio.get_running_loop().call_later(
            CALL_SECONDS + AFTER_SECONDS, tracker.submit, lambda: self._switch(tracker, recording, self._job(command))
        )

    async def after_end(self, command: Command) -> None:
        if (recording := self._recordings.get(command)) and (tracker := self._tracker):
            self._cancel_timer(recording)
            recording.ending = tracker.submit(lambda: self._report(tracker, command, recording, None))
            await _result(recording.ending, AFTER_SECONDS)

    async def remark(self, command: Command, failed: bool) -> Remark:
        if not (recording := self._recordings.get(command)) or not (tracker := self._tracker):
            return Remark()
        self._cancel_timer(recording)
        if recording.ending:
            del self._recordings[command]
            future, seconds = recording.ending, 0.0
        else:
            future = tracker.submit(lambda: self._report(tracker, command, recording, self._job(command)))
            seconds = AFTER_SECONDS
        await _result(future, seconds)
        if not future.done() and not recording.gap:
            return Remark("Its changes are still being recorded. `undo` will take them back.")
        report = await self._wait(future, recording, 0)
        gap, recording.gap = recording.gap, ""
        notices = [report.notice if report else "", f"Its changes may be beyond undo: {gap}." if gap else ""]
        return Remark(" ".join(filter(None, notices)), report.undo_id if report else "")

    def _run(self, command: Command, key: str, kind: Kind) -> Run:
        text = self._secrets.sub(b"[key]", command.command.encode()).decode()
        return Run(key, self._agent, self._roots, shortened(text, _COMMAND_CHARACTERS), kind)

    def _job(self, command: Command) -> Run | None:
        """It has the key of the command's first run, so that a command which goes on as a job stays one entry."""
        return None if command.is_gone else self._run(command, f"{command.key}/1", "job")

    def _switch(self, tracker: "Tracker", recording: _Recording, run: Run | None, is_destructive: bool = False) -> None:
        from tools.workspace.snapshots.report import has_other_job, last_step

        ending, recording.key = recording.key, run.key if run else ""
        try:
            if used := self._workspace.grants.effective().use_paths:
                tracker.secrets.register(used)
        finally:
            tracker.switch(ending, run, is_destructive=is_destructive)
        if recording.reported is None:
            recording.reported = last_step(tracker.history)
        if key := (recording.key or ending).rpartition("/")[0]:
            recording.beside_job |= has_other_job(tracker.history, f"{key}/", self._roots)

    def _report(self, tracker: "Tracker", command: Command, recording: _Recording, run: Run | None) -> "Report":
        from tools.workspace.snapshots.report import report

        is_copying = not tracker.copied.done()
        self._switch(tracker, recording, run)
        key, after_step = f"{command.key}/", recording.reported or 0
        found = report(
            tracker.history, key, self._agent, after_step, is_copying=is_copying, beside_job=recording.beside_job
        )
        recording.reported = found.last_step
        return found

    async def _wait(self, future: Future[T], recording: _Recording, seconds: float) -> T | None:
        """The history never stops a command: if it fails, the result says so."""
        await _result(future, seconds)
        error = future.exception() if future.done() else None
        if not future.done():
            recording.gap = "the first look at the workspace had not ended"
        elif isinstance(error, HistoryError):
            recording.gap = error.reason
        elif isinstance(error, OSError):
            recording.gap = cause_of(error)
        elif isinstance(error, ToolError):
            recording.gap = str(error).removeprefix("Nothing was changed: ").rstrip(".")
        elif error:
            logger.error("Recording a command for undo failed", exc_info=error)
            recording.gap = "the history hit a fault, which the server's stderr describes"
        else:
            return future.result()
        return None

    @staticmethod
    def _cancel_timer(recording: _Recording) -> None:
        if recording.timer:
            recording.timer.cancel()
            recording.timer = None


async def _result(future: Future[Any], seconds: float) -> None:
    """Wait until it is done or the time is up, and leave its outcome in it."""
    if future.done() or seconds <= 0:
        return
    loop, done = asyncio.get_running_loop(), asyncio.Event()

    def wake(_: object) -> None:
        if not loop.is_closed():
            loop.call_soon_threadsafe(done.set)

    future.add_done_callback(wake)
    timer = loop.call_later(seconds, done.set)
    try:
        await done.wait()
    finally:
        timer.cancel()
