"""Enforces the guard's rules under namespaces, with mounts that the keeper makes.

A mount lies on a file and not on its name. When the user saves by renaming, or deletes the file, the kernel takes the
mount away, and commands can write there until it is back. So the saves in that moment are counted. One is the user's
own. If there were more, nobody knows whose version it is, and the guard judges it by its content.
"""

import os
import threading
import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

from tools.base import git_config
from tools.base.grants import Grants
from tools.base.protection import AGENT_FOLDERS, fold, role_of
from tools.shell.advice.advice import Advice
from tools.shell.guard.git_copies import GitCopies
from tools.shell.guard.programs import can_run
from tools.shell.guard.rules import Activity, Author, Enforcer, Rules
from tools.shell.runner.paths import within, within_any
from tools.shell.runner.wire import Protected
from tools.workspace.changes.holders import is_open_for_writing
from tools.workspace.paths.spellings import has_other_spellings
from tools.workspace.protection.listing import Entry
from tools.workspace.tree.feed import Cursor, Event
from tools.workspace.tree.scan import stamp_of
from tools.workspace.tree.submounts import Submounts

# Editors and git save by deleting a file and making a new one, so its mount is kept waiting for this long.
_GRACE_SECONDS = 1.0


@dataclass
class _Mount:
    # The inode of its folder. A command can move a project away, and build another in its place.
    folder: int
    is_folder: bool
    # A command may have written there, so the guard must judge the next change by its content.
    is_doubtful: bool = False
    # Since it was last known to be in place: how often its name came or went, and how often it was saved.
    namings: int = 0
    saves: int = 0
    # It was put back after the rules were last applied, so the next rules may come from a moment when it was missing.
    is_renewed: bool = False
    # When the guard stopped asking for it, if it has.
    dropped_at: float = 0.0


