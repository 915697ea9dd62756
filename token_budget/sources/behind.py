"""Seeing through the gateway: the servers in its FILE are started and audited too."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from token_budget.errors import BudgetError
from token_budget.gateway import published_name
from token_budget.schema.definitions import Server
from token_budget.sources.clients import CLIENTS, read_config
from token_budget.sources.delivery import is_ours
from token_budget.sources.endpoint import Endpoint
from token_budget.sources.gateway_file import ServerConfig, server_configs


def with_servers_behind(sources: Iterable[Server | Endpoint]) -> list[Server | Endpoint]:
    return [found for source in sources for found in (_expanded(source) if isinstance(source, Endpoint) else [source])]


def _expanded(gateway: Endpoint) -> Iterator[Server | Endpoint]:
    program, configs = gateway.command, []
    if program[-2:-1] == ("gateway",) and is_ours({"command": program[0], "args": list(program[1:])}):
        file = Path(gateway.cwd or ".", Path(program[-1]).expanduser())
        # A gateway does not start with a FILE that cannot be read, so its own row will show the failure.
        with suppress(BudgetError):
            configs = server_configs(file, read_config(file))
    if not configs:
        yield gateway
        return
    yield replace(gateway, as_sent=lambda server: replace(_sent(gateway, server), is_gateway=True, config=file))
    for config in configs:
        if config.error:
            yield Server(config.name, error=config.error, behind=gateway.name)
        else:
            env = {**gateway.env, **config.endpoint.env}
            yield replace(config.endpoint, env=env, root=gateway.root, as_sent=partial(_as_behind, gateway, config))


def _sent(gateway: Endpoint, server: Server) -> Server:
    return gateway.as_sent(server) if gateway.as_sent else server


def _as_behind(gateway: Endpoint, config: ServerConfig, server: Server) -> Server:
    """Counted as the client would send it directly, so that the figures compare with those from before the move."""
    offered = tuple(tool for tool in server.tools if config.offers(tool.name))
    sent = _sent(gateway, replace(server, tools=offered))
    # The gateway also offers the tools that the client itself would have dropped.
    adapted = {id(tool.original): tool for tool in sent.tools}
    return replace(
        sent,
        tools=tuple(adapted.get(id(tool.original), tool) for tool in offered),
        denied=len(server.tools) - len(offered),
        prefix=CLIENTS[sent.client].tool_prefix(server.name) if sent.client else "",
        behind=gateway.name,
        config=config.file,
    )


def with_pins_returned(servers: Sequence[Server]) -> list[Server]:
    """Moves each pinned tool from the gateway's list to its own server's."""
    found = list(servers)
    for position, gateway in enumerate(servers):
        if not gateway.is_gateway:
            continue
        rest = {tool.name: tool for tool in gateway.tools}
        for place, server in enumerate(servers):
            if (server.behind, server.client, server.config) == (gateway.name, gateway.client, gateway.config):
                tools = []
                for tool in server.tools:
                    pinned = rest.pop(published_name(server.name, tool.original["name"]), None)
                    tools.append(replace(tool, pinned_as=pinned.prefixed(gateway.prefix)) if pinned else tool)
                found[place] = replace(server, tools=tuple(tools))
        found[position] = replace(gateway, tools=tuple(rest.values()))
    return found
