"""Where an index lies, who is using it, and what a server tells its builder."""

import contextlib
import os
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from tools.base.limits import MIB
from tools.base.locks import BusyError, locked
from tools.base.storage import digest, write_private

# SQLite has no checksums, and damage to the index could make a search miss lines in silence. So a builder that has
# finished leaves a file with this ending, which holds the database's status and checksum.
_SEAL = "-seal"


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
    for ending in ("-wal", "-shm", "", _SEAL):
        Path(f"{database}{ending}").unlink(missing_ok=True)


def seal(database: Path) -> None:
    """For a builder, once it has closed the database."""
    write_private(Path(f"{database}{_SEAL}"), f"{_status(database)} {_checksum(database)}", flush=False)


def break_seal(database: Path) -> None:
    """For a builder, before it opens the database. A damaged one is removed."""
    if (sealed := _read_seal(database)) and not (database.exists() and sealed[-1] == _checksum(database)):
        remove(database)
    Path(f"{database}{_SEAL}").unlink(missing_ok=True)


def has_changed_since_sealed(database: Path) -> bool:
    """For a server. It must not open the file to check the sum: closing it would drop SQLite's locks on it."""
    return bool(sealed := _read_seal(database)) and sealed[0] != _status(database)


def _read_seal(database: Path) -> list[str]:
    try:
        return Path(f"{database}{_SEAL}").read_text("latin-1").split()
    except FileNotFoundError:
        return []


def _status(database: Path) -> str:
    info = database.stat()
    return f"{info.st_size}:{info.st_ctime_ns}"


def _checksum(database: Path) -> str:
    checksum = 0
    with database.open("rb") as file:
        while chunk := file.read(MIB):
            checksum = zlib.crc32(chunk, checksum)
    return str(checksum)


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
