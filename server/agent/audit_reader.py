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
# Every other field of a record is an argument of the call.
_OWN_FIELDS = _REQUIRED | {"format", "us", "chars", "undo", "alert"}


class AuditReader:
    def __init__(self, state: Path, last_bytes: int | None = None) -> None:
        """With `last_bytes`, reading starts about that far from the end of each agent's lines."""
        self._state = state
        self._offsets = {} if last_bytes is None else _offsets_of_tails(state, last_bytes)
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


def _offsets_of_tails(state: Path, size: int) -> dict[Path, int]:
    """An offset may fall inside a line, which then counts as torn."""
    offsets: dict[Path, int] = {}
    left: dict[str, int] = {}
    for file in reversed(log_files(state)):
        with contextlib.suppress(FileNotFoundError):
            length, wanted = file.stat().st_size, left.get(series_of(file), size)
            offsets[file], left[series_of(file)] = max(length - wanted, 0), max(wanted - length, 0)
    return offsets


def arguments_of(entry: AuditRecord) -> dict[str, str]:
    return {field: str(value) for field, value in entry.items() if value and field not in _OWN_FIELDS}


def moment_of(entry: AuditRecord) -> str:
    """When the call ended, as text that sorts."""
    return f"{entry['time']}{entry.get('us', 0)!s:0>3}"


def _parse(line: bytes) -> AuditRecord | None:
    try:
        entry = json.loads(line)
    except (ValueError, RecursionError):
        return None
    return entry if isinstance(entry, dict) and entry.get("format") == FORMAT and entry.keys() >= _REQUIRED else None
