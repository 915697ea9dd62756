"""Reading the audit log while servers append to it."""

import contextlib
import heapq
import itertools
import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from server.agent.audit import FORMAT, log_files, series_of
from tools.base.limits import KIB
from tools.base.wording import STRANGER, USER

AuditRecord = dict[str, Any]
# Quotes inside a value are escaped, so this occurs only where an entry starts.
_ENTRY_START = b'{"format":'
_REQUIRED = frozenset(["time", "agent", "tool", "outcome", "ms"])
# Every other field of a record is an argument of the call.
_OWN_FIELDS = _REQUIRED | {"format", "us", "chars", "undo", "alert", "heading", "result"}
# These say where a call came from. In a line about a key, they are what the line is about.
_ORIGIN_FIELDS = frozenset(["key", "peer", "forwarded_for", "traceparent"])
_BLOCK_BYTES = 64 * KIB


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
                    if entry := self._entry_in(line):
                        yield entry

    def newest_first(self, may_pass: Callable[[bytes], bool] = lambda line: True) -> Iterator[AuditRecord]:
        """What is there now, read from the end and only as far as is asked for. `new_entries` goes on after it.

        Only the lines that `may_pass` are parsed, which is most of the cost of a search.
        """
        self._offsets = {file: _end_of_last_line(file) for file in sorted(log_files(self._state), key=series_of)}
        ends = dict(self._offsets)
        series = [
            (line for file in files for line in filter(may_pass, _lines_backwards(file, ends[file])))
            for files in (list(group)[::-1] for _, group in itertools.groupby(ends, series_of))
        ]
        return heapq.merge(*(filter(None, map(self._entry_in, lines)) for lines in series), key=moment_of, reverse=True)

    def _entry_in(self, line: bytes) -> AuditRecord | None:
        # The entry after a torn one is on the same line.
        start = max(line.rfind(_ENTRY_START), 0)
        entry = _parse(line[start:])
        self.skipped += bool(start or not entry)
        return entry


def _blocks_backwards(file: Path, end: int | None = None) -> Iterator[tuple[int, bytes]]:
    """Each with its offset. A file that rotation has removed has none."""
    with contextlib.suppress(FileNotFoundError), file.open("rb") as opened:
        end = opened.seek(0, os.SEEK_END) if end is None else end
        while end:
            start = opened.seek(max(end - _BLOCK_BYTES, 0))
            yield start, opened.read(end - start)
            end = start


def _end_of_last_line(file: Path) -> int:
    """What comes after it is still being written, or was torn."""
    return next((start + block.rindex(b"\n") + 1 for start, block in _blocks_backwards(file) if b"\n" in block), 0)


def _lines_backwards(file: Path, end: int) -> Iterator[bytes]:
    """`end` is just after a line's end."""
    partial = b""
    for start, block in _blocks_backwards(file, max(end - 1, 0)):
        partial, *whole = (block + partial).split(b"\n")
        yield from reversed(whole)
        if not start:
            yield partial


def arguments_of(entry: AuditRecord) -> dict[str, str]:
    left_out = _OWN_FIELDS if entry["agent"] in (USER, STRANGER) else _OWN_FIELDS | _ORIGIN_FIELDS
    return {field: str(value) for field, value in entry.items() if value and field not in left_out}


def moment_of(entry: AuditRecord) -> str:
    """When the call ended, as text that sorts."""
    return f"{entry['time']}{entry.get('us', 0)!s:0>3}"


def _parse(line: bytes) -> AuditRecord | None:
    try:
        entry = json.loads(line)
    except (ValueError, RecursionError):
        return None
    return entry if isinstance(entry, dict) and entry.get("format") == FORMAT and entry.keys() >= _REQUIRED else None
