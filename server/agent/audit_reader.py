"""Reading the audit log while servers append to it."""

import contextlib
import heapq
import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from server.agent.audit import FORMAT, log_files, series_of

AuditRecord = dict[str, Any]
# Quotes inside a value are escaped, so this occurs only where an entry starts.
_ENTRY_START = b'{"format":'
_REQUIRED = frozenset(["time", "agent", "tool", "outcome", "ms"])


class AuditReader:
    def __init__(self, state: Path) -> None:
        self._state = state
        self._offsets: dict[Path, int] = {}
        # Lines torn by a crash or a full disk, or in another version's format.
        self.skipped = 0

    def new_entries(self) -> Iterator[AuditRecord]:
        """What was written since the last time, in any file: a slow process may still add to an older one."""
        self._offsets = {file: self._offsets.get(file, 0) for file in sorted(log_files(self._state), key=series_of)}
        series = [self._read(list(files)) for _, files in itertools.groupby(self._offsets, series_of)]
        return heapq.merge(*series, key=moment_of)

    def _read(self, files: list[Path]) -> Iterator[AuditRecord]:
        for file in files:
            with contextlib.suppress(FileNotFoundError), file.open("rb") as lines:
                lines.seek(self._offsets[file])
                for line in lines:
                    if not line.endswith(b"\n"):
                        break
                    self._offsets[file] += len(line)
                    # The entry after a torn one is on the same line.
                    start = max(line.rfind(_ENTRY_START), 0)
                    entry = _parse(line[start:])
                    self.skipped += bool(start or not entry)
                    if entry:
                        yield entry


def moment_of(entry: AuditRecord) -> str:
    """When the call ended, as text that sorts."""
    return f"{entry['time']}{entry.get('us', 0)!s:0>3}"


def _parse(line: bytes) -> AuditRecord | None:
    try:
        entry = json.loads(line)
    except (ValueError, RecursionError):
        return None
    return entry if isinstance(entry, dict) and entry.get("format") == FORMAT and entry.keys() >= _REQUIRED else None
