"""A walk from one open folder to the next, so that no link, however it is swapped, can lead it out."""

import contextlib
import os
import stat
import sys
import time
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from tools.base.blocking import check_cancelled, leave_event_loop
from tools.base.globs import Globs
from tools.base.wording import is_temporary
from tools.workspace.paths.folder import Folder
from tools.workspace.paths.resolution import MAX_STEPS, Location
from tools.workspace.walking.denials import Denials
from tools.workspace.walking.ignores import GITIGNORE, GITIGNORE_BYTES, Ignores, inherited_by
from tools.workspace.walking.omissions import Omissions, Reason
from tools.workspace.walking.pattern import parse_pattern
from tools.workspace.workspace import Workspace

DEADLINE_SECONDS: float = 20
HAS_CLOUD_FILES = sys.platform != "linux"

_SMALL_FOLDER_NAMES = 500
_DATALESS = 0x40000000
_OFFLINE_OR_RECALLED = 0x1000 | 0x40000 | 0x400000


@dataclass(slots=True)
class Place:
    """An open folder, and the rules that hold in it."""

    folder: Folder
    absolute: str
    parent: "Place | None"
    ignores: Ignores
    wanted: Globs | None = None
    # The names from where the walk started.
    steps: tuple[str, ...] = ()
    # Put before one of this folder's names, it gives a path that the tools accept.
    prefix: str = ""
    denied_inodes: set[int] | None = None


class Visit(NamedTuple):
    """Names in one folder, unsorted. The folder is open until the next visit."""

    place: Place
    files: list[str]
    folders: list[str]
    # Links, pipes, sockets and devices.
    others: list[str]


def alphabetical(name: str) -> tuple[str, str]:
    return name.casefold(), name


def is_cloud_only(info: os.stat_result) -> bool:
    flags, attributes = getattr(info, "st_flags", 0), getattr(info, "st_file_attributes", 0)
    return bool(flags & _DATALESS or attributes & _OFFLINE_OR_RECALLED)


