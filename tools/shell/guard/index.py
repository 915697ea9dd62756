"""Where the protected files of a workspace are. It walks once, then reads only the folders that have changed."""

import contextlib
import errno
import itertools
import os
import re
import sys
from collections import deque
from collections.abc import Callable
from typing import Literal, NamedTuple

from tools.base.protection import (
    CONFIG_FOLDER_PATTERN,
    PACKAGE_FOLDERS,
    PACKAGE_PATTERN,
    Protection,
    fold,
    may_hold_config,
)
from tools.shell.guard.journal import INERT_ENDINGS
from tools.shell.runner.paths import within, within_any
from tools.workspace.tree.feed import Cursor, Event
from tools.workspace.tree.scan import Stamp, stamp_of
from tools.workspace.tree.submounts import Submounts

if sys.platform == "win32":
    raise ImportError("not for Windows")

# The most paths that we stat on the event loop.
MAX_INLINE_STATS = 16

_MAX_JUST_MADE, _MAX_INLINE_ENTRIES = 64, 500
_UNWATCHED_FOR_SECRETS = re.compile(f"/({'|'.join(PACKAGE_FOLDERS)}|\\.git)/")

ItemKind = Literal["denied", "executable config", "own", "unreadable"]


class Tree(NamedTuple):
    root: str
    # How the rules know the root: "" for a workspace, ".git/" for a repository outside it.
    name: str


class Item(NamedTuple):
    kind: ItemKind
    # The path as the rules know it.
    name: str
    is_folder: bool
    stamp: Stamp
    # Where it leads, if it is a link.
    target: str = ""
    # The denied file of which this is another hard link.
    twin: str = ""


class _Folder(NamedTuple):
    name: str
    # Each with its inode, which tells a folder from another that took its name.
    subfolders: dict[str, int]
    items: dict[str, Item]


