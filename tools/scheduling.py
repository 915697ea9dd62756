"""Where and when a tool's function runs: after earlier calls on its paths, and in a thread if it may block."""

import asyncio
import contextlib
import functools
import inspect
import threading
from collections.abc import Callable, Sequence
from typing import cast

import anyio
import anyio.to_thread

from tools.base import blocking
from tools.base.errors import ToolError
from tools.base.limits import CALLS_IN_FLIGHT
from tools.base.result import Progress, Result
from tools.ordering import Ahead, CallOrder
from tools.tool import A, Context, Function, Tool, values_of
from tools.workspace.workspace import Workspace

STALL_SECONDS = 40

# The share of that time which a call may spend waiting for earlier calls.
_WAITING_SHARE = 0.8
# The share for earlier calls that it can do without, such as a read of the file that it changes.
_BRIEF_WAITING_SHARE = 0.1


class Scheduler:
    """One for each agent, so that its stalled or busy calls never use up another agent's threads."""

    def __init__(self, workspace: Workspace) -> None:
        self._disks = workspace.disks
        self._order = CallOrder(str(workspace.roots[0]))
        self._threads = anyio.CapacityLimiter(CALLS_IN_FLIGHT)

    async def run(self, tool: Tool[A], function: Function[A], arguments: A, context: Context) -> Result:
        """`function` is the tool's `run` or its `preview`."""
        if inspect.iscoroutinefunction(function):
            if tool.runs_commands or tool.manages_jobs:
                await _wait_briefly(self._order.changes())
            return cast(Result, await function(arguments, context))
        work = cast(Callable[[], Result], functools.partial(function, arguments, context))
        paths = [path for name in tool.paths for path in values_of(arguments, name)]
        is_change = function is tool.run and not tool.hints.read_only
        # Switching threads costs more than a small read. Workspace code raises NeedsThread before anything slow.
        if tool.brief and not is_change and not self._order.delays_read(paths) and self._disks.are_local():
            blocking.note_quick_call()
            token = blocking.on_event_loop.set(True)
            try:
                return work()
            except blocking.NeedsThread:
                pass
            finally:
                blocking.on_event_loop.reset(token)
        with self._order.enter(paths, is_change=is_change) as ahead:
            return await self._in_thread(work, ahead, context.progress, is_change=is_change)

    async def _in_thread(
        self, work: Callable[[], Result], ahead: Ahead, progress: Progress | None, *, is_change: bool
    ) -> Result:
        began = anyio.current_time()
        if ahead.required:
            with anyio.move_on_after(STALL_SECONDS * _WAITING_SHARE) as waiting:
                for ended in ahead.required:
                    await ended.wait()
            if waiting.cancelled_caught:
                raise ToolError("Earlier changes to this path are still running, so nothing was done. Try again.")
        await _wait_briefly(ahead.preferred)
        abandoned, loop = threading.Event(), asyncio.get_running_loop()
        # A change is shielded from cancellation, so that its outcome and undo id reach the audit log.
        scope = anyio.CancelScope(deadline=began + STALL_SECONDS, shield=is_change)

        async def go_on(message: str) -> None:
            scope.deadline = anyio.current_time() + STALL_SECONDS
            if progress:
                await progress(anyio.current_time() - began, message)

        def report(message: str) -> None:
            if not abandoned.is_set():
                asyncio.run_coroutine_threadsafe(go_on(message), loop)

        def run_until_abandoned() -> Result:
            blocking.cancellation.set(abandoned)
            blocking.on_progress.set(report)
            with contextlib.suppress(blocking.Cancelled):
                return work()
            return Result("")

        with scope:
            try:
                return await anyio.to_thread.run_sync(
                    run_until_abandoned, abandon_on_cancel=True, limiter=self._threads
                )
            finally:
                abandoned.set()
        stalled = f"The disk did not answer within {STALL_SECONDS} s; a network or cloud folder may have stalled."
        raise ToolError(f"{stalled} The change may still land, so look before you repeat it." if is_change else stalled)


async def _wait_briefly(calls: Sequence[asyncio.Event]) -> None:
    if calls:
        with anyio.move_on_after(STALL_SECONDS * _BRIEF_WAITING_SHARE):
            for ended in calls:
                await ended.wait()