class TreeWalk:
    """Visits a folder, then each of its folders in alphabetical order. A file is visited as a folder of one name."""

    def __init__(
        self, workspace: Workspace, location: Location, *, recursive: bool, hidden: bool, pattern: str | None = None
    ) -> None:
        if recursive:
            leave_event_loop()
        self.seconds = DEADLINE_SECONDS
        self.deadline = time.monotonic() + self.seconds
        self.timed_out = False
        self.omissions = Omissions()
        self.workspace, self.location = workspace, location
        self.glob, self.includes_hidden = pattern, hidden
        self._recursive = recursive and location.is_folder
        self.is_local = workspace.disks.are_local() and location.root in map(str, workspace.roots)
        self._denials = Denials(workspace, location.root)
        names = (location.shown, location.absolute.replace(os.sep, "/"))
        self._pattern = None if pattern is None else parse_pattern(pattern, names)
        self.start = self._open_start()

    @property
    def stop_notice(self) -> str:
        return (
            f"Stopped at the limit of {self.seconds:g} s, so there may be more. Narrow path." if self.timed_out else ""
        )

    def visits(self) -> Generator[Visit, None, None]:
        """A caller that stops early must close the generator, which holds folders open."""
        if not self.location.is_folder:
            names = _wanted(self.start, [self.location.name])
            is_file = self.location.info is not None and stat.S_ISREG(self.location.info.st_mode)
            yield Visit(self.start, names if is_file else [], [], [] if is_file else names)
            return
        stack: list[tuple[Place, list[str]]] = [(self.start, [])]
        try:
            yield from self._read(*stack[0])
            while stack and not self.timed_out:
                parent, waiting = stack[-1]
                if not waiting:
                    stack.pop()
                    if stack:
                        parent.folder.close()
                    continue
                name = waiting.pop()
                try:
                    if place := self._enter(parent, name):
                        stack.append((place, []))
                        yield from self._read(*stack[-1])
                except OSError:
                    self.omissions.add(Reason.UNREADABLE, parent.prefix, [name], are_folders=True)
        finally:
            for place, _ in stack[1:]:
                place.folder.close()

    def open(self, place: Place, name: str) -> tuple[int, int] | Reason:
        """The descriptor and size of a regular file that was visited, or why it is not to be read."""
        if HAS_CLOUD_FILES and (seen := place.folder.lstat(name)) and is_cloud_only(seen):
            return Reason.CLOUD
        descriptor = place.folder.open(name)
        try:
            info = os.fstat(descriptor)
            if not stat.S_ISREG(info.st_mode):
                reason = Reason.NOT_FILE
            elif info.st_nlink > 1 and (
                self._is_denied_twin(place, info.st_ino) or self._denials.is_twin_anywhere(place.absolute, info)
            ):
                reason = Reason.DENIED
            else:
                return descriptor, info.st_size
        except BaseException:
            os.close(descriptor)
            raise
        os.close(descriptor)
        return reason

    def place_at(self, location: Location, prefix: str) -> Place:
        """A folder that was visited before, open again for `open`."""
        place = TreeWalk(self.workspace, location, recursive=False, hidden=False).start
        place.prefix = prefix
        return place

    def _open_start(self) -> Place:
        location = self.location
        if location.is_folder and location.steps:
            # The location will close this folder. From here on it cannot be used to open its own name.
            location.folders.append(location.folder.child(location.name))
        inherits = self._recursive and any(location.root == str(root) for root in self.workspace.roots)
        place = Place(location.folders[0], location.root, None, inherited_by(location.root) if inherits else Ignores())
        for name, folder in zip(location.steps, location.folders[1:], strict=False):
            if self._recursive:
                self._add_rules(place)
            place = Place(folder, os.path.join(place.absolute, name), place, place.ignores.into(name))
        if self._recursive:
            self._add_rules(place)
            place.ignores = place.ignores.unless_total() if location.steps else place.ignores
        shown = self.workspace.shown(place.absolute)
        place.prefix = "" if shown == "." else f"{shown}/"
        place.wanted = self._pattern.globs if self._pattern else None
        return place

    def _enter(self, parent: Place, name: str) -> Place | None:
        if len(self.location.steps) + len(parent.steps) + 1 >= MAX_STEPS:
            self.omissions.add(Reason.UNREADABLE, parent.prefix, [name], are_folders=True)
            return None
        wanted = None if parent.wanted is None else parent.wanted.below(name)
        ignores, absolute = parent.ignores.below(name), f"{parent.absolute.rstrip(os.sep)}{os.sep}{name}"
        folder = parent.folder.child(name)
        return Place(folder, absolute, parent, ignores, wanted, (*parent.steps, name), f"{parent.prefix}{name}/")

    def _read(self, place: Place, waiting: list[str]) -> Iterator[Visit]:
        """Visit `place`, and fill `waiting` with the folders to enter, last first."""
        has_rules = place is self.start
        for files, folders, others, is_last in self.workspace.folder_names.read(
            place.folder, trust_times=self.is_local
        ):
            if self._is_late():
                break
            if not self._recursive and len(files) + len(folders) + len(others) > _SMALL_FOLDER_NAMES:
                leave_event_loop()
            if not has_rules and (not is_last or GITIGNORE in files or ".git" in folders or ".git" in files):
                self._add_rules(place)
            has_rules = True
            if folders:
                folders = self._filter_names(place, _promising(place, folders), True)
                if self._recursive:
                    waiting += [name for name in folders if place.wanted is None or place.wanted.below(name)]
                folders = _wanted(place, folders)
            if files := _wanted(place, files):
                files = self._filter_names(place, files, False)
            if others:
                others = self._filter_names(place, _wanted(place, others), False)
            if files or folders or others:
                yield Visit(place, files, folders, others)
        if waiting:
            waiting.sort(key=alphabetical, reverse=True)

    def _is_late(self) -> bool:
        if self._recursive:
            check_cancelled()
        self.timed_out = time.monotonic() > self.deadline
        return self.timed_out

    def _filter_names(self, place: Place, names: list[str], are_folders: bool) -> list[str]:
        dotted = [name for name in names if name[0] == "."]
        if dotted and (
            never := {name for name in dotted if is_temporary(name) or (self._recursive and name == ".git")}
        ):
            names = [name for name in names if name not in never]
            dotted = [name for name in dotted if name not in never]
        if denied := self._denials.among(place.absolute, names, are_folders):
            names = self._without(denied, Reason.DENIED, place, names, are_folders)
        if place.ignores.files and (ignored := place.ignores.ignored(names, are_folders)):
            names = self._without(ignored, Reason.IGNORED, place, names, are_folders)
        if dotted and not self.includes_hidden:
            asked_for = filter(self._pattern.hidden_names.fullmatch, dotted) if self._pattern else ()
            if hidden := set(dotted).difference(asked_for).intersection(names):
                names = self._without(hidden, Reason.HIDDEN, place, names, are_folders)
        return names

    def _without(self, left: set[str], reason: Reason, place: Place, names: list[str], are_folders: bool) -> list[str]:
        self.omissions.add(reason, place.prefix, left, are_folders)
        return [name for name in names if name not in left]

    def _add_rules(self, place: Place) -> None:
        with contextlib.suppress(OSError):
            if place.ignores.files and place.folder.lstat(".git"):
                place.ignores = Ignores()  # A repository inside another has its own rules alone.
            info = place.folder.lstat(GITIGNORE)
            if not info or not stat.S_ISREG(info.st_mode) or self._denials.among(place.absolute, [GITIGNORE], False):
                return
            if not isinstance(opened := self.open(place, GITIGNORE), Reason):
                with open(opened[0], "rb") as file:
                    place.ignores = place.ignores.with_file(file.read(min(opened[1], GITIGNORE_BYTES)))

    def _is_denied_twin(self, place: Place | None, inode: int) -> bool:
        while place:
            if place.denied_inodes is None:
                place.denied_inodes = self._denials.inodes_in(place.folder, place.absolute)
            if inode in place.denied_inodes:
                return True
            place = place.parent
        return False


def _wanted(place: Place, names: list[str]) -> list[str]:
    return names if place.wanted is None else list(filter(place.wanted.concerns, names))


def _promising(place: Place, folders: list[str]) -> list[str]:
    """The folders that the pattern matches, or could match something in."""
    wanted = place.wanted
    return folders if wanted is None else [name for name in folders if wanted.below(name) or wanted.concerns(name)]
