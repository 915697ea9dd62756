"""A run of plain characters that every match of a text must hold, so that most files need not reach ripgrep."""

import itertools
import re
from typing import NamedTuple

_TOKEN = re.compile(r"\\[bBdDsSwW]|\\[^\w<>]|\[\^?+\]?+(?:\\.|[^\[\]\\])*+\]|\{\d+,?\d*\}|[^\\\[{}]", re.ASCII)
_PLAIN = re.compile(r"[\w !\"#%&',/:;<=>@`~-]", re.ASCII)


class Needles(NamedTuple):
    """Every match holds one of these words."""

    words: list[str]
    ignore_case: bool
    # For each word, all the runs of plain characters that such a match holds. The word is the longest.
    runs: list[list[str]]


def needle_of(text: str) -> bytes:
    """The one word that every match holds as it stands, or else empty."""
    needles = needles_of(text)
    return needles.words[0].encode() if needles and len(needles.words) == 1 and not needles.ignore_case else b""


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
