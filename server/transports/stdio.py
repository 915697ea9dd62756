"""MCP over standard input and output."""

import asyncio
import contextlib
from collections.abc import Iterable, Iterator
from typing import Any, Self

import anyio
import mcp_types as types
from mcp.server.lowlevel import Server
from mcp.server.runner import ServerRunner
from mcp.shared.message import SessionMessage

from server.transports import quick
from server.transports.framing import Framer, Rejected, encode
from server.transports.pipes import Pipes, claim_standard_streams

# The SDK cancels what is in flight when input ends, but a script may close its end right after asking.
_GRACE_SECONDS = 2


async def serve_stdio(server: Server[Any], confirmed: Iterable[str]) -> None:
    pipes = await claim_standard_streams()
    wire = _Wire(pipes, quick.QuickCalls(server, confirmed))
    try:
        await server.run(wire, wire, server.create_initialization_options())
    finally:
        with anyio.move_on_after(_GRACE_SECONDS, shield=True):
            if wire.quick_tasks:
                await asyncio.wait(wire.quick_tasks)
            await pipes.flush()


class _Wire:
    """Both of the streams that the SDK wants."""

    def __init__(self, pipes: Pipes, calls: quick.QuickCalls) -> None:
        self._pipes, self._quick = pipes, calls
        self.quick_tasks: set[asyncio.Task[None]] = set()
        # The client's first request settles the era, once the SDK has accepted it.
        self._opening: types.JSONRPCRequest | None = None
        self._handshake_kernel: ServerRunner[Any] | None = None
        self._is_new_era = False
        self._framer = Framer()
        self._ready: Iterator[types.JSONRPCMessage | Rejected] = iter(())
        self._ended = False
        self._unanswered: set[types.RequestId | None] = set()

    async def receive(self) -> SessionMessage:
        while True:
            # Take on no more work for a client that is not reading the answers.
            await self._pipes.flush()
            message = next(self._ready, None)
            if isinstance(message, Rejected):
                await self.send(SessionMessage(message.reply))
            elif message is not None:
                is_taken = isinstance(message, types.JSONRPCRequest) and self._start_quickly(message)
                self._track(message)
                if not is_taken:
                    return SessionMessage(message)
            elif self._ended:
                with anyio.move_on_after(_GRACE_SECONDS):
                    while self._unanswered:
                        await anyio.sleep(0.01)
                raise anyio.EndOfStream
            else:
                data = await self._pipes.read()
                self._ended = not data
                self._ready = self._framer.feed(data or b"\n")

    def _start_quickly(self, request: types.JSONRPCRequest) -> bool:
        """Only a lone call, since it would overtake those that take the SDK's longer way."""
        if self._unanswered or not request.params or not self._quick.takes(request):
            return False
        if self._is_new_era:
            kernel = self._quick.kernel_by_envelope(request)
        else:
            meta = request.params.get("_meta", {})
            kernel = self._handshake_kernel if isinstance(meta, dict) and meta.keys() <= {"progressToken"} else None
        if kernel:
            task = asyncio.create_task(self._answer_quickly(kernel, request))
            self.quick_tasks.add(task)
            task.add_done_callback(self.quick_tasks.discard)
        return kernel is not None

    async def _answer_quickly(self, kernel: ServerRunner[Any], request: types.JSONRPCRequest) -> None:
        answer = await quick.answer(kernel, request)
        if answer is None:
            error = types.ErrorData(code=types.INVALID_PARAMS, message="Invalid request parameters")
            answer = encode(types.JSONRPCError(jsonrpc="2.0", id=request.id, error=error))
        if request.id in self._unanswered:
            self._unanswered.discard(request.id)
            with contextlib.suppress(anyio.BrokenResourceError):
                await self._pipes.write(answer + b"\n")

    def _track(self, message: types.JSONRPCMessage) -> None:
        if isinstance(message, types.JSONRPCRequest):
            self._opening = self._opening or message
            self._unanswered.add(message.id)
        elif isinstance(message, types.JSONRPCNotification) and message.method == "notifications/cancelled":
            cancelled = (message.params or {}).get("requestId")
            if isinstance(cancelled, str | int):
                self._unanswered.discard(cancelled)

    async def send(self, item: SessionMessage, /) -> None:
        message = item.message
        if isinstance(message, types.JSONRPCResponse | types.JSONRPCError):
            self._unanswered.discard(message.id)
        if isinstance(message, types.JSONRPCResponse) and self._opening and message.id == self._opening.id:
            self._settle_era(self._opening, message)
        await self._pipes.write(encode(message) + b"\n")

    def _settle_era(self, opening: types.JSONRPCRequest, reply: types.JSONRPCResponse) -> None:
        if opening.method != "initialize":
            self._is_new_era = self._quick.kernel_by_envelope(opening) is not None
        elif version := reply.result.get("protocolVersion"):
            self._handshake_kernel = self._quick.kernel(version)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> SessionMessage:
        try:
            return await self.receive()
        except anyio.EndOfStream:
            raise StopAsyncIteration from None

    async def aclose(self) -> None:
        """The descriptors belong to the process, and close with it."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *failure: object) -> None:
        await self.aclose()