class Index:
    """`refresh` may take seconds, and runs in a thread. `is_stale` is for the event loop, while none does."""

    def __init__(
        self, trees: list[Tree], protection: Protection, own: list[str], *, is_local: bool, skip: tuple[str, ...] = ()
    ) -> None:
        """It does not enter folders whose name is in `skip`."""
        self._is_local, self._skip = is_local, skip
        self._protection = protection
        self.roots = {tree.root: tree.name for tree in trees}
        self.submounts = Submounts(self.roots)
        self.own = frozenset(own)
        self._own_folders = frozenset(map(os.path.dirname, own))
        self._folders: dict[str, _Folder] = {}
        self._changed = set(self.roots)
        self._targets: frozenset[str] = frozenset()
        # The denied files that have other hard links, by inode.
        self._linked: dict[int, tuple[str, Stamp]] = {}
        self.items: dict[str, Item] = {}
        # Denied names and folders that have just come, each with its last event. Whoever has dealt with one removes it.
        self.just_made: dict[str, object] = {}
        # Called in the feed's thread, with True if a protected name is concerned and not only a folder.
        self.on_change: Callable[[bool], None] = lambda _: None
        self._cursor = Cursor(self._hear)

    def _hear(self, event: Event) -> bool:
        path = os.path.join(event.watched, event.name) if event.name else event.watched
        folder = self._folders.get(event.watched)
        is_urgent = path in self.items or path in self._targets
        if event.name and not is_urgent:
            name = folder.name + event.name if folder else self.name_of(path)
            is_urgent = self._is_protected(name, path, event.is_folder)
            if not is_urgent and not event.is_folder and not may_hold_config(name):
                return False
            is_project_folder = event.is_folder and not _UNWATCHED_FOR_SECRETS.search(f"/{name}/")
            if len(self.just_made) < _MAX_JUST_MADE and (is_project_folder or self._protection.denying_rule(name)):
                self.just_made[path] = event
            # An install makes thousands of folders, which are best read once, at its end.
            if not is_urgent and PACKAGE_PATTERN.fullmatch(name):
                return True
        self.on_change(is_urgent)
        return True

    def _is_protected(self, name: str, path: str, is_folder: bool) -> bool:
        if path in self.own or (self._protection.may_deny(os.path.basename(name)) and self._is_denied(name)):
            return True
        return self._protection.is_executable_config(name, is_folder) and not name.endswith(INERT_ENDINGS)

    def _is_denied(self, name: str) -> bool:
        return any(self._protection.denying_rule(name, is_folder) for is_folder in (False, True))

    def name_of(self, path: str) -> str:
        """A path as the rules know it."""
        root = max((root for root in self.roots if within(path, root)), key=len, default=None)
        return path if root is None else self.roots[root] + path[len(root) + 1 :]

    def folders(self) -> set[str]:
        return set(self._folders)

    def drain(self) -> None:
        """Hear every event up to this moment. It touches no disk."""
        self._cursor.has_events()

    def just_denied(self) -> list[str]:
        """Denied files that `refresh` may not have seen yet. It looks at few enough names for the event loop."""
        paths = list(self.just_made)
        for path in paths:
            if len(paths) < _MAX_INLINE_ENTRIES:
                with contextlib.suppress(OSError), os.scandir(path) as entries:
                    paths += (
                        entry.path
                        for entry in itertools.islice(entries, _MAX_INLINE_ENTRIES)
                        if self._protection.may_deny(entry.name) or entry.is_dir(follow_symlinks=False)
                    )
        names = (path for path in paths if self._protection.may_deny(os.path.basename(path)))
        return [path for path in names if self._protection.denying_rule(self.name_of(path))]

    def is_stale(self) -> bool:
        if not self._is_local or self.submounts.may_have_changed() or self._cursor.scanned > MAX_INLINE_STATS:
            return True
        self._changed.update(self._cursor.take())
        return bool(self._changed)

    def refresh(self) -> set[str]:
        """Read the changed folders again, and every new one below them. Returns the paths whose items changed."""
        before, items = self.items, dict(self.items)
        # First, since `take` would stat the folders of a stalled disk.
        for point in self.submounts.check():
            self._forget(point, items)
            self._changed.add(os.path.dirname(point))
        known = self._folders or self.roots
        changed = {path if path in known else os.path.dirname(path) for path in (*self._changed, *self._cursor.take())}
        self._changed = set()
        if not changed:
            return set()
        self._read_all(changed, items)
        if (linked := _linked_among(items)) != self._linked:
            self._linked = linked
            self._read_all(set(self._folders), items)
        self.items = items
        targets = frozenset(item.target for item in items.values() if item.target)
        for target in self._targets - targets - items.keys() - self._folders.keys():
            self._cursor.forget(target)
        for target in targets:
            if within_any(target, self.roots) and os.path.isfile(target):
                self._cursor.watch(target, contents=True)
        self._targets = targets
        return {path for path in before.keys() | items.keys() if before.get(path) != items.get(path)}

    def close(self) -> None:
        self._cursor.close()
        self.submounts.close()

    def _read_all(self, folders: set[str], items: dict[str, Item]) -> None:
        # Breadth first, so that if watches run out it is the deep folders that are polled.
        queue = deque((path, self.roots.get(path)) for path in sorted(folders))
        while queue:
            path, name = queue.popleft()
            if name is not None or path in self._folders:
                queue.extend(self._read(path, self._folders[path].name if name is None else name, items))

    def _read(self, path: str, name: str, items: dict[str, Item]) -> list[tuple[str, str]]:
        before = self._folders.get(path)
        # Changes made from another machine, or by a container's host, may not reach inotify.
        self._cursor.watch(path, also_scan=path in self.roots and not self._is_local)
        folder = _Folder(name, {}, {})
        is_plain = (
            path not in self._own_folders and not self._linked and not CONFIG_FOLDER_PATTERN.fullmatch(fold(name[:-1]))
        )
        try:
            with os.scandir(path) as entries:
                for entry in entries:
                    if entry.path in self.submounts.stalled:
                        continue
                    is_folder = entry.is_dir(follow_symlinks=False)
                    if is_plain and entry.name[0] != "." and not self._protection.may_deny(entry.name):
                        item = None
                    else:
                        item = self._judge(entry, name, is_folder)
                    if item:
                        folder.items[entry.path] = item
                    is_entered = is_folder and entry.name not in self._skip and entry.path not in self.roots
                    if is_entered and _is_worth_entering(name + entry.name, item):
                        folder.subfolders[entry.name] = entry.inode()
        except (FileNotFoundError, NotADirectoryError):
            pass
        except OSError as error:
            # This says nothing of the folder, which would never be looked at again.
            if error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOMEM):
                raise
            # What was known stays protected, and the folder is tried again when its mode changes.
            self._cursor.watch(path, also_scan=True)
            folder = before or folder
            folder.items.setdefault(path, Item("unreadable", name.rstrip("/"), True, (0, 0, 0)))
        if before:
            for gone, _ in before.subfolders.items() - folder.subfolders.items():
                self._forget(os.path.join(path, gone), items)
            self._drop(before.items.keys() - folder.items.keys(), items)
        if folder.items and not (self._is_local and self.submounts.are_local()):
            self._cursor.watch(path, also_scan=True)
        items.update(folder.items)
        self._folders[path] = folder
        children = ((os.path.join(path, child), f"{name}{child}/") for child in folder.subfolders)
        return [child for child in children if child[0] not in self._folders]

    def _judge(self, entry: os.DirEntry[str], folder_name: str, is_folder: bool) -> Item | None:
        name, is_link, twin = folder_name + entry.name, entry.is_symlink(), ""
        kind: ItemKind
        if (
            self._protection.may_deny(entry.name)
            and self._protection.denying_rule(name, is_folder or (is_link and os.path.isdir(entry)))
        ) or (twin := self._twin_of(entry)):
            kind = "denied"
        elif entry.path in self.own:
            kind = "own"
        elif PACKAGE_PATTERN.fullmatch(name) or name.endswith(INERT_ENDINGS):
            return None
        elif self._protection.is_executable_config(name, is_folder) or (is_link and may_hold_config(name)):
            kind = "executable config"
        else:
            return None
        if not is_folder:
            # The file itself, since a write through another hard link tells its folder nothing.
            self._cursor.watch(entry.path, contents=True)
        stamp = stamp_of(entry.path)
        target = os.path.realpath(entry) if is_link else ""
        return Item(kind, name, is_folder, (stamp[0], 0, 0) if is_folder else stamp, target, twin)

    def _twin_of(self, entry: os.DirEntry[str]) -> str:
        if not (linked := self._linked.get(entry.inode())):
            return ""
        try:
            return linked[0] if os.path.samestat(entry.stat(follow_symlinks=False), os.lstat(linked[0])) else ""
        except OSError:
            return ""

    def _drop(self, paths: set[str], items: dict[str, Item]) -> None:
        for path in paths:
            if (item := items.pop(path, None)) and not item.is_folder:
                self._cursor.forget(path)

    def _forget(self, top: str, items: dict[str, Item]) -> None:
        paths = [top]
        for path in paths:
            if folder := self._folders.pop(path, None):
                self._cursor.forget(path)
                self._drop(set(folder.items), items)
                paths.extend(os.path.join(path, child) for child in folder.subfolders)


def _linked_among(items: dict[str, Item]) -> dict[int, tuple[str, Stamp]]:
    """A file's stamp changes whenever any of its names comes, goes or moves."""
    linked = {}
    for path, item in items.items():
        if item.kind == "denied" and not (item.is_folder or item.twin or item.target):
            with contextlib.suppress(OSError):
                if os.lstat(path).st_nlink > 1:
                    linked[item.stamp[0]] = path, item.stamp
    return linked


def _is_worth_entering(name: str, item: Item | None) -> bool:
    return not (item and item.kind == "denied") and not f"/{name}".endswith("/.git/objects")
