"""When a call on a command has something to say.

A turn of the model costs far more than a few seconds of waiting, so an answer that is early costs more than a late one.
"""

import asyncio
import math
import re
import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from tools.base import limits
from tools.base.errors import ToolError
from tools.base.result import Progress
from tools.base.wording import clipped
from tools.shell.jobs.job import Job
from tools.shell.runner.terminal.relay_wire import Activity

if TYPE_CHECKING:
    import regex

# All in seconds. Lines that come this close together belong in one answer.
_BURST = 0.3
_TICK = 0.05
_PROGRESS = 3.0
# For a process that outlives its shell by a moment, such as a process substitution or Python's forkserver.
_STRAGGLER = 0.4
# For the rest of what was printed together with a match.
_AFTER_MATCH = 0.1
# Pairs: how long the job may lie idle, and how long the wait may last in all.
_START, _SERVER_START = (0.5, 5.0), (8.0, 30.0)
_REPLY, _UNPROMPTED_REPLY = (3.0, 15.0), (0.5, 2.0)
# For the first, second and later polls in a row. An agent that keeps asking is waiting for the end.
_GATHER = ((_BURST, 1.0), (1.5, 10.0), (1.5, 50.0))
# A job that waits for input or for a client will have no news by itself.
_WAITING_JOB = 3.0
_BANNER = 2.0
_SEARCH = 2.0

_LIKELY_SERVER = re.compile(
    r"(?i)\b(?:dev|start|run|up|app|main|index|preview|listen|npx|create|[ug]\w+corn|vite|next|flask|rails)\b|serve"
)
_DEVICE = re.compile(r"(?<![\w.])/dev/\w+")
_LOCAL_ADDRESS = re.compile(r"(?:localhost|127\.0\.0\.1|0\.0\.0\.0|\[::1?\]):\d")
_MATCH_BYTES = 200


def is_likely_server(command: str) -> bool:
    """Only decides how patient a start is. Whether a job listens is asked of the kernel."""
    return bool(_LIKELY_SERVER.search(_DEVICE.sub("", command)))


def compile_until(until: str) -> "regex.Pattern[str]":
    # Unlike `re`, it can give up on a pattern that backtracks without end, and lets other threads run meanwhile.
    import regex

    try:
        # It unrolls counted repeats when it compiles, so nested ones could fill the memory.
        if math.prod(max(1, int(count)) for count in re.findall(r"\{(\d+)", until)) > 100_000:
            raise regex.error("its repeat counts are too large")
        return regex.compile(until, regex.MULTILINE)
    except (regex.error, RecursionError) as error:
        raise ToolError(f"until is not a usable regular expression: {error}.") from None


