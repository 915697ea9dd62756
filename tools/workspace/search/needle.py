"""A run of plain characters that every match of a text must hold, so that most files need not reach ripgrep."""

import itertools
import re

_TOKEN = re.compile(r"\\[bBdDsSwW]|\\[^\w<>]|\[\^?+\]?+(?:\\.|[^\[\]\\])*+\]|\{\d+,?\d*\}|[^\\\[{}]", re.ASCII)
_PLAIN = re.compile(r"[\w !\"#%&',/:;<=>@`~-]", re.ASCII)


def needle_of(text: str) -> bytes:
    """Empty where there is none, or the syntax is not simple enough to be sure.

    The run is in `text` as it stands, so it also holds if `text` turns out to be no regex. It is ASCII, which every
    encoding but UTF-16 and UTF-32 spells alike.
    """
    tokens = _TOKEN.findall(text)
    if "".join(tokens) != text or "|" in tokens or "(?" in text or "(*" in text:
        return b""
    runs, depth = [""], 0
    for token, following in itertools.pairwise([*tokens, " "]):
        depth += (token == "(") - (token == ")")
        # What follows may repeat the character, or be an accent that the file has joined to it.
        if depth == 0 and _PLAIN.fullmatch(token) and following[0] not in "?*+{" and following.isascii():
            runs[-1] += token
        else:
            runs.append("")
    return max(runs, key=len).encode()
