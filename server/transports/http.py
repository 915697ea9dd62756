"""MCP over HTTP: /mcp and /sse on one port."""

import asyncio
import contextlib
import sys
from collections.abc import Callable, Generator

import anyio
import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from server import event_loop
from server.transports.gateway import Gateway
from server.transports.listener import Listener
from tools.limits import KIB

GRACE_SECONDS = 5
HEAD_BYTES = 64 * KIB
HEAD_SECONDS = 30
# Longer than clients and nginx keep an idle connection, so that it is never closed under a request on its way.
_KEEP_ALIVE_SECONDS = 120
_DESCRIPTORS = 16384


async def serve_http(gateway: Gateway, listener: Listener, announce: Callable[[], None]) -> None:
    """Until a signal to stop."""
    _allow_more_descriptors()
    config = uvicorn.Config(
        gateway,
        interface="asgi3",
        http=_BoundedHead,
        ws="none",
        lifespan="off",
        log_config=None,
        log_level="error",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=GRACE_SECONDS + 2,
        ssl_certfile=listener.flags.tls_cert,
        ssl_keyfile=listener.flags.tls_key,
    )
    server = _Server(config)

    async def announce_and_wait() -> None:
        announce()
        await anyio.sleep_forever()

    async with gateway.running(), anyio.create_task_group() as tasks:
        tasks.start_soon(server.serve, [listener.socket])
        await event_loop.until_signal(announce_and_wait)
        server.should_exit = True
        await gateway.stop(GRACE_SECONDS)


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Generator[None, None, None]:
        """uvicorn would wait on open streams, then die of the signal before any job is stopped."""
        yield


class _BoundedHead(HttpToolsProtocol):
    """uvicorn takes headers of any size, for any length of time, and they come before the key is checked."""

    _in_head = True
    _head_bytes = 0
    _deadline: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._deadline = self.loop.call_later(HEAD_SECONDS, transport.abort)

    def connection_lost(self, exc: Exception | None) -> None:
        self._head_ended()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._head_bytes += len(data)
        super().data_received(data)
        if self._in_head and self._head_bytes:
            if self._head_bytes > HEAD_BYTES:
                self.send_400_response(f"The request's headers are over the limit of {HEAD_BYTES // KIB} KiB.")
            self._deadline = self._deadline or self.loop.call_later(HEAD_SECONDS, self.transport.abort)

    def on_headers_complete(self) -> None:
        self._head_ended()
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._in_head, self._head_bytes = True, 0
        super().on_message_complete()

    def _head_ended(self) -> None:
        self._in_head = False
        if self._deadline:
            self._deadline.cancel()
            self._deadline = None


def _allow_more_descriptors() -> None:
    """Each connection takes one, and the usual soft limit is 256 or 1,024."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < _DESCRIPTORS:
            with contextlib.suppress(ValueError, OSError):
                resource.setrlimit(
                    resource.RLIMIT_NOFILE, (min(hard, _DESCRIPTORS) if hard > 0 else _DESCRIPTORS, hard)
                )
