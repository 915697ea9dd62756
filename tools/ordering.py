"""Keeps one agent's calls on a path in the order they arrived, which threads and locks would not.

A client may send "write, then append" without waiting for the first answer.
"""

import asyncio
import contextlib
import os
from collections.abc import Iterable, Iterator, Sequence

from tools.base.protection import fold
from tools.base.wording import is_within


class CallOrder:
    def __init__(self, working_folder: str) -> None:
        self._working_folder = working_folder
        # The changes that have not ended, oldest first.
        self._pending: dict[asyncio.Event, list[str]] = {}

    def before_read(self, given: Iterable[str]) -> Sequence[asyncio.Event]:
        """The earlier changes to this path or a folder above it. A listing does not wait for all that is below it."""
        if not self._pending:
            return ()
        mine = self._paths(given)
        return [ended for ended, paths in self._pending.items() if _any_within(mine, paths)]

    @contextlib.contextmanager
    def change(self, given: Iterable[str]) -> Iterator[Sequence[asyncio.Event]]:
        """Queue a change for the length of the block, and yield the earlier changes that it must wait for."""
        mine, ended = self._paths(given), asyncio.Event()
        ahead = [
            other for other, paths in self._pending.items() if _any_within(mine, paths) or _any_within(paths, mine)
        ]
        self._pending[ended] = mine
        try:
            # Newest first: when that one has ended, so have most of the others.
            yield ahead[::-1]
        finally:
            del self._pending[ended]
            ended.set()

    def _paths(self, given: Iterable[str]) -> list[str]:
        return [fold(os.path.normpath(os.path.join(self._working_folder, path))) for path in given]


def _any_within(paths: list[str], folders: list[str]) -> bool:
    return any(is_within(path, folder) for path in paths for folder in folders)
