"""Keeps one agent's calls on a path in the order they arrived, which threads and locks would not.

A client may send "write, then append" without waiting for the first answer.
"""

import asyncio
import contextlib
import os
from collections.abc import Iterator, Sequence

from tools.tool import Arguments
from tools.workspace.names import is_within
from tools.workspace.protection import fold


class Arrivals:
    def __init__(self, working_folder: str) -> None:
        self._working_folder = working_folder
        # The changes that have not ended, oldest first.
        self._pending: dict[asyncio.Event, list[str]] = {}

    def before_read(self, arguments: Arguments) -> Sequence[asyncio.Event]:
        """The earlier changes to this path or a folder above it. A listing does not wait for all that is below it."""
        if not self._pending:
            return ()
        mine = self._paths(arguments)
        return [ended for ended, paths in self._pending.items() if _any_within(mine, paths)]

    @contextlib.contextmanager
    def change(self, arguments: Arguments) -> Iterator[Sequence[asyncio.Event]]:
        """Takes a place in line, and gives the changes ahead of it."""
        mine, ended = self._paths(arguments), asyncio.Event()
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

    def _paths(self, arguments: Arguments) -> list[str]:
        given = filter(None, (getattr(arguments, name, None) for name in ("path", "to")))
        return [fold(os.path.normpath(os.path.join(self._working_folder, path))) for path in given]


def _any_within(paths: list[str], folders: list[str]) -> bool:
    return any(is_within(path, folder) for path in paths for folder in folders)
