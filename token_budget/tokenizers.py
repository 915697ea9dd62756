"""Counts the tokens of text, offline."""

import importlib
import importlib.util
import re
from collections.abc import Callable
from typing import Protocol

# Claude's tokens for one o200k token of tool definitions, fitted against ctok.
_CLAUDE_PER_O200K = {"3.0": 1.08, "4.7": 1.45, "4.8": 1.45}

# No Claude token spans the start of a word after a quote, or the single space between two words.
_CLAUDE_SEAM = re.compile(r'(?<=[A-Za-z]) (?=[A-Za-z])|(?<=")(?=[A-Za-z])')
_SURROGATE = re.compile("[\ud800-\udfff]")


class Tokenizer(Protocol):
    estimate: str | None
    """Why the counts are not exact, if they are not."""

    def count(self, text: str) -> int: ...


class O200k:
    def __init__(self, scale: float = 1.0, estimate: str | None = None) -> None:
        self._batch_count: Callable[..., list[int]] = importlib.import_module("toktok").batch_count
        self._scale = scale
        self.estimate = estimate

    def count(self, text: str) -> int:
        if not text.isascii():
            text = _SURROGATE.sub("\ufffd", text)
        return round(self._batch_count([text], "o200k_base", threads=1)[0] * self._scale)


class Claude:
    """ctok is pure Python and tool lists repeat their words, so each distinct piece is counted once."""

    estimate: str | None = None

    def __init__(self, version: str) -> None:
        self._token_count: Callable[[str, str], int] = importlib.import_module("ctok").token_count
        self._version = version
        self._frame = self._token_count("a", version) - 1
        self._pieces: dict[str, int] = {"": 0}

    def count(self, text: str) -> int:
        pieces = _CLAUDE_SEAM.split(text)
        for piece in set(pieces).difference(self._pieces):
            self._pieces[piece] = self._token_count(piece, self._version) - self._frame
        return sum(map(self._pieces.__getitem__, pieces))


def load_tokenizer(name: str) -> Tokenizer:
    if name == "o200k":
        return O200k()
    version = name.removeprefix("claude-")
    if importlib.util.find_spec("ctok"):
        return Claude(version)
    return O200k(_CLAUDE_PER_O200K[version], "Claude's tokenizer needs Python 3.12 or newer")
