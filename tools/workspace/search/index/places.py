"""Where an index lies, who is using it, and what a server tells its builder."""

import contextlib
import hashlib
import json
import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from tools.base.state import make_private


class Order(NamedTuple):
    folder: str
    state: str
    roots: list[str]
    deny_paths: list[str]
    worker_command: list[str]
    most_bytes: float
    is_damaged: bool = False


def index_folder(state: Path, roots: list[str], depends_on: object) -> Path:
    """Agents with the same roots and rules share an index, so none holds a file that is denied to one who uses it."""
    return state / "index" / f"{_digest(roots)}-{_digest(depends_on)}"


@contextlib.contextmanager
def lock(path: Path, *, exclusive: bool, wait: bool = True) -> Iterator[None]:
    """It ends with the process, however that ends. Without `wait` it raises BlockingIOError."""
    if sys.platform != "linux":
        raise NotImplementedError("only for Linux")
    import fcntl

    with open(make_private(path.parent) / path.name, "ab") as file:
        fcntl.flock(file, (fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH) | (0 if wait else fcntl.LOCK_NB))
        yield


def in_use(folder: Path) -> contextlib.AbstractContextManager[None]:
    return lock(folder / "in-use", exclusive=False)


def remove_unused(folder: Path) -> None:
    """Remove the indexes of the same roots for other rules or another version, unless a server is using them."""
    for other in folder.parent.glob(f"{folder.name.partition('-')[0]}-*"):
        if other != folder:
            with contextlib.suppress(OSError), lock(other / "in-use", exclusive=True, wait=False):
                shutil.rmtree(other)


def digest_of_denied(paths: Iterable[str]) -> str:
    """It changes when a file takes a denied name, which is the sign to look for that file in the index."""
    found = set()
    for path in paths:
        with contextlib.suppress(OSError):
            found.add((path, os.lstat(path).st_ino))
    return _digest(sorted(found))


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:12]
