"""Adds up the recorded calls for each tool."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path

from token_budget.gateway import SEPARATOR, CallLog, published_name
from token_budget.schema.definitions import Server, api_name
from token_budget.schema.use import Use
from token_budget.sources.clients import CLIENTS
from token_budget.text import counted
from token_budget.usage.records import Call, Reader
from token_budget.usage.transcripts import RECORDS, gateway_calls

# An id that is shorter than this may be a counter, which other chats repeat.
_UNIQUE_ID_LENGTH = 16
_CARRIERS = ("read_tool", "call_tool")

# A server's position in the list, and its tool's. None stands for any tool that the server does not list.
_Key = tuple[int, int | None]


@dataclass(frozen=True)
class Usage:
    """What was read, and what could not be, in sentences that hold nothing of any conversation."""

    notes: tuple[str, ...]


def with_usage(servers: Sequence[Server], since: float = 0) -> tuple[list[Server], Usage]:
    """`servers` with their calls from `since` on. Each is looked up by its `client`, and by its gateway's `config`."""
    tallies: list[_Tally] = []
    notes: list[str] = []
    for client in dict.fromkeys(server.client for server in servers if server.client):
        tallies.append(tally := _Tally(servers, [n for n, server in enumerate(servers) if server.client == client]))
        notes += _read_client(client, tally, Reader(since))
    for file in dict.fromkeys(server.config for server in servers if server.config):
        tallies.append(tally := _Tally(servers, [n for n, server in enumerate(servers) if server.config == file]))
        notes += _read_gateway_log(file, tally, Reader(since))

    def fullest(key: _Key) -> Use:
        # A call through the gateway may be in both records, so they are not added.
        return max(
            (tally.uses[key] for tally in tallies if key in tally.uses), key=lambda use: use.calls, default=Use()
        )

    found = []
    for position, server in enumerate(servers):
        if any(position in tally.covered for tally in tallies):
            tools = tuple(replace(tool, use=fullest((position, n))) for n, tool in enumerate(server.tools))
            server = replace(server, tools=tools, other_use=fullest((position, None)))
        found.append(server)
    if any(tool.use.is_estimate for server in found for tool in server.tools):
        notes.append("Result tokens are estimated for tools with very many results, and from the gateway's log.")
    return found, Usage(tuple(notes) or ("No client's records and no gateway's log cover these servers.",))


def _read_client(client: str, tally: "_Tally", reader: Reader) -> Iterator[str]:
    title, records = CLIENTS[client].title, RECORDS.get(client)
    if not records:
        yield f"The records of {title} cannot be read, so only calls through the gateway are known."
        return
    files = 0
    for folder in records.folders():
        for path in reader.files(folder, records.is_wanted):
            files += 1
            for call in records.read(path, reader):
                if call.time >= reader.since:
                    tally.add(call)
    if files:
        # A log that names no tool cannot tell which server behind the gateway was called.
        tally.covered = {n for n in tally.positions if not (tally.has_unnamed and tally.servers[n].behind)}
        yield f"Read {counted(files, records.noun)} of {title}, with {tally.summary()}."
    else:
        yield f"Found no records of {title} {'from that period ' if reader.since else ''}in {records.folders()[0]}."
    if problems := reader.problems():
        yield f"Not counted from {title}: {'; '.join(problems)}."


def _read_gateway_log(file: Path, tally: "_Tally", reader: Reader) -> Iterator[str]:
    own = next((tally.servers[n].name for n in tally.positions if tally.servers[n].is_gateway), "")
    for path in CallLog(file).files():
        for call in gateway_calls(path, reader):
            if call.time >= reader.since:
                tally.add(replace(call, name=own + call.name) if call.name.startswith(SEPARATOR) else call)
    if tally.calls:
        tally.covered = set(tally.positions)
        yield f"Read the gateway's log, with {tally.summary()}."
    if problems := reader.problems():
        yield f"Not counted from the gateway's log: {'; '.join(problems)}."


class _Tally:
    """The calls of one record, for the servers at `positions`."""

    def __init__(self, servers: Sequence[Server], positions: list[int]) -> None:
        self.servers, self.positions = servers, positions
        self.uses: defaultdict[_Key, Use] = defaultdict(Use)
        self.covered: set[int] = set()
        self.calls, self.has_unnamed = 0, False
        self._strays, self._first = 0, float("inf")
        self._seen: set[int] = set()
        # Calls through a gateway that has since been removed still count, by the name that `slim` gives one.
        names = {servers[n].name for n in positions}
        gateways = {servers[n].name for n in positions if servers[n].is_gateway} | ({"gateway"} - names)
        self._carriers = {_loose(gateway + SEPARATOR + tool) for gateway in gateways for tool in _CARRIERS}
        self._prefixes = sorted(((_loose(servers[n].name + SEPARATOR), n) for n in positions), reverse=True)
        self._keys: dict[str, _Key] = {}
        for spell in (str, api_name, _loose):
            for position in positions:
                server = servers[position]
                for n, tool in enumerate(server.tools):
                    listed = str(tool.original.get("name", tool.name))
                    pinned = (gateway + SEPARATOR + published_name(server.name, listed) for gateway in gateways)
                    for name in (server.name + SEPARATOR + listed, *pinned):
                        self._keys.setdefault(spell(name), (position, n))

    def add(self, call: Call) -> None:
        if call.id:
            # A chat that is resumed or forked is copied into a new file.
            identity = hash(call.id if len(call.id) >= _UNIQUE_ID_LENGTH else (call.id, call.time))
            if identity in self._seen:
                return
            self._seen.add(identity)
        self.calls += 1
        self._first = min(self._first, call.time)
        self.has_unnamed |= call.name.endswith(SEPARATOR)
        key = self._find(call.target) if call.target and _loose(call.name) in self._carriers else None
        if key := key or self._find(call.name):
            self.uses[key].add(call.failed, call.result)
        else:
            self._strays += 1

    def summary(self) -> str:
        if not self.calls:
            return "no call of a server's tool"
        strays = f"; {self._strays:,} went to servers that are not in this report" if self._strays else ""
        return f"{counted(self.calls, 'call')} since {date.fromtimestamp(max(self._first, 86_400))}{strays}"

    def _find(self, name: str) -> _Key | None:
        if key := self._keys.get(name) or self._keys.get(loose := _loose(name)):
            return key
        return next(((position, None) for prefix, position in self._prefixes if loose.startswith(prefix)), None)


def _loose(name: str) -> str:
    """Clients differ in which characters of a name they replace."""
    return re.sub(r"[^A-Za-z0-9]", "_", name)
