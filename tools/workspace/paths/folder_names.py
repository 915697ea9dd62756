"""The names in folders, by kind, remembered for as long as a folder's own times show that they hold.

An agent lists one folder many times, and reading a folder costs several times as much as looking at it.
"""

import itertools
import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tools.workspace.paths.folder import DirEntry, Folder

# A larger folder comes in several batches, which keeps memory flat.
BATCH_NAMES = 20_000
# A folder changed more recently could change again within the same tick of the disk's clock.
SETTLED_SECONDS = 2
_MAX_BYTES = 1_000_000
_BYTES_PER_FOLDER = 400


class Names(NamedTuple):
    files: list[str]
    folders: list[str]
    # Links, pipes, sockets and devices.
    others: list[str]
    is_last: bool = True


class FolderNames:
    def __init__(self) -> None:
        # Each list is kept as one string, in a fifth of the memory.
        self._known: dict[tuple[int, int, int], tuple[str, str, str]] = {}
        self._bytes = 0

    def read(self, folder: Folder, *, trust_times: bool) -> Iterable[Names]:
        """Only a local disk's times can be trusted: a network disk reports them late."""
        info = folder.lstat(".") if trust_times else None
        if info is None:
            return self._from_disk(folder, None)
        version = info.st_dev, info.st_ino, info.st_ctime_ns
        if known := self._known.get(version):
            files, folders, others = known
            return [Names(split_names(files), split_names(folders), split_names(others))]
        return self._from_disk(folder, version if info.st_ctime < time.time() - SETTLED_SECONDS else None)

    def _from_disk(self, folder: Folder, version: tuple[int, int, int] | None) -> Iterator[Names]:
        with folder.entries() as entries:
            while not (names := _by_kind(list(itertools.islice(entries, BATCH_NAMES)))).is_last:
                version = None
                yield names
        if version:
            if self._bytes > _MAX_BYTES:
                self._known, self._bytes = {}, 0
            self._known[version] = joined = "/".join(names.files), "/".join(names.folders), "/".join(names.others)
            self._bytes += sum(map(len, joined)) + _BYTES_PER_FOLDER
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
