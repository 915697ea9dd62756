"""Output as a terminal would leave it: no colours, and a redrawn line once."""

import re

# Control sequences, strings such as titles and links, and short escapes such as a change of character set.
_ESCAPE = re.compile(rb"\x1b(?:\[[0-?]*+[ -/]*+[@-~]|[\]PX^_][^\x07\x1b\n]*+(?:\x07|\x1b\\)|[ -/]*+[0-Z\\^-~])")
_TO_LINE_START = re.compile(rb"\x1b\[[01]?G")
_LINES_UP = re.compile(rb"\x1b\[(\d{0,4})[AF]")
_UNFINISHED = re.compile(
    rb"(?:\x1b(?:\[[0-?]*|\][^\x07\x1b\n]*|[ -/]*)|[\xc2-\xf4]|[\xe0-\xf4][\x80-\xbf]|[\xf0-\xf4][\x80-\xbf]{2})\Z"
)
_LONGEST_ESCAPE = 512


def split_unfinished(data: bytes) -> tuple[bytes, bytes]:
    """Sets apart an escape sequence or a character whose end has not arrived."""
    match = _UNFINISHED.search(data, max(0, len(data) - _LONGEST_ESCAPE))
    return (data[: match.start()], match[0]) if match else (data, b"")


def clean(data: bytes) -> bytes:
    """A last carriage return is kept, so that the result can be cleaned again with more output after it."""
    if b"\x1b" in data:
        first, *rest = _LINES_UP.split(_TO_LINE_START.sub(b"\r", data))
        lines = first.split(b"\n") if rest else [first]
        for count, text in zip(rest[::2], rest[1::2], strict=True):
            del lines[-1 - int(count or 1) :]
            lines += text.split(b"\n")
        data = _ESCAPE.sub(b"", b"\n".join(lines))
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n")
    if b"\r" in data or b"\b" in data:
        data = b"\n".join(map(_last_state, data.split(b"\n"))) + (b"\r" if data.endswith(b"\r") else b"")
    return data


def _last_state(line: bytes) -> bytes:
    # In UTF-16 or binary data these bytes mean something else.
    if b"\0" in line:
        return line
    line = line.rstrip(b"\r").rpartition(b"\r")[2]
    if b"\b" not in line:
        return line
    kept: list[str] = []
    for character in line.decode(errors="surrogateescape"):
        if character != "\b":
            kept.append(character)
        elif kept:
            kept.pop()
    return "".join(kept).encode(errors="surrogateescape")
