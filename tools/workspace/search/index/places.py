"""Where an index lies, who is using it, and what a server tells its builder."""

import contextlib
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from tools.base.state import make_private
from tools.base.storage import digest


class Order(NamedTuple):
    database: str
    state: str
    roots: list[str]
    deny_paths: list[str]
    worker_command: list[str]
    # For all the indexes in the state folder together.
    room: int
    is_damaged: bool = False


def database_for(state: Path, roots: list[str], depends_on: object) -> Path:
    """Agents with the same roots and rules share an index, so none holds a file that is denied to one who uses it."""
    return state / "index" / f"{digest(roots)[:12]}-{digest(depends_on)[:12]}.db"


@contextlib.contextmanager
def lock(path: Path, *, exclusive: bool, wait: bool = True) -> Iterator[None]:
    """Unlike the history's locks, it can be shared. Without `wait` it raises BlockingIOError."""
    if sys.platform != "linux":
        raise NotImplementedError("only for Linux")
    import fcntl

    with open(make_private(path.parent) / path.name, "ab") as file:
        fcntl.flock(file, (fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH) | (0 if wait else fcntl.LOCK_NB))
        yield


def in_use(database: Path) -> contextlib.AbstractContextManager[None]:
    return lock(database.with_suffix(".in-use"), exclusive=False)


def remove(database: Path) -> None:
    """Searches that have its files open go on with them."""
    for ending in ("-wal", "-shm", ""):
        Path(f"{database}{ending}").unlink(missing_ok=True)


def remove_unused(database: Path) -> None:
    """Remove the indexes of the same roots for other rules or another version, unless a server is using them."""
    for other in database.parent.glob(f"{database.name.partition('-')[0]}-*.db"):
        if other != database:
            with contextlib.suppress(OSError), lock(other.with_suffix(".in-use"), exclusive=True, wait=False):
                remove(other)


def digest_of_denied(paths: Iterable[str]) -> str:
    """It changes when a file takes a denied name, which is the sign to look for that file in the index."""
    found = set()
    for path in paths:
        with contextlib.suppress(OSError):
            found.add((path, os.lstat(path).st_ino))
    return digest(sorted(found))
