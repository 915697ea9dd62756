"""MCP over standard input and output."""

from collections.abc import Iterator
from typing import Any, Self

import anyio
import mcp_types as types
from mcp.server.lowlevel import Server
from mcp.shared.message import SessionMessage

from server.transports.framing import Framer, Rejected
from server.transports.pipes import Pipes, claim_standard_streams

# The SDK cancels what is in flight when input ends, but a script may close its end right after asking.
_GRACE_SECONDS = 2


async def serve_stdio(server: Server[Any]) -> None:
    pipes = await claim_standard_streams()
    wire = _Wire(pipes)
    await server.run(wire, wire, server.create_initialization_options())
    with anyio.move_on_after(_GRACE_SECONDS):
        await pipes.flush()


class _Wire:
    """Both of the streams that the SDK wants."""

    def __init__(self, pipes: Pipes) -> None:
        self._pipes = pipes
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
                self._track(message)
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

    def _track(self, message: types.JSONRPCMessage) -> None:
        if isinstance(message, types.JSONRPCRequest):
            self._unanswered.add(message.id)
        elif isinstance(message, types.JSONRPCNotification) and message.method == "notifications/cancelled":
            cancelled = (message.params or {}).get("requestId")
            if isinstance(cancelled, str | int):
                self._unanswered.discard(cancelled)

    async def send(self, item: SessionMessage, /) -> None:
        message = item.message
        if isinstance(message, types.JSONRPCResponse | types.JSONRPCError):
            self._unanswered.discard(message.id)
        await self._pipes.write(message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")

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
