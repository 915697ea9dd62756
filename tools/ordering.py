"""Keeps one agent's calls on a path in the order they arrived, which threads and locks would not.

A client may send "write, then append" without waiting for the first answer.
"""

import asyncio
import contextlib
import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tools.base.protection import fold
from tools.base.wording import is_within


class Ahead(NamedTuple):
    """The earlier calls that a call waits for, newest first: when that one has ended, so have most of the others."""

    # Changes that must have ended, or the call fails.
    required: list[asyncio.Event]
    # Reads of what it changes, and changes below a folder that it reads. One that has stalled must not fail the call.
    preferred: list[asyncio.Event]


class CallOrder:
    def __init__(self, working_folder: str) -> None:
        self._working_folder = working_folder
        # The calls that have not ended, oldest first, each with its paths.
        self._changes: dict[asyncio.Event, list[str]] = {}
        self._reads: dict[asyncio.Event, list[str]] = {}

    def changes(self) -> list[asyncio.Event]:
        """What comes before a command, which may touch any path."""
        return list(reversed(self._changes))

    def delays_read(self, given: Iterable[str]) -> bool:
        return bool(self._changes and _overlapping(self._changes, self._paths(given)))

    @contextlib.contextmanager
    def enter(self, given: Iterable[str], *, is_change: bool) -> Iterator[Ahead]:
        """Queue a call for the length of the block."""
        mine, ended = self._paths(given), asyncio.Event()
        changes = _overlapping(self._changes, mine)
        if is_change:
            ahead = Ahead(changes, _overlapping(self._reads, mine))
        else:
            ahead = Ahead([change for change in changes if _any_within(mine, self._changes[change])], changes)
        queue = self._changes if is_change else self._reads
        queue[ended] = mine
        try:
            yield ahead
        finally:
            del queue[ended]
            ended.set()

    def _paths(self, given: Iterable[str]) -> list[str]:
        """A call that names no path, such as an undo, may touch any in the working folder."""
        return [fold(os.path.normpath(os.path.join(self._working_folder, path))) for path in list(given) or ["."]]


def _overlapping(calls: dict[asyncio.Event, list[str]], mine: list[str]) -> list[asyncio.Event]:
    return [call for call, paths in reversed(calls.items()) if _any_within(mine, paths) or _any_within(paths, mine)]


def _any_within(paths: list[str], folders: list[str]) -> bool:
    return any(is_within(path, folder) for path in paths for folder in folders)
