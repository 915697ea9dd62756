"""Which servers are worth moving, and which of their tools are worth pinning, by what the user has called."""

import glob
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from server.installer.slim.survey import Candidate
from token_budget import DEFAULT_MODEL, Meter, ModelCost, Planner, Server, Setup, Usage, parse_server, with_usage
from token_budget.client_configs import Client, as_client_sends


@dataclass(frozen=True)
class Choice:
    """`direct` is what each server would cost if the client had it itself."""

    direct: ModelCost
    before: Setup
    after: Setup
    usage: Usage


def choose(
    client: Client, file: Path, gateway: str, movable: list[Candidate], behind: list[Candidate], named: Collection[str]
) -> Choice:
    """Sets each candidate's `new_pins`, or its `reason` to stay. Servers that the user `named` move at any price."""
    candidates = {one.name: one for one in (*behind, *movable)}
    listed = [_as_server(client, file, one) for one in candidates.values()]
    listed[: len(behind)] = [replace(server, behind=gateway) for server in listed[: len(behind)]]
    # The gateway's log says nothing of a server that is not behind it yet.
    listed[len(behind) :] = [replace(server, config=None) for server in listed[len(behind) :]]
    (_, *servers), usage = with_usage([Server(gateway, client=client.name, config=file, is_gateway=True), *listed])
    meter = Meter(client.model or DEFAULT_MODEL)
    direct = meter.servers(replace(server, behind=None) for server in servers)
    planner = Planner(servers, {server.name: server.tokens for server in direct.servers}, meter)
    # A client may respell a tool's name, and `pin` takes the server's own spelling.
    spelling = {server.name: {tool.name: tool.original["name"] for tool in server.tools} for server in servers}
    pinned = {
        one.name: [name for name, own in spelling[one.name].items() if one.config and one.config.pins(own)]
        for one in behind
    }
    before = planner.price(pinned)
    if named:
        wanted = {name: [*pinned.get(name, ()), *planner.worth_pinning(name)] for name in candidates if name in named}
        after = planner.price(pinned | {name: list(dict.fromkeys(tools)) for name, tools in wanted.items()})
    else:
        after = min(before, planner.best(pinned), key=lambda setup: setup.cost)
    for cost in direct.servers:
        one = candidates[cost.name]
        if one.name in after.pins:
            new = (name for name in after.pins[one.name] if name not in pinned.get(one.name, ()))
            one.new_pins = [glob.escape(spelling[one.name][name]) for name in new]
        else:
            why = f"{client.title} defers its tools, so it costs" if cost.deferred else "it costs"
            one.reason = f"{why} {cost.tokens:,} tokens, too few to pay for extra turns; name it to move it anyway"
    return Choice(direct, before, after, usage)


def _as_server(client: Client, file: Path, candidate: Candidate) -> Server:
    tools = [tool for tool in candidate.offered if tool["name"] not in candidate.denied]
    server = parse_server(candidate.name, {"tools": tools, "instructions": candidate.catalog.instructions})
    return as_client_sends(client, candidate.entry, file, server)
