"""One agent's sessions: /mcp for the protocol revisions that start with `initialize`, and /sse.

A session is a pair of streams for the SDK's message loop, as stdio is. A call is answered in plain JSON, and becomes
an event stream only if progress or a question comes first. The SDK's own transport fixes one or the other for a
whole session, so it would make every read pay for a stream, or leave no way to ask the user.
"""

import asyncio
import contextlib
import logging
import math
import secrets
import time
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import parse_qs

import anyio
import mcp_types as types
from anyio.abc import ObjectSendStream, TaskGroup
from mcp.server.lowlevel import Server
from mcp.server.runner import ServerRunner, serve_loop
from mcp.server.streamable_http import REQUEST_CANCELLED
from mcp.shared.message import ServerMessageMetadata, SessionMessage

from server.transports import batches, direct
from server.transports.framing import TOOLS_CHANGED, Batch, Rejected, encode, parse_message
from server.transports.http.exchange import Events, Exchange, Headers, HttpError, event, message_in, single
from tools.base.limits import CALLS_IN_FLIGHT

logger = logging.getLogger(__name__)

MESSAGES_PATH = "/messages"
_SESSION_HEADER = b"mcp-session-id"
_ID_IN_USE = "A request with this id is still in flight in this session. Use a new id."


class SessionLimits(NamedTuple):
    per_agent: int = 512
    idle_seconds: float = 30 * 60
    # Many clients leave without ending their session. At the cap, one that has been idle this long makes room.
    abandoned_seconds: float = 60


class _Call:
    """A request on /mcp, or a batch of them, that has not been answered."""

    def __init__(self, batch: batches.Answers | None = None) -> None:
        self._batch = batch
        # The answer, or None once there are events to send ahead of it.
        self.answer: asyncio.Future[bytes | None] = asyncio.get_running_loop().create_future()
        self.events: Events | None = None

    def finish(self, request_id: types.RequestId | None, answer: bytes) -> None:
        if self._batch:
            self._batch.add(request_id, answer)
        if whole := self._batch.joined() if self._batch else answer:
            self.deliver(whole, last=True)

    def deliver(self, data: bytes, last: bool) -> None:
        if not self.answer.done():
            self.answer.set_result(data if last else None)
            if not last:
                self.events = Events()
        if self.events is not None:
            self.events.put_nowait(event(data))
            if last:
                self.events.put_nowait(None)


