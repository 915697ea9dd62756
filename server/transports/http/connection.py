"""uvicorn's HTTP connection, with bounds on headers and on stalled clients."""

import asyncio
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from tools.base.limits import KIB

HEAD_BYTES = 64 * KIB
HEAD_SECONDS = 30
UNREAD_SECONDS = 120


class HttpConnection(HttpToolsProtocol):
    """uvicorn takes headers of any size, for any length of time, and they come before the key is checked.

    It also waits for ever on a client that stops halfway through a body, or stops reading.
    """

    _in_head = True
    _head_bytes = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._read_deadline = _Deadline(HEAD_SECONDS, transport)
        self._write_deadline = _Deadline(UNREAD_SECONDS, transport)
        # Any unsent byte then pauses writing, which starts the deadline for a client that does not read.
        transport.set_write_buffer_limits(high=1, low=0)
        self._read_deadline.start()
        self.transport = cast(asyncio.Transport, _GatheringTransport(transport))

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._read_deadline.cancel()
        self._write_deadline.cancel()

    def data_received(self, data: bytes) -> None:
        self._head_bytes += len(data)
        super().data_received(data)
        if self._in_head and self._head_bytes > HEAD_BYTES:
            self.send_400_response(f"The request's headers are over the limit of {HEAD_BYTES // KIB} KiB.")
        # The body of a request that was refused is read only to be dropped, and gets no longer than headers do.
        if (self._in_head and self._head_bytes) or (self.cycle and self.cycle.response_complete):
            self._read_deadline.start()
        elif not self._in_head and not self.pipeline:
            # Any other body may take as long as it needs, while it keeps coming.
            self._read_deadline.cancel()
            self._read_deadline.start()

    def on_headers_complete(self) -> None:
        self._in_head = False
        self._read_deadline.cancel()
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._in_head, self._head_bytes = True, 0
        self._read_deadline.cancel()
        super().on_message_complete()

    def pause_writing(self) -> None:
        self._write_deadline.start()
        super().pause_writing()

    def resume_writing(self) -> None:
        self._write_deadline.cancel()
        super().resume_writing()


class _GatheringTransport:
    """Sends what is written during one turn of the event loop together, at its end.

    uvicorn writes a response's head and body apart, and each write is a system call that wakes the client.
    """

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self._loop = transport, asyncio.get_running_loop()
        self._unsent: list[bytes] = []
        self.is_closing = transport.is_closing

    def write(self, data: bytes) -> None:
        if not self._unsent:
            self._loop.call_soon(self._flush)
        self._unsent.append(data)

    def close(self) -> None:
        self._flush()
        self._transport.close()

    def _flush(self) -> None:
        unsent, self._unsent = self._unsent, []
        if unsent and not self.is_closing():
            self._transport.write(b"".join(unsent))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)


class _Deadline:
    """Aborts a connection unless it is cancelled in time. Starting it again does not extend it."""

    def __init__(self, seconds: float, transport: asyncio.Transport) -> None:
        self._seconds, self._transport = seconds, transport
        self._timer: asyncio.TimerHandle | None = None

    def start(self) -> None:
        self._timer = self._timer or asyncio.get_running_loop().call_later(self._seconds, self._transport.abort)

    def cancel(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
