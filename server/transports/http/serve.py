"""MCP over HTTP: /mcp and /sse on one port."""

import asyncio
import contextlib
import ctypes
import sys
from collections.abc import Callable, Generator
from typing import Any

import anyio
import uvicorn
from starlette.types import ASGIApp

from server import event_loop
from server.settings.configuration import Configuration
from server.settings.reload import SettingsWatch
from server.transports.http.app import WIND_UP_SECONDS, HttpApp
from server.transports.http.connection import HttpConnection
from server.transports.http.listener import Listener

DRAIN_SECONDS = 5
# Longer than clients and nginx keep an idle connection, so that it is never closed under a request on its way.
_KEEP_ALIVE_SECONDS = 120
_DESCRIPTORS = 16384
_M_ARENA_MAX = -8


async def serve_http(
    app: HttpApp, listener: Listener, announce: Callable[[], None], settings: SettingsWatch, first: Configuration
) -> None:
    """Serve until a signal says to stop, and follow the settings and the certificate meanwhile."""
    _allow_more_descriptors()
    _share_one_heap()
    certificate = listener.certificate
    drain = DRAIN_SECONDS if listener.flags.drain is None else listener.flags.drain
    server = QuietServer(
        app,
        http=HttpConnection,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=drain + WIND_UP_SECONDS + 2,
        ssl_context_factory=(lambda *_: certificate.context) if certificate else None,
    )

    def reload() -> None:
        settings.reload_soon()
        if certificate:
            certificate.reload_soon()

    async def announce_and_follow() -> None:
        announce()
        async with anyio.create_task_group() as followers:
            followers.start_soon(settings.follow, first, app.reconfigure)
            await (certificate.follow() if certificate else anyio.sleep_forever())

    async with app.running(), anyio.create_task_group() as tasks:
        tasks.start_soon(server.serve, [listener.socket])
        await event_loop.until_signal(announce_and_follow, on_hangup=reload)
        server.stop()
        await app.stop(drain)
        await server.drop_stragglers()


class QuietServer(uvicorn.Server):
    """Logs only errors, trusts no proxy's headers, and leaves signals to its caller."""

    def __init__(self, app: ASGIApp, **options: Any) -> None:
        config = uvicorn.Config(
            app,
            interface="asgi3",
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="error",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            **options,
        )
        super().__init__(config)
        self._stopped = asyncio.Event()

    def stop(self) -> None:
        self._stopped.set()

    async def main_loop(self) -> None:
        """Renew the Date header each second. uvicorn's own loop wakes ten times as often, to see if it should stop."""
        while not self._stopped.is_set():
            await self.on_tick(0)
            with anyio.move_on_after(1):
                await self._stopped.wait()

    @contextlib.contextmanager
    def capture_signals(self) -> Generator[None, None, None]:
        """uvicorn would wait on open streams, then die of the signal before any job is stopped."""
        yield

    async def drop_stragglers(self) -> None:
        """A client that does not read would hold up the exit."""
        with anyio.move_on_after(1):
            while self.server_state.connections:
                await anyio.sleep(0.02)
        for connection in list(self.server_state.connections):
            connection.transport.abort()


def _allow_more_descriptors() -> None:
    """Each connection takes one, and the usual soft limit is 256 or 1,024."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < _DESCRIPTORS:
            wanted = min(hard, _DESCRIPTORS) if hard > 0 else _DESCRIPTORS
            with contextlib.suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def _share_one_heap() -> None:
    """glibc gives threads heaps of their own, each of which keeps what was freed in it, so a busy server would grow."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_ARENA_MAX, 1)
