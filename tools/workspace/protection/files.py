"""Finds the protected files of a workspace, and keeps that list up to date as the workspace changes."""

import contextlib
import errno
import os
import stat
import threading
import time
from collections.abc import Callable, Iterable
from pathlib import PurePath
from typing import ClassVar

from tools.base.blocking import give_way, leave_event_loop
from tools.base.protection import (
    CONFIG_FOLDER_PATTERN,
    DEFAULT_DENY_PATHS,
    PACKAGE_FOLDERS,
    PACKAGE_PATTERN,
    Protection,
    at_any_depth,
    fold,
    may_hold_config,
)
from tools.base.wording import is_within
from tools.workspace.paths.folder import DirEntry, Folder
from tools.workspace.paths.resolution import MAX_PATH_CHARACTERS, MAX_STEPS
from tools.workspace.protection.listing import Entry, Kind, Listing
from tools.workspace.tree.feed import Cursor, Event
from tools.workspace.tree.scan import changed_at
from tools.workspace.tree.submounts import Submounts
from tools.workspace.tree.tree import Tree, is_placeholder, relative_to, split
from tools.workspace.tree.walker import Walker

# Hears of a path that has changed, and whether it is a protected one and not just a folder that may hold some.
Listener = Callable[[str, bool], None]
# The `kind`, `name` and `alias_of` of a protected path.
_Verdict = tuple[Kind, str, str]

_WORKTREE_RECORD = at_any_depth([f".git/worktrees/*/{name}" for name in ("head", "gitdir", "index")], "")
_OUT_OF_RESOURCES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)
# A link may lead to a folder that holds further links. Each takes one more round of the walk.
_ROUNDS = 8
# The file tools reuse a scan that took longer than this, for so many times as long as it took.
_SLOW_SCAN_SECONDS, _REUSE_FACTOR = 0.005, 10