class _Session(ObjectSendStream[SessionMessage]):
    """One client's session. It is also the write stream that the SDK's message loop takes."""

    def __init__(self, sse: bool) -> None:
        self.id = secrets.token_hex(16)
        self.sse = sse
        # The SDK's message loop reads `incoming`, and ends when `_inbox` is closed.
        self._inbox, self.incoming = anyio.create_memory_object_stream[SessionMessage | Exception](math.inf)
        # On /sse there is no _Call: every message goes out on `stream`.
        self.unanswered: dict[types.RequestId | None, _Call | None] = {}
        # The GET that the client holds open.
        self.stream: Events | None = None
        # For calls of brief tools, once the handshake has settled the protocol version.
        self.runner: ServerRunner[Any] | None = None
        self.version: str | None = None
        self.may_be_asked = False
        self.last_used = time.monotonic()

    @property
    def idle_seconds(self) -> float:
        return 0 if self.unanswered or self.stream else time.monotonic() - self.last_used

    def submit(self, exchange: Exchange, message: types.JSONRPCMessage, call: _Call | None = None) -> None:
        self.last_used = time.monotonic()
        metadata = None
        if isinstance(message, types.JSONRPCRequest):
            request_id = message.id
            if request_id in self.unanswered:
                raise HttpError(400, _ID_IN_USE)
            self.unanswered[request_id] = call
            metadata = ServerMessageMetadata(
                request_context=exchange, on_request_unanswered=lambda: self._cancelled(request_id)
            )
        self._inbox.send_nowait(SessionMessage(message, metadata))

    @contextlib.contextmanager
    def streaming(self) -> Iterator[Events]:
        """A client that reconnects takes over from its earlier stream."""
        if self.stream:
            self.stream.put_nowait(None)
        self.stream = events = Events()
        try:
            yield events
        finally:
            self.last_used = time.monotonic()
            if self.stream is events:
                self.stream = None

    def end(self) -> None:
        self._inbox.close()
        for request_id in list(self.unanswered):
            self._route(_cancellation(request_id, "The session ended before this request did."))
        if self.stream:
            self.stream.put_nowait(None)

    async def send(self, item: SessionMessage, /) -> None:
        metadata = item.metadata
        self._route(item.message, metadata.related_request_id if isinstance(metadata, ServerMessageMetadata) else None)

    def _route(self, message: types.JSONRPCMessage, about: types.RequestId | None = None) -> None:
        last = isinstance(message, types.JSONRPCResponse | types.JSONRPCError)
        if isinstance(message, types.JSONRPCResponse | types.JSONRPCError):
            call = self.unanswered.pop(message.id, None)
            self.last_used = time.monotonic()
        else:
            call = self.unanswered.get(about)
        if call and isinstance(message, types.JSONRPCResponse | types.JSONRPCError):
            call.finish(message.id, encode(message))
        elif call:
            call.deliver(encode(message), last=False)
        elif self.stream and (self.sse or not last):
            self.stream.put_nowait(event(encode(message)))

    async def _cancelled(self, request_id: types.RequestId) -> None:
        # A POST can only end with an answer; on /sse a cancelled request gets none.
        if self.sse:
            self.unanswered.pop(request_id, None)
        else:
            self._route(_cancellation(request_id, "The request was cancelled."))

    async def aclose(self) -> None:
        """Nothing to close: `end` does the cleaning up."""


def _cancellation(request_id: types.RequestId | None, reason: str) -> types.JSONRPCError:
    error = types.ErrorData(code=REQUEST_CANCELLED, message=reason)
    return types.JSONRPCError(jsonrpc="2.0", id=request_id, error=error)


