"""What a walk left out, and the words for it."""

import enum
from collections import Counter
from collections.abc import Collection, Iterable

from tools.base.wording import readable

_EXAMPLES = 3
_EXAMPLE_BYTES = 60


class Reason(enum.StrEnum):
    HIDDEN = "hidden"
    IGNORED = "in .gitignore"
    DENIED = "in deny_paths"
    NOT_FILE = "linked or special"
    BINARY = "binary"
    ARCHIVE = "archived"
    CLOUD = "cloud-only"
    UNREADABLE = "unreadable"
    PARTLY = "only partly searched"


# An agent cannot foresee these, so every result names some of the files.
SURPRISES = (Reason.CLOUD, Reason.UNREADABLE, Reason.PARTLY)
_REMEDIES = {
    Reason.HIDDEN: "set include_hidden",
    Reason.IGNORED: "give one as path to look inside",
    Reason.ARCHIVE: "give one as path, or a pattern such as *.zip, to look inside",
}

# The name of a reason, a count, and examples.
Summary = tuple[str, int, list[str]]


class Omissions:
    def __init__(self) -> None:
        self._counts: Counter[Reason] = Counter()
        self._examples: dict[Reason, list[tuple[bool, str]]] = {reason: [] for reason in Reason}

    def add(self, reason: Reason, prefix: str, names: Collection[str], are_folders: bool = False) -> None:
        self._counts[reason] += len(names)
        if reason is not Reason.DENIED:
            self._offer(reason, prefix, names, are_folders)

    def _offer(self, reason: Reason, prefix: str, names: Collection[str], are_folders: bool) -> None:
        """The examples are the first in order, however they arrive, so the index cannot change them.

        Files come before folders: one that was left out matched the pattern, while a folder only might have.
        """
        examples = self._examples[reason]
        if len(examples) < _EXAMPLES or (are_folders, prefix) < examples[-1]:
            examples += [(are_folders, f"{prefix}{name}{'/' if are_folders else ''}") for name in names]
            examples[:] = sorted(examples)[:_EXAMPLES]

    def summary(self) -> list[Summary]:
        """For files, and their members."""
        return [
            (reason.name, count, [path for _, path in self._examples[reason]]) for reason, count in self._counts.items()
        ]

    def add_summary(self, prefix: str, summary: Iterable[Summary]) -> None:
        for name, count, examples in summary:
            self._counts[reason := Reason[name]] += count
            self._offer(reason, prefix, examples, False)

    def sentence(self, reasons: Collection[Reason] = tuple(Reason), *, in_full: bool = False) -> str:
        """A folder counts as one. `in_full` adds names and remedies, for a result that would otherwise puzzle."""
        parts = []
        for reason in reasons:
            if count := self._counts[reason]:
                details = []
                if (in_full or reason in SURPRISES) and (examples := [path for _, path in self._examples[reason]]):
                    details.append(", ".join(map(_short, examples)) + (", …" if count > len(examples) else ""))
                if in_full and reason in _REMEDIES:
                    details.append(_REMEDIES[reason])
                parts.append(f"{count} {reason.value}" + (f" ({'; '.join(details)})" if details else ""))
        return f"Left out: {', '.join(parts)}." if parts else ""


def _short(path: str) -> str:
    encoded = readable(path).encode()
    return (
        encoded.decode() if len(encoded) <= _EXAMPLE_BYTES else "…" + encoded[-_EXAMPLE_BYTES:].decode(errors="ignore")
    )
