"""The limits that keep one check quick, whatever the text."""

from collections.abc import Sequence
from itertools import product
from typing import TypeVar

MAX_NESTING = 50
MAX_WORDS = 250_000
MAX_COMBINATIONS = 32
_CHARACTERS_PER_WORD = 64

T = TypeVar("T")


class LimitError(Exception):
    """The message ends a sentence that begins "This command "."""


class Budget:
    """What one check has left. `with budget:` is one level of nesting, which also bounds Python's stack."""

    def __init__(self) -> None:
        self._words = MAX_WORDS
        self._depth = 0

    def __enter__(self) -> None:
        self._depth += 1
        if self._depth > MAX_NESTING:
            raise LimitError(f"is nested more than {MAX_NESTING} levels deep")

    def __exit__(self, *_: object) -> None:
        self._depth -= 1

    def spend(self, words: int, characters: int = 0) -> None:
        self._words -= words + characters // _CHARACTERS_PER_WORD
        if self._words < 0:
            raise LimitError(f"expands to more than {MAX_WORDS:,} words")

    def combinations(self, choices: Sequence[Sequence[T]]) -> list[tuple[T, ...]]:
        """Each way to pick one of every choice or, where those are too many, enough to try every option once."""
        count = 1
        for choice in choices:
            count = min(count * len(choice), MAX_COMBINATIONS + 1)
        if count <= MAX_COMBINATIONS:
            self.spend((count - 1) * len(choices))
            return list(product(*choices))
        count = max(map(len, choices))
        self.spend(count * len(choices))
        return [tuple(choice[min(turn, len(choice) - 1)] for choice in choices) for turn in range(count)]
