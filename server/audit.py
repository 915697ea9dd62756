"""The audit log: one line of JSON for each call, in numbered files that any process may append to.

Each line is a single `O_APPEND` write, so lines never mix. A full file is left for the next number, never renamed,
so rotation needs no lock.
"""

import contextlib
import os
import time
from pathlib import Path

from pydantic_core import to_json

from server.transports.keys import KEY_START
from tools.limits import MIB
from tools.state import make_private
from tools.workspace.folder import Folder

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
        self._second = (0, "")

    def record(self, agent: str, tool: str, outcome: str, seconds: float, **details: str) -> None:
        """`details` never hold file contents; a key in one is blanked. Raises OSError if it could not be written."""
        entry = {"format": FORMAT, "time": self._now(), "agent": agent, "tool": tool, **details}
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

    def _now(self) -> str:
        second, fraction = divmod(time.time_ns() // 1_000_000, 1000)
        if second != self._second[0]:
            self._second = second, time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(second))
        return f"{self._second[1]}.{fraction:03}Z"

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
