"""What a task costs with and without the gateway, once caching and the gateway's extra turns are paid for.

Costs are in the price of one uncached input token. They leave out what every choice pays alike.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from token_budget.counting.costs import Meter
from token_budget.counting.models import Model
from token_budget.gateway import gateway_tools, pinned_tool
from token_budget.schema.definitions import Server, Tool, parse_server
from token_budget.sources.clients import CLIENTS

REQUESTS_PER_TASK = 3
OTHER_CONTEXT = 20_000
# In an extra turn the model writes a search, and reads its result, which is also written to the cache.
_WRITTEN_TOKENS, _OUTPUT_PRICE = 100, 5
_FOUND_TOKENS, _CACHE_WRITE_PRICE = 400, 1.25
_USUAL_CACHED_PRICE = 0.1
# Even with every tool that was used so far pinned, this share of tasks is taken to need another.
_NEW_TOOL_SHARE = 0.25

ASSUMPTIONS = (
    f"Prices of choices assume {REQUESTS_PER_TASK} requests for a task, cached definitions and {OTHER_CONTEXT:,} "
    "tokens of other context. A task that needs a tool that is not pinned takes one extra turn, which writes "
    f"{_WRITTEN_TOKENS} tokens and reads {_FOUND_TOKENS}. That is every task, or with known usage the share of such "
    f"calls, plus {_NEW_TOOL_SHARE:.0%} for tools not used yet. A server that stays direct takes off its part of that."
)

Pins = Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class Setup:
    """`pins` has a key for each server behind the gateway. `tokens` is what all the servers add to a request."""

    pins: Pins
    tokens: int
    extra_turns: float
    cost: float


def cached_price(model: Model) -> float:
    if not model.price:
        return _USUAL_CACHED_PRICE
    return 1 if model.cached_price is None else model.cached_price / model.price


def task_cost(model: Model, tokens: int, extra_turns: float = 0) -> float:
    turn = (OTHER_CONTEXT + tokens) * cached_price(model) + _WRITTEN_TOKENS * _OUTPUT_PRICE
    return REQUESTS_PER_TASK * tokens * cached_price(model) + extra_turns * (turn + _FOUND_TOKENS * _CACHE_WRITE_PRICE)


class Planner:
    """Prices ways to put `servers` behind one gateway. `direct` is what each adds to a request without it."""

    def __init__(self, servers: Sequence[Server], direct: Mapping[str, int], meter: Meter) -> None:
        self._servers, self._direct, self._meter = {server.name: server for server in servers}, direct, meter
        self._calls = sum(_calls(server, server.tools) for server in servers)
        first = servers[0]
        self._prefix = CLIENTS[first.client].tool_prefix("gateway") if first.client else ""
        self._added = first.added_to_each_tool
        self._pinned_tokens = cache(self._count_pinned)

    def price(self, pins: Pins) -> Setup:
        tokens = sum(self._direct[name] for name in self._servers if name not in pins)
        unpinned: dict[str, list[Tool]] = {}
        for name, pinned in pins.items():
            server = self._servers[name]
            unpinned[name] = [tool for tool in server.tools if tool.name not in pinned]
            tokens += sum(self._pinned_tokens(name, tool) for tool in pinned)
            tokens += self._meter.text(server.instructions) if pinned else 0
        if pins:
            tokens += self._count(gateway_tools({name: list(map(_as_listed, unpinned[name])) for name in pins}))
        turns = min(1, sum(self._extra_turns(self._servers[name], unpinned[name]) for name in pins))
        return Setup(pins, tokens, turns, task_cost(self._meter.model, tokens, turns))

    def worth_pinning(self, server: str) -> list[str]:
        """The tools that are called often enough for the turns that they save to pay for their definitions."""
        model = self._meter.model
        return [
            tool.name
            for tool in self._servers[server].tools
            if tool.use.calls
            and task_cost(model, 0, tool.use.calls / self._calls)
            > task_cost(model, self._pinned_tokens(server, tool.name))
        ]

    def best(self, required: Pins) -> Setup:
        """The cheapest setup with at least the servers and pins of `required`. Each other server must pay its way."""
        pins = {name: [*dict.fromkeys([*required.get(name, ()), *self.worth_pinning(name)])] for name in self._servers}
        best = self.price(pins)
        for name in sorted((name for name in pins if name not in required), key=self._direct.__getitem__):
            if len(best.pins) > 1:
                without = self.price({other: tools for other, tools in best.pins.items() if other != name})
                best = min(without, best, key=lambda setup: setup.cost)
        return best

    def _extra_turns(self, server: Server, unpinned: Sequence[Tool]) -> float:
        """What one server adds to a task. Where its use is unknown, it is taken to get an even share of the tasks."""
        share = 1 / len(self._servers)
        if not (self._calls and server.other_use):
            return share
        return share * _NEW_TOOL_SHARE + _calls(server, unpinned) / self._calls

    def _count_pinned(self, server: str, name: str) -> int:
        tool = next(tool for tool in self._servers[server].tools if tool.name == name)
        return self._count([pinned_tool(server, _as_listed(tool))])

    def _count(self, definitions: list[dict[str, Any]]) -> int:
        tools = parse_server("gateway", definitions).tools
        return sum(self._meter.tool(replace(tool, name=self._prefix + tool.name)) + self._added for tool in tools)


def _calls(server: Server, tools: Sequence[Tool]) -> int:
    """Those of `tools`, and those that name no tool of the server."""
    return sum(tool.use.calls for tool in tools) + (server.other_use.calls if server.other_use else 0)


def _as_listed(tool: Tool) -> dict[str, Any]:
    hints = tool.original.get("annotations")
    return {"name": tool.name, "description": tool.description, "inputSchema": tool.schema, "annotations": hints}
