"""MCP over standard input and output."""

import asyncio
import contextlib
from collections.abc import Iterator
from typing import Any

import anyio
import mcp_types as types
from anyio.abc import ObjectReceiveStream
from mcp.server.lowlevel import Server
from mcp.server.runner import ServerRunner
from mcp.shared.message import SessionMessage

from server.transports import direct
from server.transports.framing import Framer, Rejected, encode
from server.transports.pipes import Pipes, claim_standard_streams

# The SDK cancels what is in flight when input ends, but a script may close its end right after asking.
_GRACE_SECONDS = 2


async def serve_stdio(server: Server[Any], brief_tools: frozenset[str]) -> None:
    pipes = await claim_standard_streams()
    wire = _Wire(pipes, direct.DirectCalls(server, brief_tools))
    try:
        await server.run(wire, wire, server.create_initialization_options())
    finally:
        with anyio.move_on_after(_GRACE_SECONDS, shield=True):
            if wire.direct_tasks:
                await asyncio.wait(wire.direct_tasks)
            await pipes.flush()


class _Wire(ObjectReceiveStream[SessionMessage]):
    """The read stream and the write stream that the SDK's message loop takes, in one object."""

    def __init__(self, pipes: Pipes, calls: direct.DirectCalls) -> None:
        self._pipes, self._direct = pipes, calls
        self.direct_tasks: set[asyncio.Task[None]] = set()
        # The client's first request settles the era, once the SDK has accepted it.
        self._opening: types.JSONRPCRequest | None = None
        self._handshake_runner: ServerRunner[Any] | None = None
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
                is_taken = isinstance(message, types.JSONRPCRequest) and self._start_direct(message)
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

    def _start_direct(self, request: types.JSONRPCRequest) -> bool:
        """Take the short cut only when nothing else is in flight, or this call could overtake an earlier one."""
        if self._unanswered or not request.params or not self._direct.takes(request):
            return False
        if self._is_new_era:
            runner = self._direct.runner_for(request)
        else:
            meta = request.params.get("_meta", {})
            runner = self._handshake_runner if isinstance(meta, dict) and meta.keys() <= {"progressToken"} else None
        if runner:
            task = asyncio.create_task(self._answer_direct(runner, request))
            self.direct_tasks.add(task)
            task.add_done_callback(self.direct_tasks.discard)
        return runner is not None

    async def _answer_direct(self, runner: ServerRunner[Any], request: types.JSONRPCRequest) -> None:
        answer = await direct.answer(runner, request)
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
            self._is_new_era = self._direct.runner_for(opening) is not None
        elif version := reply.result.get("protocolVersion"):
            self._handshake_runner = self._direct.runner(version)

    async def aclose(self) -> None:
        """The descriptors belong to the process, and close with it."""
