"""uvicorn's HTTP connection, with bounds on headers and on stalled clients, and one write for each response."""

import asyncio
from collections.abc import Callable
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from tools.limits import KIB

HEAD_BYTES = 64 * KIB
HEAD_SECONDS = 30
UNREAD_SECONDS = 120


class HttpConnection(HttpToolsProtocol):
    """uvicorn takes headers of any size, for any length of time, and they come before the key is checked.

    It also waits for ever on a client that stops halfway through a body, or stops reading.
    """

    _in_head = True
    _head_bytes = 0
    _read_deadline: asyncio.TimerHandle | None = None
    _write_deadline: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(cast(asyncio.Transport, _JoinedWrites(transport, self.loop, self._await_reader)))
        self._await_sender()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._sender_moved()
        self._reader_moved()

    def data_received(self, data: bytes) -> None:
        self._head_bytes += len(data)
        super().data_received(data)
        if self._in_head and self._head_bytes > HEAD_BYTES:
            self.send_400_response(f"The request's headers are over the limit of {HEAD_BYTES // KIB} KiB.")
        # The body of a request that was refused is read only to be dropped, and gets no longer than headers do.
        if (self._in_head and self._head_bytes) or (self.cycle and self.cycle.response_complete):
            self._await_sender()
        elif not self._in_head and not self.pipeline:
            # Any other body may take as long as it needs, while it keeps coming.
            self._sender_moved()
            self._await_sender()

    def on_headers_complete(self) -> None:
        self._in_head = False
        self._sender_moved()
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._in_head, self._head_bytes = True, 0
        self._sender_moved()
        super().on_message_complete()

    def pause_writing(self) -> None:
        self._await_reader()
        super().pause_writing()

    def resume_writing(self) -> None:
        if not self.transport.is_closing():
            self._reader_moved()
        super().resume_writing()

    def _await_sender(self) -> None:
        self._read_deadline = self._read_deadline or self.loop.call_later(HEAD_SECONDS, self.transport.abort)

    def _sender_moved(self) -> None:
        if self._read_deadline:
            self._read_deadline.cancel()
            self._read_deadline = None

    def _await_reader(self) -> None:
        self._write_deadline = self._write_deadline or self.loop.call_later(UNREAD_SECONDS, self.transport.abort)

    def _reader_moved(self) -> None:
        if self._write_deadline:
            self._write_deadline.cancel()
            self._write_deadline = None


class _JoinedWrites:
    """A response's head and body are written apart, and each packet costs as much as reading a small file."""

    def __init__(
        self, transport: asyncio.Transport, loop: asyncio.AbstractEventLoop, on_close: Callable[[], None]
    ) -> None:
        self._transport, self._loop, self._on_close = transport, loop, on_close
        self._held: list[bytes] = []
        self.is_closing = transport.is_closing

    def write(self, data: bytes) -> None:
        if not self._held:
            self._loop.call_soon(self._flush)
        self._held.append(data)

    def close(self) -> None:
        self._flush()
        # Closing waits until the client has taken what was written.
        self._transport.close()
        self._on_close()

    def _flush(self) -> None:
        if self._held and not self.is_closing():
            self._transport.write(b"".join(self._held))
        self._held.clear()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)
