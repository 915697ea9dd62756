"""Which of a folder's files the index describes as they are now.

A file's status decides. The answer for a folder is kept only while the kernel would report any change to it.
"""

import os
import threading
from array import array
from typing import NamedTuple

from tools.base.limits import KIB
from tools.workspace.search.index.store import File, Kind, Store, fingerprint
from tools.workspace.search.index.unwatched import Mappings, Marks
from tools.workspace.walking.entries import Entries
from tools.workspace.walking.omissions import Summary
from tools.workspace.walking.walk import TreeWalk, Visit

# Reading so much takes about as long as opening one more file.
_BYTES_PER_FILE = 64 * KIB


class Covered(NamedTuple):
    """One folder. Each list of names is joined with "/"."""

    # The files with words in the index, and their numbers.
    texts: str
    numbers: "array[int]"
    guessed: str
    binary: str
    # Those that a search must read.
    unindexed: str
    omissions: dict[str, list[Summary]] | None
    # The work that a builder would save each search, in small files.
    backlog: int


class _Kept(NamedTuple):
    entries: Entries
    covered: Covered
    # Of each file that the index describes, the inode and the key of its mark.
    keys: "array[int]"


class Coverage:
    """Any thread may use it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._marks: Marks | None = None
        self._mappings = Mappings()
        self._kept: dict[str, _Kept] = {}
        self._generation, self._marked, self._version = "", 0, 0
        self._is_closed = False

    def catch_up(self, store: Store) -> None:
        """Forget each folder with a file that may have changed. The feed's events come through `Visit.kept`."""
        # Before the marks are read: a file that is closed after this look raises an event in time for that.
        mapped = self._mappings.inodes() if self._marks and self._marks.budget else set()
        with self._lock:
            self._version += 1
            if self._marks is None:
                self._generation = store.state.generation
                return
            changed = self._marks.take()
            if changed is None or store.state.generation != self._generation:
                self._marks.clear()
                self._kept, self._generation, self._marked = {}, store.state.generation, 0
            elif suspects := changed | set(map(_signed, mapped)):
                for folder in [folder for folder, kept in self._kept.items() if not suspects.isdisjoint(kept.keys)]:
                    self._drop(folder)

    def of(self, walk: TreeWalk, visit: Visit, store: Store) -> Covered:
        """It covers the visit's files, and perhaps others."""
        folder, entries = visit.absolute, visit.kept
        kept = self._kept.get(folder)
        if kept and kept.entries is entries and store.state.generation == self._generation:
            return kept.covered
        files = store.files_in(folder)
        version = self._version
        # The marks come first, so that no change falls between a file's status and its mark.
        keys = self._mark(folder, files, store) if entries else None
        covered = _compare(walk, folder, entries.all_files() if entries and keys is not None else visit.files, files)
        with self._lock:
            self._drop(folder)
            # Another search may have taken the very event that outdates this.
            if entries and keys is not None and version == self._version:
                self._kept[folder] = _Kept(entries, covered, keys)
                self._marked += len(keys) // 2
        return covered

    def close(self) -> None:
        with self._lock:
            self._is_closed, self._kept = True, {}
            if self._marks:
                self._marks.close()

    def _mark(self, folder: str, files: dict[str, File], store: Store) -> "array[int] | None":
        """None if the folder has to be looked at again for each search."""
        with self._lock:
            if self._is_closed or not store.state.is_settled or store.state.generation != self._generation:
                return None
            self._marks = self._marks or Marks()
            self._drop(folder)
            if self._marked + len(files) > self._marks.budget:
                return None
            keys = array("q")
            for name, file in files.items():
                if file.kind != Kind.UNINDEXED:
                    if (key := self._marks.add(path := f"{folder}/{name}")) is not None:
                        keys.extend((key, _signed(file.inode)))
                    elif os.path.lexists(path):
                        return None
            return keys

    def _drop(self, folder: str) -> None:
        if kept := self._kept.pop(folder, None):
            self._marked -= len(kept.keys) // 2


def _signed(inode: int) -> int:
    return inode - 2**64 if inode >= 2**63 else inode


def _compare(walk: TreeWalk, folder: str, names: list[str], files: dict[str, File]) -> Covered:
    texts, numbers, omissions, backlog = [], array("q"), {}, 0
    by_kind: list[list[str]] = [[] for _ in range(len(Kind))]
    for name in names:
        file = files.get(name)
        try:
            info = file and walk.folder(folder).lstat(name)
        except OSError:
            info = None
        if not (file and info and fingerprint(info) == file.fingerprint):
            by_kind[Kind.UNINDEXED].append(name)
            backlog += 1 + (info.st_size // _BYTES_PER_FILE if info else 0)
            continue
        by_kind[file.kind].append(name)
        if file.number:
            texts.append(name)
            numbers.append(file.number)
        if file.omissions:
            omissions[name] = file.omissions
    guessed, binary, unindexed = map("/".join, by_kind[Kind.GUESSED :])
    return Covered("/".join(texts), numbers, guessed, binary, unindexed, omissions or None, backlog)
