"""One agent over HTTP. It shares no server, session or job with another, so there is nothing to mix up."""

import asyncio
import contextlib
from collections import deque

import anyio
from anyio.abc import TaskStatus
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS
from starlette.types import Message

from server.dispatch import Agent
from server.mcp_adapter import build_server
from server.transports.exchange import Exchange, HttpError, message_in
from server.transports.sessions import MESSAGES_PATH, SessionLimits, Sessions
from tools.limits import MESSAGE_BYTES

PATHS = ("/mcp", "/sse", MESSAGES_PATH)
# Room for a stream on each session and every call in flight, with plenty waiting their turn.
OPEN_REQUESTS = 2048
# These end soon and report no progress, so their calls are spared the tasks that stream and watch for a disconnect.
_QUICK_TOOLS = frozenset([b"read_file", b"write_file", b"edit_file", b"move_file", b"list_files", b"current_time"])
_STARTS_PER_TURN = 16


class Endpoint:
    def __init__(self, agent: Agent, limits: SessionLimits) -> None:
        self._agent, self._limits = agent, limits
        self._server = build_server(agent)
        self._quick, self._streaming = (
            StreamableHTTPSessionManager(self._server, json_response=quick, max_request_body_size=MESSAGE_BYTES)
            for quick in (True, False)
        )
        self._turnstile = _Turnstile()
        self._requests: dict[anyio.CancelScope, Exchange] = {}
        self._ending: HttpError | None = None
        self._ended = anyio.Event()

    @property
    def busy(self) -> bool:
        return self._sessions.busy or any(exchange.method == "POST" for exchange in self._requests.values())

    async def run(self, task_status: TaskStatus[None]) -> None:
        """Until `end`. The agent's sessions, jobs and runner go with it."""
        try:
            async with self._quick.run(), self._streaming.run(), anyio.create_task_group() as tasks:
                self._sessions = Sessions(self._server, tasks, self._limits)
                task_status.started()
                await self._ended.wait()
                tasks.cancel_scope.cancel()
        finally:
            with anyio.CancelScope(shield=True):
                self.end(HttpError(503, "The server is stopping."))
                while self._requests:
                    await anyio.sleep(0.01)
                await self._agent.aclose()

    def end(self, reason: HttpError) -> None:
        self._ending = self._ending or reason
        self._ended.set()
        for scope in self._requests:
            scope.cancel()

    async def handle(self, exchange: Exchange) -> None:
        if len(self._requests) >= OPEN_REQUESTS:
            raise HttpError(429, f"Over the limit of {OPEN_REQUESTS} open requests per agent. Wait for some to end.")
        if not self._ending:
            with anyio.CancelScope() as scope:
                self._requests[scope] = exchange
                try:
                    await self._turnstile.enter()
                    await self._route(exchange)
                finally:
                    del self._requests[scope]
        if self._ending:
            await exchange.fail(self._ending)

    async def _route(self, exchange: Exchange) -> None:
        if exchange.path == "/sse":
            await self._sessions.sse(exchange)
        elif exchange.path == MESSAGES_PATH:
            await self._sessions.sse_message(exchange)
        elif (version := exchange.header(b"mcp-protocol-version")) and version not in HANDSHAKE_PROTOCOL_VERSIONS:
            await self._without_session(exchange)
        else:
            await self._sessions.streamable(exchange)

    async def _without_session(self, exchange: Exchange) -> None:
        exchange.require_method("POST")
        body = await exchange.body()
        unread: list[Message] = [{"type": "http.request", "body": body}]
        malformed: HttpError | None = None

        async def receive() -> Message:
            return unread.pop() if unread else await exchange.receive()

        async def send(message: Message) -> None:
            nonlocal malformed
            # The SDK would say only "Parse error". Looking now keeps good messages from being parsed twice.
            if message.get("status") == 400:
                try:
                    message_in(body)
                except HttpError as error:
                    malformed = error
            if not malformed:
                await exchange.send(message)

        manager = self._quick if exchange.headers.get(b"mcp-name") in _QUICK_TOOLS else self._streaming
        await manager.handle_request(exchange.scope, receive, send)
        if malformed:
            raise malformed


class _Turnstile:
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
