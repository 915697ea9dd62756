"""Turn-taking on a file, across threads, agents and server processes."""

import contextlib
import os
import time
import zlib
from collections.abc import Iterator
from pathlib import Path

from tools.errors import ToolError, state_errors
from tools.state import make_private, state_home
from tools.workspace.protection import fold

# Names share a fixed set of lock files, which therefore never need cleaning up.
_STRIPES = 256
_WAIT_SECONDS = 15
_POLL_SECONDS = 0.001


class Locks:
    def __init__(self) -> None:
        # Not under one workspace's state: two servers may serve a folder and its parent.
        self._folder = state_home() / "locks"

    @contextlib.contextmanager
    def holding(self, *paths: str) -> Iterator[None]:
        with contextlib.ExitStack() as held:
            for stripe in sorted({zlib.crc32(os.fsencode(fold(path))) % _STRIPES for path in paths}):
                held.enter_context(locked(self._folder, str(stripe)))
            yield


def open_state_file(folder: Path, name: str) -> int:
    """Open a private file to read and write, making it and its folder if need be."""
    path, flags = f"{folder}{os.sep}{name}", os.O_RDWR | os.O_CREAT | getattr(os, "O_BINARY", 0)
    try:
        return os.open(path, flags, 0o600)
    except FileNotFoundError:
        make_private(folder)
        return os.open(path, flags, 0o600)


@contextlib.contextmanager
def locked(folder: Path, name: str) -> Iterator[None]:
    """The system lets go of the lock if its holder is killed."""
    # These cost a twentieth of a `FileLock`.
    from filelock import lock_descriptor, unlock_descriptor

    with state_errors(folder):
        descriptor = open_state_file(folder, name)
    try:
        deadline = time.monotonic() + _WAIT_SECONDS
        while not lock_descriptor(descriptor, blocking=False):
            if time.monotonic() > deadline:
                raise ToolError(f"Other changes held a lock for {_WAIT_SECONDS} s, so nothing was changed. Try again.")
            time.sleep(_POLL_SECONDS)
        try:
            yield
        finally:
            unlock_descriptor(descriptor)
    finally:
        os.close(descriptor)
