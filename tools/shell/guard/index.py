"""Where the protected files of a workspace are. It walks once, then reads only the folders that have changed."""

import errno
import os
import sys
from collections import deque
from typing import Literal, NamedTuple

from tools.base.protection import CONFIG_FOLDERS, PACKAGE_FOLDERS, Protection, fold, may_hold_config
from tools.shell.runner.paths import within_any
from tools.workspace.watching.watcher import CONTENT, ENTRIES, Stamp, Watcher, stamp_of

assert sys.platform != "win32"

# The most paths that we stat on the event loop.
_MAX_INLINE_POLLS = 16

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
    # The inode of the folder that holds it.
    holder: int = 0


class _Folder(NamedTuple):
    name: str
    # Each with its inode, which tells a folder from another that took its name.
    subfolders: dict[str, int]
    items: dict[str, Item]


class Index:
    """`notice` and `take_changes` belong to the event loop. `refresh` may take seconds, and runs in a thread."""

    def __init__(self, trees: list[Tree], protection: Protection, own: list[str], *, is_local: bool) -> None:
        self._is_local = is_local
        self._protection = protection
        self.roots = {tree.root: tree.name for tree in trees}
        self._own = frozenset(own)
        self._own_folders = frozenset(map(os.path.dirname, own))
        self._folders: dict[str, _Folder] = {}
        self._changed = set(self.roots)
        self._everything_changed = False
        self._targets: frozenset[str] = frozenset()
        self.watcher = Watcher()
        self.items: dict[str, Item] = {}
        self.touched_own: set[str] = set()

    def notice(self) -> bool:
        """Read the pending inotify events. True if a protected file was replaced or changed."""
        is_urgent = False
        for watched, name, is_folder in self.watcher.events():
            if watched is None:
                self._everything_changed = is_urgent = True
                continue
            path = os.path.join(watched, name) if name else watched
            folder = self._folders.get(watched)
            if folder and self._own and within_any(watched, self._own) and "__pycache__" not in path:
                self.touched_own.add(path)
            if path in self.items or path in self._targets:
                is_urgent = True
            elif folder and name and not is_folder and not self._may_be_protected(folder.name, name, path):
                continue
            self._changed.add(watched)
        return is_urgent

    def is_stale(self) -> bool:
        if not self._is_local or len(self.watcher.polled) > _MAX_INLINE_POLLS:
            return True
        return bool(self._changed or self._everything_changed or self.touched_own or self.watcher.poll())

    def take_changes(self) -> set[str]:
        changed = self._changed | (self._folders.keys() if self._everything_changed else set())
        self._changed, self._everything_changed = set(), False
        return changed

    def refresh(self, changed: set[str]) -> bool:
        """Read the changed folders again, and every new one below them. False if there were none."""
        known = self._folders or self.roots
        changed = {path if path in known else os.path.dirname(path) for path in (*changed, *self.watcher.poll())}
        items = dict(self.items)
        # Breadth first, so that if watches run out it is the deep folders that are polled.
        queue = deque((path, self.roots.get(path)) for path in sorted(changed))
        while queue:
            path, name = queue.popleft()
            if name is not None or path in self._folders:
                queue.extend(self._read(path, self._folders[path].name if name is None else name, items))
        self.items = items
        self._targets = frozenset(item.target for item in items.values() if item.target)
        return bool(changed)

    def _read(self, path: str, name: str, items: dict[str, Item]) -> list[tuple[str, str]]:
        before = self._folders.get(path)
        events = ENTRIES | (CONTENT if within_any(path, self._own) else 0)
        # Changes made from another machine, or by a container's host, may not reach inotify.
        self.watcher.add(path, events, also_poll=path in self.roots)
        folder = _Folder(name, {}, {})
        is_plain = path not in self._own_folders and not _is_in_config_folder(name)
        try:
            with os.scandir(path) as entries:
                for entry in entries:
                    is_folder = entry.is_dir(follow_symlinks=False)
                    if is_plain and entry.name[0] != "." and not self._protection.may_deny(entry.name):
                        item = None
                    else:
                        item = self._judge(entry, name, is_folder)
                    if item:
                        folder.items[entry.path] = item
                    if is_folder and _is_worth_entering(name + entry.name, item) and entry.path not in self.roots:
                        folder.subfolders[entry.name] = entry.inode()
        except (FileNotFoundError, NotADirectoryError):
            pass
        except OSError as error:
            # This says nothing of the folder, which would never be looked at again.
            if error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOMEM):
                raise
            # What was known stays protected, and the folder is tried again when its mode changes.
            self.watcher.add(path, events, also_poll=True)
            folder = before or folder
            folder.items.setdefault(path, Item("unreadable", name.rstrip("/"), True, (0, 0, 0)))
        if before:
            for gone, _ in before.subfolders.items() - folder.subfolders.items():
                self._forget(os.path.join(path, gone), items)
            self._drop(before.items.keys() - folder.items.keys(), items)
        if folder.items and not self._is_local:
            self.watcher.add(path, events, also_poll=True)
        items.update(folder.items)
        self._folders[path] = folder
        children = ((os.path.join(path, child), f"{name}{child}/") for child in folder.subfolders)
        return [child for child in children if child[0] not in self._folders]

    def _may_be_protected(self, folder_name: str, name: str, path: str) -> bool:
        if path in self._own or self._protection.may_deny(name):
            return True
        return may_hold_config(folder_name + name) or self._protection.is_executable_config(folder_name + name)

    def _judge(self, entry: os.DirEntry[str], folder_name: str, is_folder: bool) -> Item | None:
        if not self._may_be_protected(folder_name, entry.name, entry.path):
            return None
        name = folder_name + entry.name
        is_link = entry.is_symlink()
        kind: ItemKind
        if self._protection.denying_rule(name, is_folder or (is_link and os.path.isdir(entry))):
            kind = "denied"
        elif entry.path in self._own:
            kind = "own"
        elif is_in_package(name):
            return None
        elif self._protection.is_executable_config(name, is_folder) or (is_link and may_hold_config(name)):
            kind = "executable config"
        else:
            return None
        if kind != "denied" and not is_folder:
            # The file itself, since a write through another hard link tells its folder nothing.
            self.watcher.add(entry.path, CONTENT)
        stamp = stamp_of(entry.path)
        target = os.path.realpath(entry) if is_link else ""
        holder = stamp_of(os.path.dirname(entry.path))[0]
        return Item(kind, name, is_folder, (stamp[0], 0, 0) if is_folder else stamp, target, holder)

    def _drop(self, paths: set[str], items: dict[str, Item]) -> None:
        for path in paths:
            if (item := items.pop(path, None)) and not item.is_folder:
                self.watcher.remove(path)

    def _forget(self, top: str, items: dict[str, Item]) -> None:
        paths = [top]
        for path in paths:
            if folder := self._folders.pop(path, None):
                self.watcher.remove(path)
                self._drop(set(folder.items), items)
                paths.extend(os.path.join(path, child) for child in folder.subfolders)


def is_in_package(name: str) -> bool:
    return any(f"/{folder}/" in f"/{name}" for folder in PACKAGE_FOLDERS)


def _is_in_config_folder(name: str) -> bool:
    return not CONFIG_FOLDERS.isdisjoint(fold(name).split("/"))


def _is_worth_entering(name: str, item: Item | None) -> bool:
    return not (item and item.kind == "denied") and not f"/{name}".endswith("/.git/objects")
