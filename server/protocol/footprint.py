"""What this server's own tool definitions cost in tokens."""

from typing import Any

from server import NAME

MODELS = ("claude-sonnet-4-6", "gpt-5.4")


def footprint(definitions: list[dict[str, Any]], instructions: str = "") -> str:
    """The report of `workspace-tools tokens --format json`."""
    from token_budget import analyze, parse_server, render

    return render(analyze([parse_server(NAME, {"tools": definitions, "instructions": instructions})], MODELS), "json")
