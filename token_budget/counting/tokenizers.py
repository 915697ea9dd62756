"""Counts the tokens of text, offline."""

import importlib
import importlib.util
import re
from collections.abc import Callable
from typing import Protocol

from token_budget.counting.claude_tokenizer import ClaudeTokenizer
from token_budget.errors import BudgetError

# Claude's tokens for one o200k token of tool definitions, fitted against ctok.
_CLAUDE_PER_O200K = {"3.0": 1.08, "4.7": 1.44, "4.8": 1.44}

_SURROGATE = re.compile("[\ud800-\udfff]")


class Tokenizer(Protocol):
    estimate: str | None
    """Why the counts are not exact, if they are not."""

    def count(self, text: str) -> int: ...


class O200k:
    def __init__(self, scale: float = 1.0, estimate: str | None = None) -> None:
        try:
            self._batch_count: Callable[..., list[int]] = importlib.import_module("toktok").batch_count
        except ModuleNotFoundError:
            raise BudgetError("This count needs toktok-rs, which has no build for musl or Windows on ARM.") from None
        self._scale = scale
        self.estimate = estimate

    def count(self, text: str) -> int:
        if not text.isascii():
            text = _SURROGATE.sub("\ufffd", text)
        return round(self._batch_count([text], "o200k_base", threads=1)[0] * self._scale)


def load_tokenizer(name: str) -> Tokenizer:
    if name == "o200k":
        return O200k()
    version = name.removeprefix("claude-")
    if importlib.util.find_spec("ctok"):
        return ClaudeTokenizer(version)
    return O200k(_CLAUDE_PER_O200K[version], "Claude's tokenizer needs Python 3.12 or newer")
