"""Where an index lies, who is using it, and what a server tells its builder."""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from tools.base.locks import BusyError, locked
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


def in_use(database: Path) -> contextlib.AbstractContextManager[None]:
    """Keeps other servers from removing an index. Raises BusyError if another server is keeping it already."""
    return locked(database.parent, f"{database.stem}.in-use", 0)


def remove(database: Path) -> None:
    """Searches that have its files open go on with them."""
    for ending in ("-wal", "-shm", ""):
        Path(f"{database}{ending}").unlink(missing_ok=True)


def remove_unused(database: Path) -> None:
    """Remove the indexes of the same roots for other rules or another version, unless a server is using them."""
    for other in database.parent.glob(f"{database.name.partition('-')[0]}-*.db"):
        if other != database:
            with contextlib.suppress(OSError, BusyError), in_use(other):
                remove(other)


def digest_of_denied(paths: Iterable[str]) -> str:
    """It changes when a file takes a denied name, which is the sign to look for that file in the index."""
    found = set()
    for path in paths:
        with contextlib.suppress(OSError):
            found.add((path, os.lstat(path).st_ino))
    return digest(sorted(found))
