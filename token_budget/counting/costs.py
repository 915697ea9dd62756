"""What tools cost on one model."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from token_budget.counting.models import DEFAULT_MODEL, Model, find_model
from token_budget.counting.rendering import RENDERINGS
from token_budget.counting.tokenizers import load_tokenizer
from token_budget.errors import BudgetError
from token_budget.schema.definitions import Server, Tool, parse_server
from token_budget.text import hide


@dataclass(frozen=True)
class ToolCost:
    """The three parts add up to `tokens`. The name's part includes the provider's wrapping of one tool."""

    name: str
    tokens: int
    name_tokens: int
    description_tokens: int
    schema_tokens: int
    summary: str = ""
    """The start of the description, safe to show."""


@dataclass(frozen=True)
class ServerCost:
    """`tools` is sorted, costliest first. A server with an `error` was not measured."""

    name: str
    tools: tuple[ToolCost, ...] = ()
    instructions_tokens: int = 0
    prefix: str = ""
    error: str | None = None

    @cached_property
    def tokens(self) -> int:
        return self.instructions_tokens + sum(tool.tokens for tool in self.tools)


@dataclass(frozen=True)
class ModelCost:
    """`estimate` is why the figures are not exact, if they are not."""

    model: Model
    servers: tuple[ServerCost, ...]
    estimate: str | None

    @cached_property
    def overhead(self) -> int:
        """What the provider adds, once, to a request that has tools."""
        return self.model.overhead if any(server.tools for server in self.servers) else 0

    @cached_property
    def tokens(self) -> int:
        """Definitions and instructions, without the overhead."""
        return sum(server.tokens for server in self.servers)

    @cached_property
    def total(self) -> int:
        return self.overhead + self.tokens

    def dollars_per_1000_requests(self, *, cached: bool = False) -> float | None:
        price = self.model.cached_price if cached else self.model.price
        return None if price is None else round(self.total * price / 1000, 6)


class Meter:
    """Counts on one model. It remembers what it has counted, so keep it for the length of one job."""

    def __init__(self, model: str) -> None:
        self.model = find_model(model)
        self._rendering = RENDERINGS[self.model.rendering]
        self._tokenizer = load_tokenizer(self.model.tokenizer)

    def text(self, text: str) -> int:
        return self._tokenizer.count(text)

    def tool(self, tool: Tool) -> int:
        try:
            return self.text(self._rendering.render(tool)) + self._rendering.separator
        except BudgetError as error:
            raise BudgetError(f"tool {tool.name[:80]!r}: {error}") from None

    def servers(self, servers: Iterable[Server]) -> ModelCost:
        costs = sorted(map(self._server, servers), key=lambda cost: -cost.tokens)
        return ModelCost(self.model, tuple(costs), self.model.estimate or self._tokenizer.estimate)

    def _server(self, server: Server) -> ServerCost:
        try:
            tools = [self._split(tool, server) for tool in server.tools]
        except BudgetError as error:
            return ServerCost(server.name, error=str(error))
        tools.sort(key=lambda cost: (-cost.tokens, cost.name))
        return ServerCost(server.name, tuple(tools), self.text(server.instructions), server.prefix, server.error)

    def _split(self, tool: Tool, server: Server) -> ToolCost:
        whole = tool.prefixed(server.prefix)
        tokens = self.tool(whole)
        described = min(tokens, self.tool(replace(whole, schema={})))
        named = min(described, self.tool(Tool(whole.name)))
        summary = hide(tool.description, server.secrets)[:200]
        return ToolCost(tool.name, tokens, named, described - named, tokens - described, summary)


def count_tools(tools: Iterable[Mapping[str, Any]], model: str = DEFAULT_MODEL, *, instructions: str = "") -> ModelCost:
    """The cost of one server's definitions, in MCP's, OpenAI's or Anthropic's shape."""
    cost = Meter(model).servers([parse_server("tools", {"tools": list(tools), "instructions": instructions})])
    if error := cost.servers[0].error:
        raise BudgetError(error)
    return cost


def count_text(text: str, model: str = DEFAULT_MODEL) -> int:
    """The tokens of plain text, such as a tool's result, without a message's frame."""
    return Meter(model).text(text)
