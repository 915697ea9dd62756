"""The names of tools behind the gateway."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from token_budget.schema.definitions import api_name
from token_budget.state import digest

SEPARATOR = "__"
# The longest tool name that every provider takes.
_NAME_LENGTH = 64


def published_name(server: str, tool: str) -> str:
    """A name that every provider takes. If it must change, a hash keeps it apart from that of every other tool."""
    name = server + SEPARATOR + tool
    if name == api_name(name) and len(name) <= _NAME_LENGTH:
        return name
    suffix = f"_{digest(name)[:6]}"
    return api_name(name)[: _NAME_LENGTH - len(suffix)] + suffix


def is_listed(tool: str, patterns: Iterable[str]) -> bool:
    """Whether a `pin` or `hide` list covers the tool, by its name or a glob."""
    return any(tool == pattern or fnmatchcase(tool, pattern) for pattern in patterns)
