"""The list of tools that are not pinned. It lets a model think of a tool, and call it with no search."""

from collections.abc import Mapping
from typing import Any

from token_budget.schema import expanded, members, properties, required

# Claude Code cuts a description at 4,096 characters.
_ROOM = 3_900
# An argument list that is longer than this costs more, in every request, than an occasional wrong guess.
_LONGEST_ARGUMENTS = 90

Schemas = Mapping[str, Mapping[str, Any]]


def listing(servers: Mapping[str, Schemas]) -> str:
    """A line for each server. Names come first, and what room is left goes to arguments, the shortest first."""
    servers = {server: tools for server, tools in servers.items() if tools}
    shown, room = _names_that_fit(servers)
    forms = {(server, name): _forms(name, dict(servers[server][name])) for server in shown for name in shown[server]}
    for level in range(3):
        for (server, name), versions in sorted(forms.items(), key=lambda item: len(item[1][level]) - len(item[0][1])):
            growth = len(versions[level]) - len(shown[server][name])
            if growth <= room and len(versions[level]) - len(name) <= _LONGEST_ARGUMENTS:
                shown[server][name], room = versions[level], room - growth
    lines = []
    for server, tools in servers.items():
        more = [f"+{left} more"] if (left := len(tools) - len(shown[server])) else []
        lines.append(f"\n{server}: {' '.join([*shown[server].values(), *more])}")
    return "".join(lines) or " none"


def _names_that_fit(servers: Mapping[str, Schemas]) -> tuple[dict[str, dict[str, str]], int]:
    """Servers take turns, so that a huge one leaves room for the others. Also returns the room that is left."""
    shown: dict[str, dict[str, str]] = {server: {} for server in servers}
    room = _ROOM - sum(len(f"\n{server}: +{len(tools)} more") for server, tools in servers.items())
    turns = [(turn, server, name) for server, tools in servers.items() for turn, name in enumerate(tools)]
    for _, server, name in sorted(turns):
        if len(name) < room:
            shown[server][name], room = name, room - len(name) - 1
    return shown, room


def _forms(name: str, schema: dict[str, Any]) -> tuple[str, ...]:
    """With the names of the required arguments, then with their shapes, and then with the optional ones too."""
    schema = expanded(schema)
    needed = [key for key in properties(schema) if key in required(schema)]
    rest = ["…"] if len(needed) < len(properties(schema)) else []
    arguments = ", ".join(needed + rest), members(schema, 1, optional=False), members(schema, 1)
    return tuple(f"{name}({text.replace(', ', ',').replace(': ', ':')})" for text in arguments)
