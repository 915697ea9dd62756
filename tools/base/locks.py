"""File locks, which hold across threads and processes. The system releases a lock when its holder is killed."""

import contextlib
import os
import time
from collections.abc import Iterator
from pathlib import Path

from tools.base.errors import ToolError, state_errors
from tools.base.private_folders import make_private

_WAIT_SECONDS = 15
_POLL_SECONDS = 0.001


class BusyError(ToolError):
    """A lock was not free in time."""


def lock_descriptor(descriptor: int, seconds: float = _WAIT_SECONDS) -> None:
    """Lock an open file, or on POSIX an open folder, until it is closed. Raises BusyError after `seconds`."""
    # Locking a descriptor directly takes a twentieth of the time of a `FileLock`.
    import filelock

    deadline = time.monotonic() + seconds
    while not filelock.lock_descriptor(descriptor, blocking=False):
        if time.monotonic() >= deadline:
            raise BusyError(f"Other changes held a lock for {seconds:g} s, so nothing was changed. Try again.")
        time.sleep(_POLL_SECONDS)


def open_state_file(folder: Path | str, name: str) -> int:
    """Open a private file to read and write, making it and its folder if need be."""
    path, flags = f"{folder}{os.sep}{name}", os.O_RDWR | os.O_CREAT | getattr(os, "O_BINARY", 0)
    try:
        return os.open(path, flags, 0o600)
    except FileNotFoundError:
        make_private(Path(folder))
        return os.open(path, flags, 0o600)


@contextlib.contextmanager
def locked(folder: Path | str, name: str, seconds: float = _WAIT_SECONDS) -> Iterator[None]:
    """Hold the lock file `name` in `folder` for the block. Raises BusyError after waiting for `seconds`."""
    import filelock

    try:
        descriptor = open_state_file(folder, name)
    except OSError:
        with state_errors(Path(folder)):
            raise
    try:
        lock_descriptor(descriptor, seconds)
        try:
            yield
        finally:
            filelock.unlock_descriptor(descriptor)
    finally:
        os.close(descriptor)


def is_locked(folder: Path, name: str) -> bool:
    if not name or not (folder / name).exists():
        return False
    try:
        with locked(folder, name, 0):
            return False
    except BusyError:
        return True
