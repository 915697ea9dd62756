"""Makes text from servers and configs safe to show."""

from collections.abc import Iterable, Sequence


def printable(text: str) -> str:
    """One line, in which control characters and invisible marks are spelled out."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def shorten(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def hide(text: str, secrets: Iterable[str]) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, "***")
    return text


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(names: Sequence[str], shown: int = 3) -> str:
    """`a, b, c and 4 more`."""
    listed = ", ".join(shorten(name, 60) for name in names[:shown])
    return f"{listed} and {len(names) - shown:,} more" if len(names) > shown else listed
