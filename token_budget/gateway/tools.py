"""The tools that the gateway publishes. Each word here is paid for in every request."""

from collections.abc import Mapping
from typing import Any

from token_budget.gateway.listing import listing
from token_budget.gateway.names import published_name
from token_budget.schema.definitions import Tool
from token_budget.schema.slimming import slim_tool

Definition = dict[str, Any]

_TEXT = {"type": "string"}
# Some clients show the model an object with no properties as one that must stay empty.
_ANY_OBJECT = {"type": "object", "additionalProperties": True}
_CALL = {"type": "object", "properties": {"name": _TEXT, "arguments": _ANY_OBJECT}, "required": ["name"]}
_LOCAL = {"readOnlyHint": True, "openWorldHint": False}


def is_read_only(tool: Mapping[str, Any]) -> bool:
    hints = tool.get("annotations")
    return isinstance(hints, dict) and hints.get("readOnlyHint") is True


def pinned_tool(server: str, tool: Definition) -> Definition:
    """The tool as the gateway publishes it, with the cuts that keep its meaning."""
    schema = slim_tool(Tool(tool["name"], schema=tool["inputSchema"])).schema
    # An output schema would promise structured content, which a cut result lacks.
    kept = {key: value for key, value in tool.items() if key not in ("outputSchema", "execution")}
    return kept | {"name": published_name(server, tool["name"]), "inputSchema": schema}


def gateway_tools(servers: Mapping[str, list[Definition]]) -> list[Definition]:
    """The gateway's own four. `servers` holds each server's tools that are not pinned."""

    def listed(read_only: bool) -> str:
        return listing(
            {
                server: {tool["name"]: tool["inputSchema"] for tool in tools if is_read_only(tool) == read_only}
                for server, tools in servers.items()
            }
        )

    return [
        {
            "name": "find_tools",
            "description": f"Search the tools of: {', '.join(servers) or 'no server yet'}. "
            "An exact name gives the whole definition; server alone lists names",
            "inputSchema": {"type": "object", "properties": {"query": _TEXT, "server": _TEXT}},
            "annotations": _LOCAL,
        },
        {
            "name": "read_tool",
            "description": "Call a read-only tool by name=SERVER__TOOL. These need no search first:" + listed(True),
            "inputSchema": _CALL,
            "annotations": {"readOnlyHint": True, "openWorldHint": True},
        },
        {
            "name": "call_tool",
            "description": "Call any other tool likewise:" + listed(False),
            "inputSchema": _CALL,
            "annotations": {"readOnlyHint": False, "destructiveHint": True, "openWorldHint": True},
        },
        {
            "name": "read_result",
            "description": "Page or search a cut result",
            "inputSchema": {
                "type": "object",
                "properties": {"id": _TEXT, "offset": {"type": "integer"}, "text": _TEXT},
                "required": ["id"],
            },
            "annotations": _LOCAL,
        },
    ]
