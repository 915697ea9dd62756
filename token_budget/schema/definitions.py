"""Tools and servers, read from the shapes that MCP and the providers give them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from token_budget.errors import BudgetError
from token_budget.schema.deferral import Deferral
from token_budget.schema.use import Use

MAX_DEPTH = 100
MAX_TOOLS = 100_000

_BARE_TOOL = {"name", "description", "type", "title", "annotations"}
_SCHEMA_KEYS = ("inputSchema", "input_schema", "parameters", "parameters_json_schema", "parametersJsonSchema")
_RESULT_KEYS = ("response", "response_json_schema", "responseJsonSchema")


@dataclass(frozen=True)
class Tool:
    """The three parts of a definition that a model sees, and the definition as it came."""

    name: str
    description: str = ""
    schema: dict[str, Any] = field(default_factory=dict)
    original: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)
    result_schema: dict[str, Any] | None = None
    """Only Gemini's shape has one that reaches the model. Clients keep MCP's `outputSchema` to themselves."""
    always_load: bool = False
    """The client sends it whole even while it defers other tools."""
    pinned_as: "Tool | None" = None
    """For a tool behind the gateway: what the client gets in its place, with its prefix."""
    use: Use = field(default_factory=Use, repr=False, compare=False)

    def definition(self) -> dict[str, Any]:
        """The definition in its original shape, with this tool's schema."""
        outer = dict(self.original) or {"name": self.name, "description": self.description, "inputSchema": {}}
        inner = outer
        if isinstance(outer.get("function"), Mapping):
            inner = outer["function"] = dict(outer["function"])
        if key := _schema_key(inner):
            inner[key] = self.schema
        return outer

    def prefixed(self, prefix: str) -> "Tool":
        return replace(self, name=prefix + self.name) if prefix else self


@dataclass(frozen=True)
class Shortcut:
    """A command that puts a server behind the gateway."""

    command: str
    explanation: str
    chooses: bool = False
    """The command pins tools, and leaves alone the servers that are not worth moving."""


@dataclass(frozen=True)
class Server:
    """One source of tools. `prefix` is what a client puts before each name; `error` is why it could not be read."""

    name: str
    tools: tuple[Tool, ...] = ()
    instructions: str = ""
    prefix: str = ""
    error: str | None = None
    secrets: tuple[str, ...] = field(default=(), repr=False)
    """Values from its config, which its descriptions might repeat."""
    denied: int = 0
    """How many more tools it lists, which the client's deny rules keep from the model."""
    added_to_each_tool: int = 0
    """Tokens that the client adds to every schema."""
    deferral: Deferral | None = None
    shortcut: Shortcut | None = None
    client: str | None = None
    config: Path | None = None
    """The file that holds its entry."""
    behind: str | None = None
    """The name of the gateway through which the client reaches it."""
    is_gateway: bool = False
    """The servers behind it are listed too, and hold its pinned tools."""
    is_skipped: bool = False
    listed_instructions: str | None = None
    """The instructions as the server gave them, if the client changes them."""
    other_use: Use | None = field(default=None, repr=False, compare=False)
    """Calls of tools that it no longer lists, or that the records do not name. None if no record covers it."""

    def sent(self, tool: Tool) -> Tool | None:
        """What the client is given for one of its tools."""
        return tool.pinned_as if self.behind else tool.prefixed(self.prefix)


def api_name(name: str) -> str:
    """A server's or tool's name with only the characters that model APIs take, as clients rewrite it."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)


def parse_server(name: str, document: object) -> Server:
    """Reads a tool list: bare, under `tools`, in a JSON-RPC reply, or a single tool."""
    if isinstance(document, Mapping) and isinstance(document.get("result"), Mapping):
        document = document["result"]
    instructions = None
    if isinstance(document, Mapping):
        instructions = document.get("instructions")
        if "tools" in document:
            document = document["tools"]
        elif "function" in document or (
            "name" in document and (_schema_key(document) or document.keys() <= _BARE_TOOL)
        ):
            document = [document]
    if not isinstance(document, list | tuple):
        raise BudgetError("neither a tool list nor a client config: expected a list, `tools` or `mcpServers`")
    if len(document) > MAX_TOOLS:
        raise BudgetError(f"more than {MAX_TOOLS:,} tools")
    tools = tuple(_parse_tool(position, entry) for position, entry in enumerate(document, 1))
    return Server(name, tools, instructions if isinstance(instructions, str) else "")


def _parse_tool(position: int, entry: object) -> Tool:
    if not isinstance(entry, Mapping):
        raise BudgetError(f"tool {position} is not an object")
    if entry.get("type") not in (None, "function", "custom"):
        raise BudgetError(f"tool {position} is built into its provider, so its definition is not in the list")
    inner = entry["function"] if isinstance(entry.get("function"), Mapping) else entry
    name, description = inner.get("name"), inner.get("description") or ""
    if not isinstance(name, str) or not name:
        raise BudgetError(f"tool {position} has no name")
    key = _schema_key(inner)
    schema = inner[key] if key else {"type": "object", "properties": {}}
    if not isinstance(description, str):
        raise BudgetError(f"the description of tool {name[:80]!r} is not text")
    if not isinstance(schema, dict):
        raise BudgetError(f"the `{key}` of tool {name[:80]!r} is not an object")
    if _too_deep(dict(entry)):
        raise BudgetError(f"tool {name[:80]!r} is nested more than {MAX_DEPTH} levels deep")
    result = next((inner[key] for key in _RESULT_KEYS if isinstance(inner.get(key), dict)), None)
    return Tool(name, description, schema, entry, result)


def _schema_key(definition: Mapping[str, Any]) -> str | None:
    return next((key for key in _SCHEMA_KEYS if definition.get(key) is not None), None)


def _too_deep(value: dict[str, Any]) -> bool:
    level: list[Any] = [value]
    for _ in range(MAX_DEPTH):
        level = [
            child
            for node in level
            for child in (node.values() if isinstance(node, dict) else node)
            if isinstance(child, dict | list)
        ]
        if not level:
            return False
    return True
