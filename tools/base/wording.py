"""File names, sizes and untrusted text as results show them."""

import os
import re
import unicodedata

# The agent's name for what a person did, in the audit log and the history. No agent can have it.
USER = "(user)"
# The same for a client that has no valid key.
STRANGER = "(stranger)"
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_TEMPORARY = re.compile(r"\.wt-[0-9a-z]+\.tmp")


def _escape(match: re.Match[str]) -> str:
    code = ord(match[0])
    if 0xDC80 <= code <= 0xDCFF:  # How Python holds a byte that is not UTF-8.
        code -= 0xDC00
    return f"\\x{code:02x}" if code < 0x100 else f"\\u{code:04x}"


def readable(name: str) -> str:
    """`name` on one line, with control characters and stray bytes spelled out. Tools accept this spelling."""
    return name if name.isprintable() else _UNPRINTABLE.sub(_escape, name)


def plain(text: str) -> str:
    """`text` with its lines and tabs, and with whatever else a terminal would obey spelled out."""
    return "\n".join("\t".join(map(readable, line.split("\t"))) for line in text.split("\n"))


def clipped(text: str, size: int) -> str:
    """The whole characters of `text` that fit in `size` bytes of UTF-8."""
    return text.encode(errors="backslashreplace")[:size].decode(errors="ignore")


def cut_at(text: str, characters: int) -> str:
    return text if len(text) <= characters else f"{text[:characters]} [cut]"


def shortened(text: str, characters: int) -> str:
    """For a name or a title within a sentence, where `cut_at` would be too loud."""
    return text if len(text) <= characters else f"{text[:characters]}…"


def sendable(text: str) -> str:
    """JSON cannot carry a lone surrogate, which is how Python holds a byte that did not decode."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def as_typed(name: str) -> str:
    """A name as a model would type it back: escaped, and with look-alike characters in their plain form."""
    return unicodedata.normalize("NFKC", readable(name))


def readable_size(size: int) -> str:
    """Exact below 10 KB, and three digits or so above."""
    if size < 10_000:
        return f"{size} B"
    unit, scale = ("KB", 1e3) if size < 1e6 else ("MB", 1e6) if size < 1e9 else ("GB", 1e9)
    return f"{size / scale:.1f} {unit}"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def temporary_name(change_id: str) -> str:
    return f".wt-{change_id}.tmp"


def is_temporary(name: str) -> bool:
    """Whether `name` is a write of ours in progress, which no listing shows."""
    return name.startswith(".wt-") and _TEMPORARY.fullmatch(name) is not None


def is_within(path: str, folder: str) -> bool:
    """Whether one real path is the other or lies below it."""
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)