class ProtectedFiles:
    """All in one process who have the same roots and rules share one: get it with `share`, and `release` it.

    It costs nothing until its first `refresh`, which walks the whole workspace. Any thread may use it.
    """

    _shared: ClassVar[dict[object, "ProtectedFiles"]] = {}
    _sharing = threading.Lock()

    def __init__(self, roots: list[str], protection: Protection, prefix: str) -> None:
        self.roots, self._protection, self._prefix = roots, protection, prefix
        self._has_own_rules = any(not rule.allows and rule.text not in DEFAULT_DENY_PATHS for rule in protection.rules)
        self.listing = Listing({}, {}, {})
        self.submounts = Submounts(roots)
        # They are called in the feed's thread.
        self.listeners: list[Listener] = []
        self._users = 0
        self._turn = threading.Lock()
        self._walker: Walker | None = None
        # Each protected file is watched itself, since a write through another hard link tells its folder nothing.
        self._files: Cursor | None = None
        self._by_folder: dict[str, dict[str, Entry]] = {}
        self._own: frozenset[str] = frozenset()
        # The links' targets and the server's own files, and every folder above them.
        self._on_the_way: set[str] = set()
        self._must_start_over = True
        self._reuse_until = 0.0

    @classmethod
    def share(cls, roots: Iterable[str], protection: Protection, prefix: str = "") -> "ProtectedFiles":
        """`prefix` comes before each name. It is ".git/" where the root is a repository outside the workspace."""
        listed = list(roots)
        key = (*listed, tuple(rule.text for rule in protection.rules), prefix)
        with cls._sharing:
            files = cls._shared.get(key) or cls._shared.setdefault(key, cls(listed, protection, prefix))
            files._users += 1
            return files

    def release(self) -> None:
        with self._sharing:
            self._users -= 1
            if self._users:
                return
            for key in [key for key, files in self._shared.items() if files is self]:
                del self._shared[key]
        # A walk that waits on a stalled disk must not keep the server from ending. It closes up when it ends.
        if self._turn.acquire(blocking=False):
            self._close()
            self._turn.release()

    def _close(self) -> None:
        if self._walker and self._files:
            self._walker.close()
            self._files.close()
        self.submounts.close()
        self._walker, self._files, self._must_start_over = None, None, True

    def include(self, own: Iterable[str]) -> None:
        """List these real paths too, as the server's own."""
        with self._turn:
            if new := {path for path in own if self._is_inside(path)} - self._own:
                self._own |= new
                self._follow(new)

    @property
    def is_polled(self) -> bool:
        """Whether some changes are found only by `refresh`, so that no listener hears of them."""
        return any(cursor.scanned for cursor in self._cursors()) or not self.submounts.are_local()

    @property
    def is_local(self) -> bool:
        """Whether the workspace's disks answer at once, so that the event loop may look at them."""
        return bool(self._walker and self._walker.mounts) and self.submounts.are_local()

    def _cursors(self) -> list[Cursor]:
        walker, files = self._walker, self._files
        return [walker.cursor, files] if walker and files else []

    def has_events(self) -> bool:
        """Whether a change is known that `listing` may lack. It touches no disk."""
        has_news = any(cursor.has_events() for cursor in self._cursors())
        return has_news or self._must_start_over or self._turn.locked() or bool(self._walker and self._walker.dirty)

    def is_stale(self) -> bool:
        is_scanned = any(cursor.scanned for cursor in self._cursors())
        return is_scanned or self.has_events() or self.submounts.may_have_changed()

    def current(self) -> Listing:
        """For the file tools. A link's target was readable until the link was made, so a scan may be a moment old."""
        if self.is_stale() and (time.monotonic() >= self._reuse_until or self.has_events()):
            leave_event_loop()
            return self.refresh()
        return self.listing

    def name_of(self, path: str) -> str:
        """A real path as the rules know it."""
        root = max((root for root in self.roots if is_within(path, root)), key=len, default=None)
        return path if root is None else self._prefix + (relative_to(root, path) if path != root else "")

    def folders(self) -> set[str]:
        with self._turn:
            return self._walker.folders() if self._walker else set()

    def refresh(self) -> Listing:
        """Take in every change that was made before this call. It may block for seconds."""
        with self._turn:
            try:
                self._refresh()
            except BaseException:
                self._must_start_over = True
                raise
            finally:
                if not self._users:
                    self._close()
            return self.listing

    def _refresh(self) -> None:
        if not (self._walker and self._files):
            self._walker, self._files = Walker(contents=False, on_event=self._hear), Cursor(self._hear_of_file)
            self._walker.add_roots(self.roots)
        walker, began = self._walker, time.monotonic()
        # First, since catching up would scan the folders of a stalled disk.
        for point in self.submounts.check():
            walker.forget(point)
            walker.mark_path(point)
            self._drop_forgotten(walker)
        start_over, self._must_start_over = self._must_start_over, False
        walker.catch_up(start_over=start_over)
        for path in self._files.take():
            walker.mark_path(path)
        seconds = time.monotonic() - began
        for _ in range(_ROUNDS):
            if not walker.dirty:
                break
            with Tree(self.roots) as tree:
                for folder, _names in walker.walk():
                    give_way()
                    self._read(walker, tree, folder)
            self._drop_forgotten(walker)
            self._publish(walker)
        self._reuse_until = time.monotonic() + (seconds * _REUSE_FACTOR if seconds > _SLOW_SCAN_SECONDS else 0)

    def _hear(self, event: Event) -> bool:
        path, is_protected = os.path.join(event.watched, event.name), False
        if event.name:
            is_protected = path in self.listing.entries or path in self._on_the_way
            if not (is_protected or self._is_plain(event.name, self._is_plain_folder(event.watched))):
                # The event does not say whether it is a link, so we take it for one.
                kind = event.is_folder, not event.is_folder
                is_protected = bool(self._as_denied(path, *kind) or self._as_config(path, *kind))
            # With links about, any name may be a step on the way to a target.
            if not (is_protected or event.is_folder or self.listing.links):
                return False
        for listener in self.listeners:
            listener(path, is_protected)
        return True

    def _hear_of_file(self, event: Event) -> None:
        for listener in self.listeners:
            listener(event.watched, True)

    def _is_plain_folder(self, folder: str) -> bool:
        """Whether only a name's own letters can make it protected there."""
        if folder in self._on_the_way or any(self.listing.other_names(folder, "config")):
            return False
        return not ((self._prefix or f"{os.sep}." in folder) and self._holds_config(folder))

    def _holds_config(self, folder: str) -> bool:
        return CONFIG_FOLDER_PATTERN.fullmatch(fold(self.name_of(folder).rstrip("/"))) is not None

    def _is_plain(self, name: str, in_plain_folder: bool) -> bool:
        """A quick filter: a name that passes it is not protected, unless as a hard link."""
        return in_plain_folder and name[0] != "." and not self._protection.may_deny(name)

    def _read(self, walker: Walker, tree: Tree, path: str) -> None:
        walker.watch(path)
        found: dict[str, Entry] = {}
        subfolders: dict[str, int] = {}
        try:
            if len(path) >= MAX_PATH_CHARACTERS or path.count(os.sep) > MAX_STEPS:
                raise OSError(errno.ENAMETOOLONG, "")
            self._list(tree.folder(path), path, found, subfolders)
        except (FileNotFoundError, NotADirectoryError):
            pass
        except OSError as error:
            # This says nothing of the folder, which would never be looked at again.
            if error.errno in _OUT_OF_RESOURCES:
                raise
            # What was known there stays protected, and the folder is tried again when its mode changes.
            walker.cursor.watch(path, also_scan=True)
            unreadable = Entry("unreadable", self.name_of(path), True, (0, 0, 0))
            self._keep(path, {**self._by_folder.get(path, {}), f"{path}{os.sep}": unreadable})
            return
        self._keep(path, found)
        for name in walker.subfolders(path) - subfolders.keys():
            walker.forget(os.path.join(path, name))
        for name, inode in subfolders.items():
            walker.add(os.path.join(path, name), inode, is_entered=True)

    def _list(self, folder: Folder, path: str, found: dict[str, Entry], subfolders: dict[str, int]) -> None:
        # Listing a cloud placeholder would download it.
        if (info := folder.lstat(".")) and is_placeholder(info):
            return
        is_plain, lead = self._is_plain_folder(path), os.path.join(path, "")
        linked = {inode for _, inode in self.listing.hard_links}
        with folder.entries() as children:
            for child in children:
                entry, is_folder = None, child.is_dir(follow_symlinks=False)
                if self.submounts.stalled and lead + child.name in self.submounts.stalled:
                    continue
                is_suspect = not self._is_plain(child.name, is_plain) or (linked and child.inode() in linked)
                if is_suspect and (entry := self._entry(folder, child, lead + child.name)):
                    found[lead + child.name] = entry
                if is_folder and self._enters(lead + child.name, child.name, entry):
                    subfolders[child.name] = child.inode()

    def _enters(self, path: str, name: str, entry: Entry | None) -> bool:
        # A folder that is denied only for a link's sake may hold executable config.
        if path in self.roots or (entry and entry.kind in ("denied", "own") and not entry.alias_of):
            return False
        if name in PACKAGE_FOLDERS and not (self._has_own_rules or self.listing.hard_links):
            return path in self._on_the_way
        return name != "objects" or not f"/{self.name_of(path)}".endswith("/.git/objects") or path in self._on_the_way

    def _entry(self, folder: Folder, child: DirEntry, path: str) -> Entry | None:
        is_folder = child.is_dir(follow_symlinks=False)
        info = None if is_folder or child.is_file(follow_symlinks=False) else folder.lstat(child.name)
        is_link = info is not None and stat.S_ISLNK(info.st_mode)
        denied, config = self._as_denied(path, is_folder, is_link), self._as_config(path, is_folder, is_link)
        if not denied and self.listing.hard_links:
            twin = (info := folder.lstat(child.name)) and self.listing.denied_twin(info)
            denied = ("denied", self.name_of(twin), twin) if twin and twin != path else None
        if not (denied or config):
            return None
        if not is_folder and self._files:
            self._files.watch(path, contents=True)
        if not (info := folder.lstat(child.name)):
            return None
        stamp = (info.st_ino, 0, 0) if is_folder else (info.st_ino, changed_at(info), info.st_size)
        target, entry = os.path.realpath(path) if is_link else "", None
        for kind, name, alias_of in filter(None, (config, denied)):
            entry = Entry(kind, name, is_folder, stamp, target, alias_of, entry.as_config if entry else None)
        return entry

    def _as_denied(self, path: str, is_folder: bool, is_link: bool) -> _Verdict | None:
        name, folder = self.name_of(path), split(path)[0]
        rule = self._protection.denying_rule(name, is_folder or (is_link and os.path.isdir(path)))
        if rule and not (rule in DEFAULT_DENY_PATHS and PACKAGE_PATTERN.fullmatch(name)):
            return "denied", name, ""
        # One entry stands for all that a denied folder holds.
        if folder in self.roots or not any(self.listing.other_names(folder, "denied")):
            for other, link in self.listing.other_names(path, "denied"):
                return "denied", other, link
        return None

    def _as_config(self, path: str, is_folder: bool, is_link: bool) -> _Verdict | None:
        name = self.name_of(path)
        if path in self._own:
            return "own", name, ""
        own_name = [] if PACKAGE_PATTERN.fullmatch(name) else [(name, "")]
        for other, link in [*own_name, *self.listing.other_names(path, "config")]:
            if self._protection.is_executable_config(other, is_folder) or (is_link and may_hold_config(other)):
                return "config", other, link
        return ("worktree", name, "") if _WORKTREE_RECORD.fullmatch(fold(name)) else None

    def _keep(self, folder: str, entries: dict[str, Entry]) -> None:
        assert self._files
        for path in self._by_folder.pop(folder, {}).keys() - entries.keys():
            self._files.forget(path)
        if entries:
            self._by_folder[folder] = entries

    def _drop_forgotten(self, walker: Walker) -> None:
        for folder in [folder for folder in self._by_folder if not walker.is_entered(folder)]:
            self._keep(folder, {})

    def _publish(self, walker: Walker) -> None:
        """Make the new listing. What its links and hard links change is left dirty, for the next round."""
        before = self.listing
        entries = {path: entry for found in self._by_folder.values() for path, entry in found.items()}
        # A link further along may have been pointed elsewhere.
        for path in [path for path, entry in entries.items() if entry.target]:
            entries[path] = entries[path]._replace(target=os.path.realpath(path))
        if entries == before.entries:
            return
        links = {path: entry for path, entry in entries.items() if entry.target and self._is_inside(entry.target)}
        self.listing = Listing(entries, links, _hard_links(entries))
        old, new = ({(link.target, link.name) for link in side.values()} for side in (before.links, links))
        self._follow({target for target, _ in old ^ new})
        if _stamped_hard_links(self.listing) != _stamped_hard_links(before):
            walker.dirty = dict.fromkeys(walker.folders())

    def _follow(self, paths: set[str]) -> None:
        """Have these paths, and all below them, judged anew."""
        ends = [*self._own, *(link.target for link in self.listing.links.values())]
        self._on_the_way = {str(step) for end in map(PurePath, ends) for step in (end, *end.parents)}
        for path in paths if self._walker else ():
            assert self._walker
            while path not in self.roots and not self._walker.is_entered(split(path)[0]):
                path = split(path)[0]
            self._walker.read_again(path)

    def _is_inside(self, path: str) -> bool:
        return any(is_within(path, root) for root in self.roots)


def _hard_links(entries: dict[str, Entry]) -> dict[tuple[int, int], str]:
    found = {}
    for path, entry in entries.items():
        # The target of a denied link counts, and a mere hard link does not.
        is_twin = entry.alias_of and not (entry.alias_of in entries and entries[entry.alias_of].target)
        if entry.kind == "denied" and not (entry.is_folder or entry.target or is_twin):
            with contextlib.suppress(OSError):
                if (info := os.lstat(path)).st_nlink > 1:
                    found[info.st_dev, info.st_ino] = path
    return found


def _stamped_hard_links(listing: Listing) -> dict[str, object]:
    """A file's stamp changes whenever any of its names comes, goes or moves."""
    return {path: listing.entries[path].stamp for path in listing.hard_links.values()}