class Mounts(Enforcer):
    def __init__(
        self,
        roots: list[str],
        grants: Grants,
        submounts: Submounts,
        tell_keeper: Callable[[Protected], None],
        wake: Callable[[], None],
    ) -> None:
        """`wake` asks for a review at once. It is called in the feed's thread."""
        self._roots, self._submounts, self._tell_keeper, self._wake = roots, submounts, tell_keeper, wake
        self._copies = GitCopies(grants)
        self._mounts: dict[str, _Mount] = {}
        self._applied: object = None
        self._sent: Protected | None = None
        self._counting = threading.Lock()
        self._cursor = Cursor(self._hear)
        self._watched: set[str] = set()
        self._has_events = False
        self._disks_at_start = submounts.devices

    @property
    def moved_disks(self) -> set[str]:
        """The mount points that have come, gone or got another disk since this sandbox's root was built."""
        changed = self._disks_at_start.items() ^ self._submounts.devices.items()
        return {point for point, _ in changed} - self._submounts.stalled

    @property
    def is_polled(self) -> bool:
        return bool(self._cursor.scanned)

    def has_events(self) -> bool:
        self._cursor.has_events()
        has_new_disks = self._sent is None or self._sent["closed"] != self._closed_disks()
        return self._has_events or self._copies.is_behind or self.is_polled or has_new_disks

    def _closed_disks(self) -> list[str]:
        """Commands would hang on a stalled disk, and write beneath a new one, where the user never finds it."""
        return sorted(self._submounts.stalled | self.moved_disks)

    def _hear(self, event: Event) -> bool:
        path = f"{event.watched}/{event.name}"
        with self._counting:
            if not event.name:
                # Events were lost, or the folder itself changed.
                is_relevant = event.is_folder and not event.is_naming
                for place, affected in self._mounts.items() if is_relevant else ():
                    affected.is_doubtful |= os.path.dirname(place) == event.watched
            elif mount := self._mounts.get(path):
                mount.namings += event.is_naming
                mount.saves += bool(mount.namings and event.is_save)
                is_relevant = bool(mount.namings)
            else:
                is_relevant = self._copies.is_copy(event.name)
        if is_relevant:
            self._has_events = True
            self._wake()
        return False

    def renew(self) -> None:
        self._has_events = False
        self._cursor.has_events()
        detached = {path: mount.namings for path, mount in self._mounts.items() if mount.namings}
        if not (detached := {path: namings for path, namings in detached.items() if os.path.lexists(path)}):
            return
        assert self._sent
        self._tell_keeper(self._sent)
        for path, namings in detached.items():
            mount = self._mounts[path]
            # Whoever opened it before the mount was back can still write to it.
            is_open = not mount.is_folder and is_open_for_writing(path)
            self._cursor.has_events()
            with self._counting:
                mount.is_doubtful |= mount.saves > 1 or mount.is_folder or _has_other_links(path)
                if mount.namings == namings and not is_open:
                    mount.namings = mount.saves = 0
                    mount.is_renewed = True

    def author_of(self, path: str) -> Author:
        self._cursor.has_events()
        if not (place := next((one for one in _and_above(path) if one in self._mounts), None)):
            return Author.UNKNOWN
        mount = self._mounts[place]
        # On some disks, such as NTFS, another spelling of a name leads past the mount.
        if mount.is_doubtful or stamp_of(os.path.dirname(place))[0] != mount.folder or has_other_spellings(place):
            return Author.UNKNOWN
        return Author.PENDING if mount.namings and os.path.lexists(place) else Author.USER

    def apply(self, rules: Rules, activity: Activity, pending: Collection[str]) -> bool:
        places = self._places(rules) | dict.fromkeys(rules.used, False)
        self._clear_doubts(rules, pending)
        is_ahead = any(mount.is_renewed and path not in places for path, mount in self._mounts.items())
        self._drop_unwanted(places, activity)
        new = {
            path: _Mount(stamp_of(os.path.dirname(path))[0], is_folder)
            for path, is_folder in places.items()
            if path not in self._mounts
        }
        for place, mount in new.items():
            # A mount says nothing of who made a change from before it.
            is_unjudged = any(within(path, place) for path in pending)
            mount.is_doubtful = activity.running or is_unjudged or _has_other_links(place)
        with self._counting:
            self._mounts |= new
        self._watch(set(map(os.path.dirname, self._mounts)))
        entries = {path: rules.config[path] for path in self._mounts if path in rules.config}
        self._copies.forget_below(self._submounts.stalled)
        configs = {path: entry.name for path, entry in entries.items() if _is_git_config(entry)}
        has_written = self._copies.sync(configs, in_foreground=activity.in_foreground)
        self._sent = self._plan(rules)
        if (self._sent, rules) != self._applied:
            self._applied = self._sent, rules
            self._tell_keeper(self._sent)
        return has_written or is_ahead or (activity.running and bool(new))

    def _places(self, rules: Rules) -> dict[str, bool]:
        """The fewest mounts that cover the executable config, each with whether it is a folder."""
        config = rules.config
        places = {path: entry.is_folder for path, entry in config.items() if path not in self._roots}
        for folder in {os.path.dirname(path) for path in places}:
            # With the whole folder read-only, no save can take a mount away, and nothing new can be planted there.
            if fold(os.path.basename(folder)) in AGENT_FOLDERS and folder not in self._roots:
                # Once it is, it stays so, or the temporary file of a save would open it.
                is_whole = folder in self._mounts or all(f"{folder}/{name}" in config for name in _names(folder))
                if is_whole and not any(within(place, folder) or within(folder, place) for place in rules.granted):
                    places[folder] = True
        return {path: kind for path, kind in places.items() if places.keys().isdisjoint(_and_above(path, start=1))}

    def _clear_doubts(self, rules: Rules, pending: Collection[str]) -> None:
        """The guard has now judged what was there, so later changes are the user's again."""
        for place, mount in self._mounts.items():
            if mount.is_doubtful and not mount.namings and not any(within(path, place) for path in pending):
                files = {path: entry for path, entry in rules.config.items() if within(path, place) and can_run(entry)}
                mount.is_doubtful = any(
                    is_open_for_writing(path) or _has_other_links(path) or stamp_of(path) != entry.stamp
                    for path, entry in files.items()
                )

    def _drop_unwanted(self, places: Collection[str], activity: Activity) -> None:
        now, kept = time.monotonic(), {}
        for path, mount in self._mounts.items():
            mount.dropped_at = 0.0 if path in places else mount.dropped_at or now
            is_awaited = activity.running and mount.namings and now < mount.dropped_at + _GRACE_SECONDS
            is_awaited, mount.is_renewed = is_awaited or mount.is_renewed, False
            if (path in places or is_awaited) and stamp_of(os.path.dirname(path))[0] == mount.folder:
                kept[path] = mount
        with self._counting:
            self._mounts = kept

    def _watch(self, folders: set[str]) -> None:
        for folder in self._watched - folders:
            self._cursor.forget(folder)
        for folder in folders:
            self._cursor.watch(folder, contents=True)
        self._watched = folders

    def _plan(self, rules: Rules) -> Protected:
        pinned = {folder for path in rules.anchored for folder in self._folders_above(path)}
        for path, entry in rules.config.items():
            above = self._folders_above(path)
            # A whole project may be renamed, but not the `.git` or `.vscode` within it.
            is_fixed = entry.kind == "own" or entry.alias_of
            pinned.update(above if is_fixed else above[: role_of(entry.name).count("/")])
        for path in rules.worktree_records:
            pinned.update(self._folders_above(path))
        read_only = {*self._mounts, *rules.worktree_records} - self._copies.links.keys()
        return Protected(
            masked=rules.masked,
            read_only=sorted(read_only),
            linked=self._copies.links,
            pinned=sorted(folder for folder in pinned if self._mounts.keys().isdisjoint(_and_above(folder))),
            closed=self._closed_disks(),
        )

    def _folders_above(self, path: str) -> list[str]:
        """From the nearest up, without the root."""
        return [one for one in _and_above(path, start=1) if within_any(one, self._roots) and one not in self._roots]

    def take_refusals(self) -> list[Advice]:
        refusals, self._copies.refusals = self._copies.refusals, []
        return refusals

    def close(self) -> None:
        self._cursor.close()
        self._copies.sync({})


def _is_git_config(entry: Entry) -> bool:
    return git_config.is_config(entry.name) and not (entry.target or entry.is_folder)


def _and_above(path: str, start: int = 0) -> Iterator[str]:
    steps = path.split("/")
    return ("/".join(steps[:end]) for end in range(len(steps) - start, 1, -1))


def _names(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def _has_other_links(path: str) -> bool:
    try:
        return os.path.isfile(path) and os.lstat(path).st_nlink > 1
    except OSError:
        return False