class Wait:
    """One call's wait for one command. Each method also returns at the command's end, and at the call's limit."""

    def __init__(self, job: Job, timeout: float | None, progress: Progress | None, began: float | None = None) -> None:
        self._job, self._timeout, self._progress = job, timeout, progress
        self._began = time.monotonic() if began is None else began
        self._limit = self._began + min(limits.CALL_SECONDS, math.inf if timeout is None else timeout)
        self._next_progress = self._began + _PROGRESS
        # As the call found it, before any input.
        self._wanted_input, self._was_prompting = job.wants_input, job.is_prompting

    @property
    def _quiet(self) -> float:
        return time.monotonic() - self._job.last_event

    @property
    def _idle(self) -> float:
        """How long it has neither printed nor worked."""
        job = self._job
        return 0 if job.activity is Activity.BUSY else min(self._quiet, time.monotonic() - job.activity_since)

    @property
    def _is_over(self) -> bool:
        return self._job.is_gone or self._job.ending is not None or time.monotonic() >= self._limit

    async def _until(self, is_done: Callable[[], object], seconds: float = math.inf, tick: float = _TICK) -> None:
        end = min(self._limit, time.monotonic() + seconds)
        while not (self._is_over or is_done()) and (now := time.monotonic()) < end:
            if self._progress and now >= self._next_progress:
                self._next_progress = now + _PROGRESS
                await self._progress(now - self._began, "The command is still running")
            else:
                await self._job.next_change(max(0.001, min(tick, end - now)))

    async def for_exit(self) -> None:
        job = self._job
        await self._until(lambda: job.code is not None, tick=1.0)
        # If the server was suspended past the limit, this also reads the exit that came meanwhile.
        if not job.is_gone and not job.ending:
            await job.wait_until_gone(_STRAGGLER)

    async def for_start(self) -> None:
        """Until it listens, asks for input, or has nothing more to do for now."""
        job = self._job
        patience, seconds = _SERVER_START if is_likely_server(job.command) else _START

        def has_started() -> bool:
            if job.wants_input:
                return job.is_prompting or self._idle >= min(patience, 1.0) or self._listens()
            return self._idle >= patience or self._listens()

        await self._until(has_started, seconds)
        await self._for_banner()

    async def for_prompt(self) -> None:
        """Until it is ready for its first input, however long it works before."""
        job = self._job
        patience = _REPLY[0] if sys.platform == "linux" else _START[0]
        await self._until(lambda: job.wants_input or self._idle >= patience)
        self._wanted_input, self._was_prompting = job.wants_input, job.is_prompting

    async def for_leftovers(self) -> None:
        """`npm run dev &` starts a server too."""
        if is_likely_server(self._job.command):
            await self.for_start()

    def _listens(self) -> bool:
        job = self._job
        return job.has_new_port if sys.platform == "linux" else bool(_LOCAL_ADDRESS.search(job.recent_output()))

    async def _for_banner(self) -> None:
        """A server prints its address just after it begins to listen."""
        if self._job.has_new_port:
            await self._until(lambda: self._quiet >= _BURST and self._job.activity is not Activity.BUSY, _BANNER)

    async def for_reply(self, *, is_last: bool, while_busy: bool = False) -> None:
        """Until it wants input again. Where that cannot be seen, until it has answered and paused."""
        job = self._job
        is_patient = self._wanted_input and not is_last
        patience, seconds = _REPLY if is_patient else _UNPROMPTED_REPLY

        def has_replied() -> bool:
            if job.activity is Activity.READING or job.has_new_port:
                return True
            if job.activity is Activity.POLLING:
                # Node watches the keyboard while a statement awaits, so a prompt that was there is worth waiting for.
                is_settled = job.output.has_news() and (job.is_prompting or not self._was_prompting)
                return is_settled or self._idle >= patience
            return self._idle >= patience and job.output.has_news()

        if is_patient or self._timeout is not None:
            await self._until(lambda: has_replied() or job.output.has_news())
        is_bounded = self._timeout is None and not (while_busy and is_patient)
        await self._until(has_replied, seconds if is_bounded else math.inf)
        await self._for_banner()

    async def for_news(self) -> None:
        job = self._job
        is_waiting = job.is_prompting or (not job.polls and (job.wants_input or job.ports))
        pause, seconds = _GATHER[min(job.polls, len(_GATHER) - 1)]
        await self._until(
            lambda: job.output.has_news() or job.has_new_port or (job.wants_input and not self._wanted_input),
            _WAITING_JOB if is_waiting and self._timeout is None else math.inf,
        )
        if job.output.has_news():
            await self._until(lambda: job.is_prompting or (self._idle if job.polls else self._quiet) >= pause, seconds)
        await self._for_banner()
        job.polls += 1

    async def for_match(self, pattern: "regex.Pattern[str]") -> str:
        """Returns a notice. The search covers what the agent has not read, or else what the job's start showed."""
        job, output = self._job, self._job.output
        # Input asks a new question, to which the start's output is no answer.
        at_start = None if job.recent_input else await _search(pattern, job.start_output)
        position, searched_at = output.unread_from(), -math.inf

        def expects_no_more() -> bool:
            if at_start is None:
                return job.is_prompting and self._idle >= _WAITING_JOB
            # A watcher prints the same line after each build, and may not yet have noticed the edit before this call.
            waited, (patience, seconds) = time.monotonic() - self._began, _REPLY
            return min(self._idle, waited) >= patience or (waited >= seconds and job.activity is not Activity.BUSY)

        def is_worth_a_look() -> bool:
            return job.last_event >= searched_at or expects_no_more()

        while True:
            is_last, searched_at = self._is_over or expects_no_more(), time.monotonic()
            text, following = output.page(position)
            if (found := await _search(pattern, text)) is not None:
                await self._until(lambda: self._quiet >= _AFTER_MATCH, _BURST)
                is_cut = position > output.unread_from() or len(text) > limits.RESULT_BYTES // 2
                return f"until matched {found!r}." if is_cut or following else ""
            if following is not None and (job.is_gone or time.monotonic() < self._limit + _SEARCH):
                position = following
            elif is_last and at_start is not None:
                return f"until matched only what the job printed at its start: {at_start!r}."
            elif is_last:
                return "until did not match."
            else:
                await job.next_change(_TICK)
                await self._until(is_worth_a_look)


async def _search(pattern: "regex.Pattern[str]", text: str) -> str | None:
    """The line on which it matches."""
    try:
        match = await asyncio.to_thread(pattern.search, text, concurrent=True, timeout=_SEARCH) if text else None
    except TimeoutError:
        raise ToolError("until takes too long to match. Use a simpler pattern; the job's output is kept.") from None
    if not match:
        return None
    start = max(text.rfind("\n", 0, match.start()) + 1, match.start() - _MATCH_BYTES // 2)
    return clipped(text[start:].partition("\n")[0], _MATCH_BYTES)
