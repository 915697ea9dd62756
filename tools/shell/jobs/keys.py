"""What an agent means by the `input` that it sends to a job."""

import re
from typing import NamedTuple

_CTRL_C, _CTRL_D = "\x03", "\x04"
# Models often spell these out, since JSON makes the characters themselves awkward.
_SPELLED_OUT = {
    **dict.fromkeys(["^c", "ctrl-c", "ctrl+c", "\\x03", "\\u0003"], _CTRL_C),
    **dict.fromkeys(["^d", "ctrl-d", "ctrl+d", "\\x04", "\\u0004"], _CTRL_D),
}
# Arrows and other keys that print nothing, and spaces among them.
_ONLY_KEYS = re.compile(r" *+(?>(?:\x1b\[[\d;]*[A-Z~]|\x1bO[A-Z]|[\x00-\x1f\x7f]) *+)++")


class Keys(NamedTuple):
    """In the order in which they take effect."""

    interrupts: bool
    text: str
    # Text is always sent in whole lines, so that no word can be smuggled past the blocklist in halves.
    implies_enter: bool
    ends_input: bool

    @property
    def line(self) -> str:
        return f"{self.text}\n" if self.implies_enter else self.text


END_OF_INPUT = Keys(interrupts=False, text="", implies_enter=False, ends_input=True)


def parse_input(sent: str) -> Keys:
    sent = _SPELLED_OUT.get(sent.strip().lower(), sent or "\n")
    _, interrupt, rest = sent.rpartition(_CTRL_C)
    # Out of habit a newline may follow either key.
    if (interrupt and rest == "\n") or rest.endswith(f"{_CTRL_D}\n"):
        rest = rest[:-1]
    text = rest.removesuffix(_CTRL_D).replace("\r\n", "\n").replace("\r", "\n")
    implies_enter = bool(text) and not text.endswith("\n") and not _ONLY_KEYS.fullmatch(text)
    return Keys(bool(interrupt), text, implies_enter, rest.endswith(_CTRL_D))
