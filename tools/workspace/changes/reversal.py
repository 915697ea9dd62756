"""Plans how to take steps back, by playing them in reverse on a model of the disk. It changes no file.

Where a file is not as a step left it, there is later work, which is either merged or a conflict.
"""

import os
import stat
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TypeVar

from tools.base.blocking import with_progress
from tools.base.errors import cause_of
from tools.base.protection import HELD, is_project_config
from tools.base.wording import is_within
from tools.workspace.changes import repositories
from tools.workspace.changes.disk import Disk
from tools.workspace.changes.groups import files_with, group_of
from tools.workspace.changes.history.format1 import UNKNOWN
from tools.workspace.changes.history.versions import BY_COMMAND, Step, Version, has_other_names, same, same_content
from tools.workspace.changes.plans import IN_USE, Plan, Rules

NEW_FOLDER = Version(stat.S_IFDIR | 0o777)

T = TypeVar("T")


def plan_reversal(disk: Disk, steps: Sequence[Step], rules: Rules | None = None) -> Plan:
    """The plan leaves out each file that has a conflict, and the files that only make sense together with it."""
    earlier = Plan()
    while True:
        plan = _Model(disk, rules or Rules()).reverse(steps)
        earlier.conflicts |= plan.conflicts
        earlier.overlaps |= plan.overlaps
        blocked = set(map(group_of, plan.blocked))
        # A database is of no use with another version's log. A repository that lacks one file can be mended.
        lost = {group_of(path) for path in plan.lost if not repositories.git_folder_of(path)}
        lost &= {group_of(step.path) for step in plan.steps if step.path not in plan.lost}
        free = []
        for step in steps if blocked or lost else ():
            if group_of(step.path) in blocked or (step.source and group_of(step.source) in blocked):
                earlier.blocked.add(step.path)
            elif group_of(step.path) in lost:
                earlier.lost.add(step.path)
            else:
                free.append(step)
        if not (blocked or lost) or len(free) == len(steps):
            plan.conflicts, plan.overlaps = earlier.conflicts, earlier.overlaps
            plan.blocked |= earlier.blocked
            plan.lost |= earlier.lost
            return plan
        steps = free


