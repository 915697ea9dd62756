"""The text that each provider makes of a tool. The rules are fitted to counts that the APIs reported."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import MappingProxyType

from token_budget.counting.rendering import claude, gemini, openai
from token_budget.schema.definitions import Tool


@dataclass(frozen=True)
class Rendering:
    render: Callable[[Tool], str]
    separator: int = 0
    """Tokens that follow each tool's text."""
    unrecorded: Callable[[Tool], set[str]] | None = None
    """Finds the features of a tool that no recorded count covers."""


RENDERINGS = MappingProxyType(
    {
        "claude": Rendering(claude.render, separator=1),
        "claude-ascii": Rendering(partial(claude.render, ascii_only=True), separator=1),
        "openai": Rendering(openai.render, unrecorded=openai.unrecorded),
        "gemini-2": Rendering(gemini.render_stub),
        "gemini-3": Rendering(gemini.render_declaration),
    }
)
