"""The four tools that the gateway publishes. Each word here is paid for in every request."""

from collections.abc import Iterable

from server.gateway.catalog import Definition

_TEXT = {"type": "string"}
# Some clients show the model an object with no properties as one that must stay empty.
_ANY_OBJECT = {"type": "object", "additionalProperties": True}
_CALL = {"type": "object", "properties": {"name": _TEXT, "arguments": _ANY_OBJECT}, "required": ["name"]}
_LOCAL = {"readOnlyHint": True, "openWorldHint": False}


def gateway_tools(servers: Iterable[str]) -> list[Definition]:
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
            "description": "Call a found [read-only] tool",
            "inputSchema": _CALL,
            "annotations": {"readOnlyHint": True, "openWorldHint": True},
        },
        {
            "name": "call_tool",
            "description": "Call any found tool",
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
