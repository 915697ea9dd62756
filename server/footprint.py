"""What this server's own tool definitions cost in tokens."""

from typing import Any

from token_budget import Server, analyze, parse_server, render

MODELS = ("claude-sonnet-4-6", "gpt-5.4")


def own_server(definitions: list[dict[str, Any]]) -> Server:
    return parse_server("workspace-tools", definitions)


def footprint(definitions: list[dict[str, Any]]) -> str:
    """The report of `workspace-tools tokens --format json`."""
    return render(analyze([own_server(definitions)], MODELS), "json")
