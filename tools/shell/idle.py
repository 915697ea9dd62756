"""Notices when a shell has gone unused for long enough that its sandbox can shut down."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Iterator

IDLE_SECONDS = 600.0


class IdleTimer:
    def __init__(self, is_busy: Callable[[], bool], on_idle: Callable[[], Awaitable[None]]) -> None:
        """`is_busy` tells of work that goes on between calls."""
        self._is_busy, self._on_idle = is_busy, on_idle
        self._calls = 0
        self._last_used = 0.0
        self._task: asyncio.Task[None] | None = None

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        self._calls += 1
        if not self._task:
            self._task = asyncio.create_task(self._wait())
        try:
            yield
        finally:
            self._calls -= 1
            self._last_used = time.monotonic()

    async def _wait(self) -> None:
        pause = IDLE_SECONDS
        while pause > 0:
            await asyncio.sleep(pause)
            is_busy = self._calls or self._is_busy()
            pause = IDLE_SECONDS if is_busy else self._last_used + IDLE_SECONDS - time.monotonic()
        self._task = None
        await self._on_idle()

    def cancel(self) -> None:
        if self._task:
            self._task.cancel()
            self._task = None
