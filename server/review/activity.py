"""The audit log as the page needs it: the latest lines that pass a filter, and each agent's totals."""

import itertools
import json
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from server.agent.audit_reader import AuditReader, AuditRecord, arguments_of, moment_of

# Counting with a real tokenizer would need the results, which the log never holds.
_CHARACTERS_PER_TOKEN = 4
# Each open tab may have a filter of its own.
_VIEWS_KEPT = 8
_FAILURES = ("failed", "refused")
_LINES_BETWEEN_PAUSES = 100
# Lines of these names are about something other than a call.
_EVENTS = ("request", "job", "auth", "branch")


@dataclass
class Totals:
    calls: int = 0
    characters: int = 0

    @property
    def tokens(self) -> int:
        return round(self.characters / _CHARACTERS_PER_TOKEN)


class Filter(NamedTuple):
    agent: str | None = None
    # Casefolded. Each of its words must occur.
    search: str = ""
    changes_only: bool = False
    failures_only: bool = False

    def finds(self, text: str) -> bool:
        return all(word in text.casefold() for word in self.search.split())

    def passes(self, entry: AuditRecord) -> bool:
        shown = [entry.get(field, "") for field in ("agent", "tool", "outcome", "heading", "alert", "undo")]
        return (
            self.agent in (None, entry["agent"])
            and ("undo" in entry or not self.changes_only)
            and (entry["outcome"] in _FAILURES or not self.failures_only)
            and self.finds(" ".join([*map(str, shown), *arguments_of(entry).values()]))
        )

    def line_test(self) -> Callable[[bytes], bool]:
        """A quick test that rules out most lines before they are parsed, and none that `passes`."""
        needles = [*self.search.split(), (self.agent or "").casefold()]
        needles = [json.dumps(needle, ensure_ascii=False)[1:-1] for needle in needles if needle]
        needles += ['"undo":'] * self.changes_only

        def may_pass(line: bytes) -> bool:
            if self.failures_only and b'"outcome":"ok"' in line:
                return False
            text = line.decode(errors="replace").casefold()
            return all(map(text.__contains__, needles))

        return may_pass


class Activity:
    def __init__(self, state: Path) -> None:
        self._state = state
        self._whole = AuditReader(state)
        self._views: dict[tuple[Filter, int], tuple[AuditReader, list[AuditRecord]]] = {}
        self._lock = threading.Lock()
        # Kept apart from `totals`, so that a count which an error cuts short is neither shown nor lost.
        self._counted: dict[str, Totals] = {}
        # None until the whole log has been read once.
        self.totals: dict[str, Totals] | None = None

    def latest(self, wanted: Filter, limit: int) -> list[AuditRecord]:
        """Oldest first. The log is searched from its end once, and after that only new lines are read."""
        with self._lock:
            if view := self._views.pop((wanted, limit), None):
                reader, entries = view
                entries = [*entries, *filter(wanted.passes, reader.new_entries())]
            else:
                reader = AuditReader(self._state)
                entries = list(itertools.islice(filter(wanted.passes, reader.newest_first(wanted.line_test())), limit))
            entries = sorted(entries, key=moment_of)[-limit:]
            self._views = dict([*list(self._views.items())[1 - _VIEWS_KEPT :], ((wanted, limit), (reader, entries))])
            return entries

    def count(self, stop: threading.Event) -> None:
        """Bring `totals` up to date. The first time may take seconds, so one thread of its own calls this."""
        for number, entry in enumerate(self._whole.new_entries(), 1):
            # The pauses hand the interpreter to the threads that answer the page.
            if not number % _LINES_BETWEEN_PAUSES and stop.wait(0.001):
                return
            if entry["outcome"] != "asked" and entry["tool"] not in _EVENTS:
                total = self._counted.setdefault(str(entry["agent"]), Totals())
                total.calls += 1
                total.characters += size if isinstance(size := entry.get("chars"), int) else 0
        self.totals = {agent: replace(total) for agent, total in self._counted.items()}
