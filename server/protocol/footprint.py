"""What this server's own tool definitions cost in tokens."""

from importlib.util import find_spec
from typing import Any

from server import NAME

# OpenAI's tokenizer has no build for musl or Windows on ARM. From Python 3.12, Claude's count does not need it.
MODELS = ("claude-sonnet-4-6", *(["gpt-5.4"] if find_spec("toktok") else []))


def footprint(definitions: list[dict[str, Any]], instructions: str = "") -> str:
    """The report of `workspace-tools tokens --format json`."""
    from token_budget import analyze, parse_server, render

    return render(analyze([parse_server(NAME, {"tools": definitions, "instructions": instructions})], MODELS), "json")
