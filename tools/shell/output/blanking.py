"""Blanks secret values in a command's output."""

import functools
from collections.abc import Collection

from tools.base.encoding import decode
from tools.base.errors import ToolError

BLANK = b"[secret]"
NOTICE = "Each [secret] stands for a value from a denied file, and is not the real text."
# Longer values are blanked piece by piece, so that a piece always fits in the output that is still held in memory.
PIECE_BYTES = 1024
# A shorter piece of a longer value, such as the "}" line of a JSON key, would blank ordinary text.
_SHORTEST_PIECE = 8
_SHORTEST_PARTIAL = 4


@functools.lru_cache(maxsize=4)
def _pieces(values: frozenset[str]) -> list[bytes]:
    """Longest first, as one value may hold another. Output is taken line by line, so no piece spans lines."""
    pieces: set[bytes] = set()
    for value in values:
        lines = [line.strip() for line in value.encode(errors="surrogateescape").splitlines()]
        parts = [line[at : at + PIECE_BYTES] for line in lines for at in range(0, len(line), PIECE_BYTES)]
        pieces.update(part for part in parts if len(parts) == 1 or len(part) >= _SHORTEST_PIECE)
    # Text is blanked again each time that more of it arrives, which must leave earlier blanks as they are.
    return sorted((piece for piece in pieces if piece not in BLANK), key=len, reverse=True)


def blank(text: bytes, values: Collection[str]) -> bytes:
    for piece in _pieces(frozenset(values)):
        text = text.replace(piece, BLANK)
    return text


def without_partial(text: bytes, values: Collection[str]) -> bytes:
    """Drop the end of `text` if it is the start of a secret whose rest may still arrive."""
    end = len(text)
    for piece in _pieces(frozenset(values)):
        at = max(0, len(text) - len(piece)) - 1
        while 0 <= (at := text.find(piece[:_SHORTEST_PARTIAL], at + 1)) < end:
            if piece.startswith(text[at:]):
                end = at
    return text[:end]


def refuse_new_blanks(old: str | bytes, new: str) -> None:
    """Text that is copied from a command's output would put the placeholder where the real value belongs."""
    placeholder = BLANK.decode()
    if placeholder in new and new.count(placeholder) > (old if isinstance(old, str) else decode(old)).count(
        placeholder
    ):
        raise ToolError(
            f"Nothing was written: the new text has {placeholder}, which only stood for a secret value in a command's "
            "output. Take the text from read_file, or have the program read the value from its environment. "
            "If you mean those very characters, write them with a command."
        )
