"""Chooses the tokenizer for a model. All of them work offline."""

import importlib.util
from typing import Protocol

from token_budget.counting.claude_tokenizer import ClaudeTokenizer
from token_budget.counting.estimates import Estimator
from token_budget.counting.o200k import O200k


class Tokenizer(Protocol):
    estimate: str | None
    """Why the counts are not exact, if they are not."""

    def count(self, text: str) -> int: ...


def load_tokenizer(name: str) -> Tokenizer:
    if name == "o200k":
        return O200k()
    if name == "gemini":
        return Estimator(name, "Gemini's tokenizer is not available offline")
    if importlib.util.find_spec("ctok"):
        return ClaudeTokenizer(name.removeprefix("claude-"))
    # 4.7 and 4.8 share one vocabulary.
    return Estimator(name.replace("4.8", "4.7"), "Claude's tokenizer needs Python 3.12 or newer")
