"""Asks running servers for their tools."""

import logging
import signal
import sys
import threading
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from http import HTTPStatus
from typing import Any

import anyio
import httpx2
from mcp import Client, MCPError
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp_types import METHOD_NOT_FOUND
from pydantic import ValidationError

from token_budget.errors import BudgetError
from token_budget.schema.definitions import MAX_TOOLS, Server, parse_server
from token_budget.sources import process
from token_budget.sources.endpoint import Endpoint
from token_budget.text import hide, shorten

MAX_PAGES = 2_000
_AT_ONCE = 32
_WRONG_TRANSPORT = (400, 404, 405)


def query_all(endpoints: Sequence[Endpoint], timeout: float) -> list[Server]:
    # The SDK and the HTTP client log URLs and servers' messages, which may hold secrets.
    level = logging.root.manager.disable
    logging.disable()
    try:
        servers = anyio.run(_query_all, endpoints, timeout)
    finally:
        logging.disable(level)
    if len(servers) < len(endpoints):
        raise KeyboardInterrupt
    return [servers[position] for position in range(len(endpoints))]


async def _query_all(endpoints: Sequence[Endpoint], timeout: float) -> dict[int, Server]:
    servers: dict[int, Server] = {}
    turns = anyio.Semaphore(_AT_ONCE)

    async def query(position: int, endpoint: Endpoint) -> None:
        async with turns:
            servers[position] = await _Query(endpoint).run(timeout)
        if len(servers) == len(endpoints):
            tasks.cancel_scope.cancel()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(_cancel_on_signal, tasks.cancel_scope)
        for position, endpoint in enumerate(endpoints):
            tasks.start_soon(query, position, endpoint)
    return servers


async def _cancel_on_signal(scope: anyio.CancelScope) -> None:
    """Servers run in sessions of their own, so a signal that ends this process would not reach them."""
    if sys.platform != "win32" and threading.current_thread() is threading.main_thread():
        with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGHUP) as signals:
            await anext(signals)
            scope.cancel()


class _Query:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._server: Server | None = None
        self._connected = False
        self._statuses: list[int] = []
        self._pages = 0

    async def run(self, timeout: float) -> Server:
        reason = ""
        with anyio.move_on_after(timeout) as deadline:
            for transport, mode in self._attempts():
                self._statuses.clear()
                try:
                    await self._list(transport, mode)
                except Exception as error:
                    cause = _first_cause(error)
                    reason = self._explain(cause) if self._connected or not reason else reason
                    if not self._server and self._may_retry(cause):
                        continue
                break
        if deadline.cancelled_caught and not reason:
            progress = f"still paging after {self._pages:,} pages" if self._pages else "no answer"
            reason = f"timed out: {progress} in {timeout:g} s (--timeout)"
        return self._server or Server(self._endpoint.name, error=shorten(reason, 300))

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

    async def _list(self, transport: str, mode: str) -> None:
        endpoint = self._endpoint
        async with Client(self._connect(transport), mode=mode, cache=None) as client:
            self._connected = True
            name = client.server_info.name if client.server_info and not endpoint.configured else ""
            tools = [tool for tool in await self._tools(client) if endpoint.offers(tool["name"])]
            server = parse_server(name or endpoint.name, {"tools": tools, "instructions": client.instructions})
            self._server = replace(server, prefix=endpoint.prefix, secrets=endpoint.secrets())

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
        """Has no timeout of its own: the whole query has one."""

        async def note(response: httpx2.Response) -> None:
            self._statuses.append(response.status_code)

        return httpx2.AsyncClient(headers=dict(self._endpoint.headers), timeout=None, event_hooks={"response": [note]})

    async def _tools(self, client: Client) -> list[dict[str, Any]]:
        tools: list[dict[str, Any]] = []
        cursor, cursors = None, set()
        while True:
            try:
                page = await client.list_tools(cursor=cursor)
            except MCPError as error:
                if error.code == METHOD_NOT_FOUND and client.server_capabilities.tools is None:
                    return tools
                raise
            self._pages += 1
            tools += [tool.model_dump(mode="json", by_alias=True, exclude_unset=True) for tool in page.tools]
            if not (cursor := page.next_cursor):
                return tools
            if cursor in cursors:
                raise BudgetError("its tool list pages for ever: it sent the same cursor twice")
            if self._pages >= MAX_PAGES or len(tools) > MAX_TOOLS:
                raise BudgetError(f"its tool list pages past the limit of {MAX_PAGES:,} pages or {MAX_TOOLS:,} tools")
            cursors.add(cursor)

    def _explain(self, cause: BaseException) -> str:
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
