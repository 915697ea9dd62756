"""What walks have read of a root's folders, kept until the feed of changed paths says that it no longer holds."""

import os
import threading
from typing import Generic, TypeVar

from tools.workspace.paths.folder import Folder
from tools.workspace.tree.feed import Cursor

T = TypeVar("T")

# These bound memory. Further folders are read from the disk each time.
_MAX_FOLDERS = 14_000
_MAX_NAMES = 200_000


class KnownFolders(Generic[T]):
    """Only for local disks, whose changes all reach inotify. Any thread may use it."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._lock = threading.Lock()
        self._cursor: Cursor | None = None
        self._is_closed = False
        # By real path. It is up to date after `catch_up`.
        self.known: dict[str, T] = {}
        # Each watched folder comes after the one that holds it, with the number of its names that are kept.
        self._watched: dict[str, int] = {}
        self._names = 0
        self._conditions: object = None
        self._version = 1

    def catch_up(self, conditions: object) -> None:
        """Forget what has changed. `conditions` is all else that the records depend on."""
        with self._lock:
            if self._is_closed:
                return
            self._cursor = self._cursor or Cursor()
            changed = self._cursor.take()
            if conditions != self._conditions:
                self._conditions, changed[self._root] = conditions, None
            if not changed:
                return
            self._version += 1
            replaced = {path for path, names in changed.items() if names is None}
            for path, names in changed.items():
                self._drop(path)
                replaced.update(os.path.join(path, name) for name in names or ())
            # The watches below a folder that was moved say nothing of it, and now report on another place.
            for path in list(self._watched) if not replaced.isdisjoint(self._watched) else ():
                if path in replaced or os.path.dirname(path) in replaced:
                    replaced.add(path)
                    self._drop(path)
                    del self._watched[path]
                    self._cursor.forget(path)

    def watch(self, path: str, folder: Folder) -> int:
        """Call it before reading `folder`. It returns a ticket for `keep`, or 0 if nothing can be kept."""
        with self._lock:
            if self._names > _MAX_NAMES or not self._watch(path):
                return 0
            ticket = self._version
        try:
            # The watch went by path, and the folder may have been swapped since it was opened.
            return ticket if (info := folder.lstat(".")) and os.path.samestat(info, os.lstat(path)) else 0
        except OSError:
            return 0

    def keep(self, path: str, ticket: int, record: T, names: int) -> bool:
        with self._lock:
            # Another walk may have taken the very event that outdates this record.
            if ticket != self._version:
                return False
            self._drop(path)
            self.known[path], self._watched[path] = record, names
            self._names += names
            return True

    def close(self) -> None:
        with self._lock:
            if self._cursor:
                self._cursor.close()
            self._cursor, self.known, self._is_closed = None, {}, True
            self._version += 1

    def _drop(self, path: str) -> None:
        if self.known.pop(path, None) is not None:
            self._names -= self._watched[path]

    def _watch(self, path: str) -> bool:
        if self._cursor is None:
            return False
        if path in self._watched:
            return True
        if len(self._watched) >= _MAX_FOLDERS or not (path == self._root or self._watch(os.path.dirname(path))):
            return False
        self._cursor.watch(path, contents=True)
        if self._cursor.scanned:
            # No watch is to be had, and a scan would cost more than reading the folder again.
            self._cursor.forget(path)
            return False
        self._watched[path] = 0
        return True
