"""One command, from its start until its last process has gone."""

import asyncio
import logging
import os
import secrets
import shlex
import time
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path

import anyio

from tools.base.result import Progress
from tools.shell.backend import CommandReport, Launcher, Process, State, Status
from tools.shell.hooks import Hook
from tools.shell.output import Output

logger = logging.getLogger(__name__)

_PROGRESS_SECONDS = 3.0
# A process that waits on a stalled disk cannot be killed, and must not hold up the answer.
STOP_SECONDS = 4.0
_REMEMBERED_INPUTS = 8


class Job:
    def __init__(
        self, command: str, output_folder: Path, *, cwd: str = "", interactive: bool = False, hooks: Sequence[Hook] = ()
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._changed = asyncio.Event()
        self._deadline: asyncio.TimerHandle | None = None
        self._hooks = hooks
        self._process: Process | None = None
        self.key = secrets.token_hex(4)
        self.command, self.cwd, self.interactive = command, cwd, interactive
        self.started_at = time.time()
        self.ports: frozenset[int] = frozenset()
        # The task that runs the hooks for its end.
        self.finishing: asyncio.Task[None] | None = None
        self.on_finished: Callable[[], None] = lambda: None
        self._last_output: float | None = None
        self.output = Output(output_folder, lambda: [value for hook in hooks for value in hook.secrets()])
        # Set when the command outlives its call and becomes a job.
        self.id = ""
        self.code: int | None = None
        self.is_gone = False
        # Why we ended it, if we did.
        self.ending: Status | None = None
        self.failure = ""
        self.recent_input: deque[str] = deque(maxlen=_REMEMBERED_INPUTS)

    def start(self, launcher: Launcher) -> "Job":
        script = self.command
        if self.cwd:
            # On the same line, so that the line numbers in bash's errors are still the command's own.
            script = f"cd -- {shlex.quote(os.path.join('.', os.path.expanduser(self.cwd)))} || exit; {script}"
        self._process = launcher.start(script, self, interactive=self.interactive)
        return self

    @property
    def process(self) -> Process:
        assert self._process is not None
        return self._process

    def recent_output(self) -> str:
        return self.output.recent()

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

    def on_ports(self, ports: frozenset[int]) -> None:
        if ports != self.ports:
            self.ports = ports
            for hook in self._hooks:
                hook.on_ports(self)
            self._wake()

    def on_gone(self, failure: str) -> None:
        self.on_ports(frozenset())
        self.is_gone, self.failure = True, failure
        self._cancel_deadline()
        self.output.finish()
        self.finishing = self._loop.create_task(self._run_end_hooks())
        self._wake()

    async def _run_end_hooks(self) -> None:
        for hook in self._hooks:
            try:
                await hook.after_end(self)
            except Exception:
                logger.exception("%s failed at the end of a command", type(hook).__name__)
        self.on_finished()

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
            if self._process:
                self._process.stop()
            else:
                self.on_gone("")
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
        return CommandReport(self.command, output, failed, self.status, has_printed=self._last_output is not None)

    @property
    def status(self) -> Status:
        if self.failure:
            return Status(State.LOST, self.code)
        if self.ending:
            return self.ending._replace(code=self.code)
        return Status(State.EXITED if self.is_gone else State.RUNNING, self.code)
