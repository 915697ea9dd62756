"""A walk from one open folder to the next, so that no link, however it is swapped, can lead it out."""

import contextlib
import errno
import os
import stat
import sys
import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tools.base.blocking import check_cancelled, leave_event_loop
from tools.base.globs import Globs
from tools.workspace.paths.folder import Folder
from tools.workspace.paths.folder_names import read_names, split_names
from tools.workspace.paths.resolution import MAX_STEPS, Location
from tools.workspace.tree.known_folders import KnownFolders
from tools.workspace.tree.scan import is_recent, stamp_of
from tools.workspace.tree.tree import is_placeholder
from tools.workspace.walking.denials import DeniedNames
from tools.workspace.walking.entries import FILES, FOLDERS, OTHERS, Entries, alphabetical, sort_out
from tools.workspace.walking.ignores import GITIGNORE, GITIGNORE_BYTES, Ignores, inherited_by
from tools.workspace.walking.omissions import Omissions, Reason
from tools.workspace.walking.pattern import parse_pattern
from tools.workspace.workspace import Workspace

DEADLINE_SECONDS: float = 20
HAS_CLOUD_FILES = sys.platform != "linux"

_SMALL_FOLDER_NAMES = 500


class Visit(NamedTuple):
    """Names in one folder, unsorted."""

    # The folder's real path.
    absolute: str
    files: list[str]
    folders: list[str]
    # Links, pipes, sockets and devices.
    others: list[str]
    # Whether `files` lacks none of the folder's files but hidden ones.
    is_whole: bool = False


