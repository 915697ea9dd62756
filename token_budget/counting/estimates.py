"""Estimates the count of a tokenizer that is not installed, from o200k's count and from what the text holds."""

import re
import tomllib
from pathlib import Path

from token_budget.counting.o200k import O200k

_PUNCTUATION = r"[!-/:-@\[-`{-~]"

# The places where other vocabularies tend to split text that o200k keeps together.
FEATURES = {
    name: re.compile(pattern)
    for name, pattern in {
        "words": "[A-Za-z]+",
        "long_words": '(?<![A-Za-z"])[A-Za-z]{6,}',
        "capitalized": "[A-Z][a-z]",
        "camel_case": "[a-z][A-Z]",
        "capitals": "[A-Z]{2}",
        "digits": "[0-9]",
        "punctuation": f"{_PUNCTUATION}+",
        "joined_words": f"[A-Za-z]{_PUNCTUATION}++(?=[A-Za-z])",
        "underscores": "_",
        "braces": "[{}]",
        "dots": r"\.",
        "commas": ",",
        "dashes": "-",
        "dollars": r"\$",
        "line_breaks": r"\n+",
        "line_ends": rf"{_PUNCTUATION}\n",
        "indents": "  +",
        "unicode_escapes": r"\\u",
        "cjk": "[\u2e80-\ud7ff]",
        "other_scripts": "[\x80-\u2e7f\ue000-\U0010ffff]",
        "markers": "\x01",
    }.items()
}


class Estimator:
    """A weighted sum. The weights for each tokenizer are in estimates.toml."""

    def __init__(self, tokenizer: str, reason: str) -> None:
        weights = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))[tokenizer]
        self._o200k, self._scale = O200k(), float(weights.pop("o200k"))
        self._features = [(FEATURES[name], float(weight)) for name, weight in weights.items()]
        self.estimate: str | None = reason

    def count(self, text: str) -> int:
        extra = sum(weight * len(pattern.findall(text)) for pattern, weight in self._features)
        return round(self._scale * self._o200k.count(text) + extra)