class Sessions:
    def __init__(self, server: Server[Any], calls: direct.DirectCalls, tasks: TaskGroup, limits: SessionLimits) -> None:
        self._server, self._direct, self._tasks, self._limits = server, calls, tasks, limits
        self._open: dict[str, _Session] = {}
        tasks.start_soon(self._expire_idle)

    @property
    def busy(self) -> bool:
        return any(session.unanswered for session in self._open.values())

    async def announce_tools(self) -> None:
        for session in self._open.values():
            if session.stream:
                session.stream.put_nowait(event(encode(TOOLS_CHANGED)))

    async def streamable(self, exchange: Exchange) -> None:
        exchange.require_method("POST", "GET", "DELETE")
        if exchange.method == "POST":
            await self._post(exchange)
            return
        session = self._find(exchange.header(_SESSION_HEADER), sse=False)
        if exchange.method == "DELETE":
            self._end(session)
            await exchange.respond(200)
        else:
            exchange.require_accept(b"text/event-stream")
            with session.streaming() as events:
                await exchange.stream(b": open\n\n", events)

    async def sse(self, exchange: Exchange) -> None:
        exchange.require_method("GET")
        session = self._start(sse=True)
        try:
            with session.streaming() as events:
                await exchange.stream(event(f"{MESSAGES_PATH}?session_id={session.id}".encode(), b"endpoint"), events)
        finally:
            exchange.awaited = list(session.unanswered)
            self._end(session)

    async def sse_message(self, exchange: Exchange) -> None:
        exchange.require_method("POST")
        message = message_in(await exchange.body())
        query = parse_qs(exchange.scope["query_string"].decode("latin-1"))
        session = self._find(query.get("session_id", [""])[0], sse=True)
        if session.stream and session.stream.qsize() >= CALLS_IN_FLIGHT:
            raise HttpError(429, f"Over the limit of {CALLS_IN_FLIGHT} unread messages. Read the event stream.")
        session.submit(exchange, message)
        await exchange.respond(202)

    async def _post(self, exchange: Exchange) -> None:
        parsed, named = parse_message(await exchange.body()), exchange.header(_SESSION_HEADER)
        if isinstance(parsed, Batch) and named:
            await self._post_batch(exchange, self._find(named, sse=False), parsed)
            return
        message = single(parsed)
        if not isinstance(message, types.JSONRPCRequest):
            self._find(named, sse=False).submit(exchange, message)
            await exchange.respond(202)
            return
        exchange.require_accept(b"application/json")
        opening = message.method == "initialize" and not named
        session = self._start(sse=False) if opening else self._find(named, sse=False)
        if session.runner and self._direct.takes(message, session.may_be_asked):
            session.last_used = time.monotonic()
            if answer := await direct.answer(session.runner, message, exchange):
                await exchange.respond(200, answer)
                return
        call = _Call()
        session.submit(exchange, message, call)
        answer = await call.answer
        if call.events:
            exchange.awaited = [message.id]
            await exchange.stream(call.events.get_nowait() or b"", call.events)
        elif answer:
            await exchange.respond(200, answer, self._after_handshake(session, message, answer) if opening else ())

    async def _post_batch(self, exchange: Exchange, session: _Session, batch: Batch) -> None:
        messages = batches.unpack(batch, session.version)
        if isinstance(messages, Rejected):
            raise HttpError(400, messages)
        answers = batches.Answers(messages)
        if not answers.awaited.isdisjoint(session.unanswered):
            raise HttpError(400, _ID_IN_USE)
        call, exchange.awaited = _Call(answers), list(answers.awaited)
        for message in messages:
            if not isinstance(message, Rejected):
                session.submit(exchange, message, call)
        answer = await call.answer if answers.awaited else answers.joined()
        if call.events:
            await exchange.stream(call.events.get_nowait() or b"", call.events)
        else:
            await exchange.respond(200 if answer else 202, answer or b"")

    def _after_handshake(self, session: _Session, opening: types.JSONRPCRequest, answer: bytes) -> Headers:
        reply = message_in(answer)
        if not isinstance(reply, types.JSONRPCResponse):
            self._end(session)
            return ()
        session.version = version = reply.result["protocolVersion"]
        session.runner = self._direct.session_runner(version, opening)
        session.may_be_asked = direct.may_be_asked(opening)
        return [(_SESSION_HEADER, session.id.encode())]

    def _find(self, session_id: str, sse: bool) -> _Session:
        if not session_id:
            raise HttpError(400, "The request names no session. Open one first: initialize on /mcp, or GET /sse.")
        session = self._open.get(session_id)
        if session is None or session.sse != sse:
            raise HttpError(404, "This agent has no such session; it may have expired. Open a new one.")
        return session

    def _start(self, sse: bool) -> _Session:
        if len(self._open) >= self._limits.per_agent:
            idlest = max(self._open.values(), key=lambda session: session.idle_seconds)
            if idlest.idle_seconds < self._limits.abandoned_seconds:
                reason = f"Over the limit of {self._limits.per_agent} sessions per agent. End one, or try again later."
                raise HttpError(429, reason, (b"retry-after", b"%d" % self._limits.abandoned_seconds))
            self._end(idlest)
        session = _Session(sse)
        self._open[session.id] = session
        self._tasks.start_soon(self._serve, session)
        return session

    def _end(self, session: _Session) -> None:
        self._open.pop(session.id, None)
        session.end()

    async def _serve(self, session: _Session) -> None:
        try:
            with session.incoming as incoming:
                if session.sse:
                    await self._server.run(incoming, session, self._server.create_initialization_options())
                else:
                    await serve_loop(self._server, incoming, session, lifespan_state={}, session_id=session.id)
        except Exception:
            logger.exception("A session failed")
        finally:
            self._end(session)

    async def _expire_idle(self) -> None:
        while True:
            await anyio.sleep(self._limits.idle_seconds / 30)
            for session in list(self._open.values()):
                if session.idle_seconds > self._limits.idle_seconds:
                    self._end(session)
