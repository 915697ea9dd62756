"""One command, from its start until its last process has gone."""

import asyncio
import contextlib
import logging
import secrets
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import anyio

from tools.shell.backend import CommandReport, Launcher, Process, State, Status
from tools.shell.hooks import Hook
from tools.shell.jobs.deadline import Deadline
from tools.shell.jobs.keys import Keys
from tools.shell.output.output import Output
from tools.shell.runner.terminal.relay_wire import IMPLIED_ENTER, Activity

logger = logging.getLogger(__name__)

# How long a call waits for a command that it has ended. The command may go on cleaning up after the answer.
STOP_SECONDS = 1.5
_PORTS_SHOWN = 5
_REMEMBERED_INPUTS = 8


class Job:
    def __init__(
        self, command: str, output_folder: Path, *, cwd: str = "", interactive: bool = False, hooks: Sequence[Hook] = ()
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._changed = asyncio.Event()
        self._deadline: Deadline | None = None
        self._hooks = hooks
        self._process: Process | None = None
        self.key = secrets.token_hex(4)
        self.command, self.cwd, self.interactive = command, cwd, interactive
        self.is_bash = True
        self.started_at = time.time()
        self.ports: frozenset[int] = frozenset()
        self.forwarded_ports: frozenset[int] | None = None
        # The task that runs the hooks for its end.
        self.finishing: asyncio.Task[None] | None = None
        self.on_finished: Callable[[], None] = lambda: None
        self._has_printed = False
        self._reported_ports: frozenset[int] = frozenset()
        self._memory_limit_mb = 0
        # Only a job with a terminal reports it.
        self.activity = Activity.IDLE
        # When it last printed, took input or changed its ports, and when its activity last changed.
        self.last_event = self.activity_since = time.monotonic()
        # Calls in a row that have waited for news and found it still running.
        self.polls = 0
        # What the result of its start showed, until the next call on it.
        self.start_output = ""
        self.output = Output(
            output_folder, lambda: [value for hook in hooks for value in hook.secrets()], has_terminal=interactive
        )
        # Set when the command outlives its call and becomes a job.
        self.id = ""
        self.code: int | None = None
        self.is_gone = False
        # Why we ended it, if we did.
        self.ending: Status | None = None
        self.failure = ""
        self.typing = asyncio.Lock()
        self.recent_input: deque[str] = deque(maxlen=_REMEMBERED_INPUTS)

    def start(self, launcher: Launcher, script: str = "") -> "Job":
        """`script` is what the shell gets, if that is more than the command."""
        self._process = launcher.start(script or self.command, self, interactive=self.interactive)
        self.last_event = time.monotonic()
        return self

    @property
    def process(self) -> Process:
        assert self._process is not None
        return self._process

    def recent_output(self) -> str:
        return self.output.recent()

    def on_output(self, data: bytes) -> None:
        self._has_printed, self.last_event = True, time.monotonic()
        self.output.feed(data)

    def on_activity(self, activity: Activity) -> None:
        if activity is not self.activity:
            self.activity, self.activity_since = activity, time.monotonic()
            self._wake()

    def on_out_of_memory(self, limit_mb: int) -> None:
        self._memory_limit_mb = limit_mb
        self._end(Status(State.OUT_OF_MEMORY))

    @property
    def wants_input(self) -> bool:
        return self.activity >= Activity.POLLING and not self.is_gone

    @property
    def is_prompting(self) -> bool:
        """Stricter than `wants_input`, which is also true of a server that stops at a key."""
        return self.wants_input and self.output.is_mid_line

    @property
    def is_idle_without_prompt(self) -> bool:
        is_active = self.is_gone or self.ending or self.ports or self.activity is Activity.BUSY
        return not (is_active or self.output.is_mid_line)

    @property
    def has_new_port(self) -> bool:
        return bool(self.ports - self._reported_ports)

    def type(self, keys: Keys) -> None:
        if keys.interrupts:
            self.process.interrupt()
        if keys.text and self.process.has_terminal:
            self.process.write(keys.text.encode() + (IMPLIED_ENTER if keys.implies_enter else b""))
        elif keys.text:
            self.process.write(keys.line.encode())
        if keys.text:
            self.recent_input.append(keys.line)
        if keys.ends_input:
            self.process.close_input()
        self.last_event, self.polls = time.monotonic(), 0
        if self.process.has_terminal:
            self.on_activity(Activity.BUSY)

    def take_notice(self) -> str:
        """What the next result must say of it, beyond its status and output."""
        if self.status.state is State.OUT_OF_MEMORY:
            return (
                f"It was killed: this agent's commands may use {self._memory_limit_mb} MiB of memory together, and "
                "this one used the most. Use less, or ask the user to raise memory_limit_mb."
            )
        if self.ending and not self.is_gone:
            return "It is still cleaning up, and will be killed if that takes more than a few seconds."
        opened, self._reported_ports = sorted(self.ports - self._reported_ports), self.ports
        addresses = ", ".join(f"localhost:{port}" for port in opened[:_PORTS_SHOWN])
        return f"Listening on {addresses}." if addresses else ""

    def on_exit(self, code: int) -> None:
        self.code = code
        # A foreground command's timeout is for the call's sake, so it spares what the shell left running.
        if not self.interactive:
            self._cancel_deadline()
        self._wake()

    def on_ports(self, ports: frozenset[int]) -> None:
        if ports != self.ports:
            self.ports, self.last_event = ports, time.monotonic()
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
        self._deadline = Deadline(seconds, lambda: self.time_out(seconds))

    @contextlib.contextmanager
    def hold_deadline(self) -> Iterator[None]:
        with self._deadline.held() if self._deadline else contextlib.nullcontext():
            yield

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

    async def next_change(self, seconds: float) -> None:
        """Wait for anything but output, of which there can be too much to wake for."""
        with anyio.move_on_after(seconds):
            await self._changed.wait()

    async def wait_until_gone(self, seconds: float) -> None:
        with anyio.move_on_after(seconds):
            while not self.is_gone:
                await self._changed.wait()

    def report(self, output: str, failed: bool) -> CommandReport:
        return CommandReport(self.command, output, failed, self.status, has_printed=self._has_printed, cwd=self.cwd)

    @property
    def status(self) -> Status:
        if self.failure:
            return Status(State.LOST, self.code)
        if self.ending:
            return self.ending._replace(code=self.code)
        return Status(State.EXITED if self.is_gone else State.RUNNING, self.code)
