"""A connection to one server, over whichever transport and protocol era it speaks."""

import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from http import HTTPStatus
from typing import Any, Literal

import httpx2
from mcp import Client, MCPError
from mcp.client.oauth import AuthorizationRequiredError, OAuthError
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp_types import CONNECTION_CLOSED, METHOD_NOT_FOUND
from pydantic import ValidationError

from token_budget.errors import BudgetError
from token_budget.schema.definitions import MAX_TOOLS
from token_budget.sources import process
from token_budget.sources.endpoint import Endpoint
from token_budget.sources.live.oauth import stored_sign_in
from token_budget.text import hide

MAX_PAGES = 2_000
_WRONG_TRANSPORT = (400, 404, 405)
_PROBE = "session_probe"
_SIGN_IN = "sign in with `token-budget --login URL`"

ListKind = Literal["tools", "prompts", "resources", "resource_templates"]


class ConnectionFailedError(BudgetError):
    """The message says why, with none of the config's values in it."""


class Connection:
    """`options` are those of the SDK's `Client`."""

    def __init__(self, endpoint: Endpoint, **options: Any) -> None:
        self._endpoint, self._options = endpoint, options
        self._connected = False
        self._statuses: list[int] = []
        self._sign_in: httpx2.Auth | None = None
        self._tokens: set[str] = set()
        self.pages = 0
        self.failure = ""

    async def run(self, use: Callable[[Client], Awaitable[None]]) -> None:
        """Connect, and stay connected until `use` returns or the server goes."""
        for transport, mode in self._attempts():
            self._statuses.clear()
            try:
                self._sign_in = await stored_sign_in(self._endpoint)
                async with Client(self._connect(transport), mode=mode, cache=None, **self._options) as client:
                    self._connected = True
                    await use(client)
                return
            except Exception as error:
                cause = _first_cause(error)
                # Among failed handshakes, the first says most.
                if self._connected or not self.failure:
                    self.failure = self.explain(cause)
                if not self._may_retry(cause):
                    break
        raise ConnectionFailedError(self.failure) from cause

    async def list_all(self, client: Client, kind: ListKind) -> list[dict[str, Any]]:
        """Every page of one of the server's lists."""
        items: list[dict[str, Any]] = []
        cursor, cursors, noun = None, set(), kind.removesuffix("s")
        while True:
            try:
                page = await getattr(client, f"list_{kind}")(cursor=cursor)
            except MCPError as error:
                is_absent = error.code == METHOD_NOT_FOUND and getattr(client.server_capabilities, kind, None) is None
                if is_absent or (cursor == "" and error.code != CONNECTION_CLOSED):
                    return items
                raise
            self.pages += 1
            listed = [item.model_dump(mode="json", by_alias=True, exclude_unset=True) for item in getattr(page, kind)]
            # An empty cursor is a valid one, but some servers mean "no more" by it. Given it back, those refuse it
            # or start again.
            if cursor == "" and (listed[0] in items if listed else not page.next_cursor):
                return items
            items += listed
            if (cursor := page.next_cursor) is None:
                return items
            if cursor in cursors:
                raise BudgetError(f"its {noun} list pages for ever: it sent the same cursor twice")
            cursors.add(cursor)
            if len(cursors) >= MAX_PAGES or len(items) > MAX_TOOLS:
                raise BudgetError(
                    f"its {noun} list pages past the limit of {MAX_PAGES:,} pages or {MAX_TOOLS:,} {kind}"
                )

    def _attempts(self) -> list[tuple[str, str]]:
        """The handshake goes first: some older servers exit or stall on the newer revision's probe."""
        endpoint = self._endpoint
        if endpoint.command:
            return [("stdio", "legacy"), ("stdio", "auto")]
        attempts = [("http", "legacy"), ("http", "auto"), ("sse", "legacy")]
        if endpoint.transport:
            return [attempt for attempt in attempts if attempt[0] == endpoint.transport]
        return attempts[-1:] + attempts[:-1] if endpoint.url.partition("?")[0].endswith("/sse") else attempts

    def _may_retry(self, cause: BaseException) -> bool:
        if self._connected:
            return False
        if self._statuses and self._statuses[-1] >= 400:
            return self._statuses[-1] in _WRONG_TRANSPORT
        return isinstance(cause, MCPError)

    @asynccontextmanager
    async def _connect(self, transport: str) -> AsyncIterator[Any]:
        url, size = self._endpoint.url, process.MAX_MESSAGE
        if transport == "stdio":
            async with process.start(self._endpoint) as streams:
                yield streams
        elif transport == "sse":
            async with sse_client(url, httpx_client_factory=self._http_client, max_sse_event_size=size) as streams:
                yield streams
        else:
            async with (
                self._http_client() as http,
                streamable_http_client(url, http_client=http, max_sse_event_size=size) as streams,
            ):
                yield streams

    def _http_client(self, headers: object = None, timeout: object = None, auth: object = None) -> httpx2.AsyncClient:
        """Has no timeout of its own: callers set their own deadlines."""

        async def note(response: httpx2.Response) -> None:
            if _PROBE in response.request.extensions:
                return
            if response.status_code == HTTPStatus.BAD_REQUEST and await _is_session_lost(http, response.request):
                # The SDK knows a lost session only by the status that the specification gives it.
                response.status_code = HTTPStatus.NOT_FOUND
            self._statuses[:] = [response.status_code]
            if token := response.request.headers.get("Authorization", "").partition(" ")[2]:
                self._tokens.add(token)

        http = httpx2.AsyncClient(
            headers=dict(self._endpoint.headers), auth=self._sign_in, timeout=None, event_hooks={"response": [note]}
        )
        return http

    def secrets(self) -> tuple[str, ...]:
        """The config's values, and each access token that was sent."""
        return (*self._endpoint.secrets(), *self._tokens)

    def explain(self, cause: BaseException) -> str:
        """Quotes only the server's own words, with the config's values taken out; libraries quote URLs and headers."""
        if isinstance(cause, BudgetError):
            return str(cause)
        if isinstance(cause, AuthorizationRequiredError):
            return f"its sign-in has ended or does not allow this; {_SIGN_IN}"
        if isinstance(cause, OAuthError):
            return f"its sign-in could not be used: {hide(str(cause), self.secrets())}"
        if not self._connected and self._statuses and (status := self._statuses[-1]) >= 300:
            phrase = next((known.phrase for known in HTTPStatus if known == status), "")
            hint = f"; give it a valid key in a header, or {_SIGN_IN}" if status in (401, 403) else ""
            return f"HTTP {status} {phrase}".strip() + hint
        if isinstance(cause, MCPError):
            return f"it answered with an error: {hide(cause.error.message, self.secrets())}"
        if isinstance(cause, ValidationError):
            problem = cause.errors()[0]
            return f"its answer is not valid MCP: {'.'.join(map(str, problem['loc']))}: {problem['msg']}"
        if isinstance(cause, OSError) and self._endpoint.command:
            culprit = "its folder" if cause.filename and cause.filename == self._endpoint.cwd else "its command"
            return f"it could not be started: {culprit}: {cause.strerror}"
        if isinstance(cause, httpx2.ConnectError):
            return f"could not connect: {hide(str(cause), self._endpoint.secrets())}"
        return f"the request failed ({type(cause).__name__}); check its command or URL, and its headers"


async def _is_session_lost(http: httpx2.AsyncClient, refused: httpx2.Request) -> bool:
    """Many servers answer 400 to a session from before their restart. If a ping passes, the request was at fault."""
    if refused.method != "POST" or "Mcp-Session-Id" not in refused.headers:
        return False
    headers = {name: value for name, value in refused.headers.items() if name != "content-length"}
    ping = {"jsonrpc": "2.0", "id": f"ping-{uuid.uuid4()}", "method": "ping"}
    async with http.stream("POST", refused.url, headers=headers, json=ping, extensions={_PROBE: True}) as answer:
        return answer.status_code in (HTTPStatus.BAD_REQUEST, HTTPStatus.NOT_FOUND)


def _first_cause(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = (error.subgroup(BudgetError) or error).exceptions[0]
    return error
