"""What one agent's commands have written lately, as its sandbox tells. Linux's sandboxes do; no other does.

The sandbox names each path that a command opens for writing, makes, renames or removes. Any other change is somebody
else's. If inotify saw a file saved more often than commands opened it, then somebody else saved that file too.
"""

import os
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from tools.workspace.changes import holders, repositories
from tools.workspace.changes.history.versions import SAVED_BY_OTHER, UNSURE, Step, Version, same_content

# The kind, the time in nanoseconds, the path and a detail. See `tools.shell.runner.trail`.
Record = tuple[str, int, str, str]

# How long after its record a system call may still be taking effect.
_CALL_NANOSECONDS = 100_000_000
# FAT keeps file times to two seconds, so a copy's time is compared no more finely.
_COARSEST_NANOSECONDS = 2_000_000_000


@dataclass(slots=True)
class _Touch:
    path: str
    time: int = 0
    # How many saves that inotify reports are explained by it.
    saves: int = 0
    # The paths that were renamed to this one.
    sources: tuple[str, ...] = ()
    # What lies below it has moved too.
    is_moved: bool = False
    # It was opened before the last update of the baseline.
    is_old: bool = False


class Trail:
    """Use it only with the database held. `read` gives the new records, or None if it cannot give them all."""

    def __init__(self, read: Callable[[], list[Record] | None]) -> None:
        self._read = read
        self.is_complete = True
        # By the path in lower case, since the disk may ignore case.
        self._touches: dict[str, _Touch] = {}
        self._has_moves = False
        self._expected: Counter[str] = Counter()
        # The inode, size and time of each removed file, under two keys by which a copy of it is known.
        self._removed: dict[tuple[int, int | str], list[tuple[int, int, int]]] = defaultdict(list)
        # During an update of the baseline: the saves that it covers, and the records that it may not cover.
        self._saves: Mapping[str, int] = {}
        self._carried: list[Record] | None = None

    def catch_up(self) -> None:
        """Call it after looking at the disk, so that every change seen there has its record."""
        records = self._read()
        self.is_complete &= records is not None
        self._add(records or ())
        if self._carried is not None:
            self._carried += records or ()

    def expect_saves(self, paths: Iterable[str]) -> None:
        """For the file tools' own writes."""
        self._expected.update(paths)

    def begin_update(self, has_processes: bool, is_covered: Callable[[str], bool]) -> None:
        """Call it before the feed is read. Processes that live on may write to what they hold open, unrecorded."""
        self.catch_up()
        self._carried, lately = [], time.time_ns() - _CALL_NANOSECONDS
        for touch in self._touches.values() if has_processes else ():
            if touch.time > lately or (touch.saves and is_covered(touch.path) and holders.may_have_writer(touch.path)):
                self._carried.append(("still moving" if touch.is_moved else "still open", touch.time, touch.path, ""))

    def note_saves(self, saves: Mapping[str, int]) -> None:
        self._saves = saves

    def end_update(self) -> None:
        carried, self._carried, self._saves = self._carried or [], None, {}
        self._touches, self._has_moves, self.is_complete = {}, False, True
        self._removed.clear()
        self._expected.clear()
        self._add(carried)

    def _add(self, records: Iterable[Record]) -> None:
        for kind, at, path, detail in records:
            touch = self._touch(path, at)
            touch.is_old = kind.startswith("still")
            touch.saves += kind not in ("made", "removed")
            if kind == "moved":
                touch.sources += (detail,)
                self._has_moves = touch.is_moved = self._touch(detail, at).is_moved = True
            elif kind == "still moving" and at > time.time_ns() - 10 * _CALL_NANOSECONDS:
                self._has_moves = touch.is_moved = True
            elif kind == "removed" and detail:
                inode, size, mtime = map(int, detail.split())
                for key in _keys_of_copy(path, size, mtime):
                    self._removed[key].append((inode, size, mtime))

    def _touch(self, path: str, at: int) -> _Touch:
        touch = self._touches.get(key := path.lower()) or self._touches.setdefault(key, _Touch(path))
        touch.time = at
        return touch

    def doubts(self, step: Step, changed_at: int, is_linked: bool) -> int | None:
        """None if the commands did not make this step. Otherwise the flags for its `after`."""
        path, before, after, _ = step
        if not self.is_complete:
            return UNSURE
        # The sandbox does not report a change of mode. A folder that is left out stands for all that is in it.
        version = after or before
        if same_content(before, after) or (version and version.is_folder and version.is_opaque):
            return 0
        touch = self._touches.get(path.lower())
        if not (latest := max(touch.time if touch else 0, self._moved_at(path))):
            # A write through one hard link changes the others.
            return UNSURE if is_linked else None
        saves = self._saves.get(path, 0) - self._expected[path]
        # Editors run `git status`, which saves the index.
        if touch and saves > self._explained(touch) and not repositories.is_index(path):
            return SAVED_BY_OTHER
        is_counted = touch is not None and saves > 0 and not touch.is_old
        return 0 if is_counted or changed_at <= latest + _CALL_NANOSECONDS else UNSURE

    def _explained(self, touch: _Touch) -> int:
        """A file that is renamed while it is open is saved once more, under its new name."""
        saves = touch.saves
        for source in set(touch.sources):
            saves += max(self._touches[source.lower()].saves - self._saves.get(source, 0), 0)
        return saves

    def _moved_at(self, path: str) -> int:
        """When a folder above `path` was last renamed."""
        latest, folder = 0, path.lower() if self._has_moves else ""
        while folder := folder.rpartition(os.sep)[0]:
            if (touch := self._touches.get(folder)) and touch.is_moved:
                latest = max(latest, touch.time)
        return latest

    def originals(self, path: str, version: Version) -> list[tuple[int, int, int]]:
        """The identities of the removed files of which this one may be a copy."""
        keys = _keys_of_copy(path, version.size, version.mtime) if self._removed else ()
        return [identity for key in keys for identity in self._removed.get(key, ())]


def _keys_of_copy(path: str, size: int, mtime: int) -> tuple[tuple[int, int | str], ...]:
    """`mv` keeps a file's time, and `cp` followed by `rm` mostly keeps its name."""
    return (size, mtime // _COARSEST_NANOSECONDS), (size, os.path.basename(path))
