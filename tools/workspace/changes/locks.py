"""Locks on file names, which hold across threads, agents and server processes."""

import contextlib
import os
import sys
import time
import zlib
from collections.abc import Iterator
from pathlib import Path

from tools.base.errors import ToolError, state_errors
from tools.base.protection import fold
from tools.base.state import make_private

# Names share a fixed set of lock files, which therefore never need cleaning up.
_STRIPES = 256
_WAIT_SECONDS = 15
_POLL_SECONDS = 0.001


class BusyError(ToolError):
    """A lock was not free in time."""


def lock_paths(home: Path, *paths: str) -> contextlib.AbstractContextManager[object]:
    """`home` is `state_home()`, not one workspace's state, because two servers may serve a folder and its parent."""
    stripes = sorted({zlib.crc32(os.fsencode(fold(path))) % _STRIPES for path in paths})
    folder = f"{home}{os.sep}locks"
    return locked(folder, str(stripes[0])) if len(stripes) == 1 else _lock_all(folder, stripes)


@contextlib.contextmanager
def _lock_all(folder: str, stripes: list[int]) -> Iterator[None]:
    if len(stripes) > _STRIPES // 4:
        _allow_descriptors(4 * _STRIPES)
    with contextlib.ExitStack() as held:
        for stripe in stripes:
            held.enter_context(locked(folder, str(stripe)))
        yield


def _allow_descriptors(count: int) -> None:
    """macOS starts a process with room for 256 open files, which is too few to hold every lock."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < count:
            with contextlib.suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (count, hard))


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
    """The system lets go of the lock if its holder is killed."""
    # Locking a descriptor directly takes a twentieth of the time of a `FileLock`.
    import filelock

    try:
        descriptor = open_state_file(folder, name)
    except OSError:
        with state_errors(Path(folder)):
            raise
    try:
        deadline = time.monotonic() + seconds
        while not filelock.lock_descriptor(descriptor, blocking=False):
            if time.monotonic() >= deadline:
                raise BusyError(f"Other changes held a lock for {seconds:g} s, so nothing was changed. Try again.")
            time.sleep(_POLL_SECONDS)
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
