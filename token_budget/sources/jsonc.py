"""JSON with comments and trailing commas, as VS Code and Gemini CLI keep their configs.

Both are blanked, so that the standard parser reads the rest and each position stays where an edit needs it. The json5
library gives no positions, and is several hundred times slower.
"""

import re
from collections.abc import Iterator

# A string or comment that is never closed takes the rest of the text, so that no part is scanned twice.
_STRING = r'"(?>[^"\\]++|\\.)*+"?'
_COMMENT = re.compile(rf"{_STRING}|(//[^\r\n]*|/\*.*?\*/)|/\*.*", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"{_STRING}|(,)(?=\s*+[]}}])", re.DOTALL)
_NOT_LINE_END = re.compile(r"[^\r\n]")


def as_strict(text: str) -> str:
    return _blanked(_TRAILING_COMMA, without_comments(text))


def without_comments(text: str) -> str:
    return _blanked(_COMMENT, text)


def comments_in(text: str) -> Iterator[str]:
    return filter(None, _COMMENT.findall(text))


def _blanked(pattern: re.Pattern[str], text: str) -> str:
    return pattern.sub(lambda found: _NOT_LINE_END.sub(" ", found[1]) if found[1] else found[0], text)
