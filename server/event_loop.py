"""Running a command's coroutine until it ends or the process is told to stop."""

import signal
import sys
from collections.abc import Awaitable, Callable

import anyio


def run(main: Callable[[], Awaitable[None]]) -> None:
    anyio.run(main, backend_options={"use_uvloop": sys.platform != "win32"})


async def until_signal(work: Callable[[], Awaitable[None]]) -> None:
    """Cancel `work` on SIGINT, SIGTERM or SIGHUP, so that what follows it can clean up."""
    if sys.platform == "win32":
        await work()
        return
    with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, signal.SIGHUP) as signals:
        async with anyio.create_task_group() as tasks:

            async def work_then_stop() -> None:
                await work()
                tasks.cancel_scope.cancel()

            tasks.start_soon(work_then_stop)
            await anext(signals)
            tasks.cancel_scope.cancel()
