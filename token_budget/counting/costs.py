"""What tools cost on one model."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from token_budget.counting.models import DEFAULT_MODEL, Model, find_model
from token_budget.counting.rendering import RENDERINGS
from token_budget.counting.tokenizers import load_tokenizer
from token_budget.errors import BudgetError
from token_budget.schema.deferral import Deferral
from token_budget.schema.definitions import Server, Tool, parse_server
from token_budget.schema.fingerprints import Fingerprint, fingerprint, instructions_fingerprint
from token_budget.schema.use import Use
from token_budget.text import hide

# Claude Code takes the models before 4.7 to have this window, unless their name ends in `[1m]`.
_STANDARD_WINDOW = 200_000


@dataclass(frozen=True)
class UseCost:
    calls: int = 0
    errors: int = 0
    result_tokens: int = 0

    def __add__(self, other: "UseCost") -> "UseCost":
        return UseCost(self.calls + other.calls, self.errors + other.errors, self.result_tokens + other.result_tokens)


@dataclass(frozen=True)
class ToolCost:
    """The three parts add up to `loaded_tokens`. The name's part includes the provider's wrapping of one tool."""

    name: str
    tokens: int
    """What each request carries: the definition, or less if it is deferred or behind the gateway."""
    name_tokens: int
    description_tokens: int
    schema_tokens: int
    summary: str = ""
    """The start of the description, safe to show."""
    deferred: bool = False
    fingerprint: Fingerprint = field(default_factory=dict, compare=False)
    use: UseCost = UseCost()

    @property
    def loaded_tokens(self) -> int:
        return self.name_tokens + self.description_tokens + self.schema_tokens


@dataclass(frozen=True)
class ServerCost:
    """`tools` is sorted, largest definition first. A server with an `error` was not measured."""

    name: str
    tools: tuple[ToolCost, ...] = ()
    instructions_tokens: int = 0
    prefix: str = ""
    error: str | None = None
    denied: int = 0
    behind: str | None = None
    is_gateway: bool = False
    is_skipped: bool = False
    fingerprint: Fingerprint = field(default_factory=dict, compare=False)
    """That of its instructions."""
    other_use: UseCost | None = None

    @cached_property
    def use(self) -> UseCost | None:
        """None if no record covers the server."""
        return sum((tool.use for tool in self.tools), self.other_use) if self.other_use else None

    @cached_property
    def tokens(self) -> int:
        return (0 if self.behind else self.instructions_tokens) + sum(tool.tokens for tool in self.tools)

    @cached_property
    def loaded_tokens(self) -> int:
        return self.instructions_tokens + sum(tool.loaded_tokens for tool in self.tools)

    @cached_property
    def deferred(self) -> int:
        """How many of its tools are deferred."""
        return sum(tool.deferred for tool in self.tools)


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

    @cached_property
    def loaded_total(self) -> int:
        """The total if nothing were deferred or behind a gateway."""
        return self.overhead + sum(server.loaded_tokens for server in self.servers if not server.is_gateway)

    @property
    def partial(self) -> bool:
        return any(server.error and not server.behind for server in self.servers)

    def dollars_per_1000_requests(self, *, cached: bool = False) -> float | None:
        price = self.model.cached_price if cached else self.model.price
        return None if price is None else round(self.total * price / 1000, 6)


class Meter:
    """Counts on one model. It caches the words that it has counted, so do not keep one for the life of a server."""

    def __init__(self, model: str | Model) -> None:
        self.model = find_model(model) if isinstance(model, str) else model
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
        measured = [(server, self._server(server)) for server in servers]
        deferrable = sum(
            tool_cost.tokens
            for server, cost in measured
            if server.deferral and not cost.error
            for tool, tool_cost in zip(server.tools, cost.tools, strict=True)
            if not (tool.pinned_as or tool).always_load
        )
        costs = []
        for server, cost in measured:
            tools = list(cost.tools)
            if server.deferral and not cost.error and self._defers(server.deferral, deferrable):
                tools = self._deferred(server, tools, server.deferral)
            tools.sort(key=lambda tool: (-tool.loaded_tokens, tool.name))
            costs.append(replace(cost, tools=tuple(tools)))
        costs.sort(key=lambda cost: (-cost.tokens, -cost.loaded_tokens))
        return ModelCost(self.model, tuple(costs), self.model.estimate or self._tokenizer.estimate)

    def _server(self, server: Server) -> ServerCost:
        """With no tool deferred, in the server's order."""
        cost = ServerCost(server.name, behind=server.behind, is_gateway=server.is_gateway, is_skipped=server.is_skipped)
        try:
            tools = tuple(self._split(tool, server) for tool in server.tools)
        except BudgetError as error:
            return replace(cost, error=str(error))
        return replace(
            cost,
            tools=tools,
            instructions_tokens=self.text(server.instructions),
            prefix=server.prefix,
            error=server.error,
            denied=server.denied,
            fingerprint=instructions_fingerprint(server),
            other_use=self._use(server.other_use) if server.other_use else None,
        )

    def _split(self, tool: Tool, server: Server) -> ToolCost:
        whole = tool.prefixed(server.prefix)
        sent = tokens = self.tool(whole) + server.added_to_each_tool
        if server.behind:
            sent = self.tool(tool.pinned_as) + server.added_to_each_tool if tool.pinned_as else 0
        described = min(tokens, self.tool(replace(whole, schema={}, result_schema=None)))
        named = min(described, self.tool(Tool(whole.name)))
        return ToolCost(
            *(tool.name, sent, named, described - named, tokens - described),
            summary=hide(tool.description, server.secrets)[:200],
            fingerprint=fingerprint(tool),
            use=self._use(tool.use),
        )

    def _use(self, use: Use) -> UseCost:
        return UseCost(use.calls, use.errors, use.result_tokens(self.text))

    def _defers(self, deferral: Deferral, tokens: int) -> bool:
        model, version = self.model, self.model.parsed_name.version
        window = model.window if model.window_is_chosen or version >= (4, 7) else None
        return version >= deferral.first_version and tokens > deferral.above_share * (window or _STANDARD_WINDOW)

    def _deferred(self, server: Server, costs: list[ToolCost], deferral: Deferral) -> list[ToolCost]:
        def deferred(sent: Tool | None, cost: ToolCost) -> ToolCost:
            if sent is None or sent.always_load:
                return cost
            # The names stand one to a line, and a line break is one token.
            return replace(cost, tokens=self.text(sent.name) + 1 if deferral.lists_names else 0, deferred=True)

        return [deferred(server.sent(tool), cost) for tool, cost in zip(server.tools, costs, strict=True)]


def count_tools(tools: Iterable[Mapping[str, Any]], model: str = DEFAULT_MODEL, *, instructions: str = "") -> ModelCost:
    """The cost of one server's definitions, in MCP's, OpenAI's or Anthropic's shape."""
    cost = Meter(model).servers([parse_server("tools", {"tools": list(tools), "instructions": instructions})])
    if error := cost.servers[0].error:
        raise BudgetError(error)
    return cost


def count_text(text: str, model: str = DEFAULT_MODEL) -> int:
    """The tokens of plain text, such as a tool's result, without a message's frame."""
    return Meter(model).text(text)
