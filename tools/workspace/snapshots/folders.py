"""The folders that snapshots watch, and which names in them have to be read again."""

import contextlib
import os
from collections import Counter
from collections.abc import Iterable

from tools.base.wording import is_within
from tools.workspace.changes.tree import split
from tools.workspace.paths.disks import Disks
from tools.workspace.watching.feed import Changed, Cursor, Event


class WatchedFolders:
    """An entered folder has its entries in the baseline. Of any other, only its own list of names is watched."""

    def __init__(self) -> None:
        self.roots: list[str] = []
        # Each root and each mount point in one, with whether its disk is local.
        self.mounts: dict[str, bool] = {}
        self.dirty: Changed = {}
        self.counts_saves = False
        self._saves: Counter[str] = Counter()
        self._cursor = Cursor(self._count_save)
        self._disks = Disks(())
        # Each folder's inode, negated and less one if it is not entered. Large trees make this worth keeping small.
        self._inodes: dict[str, int] = {}
        # The paths of the watched folders in each folder that has any. A dict is less than half the size of a set.
        self._children: dict[str, dict[str, None]] = {}

    def close(self) -> None:
        self._cursor.close()
        self._disks.close()

    def add_roots(self, roots: Iterable[str]) -> None:
        if new := [root for root in roots if root not in self.roots]:
            self.roots = [*self.roots, *new]
            self._disks.close()
            self._disks = Disks(self.roots)

    def _count_save(self, event: Event) -> None:
        if event.is_save and self.counts_saves:
            self._saves[f"{event.watched}{os.sep}{event.name}"] += 1

    def catch_up(self, *, start_over: bool) -> Counter[str]:
        """Mark all that has changed as dirty. Returns how often each file was saved while `counts_saves` was on."""
        mounts = self._disks.mounts()
        # A mount over a watched folder raises no event.
        start_over |= mounts is not self.mounts and bool((mounts.keys() ^ self.mounts.keys()) - set(self.roots))
        self.mounts = mounts
        for root in self.roots if start_over else ():
            self.forget(root)
        for root in self.roots:
            with contextlib.suppress(OSError):
                if self.add(root, os.lstat(root).st_ino, is_entered=True):
                    self.dirty[root] = None
        changed = self._cursor.take()
        saves, self._saves = self._saves, Counter()
        for folder, names in changed.items():
            self.mark(folder, names)
        return saves

    def mark(self, folder: str, names: set[str] | None) -> None:
        """None stands for every name."""
        if folder not in self._inodes:
            return
        is_entered = self.is_entered(folder)
        if (names is None or not is_entered) and folder not in self.roots:
            self.mark_path(folder)
        if is_entered:
            earlier = self.dirty.setdefault(folder, set())
            if names is None:
                self.dirty[folder] = None
            elif earlier is not None:
                earlier |= names

    def mark_path(self, path: str) -> None:
        folder, name = split(path)
        self.mark(folder, {name})

    def is_entered(self, folder: str) -> bool:
        return self._inodes.get(folder, -1) >= 0

    def subfolders(self, folder: str) -> set[str]:
        return {split(path)[1] for path in self._children.get(folder, ())}

    def watch_contents(self, folder: str) -> None:
        """Call it just before listing an entered folder."""
        points = [point for point in self.mounts if is_within(folder, point)]
        self._cursor.watch(folder, contents=True, also_scan=bool(points) and not self.mounts[max(points, key=len)])

    def add(self, path: str, inode: int, is_entered: bool) -> bool:
        """True if this folder was not watched yet."""
        if self._inodes.get(path) == (code := inode if is_entered else ~inode):
            return False
        self.forget(path)
        self._inodes[path] = code
        if (parent := split(path)[0]) in self._inodes and parent != path:
            self._children.setdefault(parent, {})[path] = None
        if not is_entered:
            self._cursor.watch(path)
        return True

    def forget(self, top: str) -> None:
        if top not in self._inodes:
            return
        self._children.get(split(top)[0], {}).pop(top, None)
        paths = [top]
        for path in paths:
            if self._inodes.pop(path, None) is not None:
                self._cursor.forget(path)
                paths.extend(self._children.pop(path, ()))
