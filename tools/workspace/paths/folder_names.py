"""The names in a folder, by kind."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from tools.workspace.paths.folder import DirEntry, Folder

# A larger folder comes in several batches, which keeps memory flat.
BATCH_NAMES = 20_000


class Names(NamedTuple):
    files: list[str]
    folders: list[str]
    # Links, pipes, sockets and devices.
    others: list[str]
    is_last: bool = True


def read_names(folder: Folder) -> Iterator[Names]:
    with folder.entries() as entries:
        while not (names := _by_kind(list(itertools.islice(entries, BATCH_NAMES)))).is_last:
            yield names
    yield names


def split_names(joined: str) -> list[str]:
    return joined.split("/") if joined else []


def _by_kind(entries: list[DirEntry]) -> Names:
    files, folders, others = [], [], []
    for entry in entries:
        if entry.is_file(follow_symlinks=False):
            files.append(entry.name)
        elif entry.is_dir(follow_symlinks=False):
            folders.append(entry.name)
        else:
            others.append(entry.name)
    return Names(files, folders, others, len(entries) < BATCH_NAMES)
