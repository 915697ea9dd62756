"""The audit log as the page needs it: each agent's latest calls at once, and its totals when they have been counted."""

import collections
import threading
from dataclasses import dataclass, replace
from pathlib import Path

from server.agent.audit_reader import AuditReader, AuditRecord
from tools.base.limits import KIB

KEPT_CALLS = 1000
# Counting with a real tokenizer would need the results, which the log never holds.
_CHARACTERS_PER_TOKEN = 4
_TAIL_BYTES = 256 * KIB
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


class Activity:
    def __init__(self, state: Path) -> None:
        self._tail = AuditReader(state, last_bytes=_TAIL_BYTES)
        self._whole = AuditReader(state)
        self._recent: dict[str, collections.deque[AuditRecord]] = {}
        self._lock = threading.Lock()
        # Kept apart from `totals`, so that a count which an error cuts short is neither shown nor lost.
        self._counted: dict[str, Totals] = {}
        # None until the whole log has been read once.
        self.totals: dict[str, Totals] | None = None

    def recent(self, limit: int) -> dict[str, list[AuditRecord]]:
        """Each agent's last lines, oldest first."""
        with self._lock:
            for entry in self._tail.new_entries():
                agent = str(entry["agent"])
                self._recent.setdefault(agent, collections.deque(maxlen=KEPT_CALLS)).append(entry)
            return {agent: list(entries)[-limit:] for agent, entries in self._recent.items()}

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
