"""Turns what a user names into servers with tools. Only a running server needs the MCP SDK."""

import re
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import BinaryIO

from token_budget.errors import BudgetError
from token_budget.schema.definitions import Server, parse_server
from token_budget.sources import config
from token_budget.sources.behind import with_pins_returned, with_servers_behind
from token_budget.sources.clients import decode, format_of, parse
from token_budget.sources.config import delivered_servers, is_config
from token_budget.sources.delivery import used_by_any_client
from token_budget.sources.endpoint import DEFAULT_TIMEOUT, Endpoint

__all__ = ["DEFAULT_TIMEOUT", "Endpoint", "client_servers", "fetch", "read_source"]

MAX_FILE = 128 * 1024 * 1024

_URL_HOST = re.compile(r"https?://(?:[^/?#]*@)?([^/?#&]*)", re.IGNORECASE)
_MISTYPED_URL = re.compile(r"://|\?.*=")


def client_servers(name: str, project: Path) -> list[Server | Endpoint]:
    """The servers that a client has in `project`, with those behind its gateway."""
    return with_servers_behind(config.client_servers(name, project))


def read_source(source: str | Path, headers: Mapping[str, str] | None = None) -> list[Server | Endpoint]:
    """A saved tool list, a client config, `-` for stdin, or a URL. Nothing is started or contacted yet."""
    if url := _URL_HOST.match(str(source)):
        return [Endpoint(url[1], url=str(source), headers=headers or {}, as_sent=used_by_any_client)]
    path = Path("stdin" if source == "-" else source)
    try:
        if source == "-":
            if sys.stdin is None:
                raise BudgetError("it is closed; pipe a tool list in, or name a file")
            return _read(path, sys.stdin.buffer)
        with path.open("rb") as file:
            return _read(path, file)
    except OSError as error:
        if _MISTYPED_URL.search(str(source)):
            # Not quoted: it may hold a key.
            raise BudgetError("a server's URL must start with http:// or https://") from None
        hint = "" if source == "-" else ". To start a server, put its command after --"
        raise BudgetError(f"{path}: {error.strerror}{hint}") from None
    except BudgetError as error:
        raise BudgetError(f"{path}: {error}") from None


def _read(path: Path, file: BinaryIO) -> list[Server | Endpoint]:
    data = file.read(MAX_FILE + 1)
    if len(data) > MAX_FILE:
        raise BudgetError(f"larger than the limit of {MAX_FILE // 2**20} MiB")
    text = decode(data)
    if not text.strip():
        raise BudgetError("it is empty")
    document = parse(text, format_of(path))
    if is_config(document) and not isinstance(document.get("tools"), list):
        return with_servers_behind(delivered_servers(path, document))
    return [used_by_any_client(parse_server(path.stem, document))]


def fetch(sources: Iterable[Server | Endpoint], timeout: float = DEFAULT_TIMEOUT) -> list[Server]:
    """Asks the endpoints for their tools, side by side. One that fails becomes a Server with its `error`.

    It runs an event loop: from async code, call it in a thread.
    """
    listed = list(sources)
    answers: list[Server] = []
    if endpoints := [source for source in listed if isinstance(source, Endpoint)]:
        from token_budget.sources.live import query_all

        answers = [
            endpoint.as_sent(server) if endpoint.as_sent else server
            for endpoint, server in zip(endpoints, query_all(endpoints, timeout), strict=True)
        ]
    remaining = iter(answers)
    return with_pins_returned([source if isinstance(source, Server) else next(remaining) for source in listed])