class TreeWalk:
    """Visits a folder, then each of its folders in alphabetical order. A file is visited as a folder of one name.

    It takes `location` over, and keeps the folders that it opens there, so they close with it.
    """

    def __init__(
        self, workspace: Workspace, location: Location, *, recursive: bool, hidden: bool, pattern: str | None = None
    ) -> None:
        if recursive:
            leave_event_loop()
        self.began, self.seconds = time.time(), DEADLINE_SECONDS
        self.deadline = time.monotonic() + self.seconds
        self.timed_out = False
        self.omissions = Omissions()
        # The real paths of what it left out as denied.
        self.denied: list[str] = []
        self.workspace, self.location = workspace, location
        self._includes_hidden = hidden
        self._recursive = recursive and location.is_folder
        self._is_in_root = location.root in map(str, workspace.roots)
        self.is_local = workspace.disks.are_local() and self._is_in_root
        self._denials = DeniedNames(workspace, location.absolute, self._is_in_root)
        names = (location.shown, location.absolute.replace(os.sep, "/"))
        self._pattern = None if pattern is None else parse_pattern(pattern, names)
        self._pattern_text = (pattern or "").lower()
        if location.is_folder and location.steps:
            location.folders.append(location.folder.child(location.name))
        self._start_steps = location.steps[: len(location.folders) - 1]
        # The real path of the folder that the walk starts in.
        self.start = os.path.join(location.root, *self._start_steps)
        self._below_start = len(os.path.join(self.start, ""))
        shown = workspace.shown(self.start)
        self._start_prefix = "" if shown == "." else f"{shown}/"
        # The folder that is open now, and the names from the start to it.
        self._opened, self._opened_steps = self.start, list[str]()
        self._known_folders: KnownFolders[Entries] | None = None

    @property
    def stop_notice(self) -> str:
        return (
            f"Stopped at the limit of {self.seconds:g} s, so there may be more. Narrow path." if self.timed_out else ""
        )

    def asks_for(self, name: str) -> bool:
        """Whether the caller named this file, or its extension."""
        return not self.location.is_folder or name.rpartition(".")[2].lower() in self._pattern_text

    def steps(self, folder: str) -> list[str]:
        """The names from the start to a visited folder."""
        return [] if folder == self.start else folder[self._below_start :].split(os.sep)

    def prefix(self, folder: str) -> str:
        """Put before a name in a visited folder, it gives a path that the tools accept."""
        if folder == self.start:
            return self._start_prefix
        return f"{self._start_prefix}{folder[self._below_start :].replace(os.sep, '/')}/"

    def folder(self, absolute: str) -> Folder:
        """A visited folder, which stays open until another is asked for."""
        opened, steps = self.location.folders, self._opened_steps
        if absolute != self._opened:
            self._opened, wanted = "", self.steps(absolute)
            while steps != wanted[: len(steps)]:
                steps.pop()
                opened.pop().close()
            for name in wanted[len(steps) :]:
                opened.append(opened[-1].child(name))
                steps.append(name)
            self._opened = absolute
        return opened[-1]

    def open(self, folder: str, name: str) -> tuple[int, os.stat_result] | Reason:
        """The descriptor and status of a regular file that was visited, or why it is not to be read."""
        return self._open(self.folder(folder), folder, name)

    def visits(self) -> Iterator[Visit]:
        wanted = self._pattern.globs if self._pattern else None
        if not self.location.is_folder:
            names = _wanted(wanted, [self.location.name])
            is_file = self.location.info is not None and stat.S_ISREG(self.location.info.st_mode)
            yield Visit(self.start, names if is_file else [], [], [] if is_file else names)
            return
        known, may_match = self._catch_up(), self._pattern.may_match if self._pattern else None
        is_same_below = wanted is not None and wanted.is_for_any_depth
        stack = [(self.start, self._rules_at_start(), wanted)]
        while stack and not self._is_late():
            folder, inherited, wanted = stack.pop()
            kept, entries = known.get(folder), None
            # A walk from above obeyed the folder's own `*`, which does not hold for a walk that starts here.
            if folder == self.start and self._start_steps and kept and kept.rules_stamp:
                kept = None
            if kept and not (kept.inherited == inherited and (not kept.rules_stamp or _has_same_rules(kept, folder))):
                kept = None
            try:
                for entries in (kept,) if kept else self._read(folder, inherited):
                    if entries.left_out or may_match is None or may_match("/".join(entries.shown)):
                        visit = self._visit(folder, entries, wanted)
                        if visit.files or visit.folders or visit.others:
                            yield visit
            except OSError:
                if folder == self.start:
                    raise
                parent, name = os.path.split(folder)
                self.omissions.add(Reason.UNREADABLE, self.prefix(parent), [name], are_folders=True)
                continue
            for name, path, rules in entries.subfolders if entries else ():
                if name[0] != "." or self._shows_hidden(name):
                    below = wanted if is_same_below or wanted is None else wanted.below(name)
                    if below is wanted or below:
                        stack.append((path, rules, below))

    def _catch_up(self) -> dict[str, Entries]:
        """What earlier walks have read, and still holds."""
        known_folders = self.workspace.known_folders.get(self.location.root)
        if not (known_folders and self._recursive and self.is_local and (root := self.location.folders[0].lstat("."))):
            return {}
        # inotify says nothing of a mount, nor of a move above the root.
        known_folders.catch_up((root.st_dev, root.st_ino, self.workspace.disks.version, self._denials.targets))
        self._known_folders = known_folders
        return known_folders.known

    def _rules_at_start(self) -> Ignores:
        if not self._recursive:
            return Ignores()
        path = self.location.root
        ignores = inherited_by(path) if self._is_in_root else Ignores()
        for name, folder in zip(self._start_steps, self.location.folders, strict=False):
            ignores = self._with_own_rules(ignores, folder, path).into(name)
            path = os.path.join(path, name)
        return ignores

    def _read(self, path: str, inherited: Ignores) -> Iterator[Entries]:
        """A large folder comes in several parts, of which the last has all the subfolders."""
        if len(self._start_steps) + len(self.steps(path)) >= MAX_STEPS and path != self.start:
            raise OSError(errno.ENAMETOOLONG, "")
        folder, known_folders = self.folder(path), self._known_folders
        ticket = known_folders.watch(path, folder) if known_folders else 0
        ignores, stamp, subfolders = None, None, []
        for names in read_names(folder):
            if self._is_late():
                return
            count = len(names.files) + len(names.folders) + len(names.others)
            if not self._recursive and count > _SMALL_FOLDER_NAMES:
                leave_event_loop()
            if ignores is None:
                ignores = inherited
                has_rules = GITIGNORE in names.files
                if self._recursive and (has_rules or not names.is_last or ".git" in (*names.folders, *names.files)):
                    # A write through a hard link elsewhere would raise no event in this folder.
                    stamp = stamp_of(os.path.join(path, GITIGNORE)) if has_rules and ticket else None
                    ignores = self._with_own_rules(inherited, folder, path)
                if path == self.start and self._start_steps and (lifted := ignores.unless_total()) != ignores:
                    ignores, ticket = lifted, 0
            shown, left_out, below = sort_out(names, path, self._denials, ignores, recursive=self._recursive)
            subfolders += below
            last_first = sorted(subfolders, key=alphabetical, reverse=True) if names.is_last and self._recursive else []
            lead = f"{path.rstrip(os.sep)}{os.sep}"
            to_enter = tuple([(name, lead + name, ignores.below(name)) for name in last_first])
            entries = Entries(shown, left_out, to_enter, inherited, stamp)
            if not names.is_last or (stamp and is_recent(stamp[1])):
                ticket = 0
            if known_folders and ticket:
                known_folders.keep(path, ticket, entries, count)
            yield entries

    def _visit(self, folder: str, entries: Entries, wanted: Globs | None) -> Visit:
        files, folders, others = entries.shown
        found = [files.split("/") if files else [], folders.split("/") if folders else [], split_names(others)]
        if wanted is not None:
            found = [names and _wanted(wanted, names) for names in found]
        is_whole = wanted is None
        for reason, kind, joined in entries.left_out:
            is_whole = is_whole and (kind != FILES or reason is Reason.HIDDEN)
            names = split_names(joined)
            # A folder is also missed if the pattern could match something in it.
            is_inside = wanted.below if wanted and kind == FOLDERS else None
            left = names if wanted is None else [n for n in names if wanted.concerns(n) or (is_inside and is_inside(n))]
            groups = {reason: left}
            if reason is Reason.DENIED:
                self.denied += [os.path.join(folder, name) for name in left]
                ordinary = [name for name in left if self._denials.is_ordinary_env_file(os.path.join(folder, name))]
                groups = {reason: [name for name in left if name not in ordinary], Reason.HIDDEN: ordinary}
            if asked_for := set(filter(self._shows_hidden, groups.get(Reason.HIDDEN, ()))):
                found[kind] += _wanted(wanted, asked_for)
                groups[Reason.HIDDEN] = [name for name in groups[Reason.HIDDEN] if name not in asked_for]
            for why, omitted in groups.items():
                if omitted:
                    self.omissions.add(why, self.prefix(folder), omitted, kind == FOLDERS)
        return Visit(folder, found[FILES], found[FOLDERS], found[OTHERS], is_whole)

    def _shows_hidden(self, name: str) -> bool:
        return self._includes_hidden or bool(self._pattern and self._pattern.hidden_names.fullmatch(name))

    def _is_late(self) -> bool:
        if self._recursive:
            check_cancelled()
        self.timed_out = time.monotonic() > self.deadline
        return self.timed_out

    def _with_own_rules(self, ignores: Ignores, folder: Folder, path: str) -> Ignores:
        with contextlib.suppress(OSError):
            if ignores.files and folder.lstat(".git"):
                ignores = Ignores()  # A repository inside another has its own rules alone.
            info = folder.lstat(GITIGNORE)
            if not info or not stat.S_ISREG(info.st_mode) or self._denials.among(path, [GITIGNORE], False):
                return ignores
            if not isinstance(opened := self._open(folder, path, GITIGNORE), Reason):
                with open(opened[0], "rb") as file:
                    return ignores.with_file(file.read(min(opened[1].st_size, GITIGNORE_BYTES)))
        return ignores

    def _open(self, folder: Folder, path: str, name: str) -> tuple[int, os.stat_result] | Reason:
        if HAS_CLOUD_FILES and (seen := folder.lstat(name)) and is_placeholder(seen):
            return Reason.CLOUD
        descriptor = folder.open(name)
        try:
            info = os.fstat(descriptor)
            if not stat.S_ISREG(info.st_mode):
                reason = Reason.NOT_FILE
            elif self._denials.is_denied_twin(info):
                reason = Reason.DENIED
            else:
                return descriptor, info
        except BaseException:
            os.close(descriptor)
            raise
        os.close(descriptor)
        return reason


def _wanted(wanted: Globs | None, names: Iterable[str]) -> list[str]:
    return list(names if wanted is None else filter(wanted.concerns, names))


def _has_same_rules(kept: Entries, folder: str) -> bool:
    return kept.rules_stamp == stamp_of(os.path.join(folder, GITIGNORE))
