"""Asks running servers for their tools."""

import logging
import signal
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import anyio
from mcp import Client
from mcp_types import ElicitResult, ListRootsResult

from token_budget.schema.definitions import Server, parse_server
from token_budget.sources.endpoint import Endpoint
from token_budget.sources.live.connection import Connection, ConnectionFailedError
from token_budget.text import shorten

_AT_ONCE = 32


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
            servers[position] = await _query(endpoint, timeout)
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


def _capabilities(root: Path | None) -> dict[str, Any]:
    if root is None:
        return {}

    async def list_roots(context: object) -> ListRootsResult:
        return ListRootsResult.model_validate({"roots": [{"uri": root.as_uri()}]})

    async def elicit(context: object, params: object) -> ElicitResult:
        return ElicitResult(action="cancel")

    return {"list_roots_callback": list_roots, "elicitation_callback": elicit}


async def _query(endpoint: Endpoint, timeout: float) -> Server:
    connection = Connection(endpoint, **_capabilities(endpoint.root))
    listed: Server | None = None

    async def read(client: Client) -> None:
        nonlocal listed
        name = client.server_info.name if client.server_info and not endpoint.configured else ""
        tools = [tool for tool in await connection.list_all(client, "tools") if endpoint.offers(tool["name"])]
        server = parse_server(name or endpoint.name, {"tools": tools, "instructions": client.instructions})
        listed = replace(server, prefix=endpoint.prefix, secrets=connection.secrets())

    with anyio.move_on_after(timeout), suppress(ConnectionFailedError):
        await connection.run(read)
    progress = f"still paging after {connection.pages:,} pages" if connection.pages else "no answer"
    reason = connection.failure or f"timed out: {progress} in {timeout:g} s (--timeout)"
    return listed or Server(endpoint.name, error=shorten(reason, 300))
