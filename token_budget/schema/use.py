"""How much a tool was used, as the records on this machine show it."""

from collections.abc import Callable
from dataclasses import dataclass, field

# Tokenizing is the slow part, so only this much of each tool's results is counted, and the rest is scaled from it.
SAMPLE_CHARACTERS = 200_000
# For results of which only the length was recorded.
CHARACTERS_PER_TOKEN = 4


@dataclass
class Use:
    calls: int = 0
    errors: int = 0
    characters: int = 0
    _sample: list[str] = field(default_factory=list, repr=False)
    _sampled: int = 0

    def add(self, failed: bool, result: str | int) -> None:
        """`result` is the text, or its length."""
        self.calls += 1
        self.errors += failed
        self.characters += result if isinstance(result, int) else len(result)
        if isinstance(result, str) and (part := result[: SAMPLE_CHARACTERS - self._sampled]):
            self._sample.append(part)
            self._sampled += len(part)

    @property
    def is_estimate(self) -> bool:
        return self._sampled < self.characters

    def result_tokens(self, count: Callable[[str], int]) -> int:
        if not self._sampled:
            return round(self.characters / CHARACTERS_PER_TOKEN)
        return round(sum(map(count, self._sample)) * self.characters / self._sampled)
