"""Keeps a Linux sandbox's protection in step with the workspace: covers, holds or reports what has changed."""

import os
import sys
from collections.abc import Iterator
from pathlib import PurePosixPath

from tools.shell import planted
from tools.shell.index import HOLDERS, Index, Item
from tools.shell.runner.paths import within_any
from tools.shell.runner.wire import Covers
from tools.workspace.protection import Protection, fold

if sys.platform == "win32":
    raise ImportError("not for Windows")

_CHECK_IT = "Programs outside the sandbox obey it: the user should check it."


class Guard:
    def __init__(self, index: Index, protection: Protection, *, writable: bool) -> None:
        self._roots = list(index.roots)
        self._protection = protection
        self._writable = writable
        self.index = index
        # Harmless files that commands made. They stay writable, so that a new clone can be set up and removed,
        # and are judged again whenever they change.
        self._provisional: set[str] = set()
        self._main_repository = {f"{root}/.git/{name}" for root in self._roots for name in ("config", "hooks")}
        self._closed_at_start: set[str] | None = None

    def denied(self) -> list[str]:
        return sorted(item.name for item in self.index.items.values() if item.kind == "denied")

    def update(self, changed: set[str], *, commands_ran: bool, mounted: bool) -> list[str] | None:
        """Returns sentences on what commands may have done, or None if nothing has changed."""
        before = self.index.items
        if not self.index.refresh(changed):
            return None
        after = self.index.items
        if self._closed_at_start is None:
            self._closed_at_start = {path for path, item in after.items() if item.kind == "unreadable"}
        moved = {before[path].stamp: path for path in before.keys() - after.keys()}
        reports: list[str] = []
        for path, item in after.items():
            old = before.get(path)
            if old == item or not self._writable:
                continue
            if not commands_ran:
                self._provisional.discard(path)
            elif item.kind == "unreadable":
                reports.append(f"{item.name!r} was made unreadable, so it cannot be checked for planted hooks.")
            elif item.kind == "own":
                reports.extend([] if mounted else [own_file_changed(item.name)])
            elif item.kind == "denied":
                continue
            elif (source := moved.get(item.stamp)) and _tail(before[source].name) == _tail(item.name):
                del moved[item.stamp]
                if source in self._provisional:
                    self._provisional.add(path)
            elif old and path not in self._provisional:
                # Under a mount, only the user can have done it.
                if not mounted:
                    reports.append(f"{item.name!r} changed while a command ran. {_CHECK_IT}")
            elif not (mounted and self._is_covered(os.path.dirname(path), before)):
                reports.extend(self._judge_new(path, item))
        if commands_ran and not mounted:
            removed = (before[path] for path in moved.values() if path not in self._provisional)
            names = [item.name for item in removed if item.kind == "runs later" and not planted.is_inert(item)]
            reports.extend(f"{name!r} was removed while a command ran." for name in sorted(names))
        self._provisional &= after.keys()
        return reports

    def _is_covered(self, folder: str, items: dict[str, Item]) -> bool:
        return folder in items and folder not in self._provisional

    def _judge_new(self, path: str, item: Item) -> Iterator[str]:
        self._provisional.add(path)
        if not planted.is_harmless(path, item, self._roots):
            try:
                held = planted.hold(path, item)
            except OSError:
                yield f"{item.name!r} was written while a command ran, and could not be set aside. {_CHECK_IT}"
            else:
                yield (
                    f"{item.name!r} was written while a command ran. Programs outside the sandbox would obey it, "
                    f"so it was renamed to {held!r}. Only the user may rename it back."
                )

    def has_new_repository(self) -> bool:
        return not self._provisional.isdisjoint(self._main_repository)

    def adopt_repository(self) -> bool:
        """Give a workspace's own new repository full protection. Call it when no command runs."""
        is_new = self.has_new_repository()
        self._provisional -= self._main_repository
        return is_new

    def covers(self) -> Covers:
        masked, read_only, pinned = set(), set(), set()
        items = self.index.items
        # Only a rule with a folder in it can be escaped by renaming that folder.
        is_anchored = any(rule.glob.rpartition("/")[0] != "**" for rule in self._protection.rules)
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
        return Covers(masked=list(masked), read_only=list(read_only), pinned=list(pinned))

    def _folders_above(self, path: str) -> list[str]:
        """From the top down, without the root."""
        parents = map(str, reversed(PurePosixPath(path).parents))
        return [folder for folder in parents if within_any(folder, self._roots) and folder not in self._roots]


def own_file_changed(name: str) -> str:
    return f"The server's own file {name!r} changed while a command ran. The user should check it before a restart."


def _tail(name: str) -> list[str]:
    """The part of a name that makes it protected. A file whose project folder was renamed is no new file."""
    steps = fold(name).split("/")
    return steps[next((at for at, step in enumerate(steps) if step in HOLDERS), -1) :]
