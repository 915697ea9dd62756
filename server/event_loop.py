"""Running a command's coroutine until it ends or the process is told to stop."""

import asyncio
import signal
import sys
from collections.abc import Awaitable, Callable
from typing import TypeVar

import anyio

T = TypeVar("T")


def run(main: Callable[[], Awaitable[T]]) -> T:
    try:
        return anyio.run(main, backend_options={"use_uvloop": sys.platform != "win32"})
    except ExceptionGroup as group:
        error: Exception = group
    # Out of its task groups, an error gets its sentence, and a closed pipe ends the program quietly.
    while isinstance(error, ExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    raise error


async def until_signal(work: Callable[[], Awaitable[T]], on_hangup: Callable[[], None] | None = None) -> T | None:
    """Cancel `work` on SIGINT, SIGTERM or SIGHUP and return None, so that what follows it can clean up.

    With `on_hangup`, SIGHUP calls that instead, for as long as the event loop runs.
    """
    if sys.platform == "win32":
        return await work()
    result = None
    stopping = [signal.SIGINT, signal.SIGTERM]
    if on_hangup:
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, on_hangup)
    else:
        stopping.append(signal.SIGHUP)
    with anyio.open_signal_receiver(*stopping) as signals:
        async with anyio.create_task_group() as tasks:

            async def work_then_stop() -> None:
                nonlocal result
                result = await work()
                tasks.cancel_scope.cancel()

            tasks.start_soon(work_then_stop)
            await anext(signals)
            tasks.cancel_scope.cancel()
    return result