class _Model:
    def __init__(self, disk: Disk, rules: Rules) -> None:
        self._disk = disk
        self._rules = rules
        self._plan = Plan()
        # What the planned steps leave at each path that they touch.
        self._planned: dict[str, Version | None] = {}
        # The planned moves: of folders in order, and of files from each new path to where the file is now.
        self._moved_folders: list[tuple[str, str]] = []
        self._moved_files: dict[str, str | None] = {}
        # What each path is to become before the next move.
        self._wanted: dict[str, Version | None] = {}
        self._by_command: set[str] = set()
        self._asked: set[str] = set()

    def reverse(self, steps: Sequence[Step]) -> Plan:
        self._asked = {step.path for step in steps}
        for step in with_progress(steps[::-1], "Comparing files"):
            try:
                if step.source:
                    self._move_back(step, step.source)
                else:
                    self._take_back(step)
            except OSError as error:
                self._conflict(step.path, f"cannot be used: {cause_of(error)}")
        self._settle()
        return self._plan

    def _on_disk(self, path: str) -> str | None:
        """Where the thing that will be at `path` is now."""
        if path in self._moved_files:
            return self._moved_files[path]
        for old, new in reversed(self._moved_folders):
            if is_within(path, new):
                path = old + path[len(new) :]
            elif is_within(path, old):
                return None
        return path

    def _now(self, path: str, step: Step | None = None) -> Version | None:
        if path in self._planned:
            return self._planned[path]
        real = self._on_disk(path)
        return self._disk.version(real, step) if real else None

    def _then(self, path: str, step: Step | None = None) -> Version | None:
        return self._wanted[path] if path in self._wanted else self._now(path, step)

    def _take_back(self, step: Step) -> None:
        path, before, after, _ = step
        found = self._then(path, step)
        if after and after.flags & BY_COMMAND:
            self._by_command.add(path)
        if before and after and same_content(before, after) and has_other_names(before, after):
            self._plan.lost.add(path)
        elif self._disk.matches(path, found, after):
            self._want(step, found, before)
        elif self._disk.matches(path, found, before):
            self._plan.already += 1
        elif any(version and version.is_opaque for version in (before, after)):
            self._plan.lost.add(path)
        elif not repositories.is_object(path):
            merged = self._rules.merge(self._on_disk(path) or path, step, found) if found else ""
            if isinstance(merged, Version):
                self._plan.merged.add(path)
                self._want(step, found, merged)
            elif self._may_overwrite(path, "exists again" if after is None else "has changed since", merged):
                self._wanted[path] = before

    def _want(self, step: Step, found: Version | None, content: Version | None) -> None:
        """Permissions are taken back apart from the content."""
        path, before, after, _ = step
        if not (found and content and before and after) or stat.S_IFMT(before.mode) != stat.S_IFMT(after.mode):
            self._wanted[path] = content
        elif before.mode == after.mode:
            self._wanted[path] = content._replace(mode=found.mode)
        elif found.mode in (before.mode, after.mode):
            self._plan.already += found.mode == before.mode
            self._wanted[path] = content._replace(mode=before.mode)
        elif self._may_overwrite(path, "has had its permissions changed since"):
            self._wanted[path] = before

    def _may_overwrite(self, path: str, reason: str, lines: str = "") -> bool:
        if self._rules.overwrite:
            self._plan.overwritten.add(path)
            self._plan.merged.discard(path)
        elif path not in self._plan.conflicts:
            self._plan.overlaps[path] = lines
            self._conflict(path, reason)
        return self._rules.overwrite

    def _conflict(self, path: str, reason: str) -> None:
        self._plan.conflicts.setdefault(path, reason)
        self._plan.blocked.add(path)

    def _move_back(self, step: Step, source: str) -> None:
        self._settle()
        moved, origin = self._now(step.path, step), self._now(source)
        # A file can take its later edits along, but only one that merged is known to be the file that was moved.
        is_same = step.after == UNKNOWN or same_content(moved, step.after) or step.path in self._plan.merged
        if not moved and origin:
            self._plan.already += 1
        elif not moved:
            self._conflict(step.path, "has changed since")
        elif origin:
            self._conflict(source, "exists again")
        elif not (is_same or self._rules.overwrite):
            self._may_overwrite(step.path, "has changed since")
        elif self._make_room(source):
            self._settle()
            self._move(step.path, source, moved)

    def _move(self, old: str, new: str, moved: Version) -> None:
        self._plan.steps.append(Step(new, None, moved, old))
        if moved.is_folder:
            self._planned, self._moved_files = (_moved(self._planned, old, new), _moved(self._moved_files, old, new))
            self._moved_folders.append((old, new))
        else:
            self._moved_files[new] = self._on_disk(old)
        self._planned[old], self._planned[new] = None, moved

    def _settle(self) -> None:
        """Turn what is wanted into steps."""
        wanted = self._wanted
        for path in list(wanted):
            if same(self._now(path), wanted[path]):
                del wanted[path]
        for path in [path for path in wanted if not self._is_allowed(path)]:
            del wanted[path]
        renames = dict(self._renames())
        sources = set(renames.values())
        written = [path for path in wanted if path not in renames and path not in sources]
        for path in with_progress(written, "Checking saved copies"):
            if not self._is_possible(path):
                del wanted[path]
        for path in sorted(path for path, version in wanted.items() if version):
            if path in wanted and not self._make_room(path):
                del wanted[path]
        self._keep_folders_in_use()
        self._add_steps(renames)
        self._planned |= wanted
        self._wanted = {}

    def _is_allowed(self, path: str) -> bool:
        now, wanted = self._now(path), self._wanted[path]
        if wanted is None and repositories.is_object(path):
            # A later commit may need the object, and an unused one does no harm.
            return self._is_removed(repositories.git_folder_of(path) or "")
        if not now and is_project_config(self._disk.tree.shown(path)) and self._is_in_new_project(path):
            return True
        # The sandbox's guard sets a planted file aside under this name.
        is_planted = bool(
            wanted and self._rules.is_config(path, wanted) and (wanted.flags & BY_COMMAND or self._now(path + HELD))
        )
        # What changed during a command may as well have been saved by the user's client.
        may_be_users = bool(now and path in self._by_command and self._rules.is_config(path, now))
        if is_planted or (may_be_users and not any(map(self._is_removed, self._holders_of_config(path)))):
            if self._rules.is_harmless(path, now, wanted):
                return True
            self._plan.configs.add(path)
            return False
        return True

    def _holders_of_config(self, path: str) -> Iterator[str]:
        """The repository or the project that a config belongs to, as against a folder such as `.vscode`."""
        for folder in self._folders_above(path):
            if _is_git(folder) or "/." not in f"/{self._disk.tree.shown(folder)}":
                yield folder

    def _is_in_new_project(self, path: str) -> bool:
        """Commands too may bring a whole project, with the editor settings that it ships."""
        return any(self._wanted.get(folder) and not self._now(folder) for folder in self._holders_of_config(path))

    def _is_removed(self, path: str) -> bool:
        return path in self._wanted and self._wanted[path] is None

    def _renames(self) -> Iterator[tuple[str, str]]:
        """The files to move back instead of writing them anew, which also works where the history has no copy."""
        leaving = {}
        for path, wanted in self._wanted.items():
            now = self._now(path)
            if wanted is None and now and not now.is_entered and path not in self._disk.respelled:
                leaving[now.inode] = path
        for path, wanted in self._wanted.items() if leaving else ():
            source = leaving.get(wanted.inode) if wanted and wanted.inode and not wanted.is_entered else None
            if source and not self._now(path) and same_content(self._now(source), wanted) and self._is_free(path):
                yield path, leaving.pop(wanted.inode if wanted else 0)

    def _is_free(self, path: str) -> bool:
        """Whether there are only folders, or nothing yet, on the way to `path`, now and afterwards."""
        return path not in self._disk.respelled and all(
            version is None or version.is_folder
            for folder in self._folders_above(path)
            for version in (self._now(folder), self._then(folder))
        )

    def _is_possible(self, path: str) -> bool:
        """What goes must be saved first, so that the undo can be undone."""
        now, wanted, plan = self._now(path), self._wanted[path], self._plan
        if now and same_content(now, wanted):
            return True
        real = self._on_disk(path) or path
        if now and (now := self._disk.save(real, now)) is None:
            plan.lost.add(path)
            return False
        self._planned[path] = now
        if wanted and not self._disk.has_content(wanted):
            plan.lost.add(path)
            return False
        if now and now.is_file:
            if wanted and wanted.is_file and self._disk.can_change_end(real, now, wanted):
                plan.in_place.add((path, now.digest, wanted.digest))
            elif self._disk.holders.has_writer(real):
                self._conflict(path, IN_USE)
                return False
        if (newer := self._newer_companion(path)) is not None:
            self._conflict(newer, "has changed since")
            return False
        return True

    def _newer_companion(self, path: str) -> str | None:
        """A database and its log must be of one moment, so neither goes back once the other has gone on."""
        for other in files_with(path):
            found = None if other in self._asked or other in self._planned else self._now(other)
            if found and found.is_file and found.size and found.mtime > self._rules.recorded_at * 1e9:
                return other
        return None

    def _folders_above(self, path: str) -> Iterator[str]:
        """Nearest first, without the root."""
        while (path := os.path.dirname(path)) not in self._disk.tree.roots and os.path.dirname(path) != path:
            yield path

    def _make_room(self, path: str) -> bool:
        """Add the missing folders above `path` to what is wanted. False if a file is in the way of one."""
        missing = []
        for folder in self._folders_above(path):
            if (then := self._then(folder)) is None:
                missing.append(folder)
            elif then.is_folder:
                break
            else:
                self._plan.conflicts[folder] = "is no longer a folder"
                self._plan.blocked.add(path)
                return False
        for folder in missing:
            now = self._now(folder)
            self._wanted[folder] = now if now and now.is_folder else NEW_FOLDER
        return True

    def _keep_folders_in_use(self) -> None:
        wanted, children = self._wanted, defaultdict(set)
        going = [path for path, version in wanted.items() if _loses_folder(self._now(path), version)]
        for path in (*self._planned, *wanted) if going else ():
            children[os.path.dirname(path)].add(path)
        for folder in sorted(going, reverse=True):
            real = self._on_disk(folder)
            try:
                names = self._disk.tree.names(real) if real and self._disk.version(real) else []
            except (FileNotFoundError, NotADirectoryError):
                names = []
            inside = children[folder].union(os.path.join(folder, name) for name in names)
            if (kept := next(filter(self._then, sorted(inside)), None)) is None:
                continue
            # Half a repository is of no use, and a file cannot take the place of a folder that stays.
            if wanted.pop(folder) or self._is_removed(repositories.git_folder_of(kept) or "") or _is_git(folder):
                self._plan.conflicts.setdefault(kept, "was added since")
                self._plan.blocked.add(folder)
            else:
                self._plan.in_use.add(folder)

    def _add_steps(self, renames: dict[str, str]) -> None:
        """In an order that works: permissions, removals, new folders, renames, files, and permissions again."""
        sources = set(renames.values())
        holding = {folder for source in sources for folder in self._folders_above(source)}
        opening, removals, folders, moves, emptied, files, closing = phases = [list[Step]() for _ in range(7)]
        for path, wanted in sorted(self._wanted.items()):
            now = self._now(path)
            if path in sources or same(now, wanted):
                continue
            if path in renames and wanted and (moved := self._now(renames[path])):
                now = moved._replace(flags=wanted.flags)
                moves.append(Step(path, None, now, renames[path]))
                self._moved_files[path] = self._on_disk(renames[path])
            if now and now.is_entered and (opened := _writable(now)) != now:
                opening.append(Step(path, now, opened))
                now = opened
            if now and not (wanted and (same_content(now, wanted) or (now.is_file and wanted.is_file))):
                (emptied if path in holding else removals).append(Step(path, now, None))
                now = None
            if wanted and wanted.is_entered and not now:
                now = _writable(wanted)
                folders.append(Step(path, None, now))
            if wanted and not same_content(now, wanted):
                files.append(Step(path, now, wanted))
            elif now and wanted and now.mode != wanted.mode:
                closing.append(Step(path, now, now._replace(mode=wanted.mode)))
        for deepest_first in (removals, emptied, closing):
            deepest_first.reverse()
        self._plan.steps += [step for phase in phases for step in phase]


def _moved(by_path: dict[str, T], old: str, new: str) -> dict[str, T]:
    return {
        new + path[len(old) :] if is_within(path, old) else path: value
        for path, value in by_path.items()
        if not is_within(path, new)
    }


def _loses_folder(now: Version | None, wanted: Version | None) -> bool:
    return bool(now and now.is_entered and not (wanted and wanted.is_folder))


def _is_git(folder: str) -> bool:
    return os.path.basename(folder) == ".git"


def _writable(folder: Version) -> Version:
    return folder._replace(mode=folder.mode | stat.S_IRWXU)
