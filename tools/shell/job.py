"""One command, from its start until its last process has gone."""

import asyncio
from collections import deque
from collections.abc import Callable
from pathlib import Path

import anyio

from tools.base.result import Progress
from tools.shell.backend import CommandReport, Launcher, State, Status
from tools.shell.output import Output

_PROGRESS_SECONDS = 3.0
# A process that waits on a stalled disk cannot be killed, and must not hold up the answer.
STOP_SECONDS = 4.0
_REMEMBERED_INPUTS = 8


class Job:
    def __init__(self, launcher: Launcher, command: str, output_folder: Path, *, interactive: bool) -> None:
        self._loop = asyncio.get_running_loop()
        self._changed = asyncio.Event()
        self._deadline: asyncio.TimerHandle | None = None
        self._command = command
        self._last_output: float | None = None
        self.output = Output(output_folder)
        # Set when the command outlives its call and becomes a job.
        self.id = ""
        self.code: int | None = None
        self.is_gone = False
        # Why we ended it, if we did.
        self.ending: Status | None = None
        self.failure = ""
        self.recent_input: deque[str] = deque(maxlen=_REMEMBERED_INPUTS)
        self.process = launcher.start(command, self, interactive=interactive)

    def on_output(self, data: bytes) -> None:
        is_first = not self.output.has_news
        self._last_output = self._loop.time()
        self.output.feed(data)
        if is_first and self.id:
            self._wake()

    def on_exit(self, code: int) -> None:
        self.code = code
        # The timeout does not apply to processes that the shell put in the background.
        self._cancel_deadline()
        self._wake()

    def on_gone(self, failure: str) -> None:
        self.is_gone, self.failure = True, failure
        self._cancel_deadline()
        self.output.finish()
        self._wake()

    def _wake(self) -> None:
        """Wakes those who wait now, and no later waiter."""
        self._changed.set()
        self._changed.clear()

    def _cancel_deadline(self) -> None:
        if self._deadline:
            self._deadline.cancel()

    def limit_to(self, seconds: float) -> None:
        self._deadline = self._loop.call_later(seconds, self.time_out, seconds)

    def time_out(self, seconds: float) -> None:
        self._end(Status(State.TIMED_OUT, timeout=seconds))

    def stop(self) -> None:
        self._end(Status(State.STOPPED))

    def _end(self, ending: Status) -> None:
        if not self.is_gone and not self.ending:
            self.ending = ending
            self.process.stop()
            self._wake()

    async def wait(self, is_done: Callable[[], object], seconds: float, progress: Progress | None = None) -> None:
        started = self._loop.time()
        next_report = started + _PROGRESS_SECONDS
        while not (self.is_gone or is_done()) and (now := self._loop.time()) < started + seconds:
            if now >= next_report:
                next_report = now + _PROGRESS_SECONDS
                if progress:
                    await progress(now - started, "The command is still running")
                continue
            with anyio.move_on_after(max(0.001, min(started + seconds, next_report) - now)):
                await self._changed.wait()

    async def wait_until_gone(self, seconds: float | None = None) -> None:
        await self.wait(lambda: False, STOP_SECONDS if seconds is None else seconds)

    async def gather(self, seconds: float, quiet_seconds: float) -> None:
        """Wait while output keeps coming: until the end, a pause of `quiet_seconds`, or `seconds` in all."""
        started = self._loop.time()
        while not self.is_gone:
            quiet_since = self._last_output if self.output.has_news and self._last_output else started
            left = min(started + seconds, quiet_since + quiet_seconds) - self._loop.time()
            if left <= 0:
                return
            await self.wait_until_gone(left)

    def report(self, output: str, failed: bool) -> CommandReport:
        return CommandReport(self._command, output, failed, self.status, has_printed=self._last_output is not None)

    @property
    def status(self) -> Status:
        if self.failure:
            return Status(State.LOST, self.code)
        if self.ending:
            return self.ending._replace(code=self.code)
        return Status(State.EXITED if self.is_gone else State.RUNNING, self.code)
