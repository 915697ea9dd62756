"""Locks on file names, which hold across threads, agents and server processes."""

import contextlib
import os
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path

from tools.base.locks import locked
from tools.base.protection import fold

# Names share a fixed set of lock files, which therefore never need cleaning up.
_STRIPES = 256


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
