"""A connection to one server, over whichever transport and protocol era it speaks."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from http import HTTPStatus
from typing import Any, Literal

import httpx2
from mcp import Client, MCPError
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp_types import METHOD_NOT_FOUND
from pydantic import ValidationError

from token_budget.errors import BudgetError
from token_budget.schema.definitions import MAX_TOOLS
from token_budget.sources import process
from token_budget.sources.endpoint import Endpoint
from token_budget.text import hide

MAX_PAGES = 2_000
_WRONG_TRANSPORT = (400, 404, 405)

ListKind = Literal["tools", "prompts", "resources", "resource_templates"]


class ConnectionFailedError(BudgetError):
    """The message says why, with none of the config's values in it."""


class Connection:
    """`options` are those of the SDK's `Client`."""

    def __init__(self, endpoint: Endpoint, **options: Any) -> None:
        self._endpoint, self._options = endpoint, options
        self._connected = False
        self._statuses: list[int] = []
        self.pages = 0
        self.failure = ""

    async def run(self, use: Callable[[Client], Awaitable[None]]) -> None:
        """Connect, and stay connected until `use` returns or the server goes."""
        for transport, mode in self._attempts():
            self._statuses.clear()
            try:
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
                if error.code == METHOD_NOT_FOUND and getattr(client.server_capabilities, kind, None) is None:
                    return items
                raise
            self.pages += 1
            items += [item.model_dump(mode="json", by_alias=True, exclude_unset=True) for item in getattr(page, kind)]
            if not (cursor := page.next_cursor):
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
            self._statuses[:] = [response.status_code]

        return httpx2.AsyncClient(headers=dict(self._endpoint.headers), timeout=None, event_hooks={"response": [note]})

    def explain(self, cause: BaseException) -> str:
        """Quotes only the server's own words, with the config's values taken out; libraries quote URLs and headers."""
        if isinstance(cause, BudgetError):
            return str(cause)
        if not self._connected and self._statuses and (status := self._statuses[-1]) >= 300:
            phrase = next((known.phrase for known in HTTPStatus if known == status), "")
            hint = "; it needs a valid key in a header (OAuth is not supported)" if status in (401, 403) else ""
            return f"HTTP {status} {phrase}".strip() + hint
        if isinstance(cause, MCPError):
            return f"it answered with an error: {hide(cause.error.message, self._endpoint.secrets())}"
        if isinstance(cause, ValidationError):
            problem = cause.errors()[0]
            return f"its answer is not valid MCP: {'.'.join(map(str, problem['loc']))}: {problem['msg']}"
        if isinstance(cause, OSError) and self._endpoint.command:
            culprit = "its folder" if cause.filename and cause.filename == self._endpoint.cwd else "its command"
            return f"it could not be started: {culprit}: {cause.strerror}"
        if isinstance(cause, httpx2.ConnectError):
            return f"could not connect: {hide(str(cause), self._endpoint.secrets())}"
        return f"the request failed ({type(cause).__name__}); check its command or URL, and its headers"


def _first_cause(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = (error.subgroup(BudgetError) or error).exceptions[0]
    return error
