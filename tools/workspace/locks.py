"""Turn-taking on a file, across threads, agents and server processes."""

import contextlib
import os
import threading
import zlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

from tools.errors import ToolError, state_errors
from tools.state import make_private, state_home
from tools.workspace.protection import fold

if TYPE_CHECKING:
    from filelock import BaseFileLock

# Names share a fixed set of lock files, which therefore never need cleaning up.
_STRIPES = 256
_WAIT_SECONDS = 15


class Locks:
    def __init__(self) -> None:
        # Not under one workspace's state: two servers may serve a folder and its parent.
        self._folder = state_home() / "locks"
        self._stripes: dict[int, tuple[threading.Lock, BaseFileLock]] = {}

    @contextlib.contextmanager
    def holding(self, *paths: str) -> Iterator[None]:
        import filelock

        with contextlib.ExitStack() as held:
            for stripe in sorted({zlib.crc32(os.fsencode(fold(path))) % _STRIPES for path in paths}):
                if stripe not in self._stripes:
                    fresh = filelock.FileLock(self._folder / str(stripe), mode=0o600, thread_local=False)
                    self._stripes.setdefault(stripe, (threading.Lock(), fresh))
                # Threads queue on the first lock, so that only one of them polls the second.
                in_process, on_disk = self._stripes[stripe]
                if not in_process.acquire(timeout=_WAIT_SECONDS):
                    raise _busy()
                held.callback(in_process.release)
                with state_errors(self._folder):
                    make_private(self._folder)
                    try:
                        on_disk.acquire(timeout=_WAIT_SECONDS, poll_interval=0.001)
                    except filelock.Timeout:
                        raise _busy() from None
                held.callback(on_disk.release)
            yield


def _busy() -> ToolError:
    return ToolError(f"Other changes kept this file busy for {_WAIT_SECONDS} s, so nothing was changed. Try again.")
