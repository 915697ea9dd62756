"""The walker that keeps a view of the workspace up to date: it reads every folder once, and then only what changed."""

import contextlib
import heapq
import os
from collections.abc import Callable, Iterable, Iterator

from tools.base.wording import is_within
from tools.workspace.paths.disks import Disks
from tools.workspace.tree.feed import Changed, Cursor, Event
from tools.workspace.tree.tree import split


class Walker:
    """Call `catch_up`, and then go through `walk`. For each folder that it gives, `watch` the folder, read it, and
    `add` or `forget` each subfolder. A subfolder that is entered joins the walk. One that is not entered is only
    watched for names that come and go.

    With `contents`, writes to files count as changes too. `on_event` is as for `Cursor`.
    """

    def __init__(self, *, contents: bool, on_event: Callable[[Event], bool | None] | None = None) -> None:
        self.roots: list[str] = []
        # Each root and each mount point in one, with whether its disk is local.
        self.mounts: dict[str, bool] = {}
        # What the next walk has to read.
        self.dirty: Changed = {}
        self.cursor = Cursor(on_event)
        self._contents = contents
        self._disks = Disks(())
        # Each folder's inode, negated and less one if it is not entered. Large trees make this worth keeping small.
        self._inodes: dict[str, int] = {}
        # The paths of the watched folders in each folder that has any. A dict is less than half the size of a set.
        self._children: dict[str, dict[str, None]] = {}
        # What is left of the current walk, and the same folders as a heap.
        self._todo: Changed = {}
        self._queue: list[str] = []

    def close(self) -> None:
        self.cursor.close()
        self._disks.close()

    def add_roots(self, roots: Iterable[str]) -> None:
        if new := [root for root in roots if root not in self.roots]:
            self.roots = [*self.roots, *new]
            self._disks.close()
            self._disks = Disks(self.roots)

    def catch_up(self, *, start_over: bool = False) -> None:
        """Mark all that has changed as dirty."""
        mounts = self._disks.mounts()
        # A mount over a watched folder raises no event.
        start_over |= mounts is not self.mounts and bool((mounts.keys() ^ self.mounts.keys()) - set(self.roots))
        self.mounts = mounts
        for root in self.roots if start_over else ():
            self.forget(root)
        for root in self.roots:
            with contextlib.suppress(OSError):
                if self._note(root, os.lstat(root).st_ino, is_entered=True):
                    self.dirty[root] = None
        for folder, names in self.cursor.take().items():
            self.mark(folder, names)

    def walk(self) -> Iterator[tuple[str, set[str] | None]]:
        """Each dirty folder once, after its parent, with the names in it to read again. None stands for all."""
        self._todo, self.dirty = self.dirty, {}
        self._queue = sorted(self._todo)
        while self._queue:
            folder = heapq.heappop(self._queue)
            names = self._todo.pop(folder)
            if self.is_entered(folder):
                yield folder, names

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

    def read_again(self, top: str) -> None:
        """Mark a file, or a folder with all that is below it."""
        self.mark_path(top)
        paths = [top]
        for path in paths:
            self.mark(path, None)
            paths.extend(self._children.get(path, ()))

    def folders(self) -> set[str]:
        return set(self._inodes)

    def is_entered(self, folder: str) -> bool:
        return self._inodes.get(folder, -1) >= 0

    def subfolders(self, folder: str) -> set[str]:
        return {split(path)[1] for path in self._children.get(folder, ())}

    def watch(self, folder: str) -> None:
        """Call it just before listing an entered folder."""
        points = [point for point in self.mounts if is_within(folder, point)]
        is_remote = bool(points) and not self.mounts[max(points, key=len)]
        self.cursor.watch(folder, contents=self._contents, also_scan=is_remote)

    def add(self, path: str, inode: int, is_entered: bool) -> None:
        """During a walk. The inode tells a folder from another that took its name."""
        if self._note(path, inode, is_entered) and is_entered:
            if path not in self._todo:
                heapq.heappush(self._queue, path)
            self._todo[path] = None

    def _note(self, path: str, inode: int, is_entered: bool) -> bool:
        """True if this folder was not watched yet."""
        if self._inodes.get(path) == (code := inode if is_entered else ~inode):
            return False
        self.forget(path)
        self._inodes[path] = code
        if (parent := split(path)[0]) in self._inodes and parent != path:
            self._children.setdefault(parent, {})[path] = None
        if not is_entered:
            self.cursor.watch(path)
        return True

    def forget(self, top: str) -> None:
        if top not in self._inodes:
            return
        self._children.get(split(top)[0], {}).pop(top, None)
        paths = [top]
        for path in paths:
            if self._inodes.pop(path, None) is not None:
                self.cursor.forget(path)
                paths.extend(self._children.pop(path, ()))
