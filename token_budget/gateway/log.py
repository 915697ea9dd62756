"""The gateway's log of calls: which tool, when, and how large the result was. It holds no arguments and no results.

Each FILE has a folder, with one file of JSON lines for each month.
"""

import contextlib
import json
import os
import time
from pathlib import Path

from token_budget.state import digest, gateway_home, make_private

VERSION = 1
_MONTHS_KEPT = 12


class CallLog:
    def __init__(self, file: Path) -> None:
        self._folder = gateway_home() / "calls" / digest(os.path.realpath(file))[:16]
        self._month = ""

    def files(self) -> list[Path]:
        """The oldest comes first."""
        return sorted(self._folder.glob("*.jsonl"))

    def add(self, server: str, tool: str, *, failed: bool, characters: int) -> None:
        """A log that cannot be written never fails a call."""
        entry = {"version": VERSION, "time": round(time.time(), 3), "server": server, "tool": tool}
        line = json.dumps(entry | {"failed": failed, "characters": characters}) + "\n"
        month = time.strftime("%Y-%m")
        with contextlib.suppress(OSError):
            if month != self._month:
                make_private(self._folder)
                for old in self.files()[: -_MONTHS_KEPT - 1]:
                    old.unlink()
                self._month = month
            # One write to the end of the file, so that the lines of several gateways do not mix.
            with open(self._folder / f"{month}.jsonl", "ab", buffering=0, opener=_open_private) as log:
                log.write(line.encode())


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
