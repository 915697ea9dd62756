"""Claude's token counts, from ctok's vocabulary and its rules for marking text.

`ctok.token_count` gives the same figures, but first builds a trie that takes longer than the rest of a report.
This module reads ctok's internals, so ctok is pinned, and the tests compare the two.
"""

import importlib
import json
import re
from functools import cache
from itertools import repeat
from pathlib import Path
from types import SimpleNamespace

# A token never crosses a word boundary, so a word can be counted alone. That holds for a word between ASCII
# characters, unless it follows an apostrophe.
_WORD = re.compile(r"(?<=[ -&(-@\[-`{-~])([A-Za-z]++)(?=[ -@\[-`{-~])")
# The vocabulary file has one entry on each line. Only the keys are needed, and parsing the values would be slow.
_ENTRY = re.compile(rb'\n +(".*?"): \{".*')
# Longer pieces are indexed by their first characters, so that the search need not try every length.
_PREFIX = 10


class ClaudeTokenizer:
    estimate: str | None = None

    def __init__(self, version: str) -> None:
        main, constants, engine, notation, self._normalize = (
            importlib.import_module(f"ctok.{name}") for name in ("main", "constants", "engine", "notation", "normalize")
        )
        family = main.FAMILIES[f"v{version.removesuffix('.0')}"]
        data = Path(str(main.__file__)).with_name("data").joinpath(family.pieces).read_bytes()
        head, rest = data.split(b'"tokens": {', 1)
        words, rest = rest.split(b'"bytes_fallback": {', 1)
        byte_prefixes, rest = rest.split(b'"contractions": {', 1)
        contractions, markers = rest.split(b'"markers": {', 1)
        meta = json.loads(head + b'"tokens": 0}')["meta"]
        self._rules = SimpleNamespace(**{"frame_bow": True} | meta | dict(family.meta))

        def entries(section: bytes) -> list[str]:
            listed = b",".join(_ENTRY.findall(section))
            for atom, glyph in constants.ATOM_TO_GLYPH.items():
                listed = listed.replace(atom.encode(), glyph.encode())
            keys: list[str] = json.loads(b"[" + listed + b"]")
            return [notation.parse_marked(key) if constants.L in key else key for key in keys]

        suffixes = entries(contractions)
        self._vocabulary = {*entries(words), *entries(markers), *suffixes, *map(engine.glued_contraction, suffixes)}
        long_pieces = sorted((piece for piece in self._vocabulary if len(piece) > _PREFIX), key=len)
        self._longest_by_prefix = {piece[:_PREFIX]: len(piece) for piece in long_pieces}
        characters = {piece for piece in self._vocabulary if len(piece) == 1} - constants.MARKER_GLYPHS
        self._bytes = engine.ByteFloor(entries(byte_prefixes), characters)
        self._literals: dict[str, str] = constants.ESCAPED_MARKER_LITERALS
        self._word_start, self._word_end = constants.BOW_G, constants.EOW_G
        self._word = cache(self._count_word)
        self._gap = cache(self._count_gap)

    def count(self, text: str) -> int:
        """Tool lists repeat their words and the gaps between them, so each is counted once."""
        parts = _WORD.split(text)
        if len(parts) == 1:
            return self._count(text) if text else 0
        ends = self._gap("", parts[0], "a") + self._gap("a", parts[-1], "")
        gaps = map(self._gap, repeat("a"), parts[2:-1:2], repeat("a"))
        return ends + sum(map(self._word, parts[1::2])) + sum(gaps)

    def _count_word(self, word: str) -> int:
        return self._fewest_pieces(self._word_start + word + self._word_end) if word.islower() else self._count(word)

    def _count_gap(self, before: str, gap: str, after: str) -> int:
        """A gap costs the same between any two words, so count it beside the one-token word `a`, and subtract that."""
        return self._count(before + gap + after) - len(before + after)

    def _count(self, text: str) -> int:
        normal = self._normalize.nfc(text, fold_quotes=self._rules.fold_quotes)
        marked = self._normalize.stream_norm(normal, self._rules, raw_head_space=text.startswith(" "))
        # Trailing newlines merge with the two that end every message. The token of those two is not the text's.
        newlines = len(normal) - len(normal.rstrip("\n"))
        return self._fewest_pieces(marked) + (self._fewest_pieces("\n" * (newlines + 2)) - 1 if newlines else 0)

    def _fewest_pieces(self, marked: str) -> int:
        vocabulary, size = self._vocabulary, len(marked)
        if marked in vocabulary:
            return 1
        fewest = [0] * (size + 1)  # The fewest tokens that cover the text from each position to the end.
        for start in range(size - 1, -1, -1):
            char = marked[start]
            best = fewest[start + 1] + (
                1 if char in vocabulary else self._bytes.cost_char(self._literals.get(char, char))
            )
            reach = self._longest_by_prefix.get(marked[start : start + _PREFIX], _PREFIX)
            for end in range(start + 2, min(size, start + reach) + 1):
                if fewest[end] < best - 1 and marked[start:end] in vocabulary:
                    best = fewest[end] + 1
            fewest[start] = best
        return fewest[0]
