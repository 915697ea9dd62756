"""A run of plain characters that every match of a text must hold, so that most files need not reach ripgrep."""

import itertools
import re
from typing import NamedTuple

_TOKEN = re.compile(r"\\[bBdDsSwW]|\\[^\w<>]|\[\^?+\]?+(?>\\.|[^\[\]\\])*+\]|\{\d+,?\d*\}|[^\\\[{}]", re.ASCII)
_PLAIN = re.compile(r"[\w !\"#%&',/:;<=>@`~-]", re.ASCII)
# The Kelvin sign and the long s.
_FOLDED = (("\u212a".encode(), b"k"), ("\u017f".encode(), b"s"))


class Needles(NamedTuple):
    """Every match holds one of these words."""

    words: list[str]
    ignore_case: bool
    # For each word, all the runs of plain characters that such a match holds. The word is the longest.
    runs: list[list[str]]

    def are_in(self, data: bytes) -> bool:
        """False if no line of `data` can match."""
        if self.ignore_case:
            data = in_lower_case(data)
        return any((word.lower() if self.ignore_case else word).encode() in data for word in self.words)


def in_lower_case(data: bytes) -> bytes:
    """Every character that matches an ASCII letter when case is ignored becomes that letter."""
    for character, letter in () if data.isascii() else _FOLDED:
        data = data.replace(character, letter)
    return data.lower()


def needles_of(text: str) -> Needles | None:
    """None where there are none, or the syntax is not simple enough to be sure.

    Each word is in `text` as it stands, so it also holds if `text` turns out to be no regex. It is ASCII, which every
    encoding but UTF-16 and UTF-32 spells alike.
    """
    regex = text.removeprefix("(?i)")
    tokens = _TOKEN.findall(regex)
    if "".join(tokens) != regex or "(?" in regex.replace("(?:", "(") or "(*" in regex:
        return None
    # For each alternative, its runs of plain characters.
    branches, depth = [[""]], 0
    for token, following in itertools.pairwise([*tokens, " "]):
        depth += (token == "(") - (token == ")")
        if depth == 0 and token == "|":
            branches.append([""])
        # What follows may repeat the character, or be an accent that the file has joined to it.
        elif depth == 0 and _PLAIN.fullmatch(token) and following[0] not in "?*+{" and following.isascii():
            branches[-1][-1] += token
        else:
            branches[-1].append("")
    words = [max(runs, key=len) for runs in branches]
    return Needles(words, regex != text, [[run for run in runs if run] for runs in branches]) if all(words) else None
