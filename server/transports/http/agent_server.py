"""One agent over HTTP. It shares no server, session or job with another, so there is nothing to mix up."""

import asyncio
import contextlib
import logging
from collections import deque

import anyio
import mcp_types as types
from anyio.abc import TaskStatus
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS, MODERN_PROTOCOL_VERSIONS
from starlette.types import Message

from server.agent.dispatch import Agent
from server.protocol.adapter import build_server
from server.transports import direct
from server.transports.http.exchange import Exchange, HttpError, message_in
from server.transports.http.metrics import Load
from server.transports.http.sessions import MESSAGES_PATH, SessionLimits, Sessions
from tools.base.limits import MESSAGE_BYTES

logger = logging.getLogger(__name__)

PATHS = ("/mcp", "/sse", MESSAGES_PATH)
# Room for a stream on each session and every call in flight, with plenty waiting their turn.
OPEN_REQUESTS = 2048
_ROUTING_HEADERS = {name: name.encode() for name in ("mcp-protocol-version", "mcp-method", "mcp-name")}
_STARTS_PER_TURN = 16


class AgentServer:
    def __init__(self, agent: Agent, limits: SessionLimits, reloads: bool) -> None:
        self.agent, self._limits = agent, limits
        self._server = build_server(agent, reloads)
        self._manager = StreamableHTTPSessionManager(self._server, max_request_body_size=MESSAGE_BYTES)
        self._direct = direct.DirectCalls(self._server, agent.is_brief)
        self._start_limiter = _StartLimiter()
        self._requests: dict[anyio.CancelScope, Exchange] = {}
        self._ending: HttpError | None = None
        self._ended = anyio.Event()

    @property
    def busy(self) -> bool:
        return self._sessions.busy or any(exchange.method == "POST" for exchange in self._requests.values())

    @property
    def load(self) -> Load:
        return Load(len(self._requests), sum(bool(command.id) for command in self.agent.shell.running()))

    async def run(self, task_status: TaskStatus[None]) -> None:
        """Serve until `end` is called, then close the agent's sessions, jobs and runner."""
        try:
            async with self._manager.run(), anyio.create_task_group() as tasks:
                self._sessions = Sessions(self._server, self._direct, tasks, self._limits)
                self.agent.on_tools_changed.append(self._sessions.announce_tools)
                task_status.started()
                await self._ended.wait()
                tasks.cancel_scope.cancel()
        finally:
            with anyio.CancelScope(shield=True):
                self.end(HttpError(503, "The server is stopping."))
                while self._requests:
                    await anyio.sleep(0.01)
                try:
                    await self.agent.aclose()
                except Exception:  # It must not take the other agents down with it.
                    logger.exception("Could not clean up after %s", self.agent.settings.name)

    def end(self, reason: HttpError) -> None:
        self._ending = self._ending or reason
        self._ended.set()
        for scope in self._requests:
            scope.cancel()

    def end_streams(self, key_id: str, reason: HttpError) -> None:
        """One key has ended while the agent has another. The calls that it had sent in full are still answered."""
        for scope, exchange in self._requests.items():
            if exchange.origin.get("key") == key_id and not exchange.is_call:
                exchange.ending = reason
                scope.cancel()

    async def handle(self, exchange: Exchange) -> None:
        if len(self._requests) >= OPEN_REQUESTS:
            raise HttpError(429, f"Over the limit of {OPEN_REQUESTS} open requests per agent. Wait for some to end.")
        if not self._ending:
            with anyio.CancelScope() as scope:
                self._requests[scope] = exchange
                try:
                    await self._start_limiter.enter()
                    await self._route(exchange)
                finally:
                    del self._requests[scope]
        if ending := exchange.ending or self._ending:
            await exchange.fail(ending)

    async def _route(self, exchange: Exchange) -> None:
        if exchange.path == "/sse":
            await self._sessions.sse(exchange)
        elif exchange.path == MESSAGES_PATH:
            await self._sessions.sse_message(exchange)
        elif (version := exchange.header(b"mcp-protocol-version")) and version not in HANDSHAKE_PROTOCOL_VERSIONS:
            # A POST gets the SDK's own refusal, from which a client picks another version.
            if exchange.method != "POST" and version not in MODERN_PROTOCOL_VERSIONS:
                raise HttpError(400, "MCP-Protocol-Version names a revision that this server does not speak.")
            await self._without_session(exchange)
        else:
            await self._sessions.streamable(exchange)

    async def _without_session(self, exchange: Exchange) -> None:
        exchange.require_method("POST")
        body = await exchange.body()
        message = message_in(body)
        if isinstance(message, types.JSONRPCRequest):
            if answer := await self._answer_direct(exchange, message):
                await exchange.respond(200, answer)
                return
            exchange.awaited = [message.id]
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def receive() -> Message:
            return unread.pop() if unread else await exchange.receive()

        await self._manager.handle_request(exchange.scope, receive, exchange.send)

    async def _answer_direct(self, exchange: Exchange, request: types.JSONRPCRequest) -> bytes | None:
        """Answer a valid call of a brief tool. For anything else return None, and the SDK serves or refuses it."""
        if not self._direct.takes(request):
            return None
        if exchange.repeats_headers or not exchange.accepts(b"application/json"):
            return None
        headers = {name: exchange.header(raw) for name, raw in _ROUTING_HEADERS.items()}
        runner = self._direct.runner_for(request, headers)
        return await direct.answer(runner, request, exchange) if runner else None


class _StartLimiter:
    """Lets a few of one agent's requests start in each turn of the event loop, so that its flood delays only itself."""

    def __init__(self) -> None:
        self._started = 0
        self._waiting: deque[asyncio.Future[None]] = deque()

    async def enter(self) -> None:
        if self._started < _STARTS_PER_TURN:
            self._count()
        else:
            self._waiting.append(asyncio.get_running_loop().create_future())
            await self._waiting[-1]

    def _count(self) -> None:
        if not self._started:
            asyncio.get_running_loop().call_soon(self._next_turn)
        self._started += 1

    def _next_turn(self) -> None:
        self._started = 0
        while self._waiting and self._started < _STARTS_PER_TURN:
            with contextlib.suppress(asyncio.InvalidStateError):  # It was cancelled while it waited.
                self._waiting.popleft().set_result(None)
                self._count()
