"""MCP over standard input and output."""

import asyncio
import contextlib
import itertools
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

import anyio
import mcp_types as types
from anyio.abc import ObjectReceiveStream
from mcp.server.lowlevel import Server
from mcp.server.runner import ServerRunner
from mcp.shared.message import SessionMessage

from server.transports import batches, direct
from server.transports.framing import TOOLS_CHANGED, Batch, Framer, Rejected, encode
from server.transports.pipes import Pipes, claim_standard_streams

# The SDK cancels what is in flight when input ends, but a script may close its end right after asking.
_GRACE_SECONDS = 2


async def serve_stdio(
    server: Server[Any],
    is_brief: direct.IsBrief = lambda name, may_be_asked, sent: False,
    on_tools_changed: list[Callable[[], Awaitable[None]]] | None = None,
) -> None:
    """`on_tools_changed` gains a callback that tells the client."""
    pipes = await claim_standard_streams()
    wire = _Wire(pipes, direct.DirectCalls(server, is_brief))
    if on_tools_changed is not None:
        on_tools_changed.append(wire.announce_tools)
    try:
        await server.run(wire, wire, server.create_initialization_options())
    finally:
        with anyio.move_on_after(_GRACE_SECONDS, shield=True):
            await wire.short_cut.aclose()
            await pipes.flush()


class _ShortCut:
    """Runs one brief call at a time. Its task and cancel scope are kept, since new ones would add 5% to a read."""

    def __init__(self, finish: Callable[[types.RequestId, bytes | None], Awaitable[None]]) -> None:
        self._finish = finish
        self.request: types.JSONRPCRequest | None = None
        self._calls: asyncio.Queue[tuple[ServerRunner[Any], types.JSONRPCRequest] | None] = asyncio.Queue()
        self._scope = anyio.CancelScope()
        self._task = asyncio.create_task(self._work())

    def start(self, runner: ServerRunner[Any], request: types.JSONRPCRequest) -> None:
        self.request = request
        self._calls.put_nowait((runner, request))

    def cancel(self, request_id: types.RequestId) -> None:
        if self.request and self.request.id == request_id:
            self._scope.cancel()

    async def aclose(self) -> None:
        self._calls.put_nowait(None)
        await asyncio.wait([self._task])

    async def _work(self) -> None:
        while True:
            with self._scope:
                while not self._scope.cancel_called:
                    if not (call := await self._calls.get()):
                        return
                    await self._finish(call[1].id, await direct.answer(*call))
                    self.request = None
            self.request, self._scope = None, anyio.CancelScope()


class _Wire(ObjectReceiveStream[SessionMessage]):
    """The read stream and the write stream that the SDK's message loop takes, in one object."""

    def __init__(self, pipes: Pipes, calls: direct.DirectCalls) -> None:
        self._pipes, self._direct = pipes, calls
        self.short_cut = _ShortCut(self._finish_direct)
        # The client's first request settles the era, once the SDK has accepted it.
        self._opening: types.JSONRPCRequest | None = None
        self._handshake_runner: ServerRunner[Any] | None = None
        self._is_new_era = self._may_be_asked = False
        self._version: str | None = None
        self._batches: dict[types.RequestId | None, batches.Answers] = {}
        self._framer = Framer()
        self._ready: Iterator[types.JSONRPCMessage | Rejected | Batch] = iter(())
        self._ended = False
        self._unanswered: set[types.RequestId | None] = set()

    async def receive(self) -> SessionMessage:
        while True:
            # Take on no more work for a client that is not reading the answers.
            await self._pipes.flush()
            message = next(self._ready, None)
            if isinstance(message, Rejected):
                await self.send(SessionMessage(message.reply))
            elif isinstance(message, Batch):
                await self._open_batch(message)
            elif message is not None:
                is_taken = isinstance(message, types.JSONRPCRequest) and self._start_direct(message)
                await self._track(message)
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

    async def announce_tools(self) -> None:
        """Protocol 2026-07-28 sends nothing unasked: there the list expires instead."""
        if self._version:
            # A client that does not read must not hold up the next reload.
            with anyio.move_on_after(_GRACE_SECONDS), contextlib.suppress(anyio.BrokenResourceError):
                await self.send(SessionMessage(TOOLS_CHANGED))

    async def _open_batch(self, batch: Batch) -> None:
        messages = batches.unpack(batch, self._version)
        if isinstance(messages, Rejected):
            await self.send(SessionMessage(messages.reply))
            return
        answers = batches.Answers(messages)
        self._batches.update(dict.fromkeys(answers.awaited, answers))
        self._ready = itertools.chain([one for one in messages if not isinstance(one, Rejected)], self._ready)
        if joined := answers.joined():
            await self._pipes.write(joined + b"\n")

    async def _finish(self, request_id: types.RequestId | None, answer: bytes | None) -> None:
        """Send a request's answer, alone or with the rest of its batch. A cancelled request has none."""
        self._unanswered.discard(request_id)
        if answers := self._batches.pop(request_id, None):
            answers.add(request_id, answer)
            answer = answers.joined()
        if answer:
            await self._pipes.write(answer + b"\n")

    def _start_direct(self, request: types.JSONRPCRequest) -> bool:
        """Take the short cut only when nothing else is in flight, or this call could overtake an earlier one."""
        if self._unanswered or self.short_cut.request or not request.params:
            return False
        if not self._direct.takes(request, self._may_be_asked):
            return False
        if self._is_new_era:
            runner = self._direct.runner_for(request)
        else:
            meta = request.params.get("_meta", {})
            runner = self._handshake_runner if isinstance(meta, dict) and meta.keys() <= {"progressToken"} else None
        if runner:
            self.short_cut.start(runner, request)
        return runner is not None

    async def _finish_direct(self, request_id: types.RequestId, answer: bytes | None) -> None:
        if answer is None:
            error = types.ErrorData(code=types.INVALID_PARAMS, message="Invalid request parameters")
            answer = encode(types.JSONRPCError(jsonrpc="2.0", id=request_id, error=error))
        if request_id in self._unanswered:
            with contextlib.suppress(anyio.BrokenResourceError):
                await self._finish(request_id, answer)

    async def _track(self, message: types.JSONRPCMessage) -> None:
        if isinstance(message, types.JSONRPCRequest):
            self._opening = self._opening or message
            self._unanswered.add(message.id)
        elif isinstance(message, types.JSONRPCNotification) and message.method == "notifications/cancelled":
            cancelled = (message.params or {}).get("requestId")
            if isinstance(cancelled, str | int):
                self.short_cut.cancel(cancelled)
                await self._finish(cancelled, None)

    async def send(self, item: SessionMessage, /) -> None:
        message = item.message
        if isinstance(message, types.JSONRPCResponse) and self._opening and message.id == self._opening.id:
            self._settle_era(self._opening, message)
        if isinstance(message, types.JSONRPCResponse | types.JSONRPCError):
            await self._finish(message.id, encode(message))
        else:
            await self._pipes.write(encode(message) + b"\n")

    def _settle_era(self, opening: types.JSONRPCRequest, reply: types.JSONRPCResponse) -> None:
        if opening.method != "initialize":
            self._is_new_era = self._direct.runner_for(opening) is not None
        elif version := reply.result.get("protocolVersion"):
            self._handshake_runner = self._direct.session_runner(version, opening)
            self._version, self._may_be_asked = version, direct.may_be_asked(opening)

    async def aclose(self) -> None:
        """The descriptors belong to the process, and close with it."""
