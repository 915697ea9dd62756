"""Every value that each shell variable may hold at one point in the text."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from tools.shell.blocklist.bash.budget import Budget
from tools.shell.blocklist.bash.syntax import UNKNOWN

MAX_VALUES = 32
# The positional parameters are kept as one array under this name, with `$0` first.
ARGUMENTS = "@"
BLANKS = " \t\n"

# A variable is an array; a plain one has a single element.
Value = tuple[str, ...]
UNKNOWN_VALUE: Value = (UNKNOWN,)


class Variables:
    def __init__(self, banned_names: re.Pattern[str], budget: Budget) -> None:
        self._banned_names = banned_names
        self._budget = budget
        self._values: dict[str, list[Value]] = {
            ARGUMENTS: [("bash", UNKNOWN)],
            "BASH": [("bash",)],
            "HOME": [("~",)],
            "IFS": [(BLANKS,)],
            "SHELL": [("sh",)],
        }
        # For each open branch, the values that each variable had before the branch or was given inside it.
        self._branches: list[dict[str, list[Value]]] = []
        self.references: dict[str, str] = {}
        self.changes = 0

    def get(self, name: str) -> list[Value]:
        return self._values.get(self.references.get(name, name)) or [UNKNOWN_VALUE]

    def set(self, name: str, values: Iterable[Value]) -> None:
        name = self.references.get(name, name)
        kept = self.pruned(values)
        if self._branches:
            self._branches[-1].setdefault(name, [*self.get(name)]).extend(kept)
        self._values[name] = kept
        self.changes += 1

    def open_branch(self) -> None:
        """Enter code that may be skipped, cut short or run in a subshell. Earlier values stay possible after it."""
        self._branches.append({})

    def close_branch(self) -> None:
        for name, values in self._branches.pop().items():
            self.set(name, values)

    @contextmanager
    def preserved(self, *names: str) -> Iterator[None]:
        """Forgets what is assigned to `names` inside the block."""
        before = {name: self.get(name) for name in names}
        self.open_branch()
        yield
        for name in before:
            self._branches[-1].pop(name, None)
        self._values.update(before)
        self.close_branch()

    @contextmanager
    def discarded(self) -> Iterator[None]:
        """Forgets all that is assigned inside the block."""
        self._budget.spend(0, len(self._values))
        before = self._values.copy()
        self.open_branch()
        yield
        self._branches.pop()
        self._values = before

    def pruned(self, values: Iterable[Value]) -> list[Value]:
        """Drop duplicates. Above MAX_VALUES, keep the first few, the last few and those that mention a banned name."""
        distinct = list(dict.fromkeys(values))
        self._budget.spend(0, sum(map(len, distinct)) * 4)
        if len(distinct) <= MAX_VALUES:
            return distinct
        self._budget.spend(len(distinct) // 4, sum(len(element) for value in distinct for element in value))
        suspects = [value for value in distinct if self._banned_names.search(" ".join(value))]
        quarter = MAX_VALUES // 4
        return list(dict.fromkeys(distinct[:quarter] + suspects[: 2 * quarter] + distinct[-quarter:]))
