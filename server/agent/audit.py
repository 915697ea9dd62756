"""The audit log: one line of JSON for each call, in numbered files that any process may append to.

Each line is a single `O_APPEND` write, so lines never mix. A full file is left for the next number, never renamed,
so rotation needs no lock. Each agent has its own series of files, so its flood of calls drops only its own lines.
"""

import contextlib
import functools
import os
import time
from pathlib import Path

from pydantic_core import to_json

from server.agent.keys import KEY_START
from tools.base.errors import ToolError, cause_of
from tools.base.limits import MIB
from tools.base.private_folders import make_private
from tools.base.storage import agent_tag
from tools.base.wording import USER, cut_at, sendable
from tools.workspace.paths.folder import Folder

FORMAT = 1
FILE_BYTES = 32 * MIB
FILES_KEPT = 16
_DETAIL_CHARACTERS = 4096
_NUMBER_DIGITS = 8


def log_files(state: Path, series: str = "*") -> list[Path]:
    """Within each series, oldest first."""
    return sorted((state / "audit").glob(f"{series}{'[0-9]' * _NUMBER_DIGITS}.jsonl"))


def series_of(file: Path) -> str:
    return file.stem[:-_NUMBER_DIGITS]


def for_log(value: object) -> str:
    return sendable(cut_at(str(value), _DETAIL_CHARACTERS))


def log_user_action(state: Path, what: str, outcome: str = "ok", /, **details: str) -> None:
    try:
        with contextlib.closing(AuditLog(state)) as audit:
            audit.record(USER, what, outcome, 0, **{key: value for key, value in details.items() if value})
    except OSError as error:
        raise ToolError(f"It was done, but is missing from the audit log, as {cause_of(error)}.") from error


class AuditLog:
    def __init__(self, state: Path, file_bytes: int = FILE_BYTES) -> None:
        self._state = state
        self._file_bytes = file_bytes
        self._descriptors: dict[str, int] = {}

    def record(self, agent: str, tool: str, outcome: str, seconds: float, **details: str | int) -> None:
        """`details` never hold file contents; a key in one is blanked. Raises OSError if it could not be written."""
        second, microsecond = divmod(time.time_ns() // 1000, 1_000_000)
        moment = f"{_time_at(second)}.{microsecond // 1000:03}Z"
        entry = {"format": FORMAT, "time": moment, "agent": agent, "tool": tool, **details, "outcome": outcome}
        # The microseconds put the lines of different agents' files in order.
        line = to_json({**entry, "ms": round(seconds * 1000, 2), "us": microsecond % 1000}) + b"\n"
        if b"wt_" in line:
            line = KEY_START.sub(b"[key]", line)
        descriptor = self._current(agent)
        written = os.write(descriptor, line)
        while written < len(line):
            written += os.write(descriptor, line[written:])

    def close(self) -> None:
        while self._descriptors:
            os.close(self._descriptors.popitem()[1])

    def _current(self, agent: str) -> int:
        if (descriptor := self._descriptors.get(agent)) is not None:
            info = os.fstat(descriptor)
            if info.st_nlink and info.st_size < self._file_bytes:
                return descriptor
            os.close(self._descriptors.pop(agent))
        folder = make_private(self._state / "audit")
        series = f"{agent_tag(agent)}-"
        files = log_files(self._state, series)
        number = _number(files[-1]) + (files[-1].stat().st_size >= self._file_bytes) if files else 1
        path = folder / f"{series}{number:0{_NUMBER_DIGITS}}.jsonl"
        path.touch(0o600)
        # Not os.open: on Windows its O_APPEND seeks and then writes, so two processes could overwrite each other.
        with contextlib.closing(Folder.open_root(str(folder), folder.stat())) as opened:
            self._descriptors[agent] = descriptor = opened.open(path.name, os.O_WRONLY | os.O_APPEND)
        for file in files:
            if _number(file) <= number - FILES_KEPT:
                with contextlib.suppress(OSError):
                    file.unlink()
        return descriptor


@functools.lru_cache(maxsize=1)
def _time_at(second: int) -> str:
    """A busy server writes thousands of lines in each second."""
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(second))


def _number(file: Path) -> int:
    return int(file.stem[-_NUMBER_DIGITS:])
