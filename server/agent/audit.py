"""The audit log: one line of JSON for each call, in numbered files that any process may append to.

Each line is a single `O_APPEND` write, so lines never mix. A full file is left for the next number, never renamed,
so rotation needs no lock.
"""

import contextlib
import os
from datetime import UTC, datetime
from pathlib import Path

from pydantic_core import to_json

from server.agent.keys import KEY_START
from tools.base.limits import MIB
from tools.base.state import make_private
from tools.workspace.paths.folder import Folder

FORMAT = 1
FILE_BYTES = 32 * MIB
FILES_KEPT = 16


def log_files(state: Path) -> list[Path]:
    """Oldest first."""
    return sorted((state / "audit").glob("[0-9]" * 8 + ".jsonl"))


class AuditLog:
    def __init__(self, state: Path, file_bytes: int = FILE_BYTES) -> None:
        self._state = state
        self._file_bytes = file_bytes
        self._descriptor: int | None = None

    def record(self, agent: str, tool: str, outcome: str, seconds: float, **details: str) -> None:
        """`details` never hold file contents; a key in one is blanked. Raises OSError if it could not be written."""
        now = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        entry = {"format": FORMAT, "time": now, "agent": agent, "tool": tool, **details}
        line = to_json({**entry, "outcome": outcome, "ms": round(seconds * 1000, 2)}) + b"\n"
        if b"wt_" in line:
            line = KEY_START.sub(b"[key]", line)
        descriptor = self._current()
        written = os.write(descriptor, line)
        while written < len(line):
            written += os.write(descriptor, line[written:])

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def _current(self) -> int:
        if self._descriptor is not None:
            info = os.fstat(self._descriptor)
            if info.st_nlink and info.st_size < self._file_bytes:
                return self._descriptor
            self.close()
        folder = make_private(self._state / "audit")
        files = log_files(self._state)
        number = int(files[-1].stem) + (files[-1].stat().st_size >= self._file_bytes) if files else 1
        path = folder / f"{number:08}.jsonl"
        path.touch(0o600)
        # Not os.open: on Windows its O_APPEND seeks and then writes, so two processes could overwrite each other.
        with contextlib.closing(Folder.open_root(str(folder), folder.stat())) as opened:
            self._descriptor = opened.open(path.name, os.O_WRONLY | os.O_APPEND)
        for file in files:
            if int(file.stem) <= number - FILES_KEPT:
                with contextlib.suppress(OSError):
                    file.unlink()
        return self._descriptor
