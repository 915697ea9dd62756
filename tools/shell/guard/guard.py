"""Keeps a Linux sandbox's protection in step with the workspace: covers, holds or reports what has changed."""

import math
import os
import sys
import time
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import NamedTuple

from tools.base.protection import CONFIG_FOLDERS, Protection, fold
from tools.shell.guard import planted
from tools.shell.guard.index import Index, Item
from tools.shell.runner.paths import within_any
from tools.shell.runner.wire import Mounts

assert sys.platform != "win32"

_CHECK_IT = "Programs outside the sandbox obey it: the user should check it."
# Editors and git take a file away for a moment to replace it.
_SAVE_SECONDS = 2.0


class _Original(NamedTuple):
    """An executable config file, as the user left it."""

    item: Item
    fingerprint: bytes | None
    until: float = math.inf


class Guard:
    def __init__(self, index: Index, protection: Protection, *, writable: bool) -> None:
        self._roots = list(index.roots)
        self._protection = protection
        self._writable = writable
        self.index = index
        # Harmless files that commands made. They stay writable, so that a new clone can be set up and removed,
        # and are judged again whenever they change.
        self._provisional: set[str] = set()
        self._originals: dict[str, _Original] = {}
        self._main_repository = {f"{root}/.git/{name}" for root in self._roots for name in ("config", "hooks")}
        self._closed_at_start: set[str] | None = None

    def denied(self) -> dict[str, str]:
        """The path of each denied file or folder, and its name as the rules know it."""
        return {path: item.name for path, item in self.index.items.items() if item.kind == "denied"}

    def update(self, changed: set[str], *, commands_ran: bool, mounted: bool) -> list[str] | None:
        """Returns sentences on what commands may have done, or None if nothing has changed."""
        before = self.index.items
        if not self.index.refresh(changed):
            return None
        after = self.index.items
        if self._closed_at_start is None:
            self._closed_at_start = {path for path, item in after.items() if item.kind == "unreadable"}
        return self._review(before, after, commands_ran, mounted) if self._writable else []

    def _review(self, before: dict[str, Item], after: dict[str, Item], commands_ran: bool, mounted: bool) -> list[str]:
        was_provisional = set(self._provisional)
        moved = {old.stamp: path for path, old in before.items() if after.get(path) != old}
        self._note_departures(before.keys() - after.keys(), commands_ran, mounted)
        reports: list[str] = []
        for path, item in after.items():
            old = before.get(path)
            if old == item or item.kind == "denied":
                continue
            # A command can rename a whole project, mounts and all, and build another in its place.
            if mounted and old and old.holder != item.holder:
                old = None
            if not commands_ran:
                self._accept(path, item)
            elif item.kind == "unreadable":
                reports.append(f"{item.name!r} was made unreadable, so it cannot be checked for planted hooks.")
            elif item.kind == "own":
                reports.extend([] if mounted else [own_file_changed(item.name)])
            elif (source := moved.get(item.stamp)) and _tail(before[source].name) == _tail(item.name):
                del moved[item.stamp]
                if source in was_provisional:
                    self._provisional.add(path)
                else:
                    self._accept(path, item)
            elif mounted and ((old and path not in was_provisional) or self._stayed_covered(path, before)):
                # Under a mount, only the user can have done it.
                self._accept(path, item)
            elif (old and path not in was_provisional) or self._has_returned(path, item, mounted):
                self._provisional.discard(path)
                reports.append(f"{item.name!r} changed while a command ran. {_CHECK_IT}")
            else:
                reports.extend(self._judge_new(path, item))
        if commands_ran and not mounted:
            removed = (before[path] for path in moved.values() if path not in after and path not in was_provisional)
            names = [item.name for item in removed if item.kind == "executable config" and not planted.is_inert(item)]
            reports.extend(f"{name!r} was removed while a command ran." for name in sorted(names))
        self._provisional &= after.keys()
        return reports

    def _accept(self, path: str, item: Item) -> None:
        self._provisional.discard(path)
        if item.kind == "executable config" and not planted.is_inert(item):
            self._originals[path] = _Original(item, planted.fingerprint(path, item))

    def _note_departures(self, paths: set[str], commands_ran: bool, mounted: bool) -> None:
        """What the user removes is no longer theirs. What a command removes, it could as well have overwritten."""
        now = time.monotonic()
        if mounted or not commands_ran:
            for path in paths & self._originals.keys():
                self._originals[path] = self._originals[path]._replace(until=now + _SAVE_SECONDS * commands_ran)
        self._originals = {path: original for path, original in self._originals.items() if original.until > now}

    def _has_returned(self, path: str, item: Item, mounted: bool) -> bool:
        original = self._originals.get(path)
        return original is not None and not item.is_folder and (not mounted or original.item.holder == item.holder)

    def _is_copy(self, path: str, item: Item) -> bool:
        """Of one of the user's own, as in a worktree. A nested project's file is not to govern the one around it."""
        mark = planted.fingerprint(path, item)
        return mark is not None and any(
            original.fingerprint == mark
            and _tail(original.item.name) == _tail(item.name)
            and original.item.name.count("/") <= item.name.count("/")
            for original in self._originals.values()
        )

    def _stayed_covered(self, path: str, before: dict[str, Item]) -> bool:
        folder = os.path.dirname(path)
        return self._is_covered(folder, before) and before[folder] == self.index.items.get(folder)

    def _is_covered(self, folder: str, items: dict[str, Item]) -> bool:
        return folder in items and folder not in self._provisional

    def _judge_new(self, path: str, item: Item) -> Iterator[str]:
        self._provisional.add(path)
        if not (planted.is_harmless(path, item, self._roots) or self._is_copy(path, item)):
            try:
                held = planted.hold(path, item)
            except OSError:
                yield f"{item.name!r} was written while a command ran, and could not be set aside. {_CHECK_IT}"
            else:
                yield (
                    f"{item.name!r} was written while a command ran. Programs outside the sandbox would obey it, "
                    f"so it was renamed to {held!r}. Only the user may rename it back; do not commit the rename."
                )

    def has_new_repository(self) -> bool:
        return not self._provisional.isdisjoint(self._main_repository)

    def adopt_repository(self) -> bool:
        """Give a workspace's own new repository full protection. Call it when no command runs."""
        is_new = self.has_new_repository()
        self._provisional -= self._main_repository
        return is_new

    def mounts(self) -> Mounts:
        masked, read_only, pinned = set(), set(), set()
        items = self.index.items
        # Only a rule with a folder in it can be escaped by renaming that folder.
        is_anchored = any(rule.steps[:-1] != ("**",) for rule in self._protection.rules)
        for path, item in items.items():
            target = [item.target] if within_any(item.target, self._roots) and item.target not in self._roots else []
            if item.kind == "denied":
                masked.update([path, *target])
                for place in (path, *target) if is_anchored or target else ():
                    pinned.update(self._folders_above(place))
            elif item.kind == "unreadable":
                # Its owner could open it up again, and nobody has seen what it holds.
                if path in (self._closed_at_start or ()):
                    if path in self._roots:
                        raise PermissionError(f"{path} cannot be listed")
                    masked.add(path)
            elif self._writable and path not in self._provisional:
                if not self._is_covered(os.path.dirname(path), items):
                    read_only.add(path)
                read_only.update(target)
                # A whole project may be renamed, but not the `.git` or `.vscode` within it.
                above = self._folders_above(path)
                pinned.update(above if item.kind == "own" else above[::-1][: len(_tail(item.name)) - 1])
                pinned.update(folder for place in target for folder in self._folders_above(place))
        return Mounts(masked=list(masked), read_only=list(read_only), pinned=list(pinned))

    def _folders_above(self, path: str) -> list[str]:
        """From the top down, without the root."""
        parents = map(str, reversed(PurePosixPath(path).parents))
        return [folder for folder in parents if within_any(folder, self._roots) and folder not in self._roots]


def own_file_changed(name: str) -> str:
    return f"The server's own file {name!r} changed while a command ran. The user should check it before a restart."


def _tail(name: str) -> list[str]:
    """The part of a name that makes it protected. A file whose project folder was renamed is no new file."""
    steps = fold(name).split("/")
    return steps[next((at for at, step in enumerate(steps) if step in CONFIG_FOLDERS), -1) :]
