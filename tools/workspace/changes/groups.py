"""Files that only make sense together, so that undo takes back all of them or none."""

import re

from tools.workspace.changes import repositories

_BESIDE_DATABASE = re.compile(r"-(wal|shm|journal)\Z")


def group_of(path: str) -> str:
    """A repository's refs, logs and index belong together, and so do a database and its write-ahead log.

    A group is named by the `.git` folder or the database. Any other file is a group of its own.
    """
    return repositories.git_folder_of(path) or _BESIDE_DATABASE.sub("", path)


def files_with(path: str) -> list[str]:
    """The files that would hold the data if `path` were one of a SQLite database's. `-shm` is only a cache."""
    database = _BESIDE_DATABASE.sub("", path)
    return [database, f"{database}-wal", f"{database}-journal"]
