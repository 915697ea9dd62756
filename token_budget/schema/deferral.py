"""When a client holds definitions back until the model asks for them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Deferral:
    """The defaults describe a client that always defers, and sends each deferred tool's name."""

    above_share: float = 0
    """It defers only if the definitions would fill more than this share of the context window."""
    first_version: tuple[int, int] = (0, 0)
    """Older models get every definition."""
    lists_names: bool = True
