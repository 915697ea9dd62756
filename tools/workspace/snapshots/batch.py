"""Stores the differences that a comparison found: in the baseline, and as steps of the commands that were running."""

import os
import sqlite3
import time
from collections.abc import Collection
from typing import NamedTuple

from tools.base.limits import KIB
from tools.workspace.changes.groups import group_of
from tools.workspace.changes.history.attribution import Attribution, read_runs
from tools.workspace.changes.history.baseline import Baseline, UnsavedFile
from tools.workspace.changes.history.contents import Staged
from tools.workspace.changes.history.history import History
from tools.workspace.changes.history.versions import GROWING, SAVED_AGAIN, Step, Version, same, same_content
from tools.workspace.snapshots.birth_time import existed_before
from tools.workspace.snapshots.capture import Captured
from tools.workspace.tree.tree import split
from tools.workspace.tree.walker import Walker

# Transactions are kept short, since file tools wait for them. So many bytes of content count as one more file.
_FULL_FILES, _BYTES_OF_A_FILE = 2000, 8 * KIB


class Difference(NamedTuple):
    path: str
    old: Version | None
    new: Captured | None


class Batch:
    """For the length of one update. `ending` is the key of the run that has just ended, if one has."""

    def __init__(self, history: History, folders: Walker, ending: str, saved: Collection[str]) -> None:
        """`saved` has the files that the feed saw being saved since the last update, and their folders."""
        self._saved = saved
        self._history = history
        self._folders = folders
        self._started_at = time.time_ns()
        self._ending = ending
        self._differences: list[Difference] = []
        # The folders that are seen for the first time, with their plain files. Nothing in them counts as new.
        self.first_seen: dict[str, list[UnsavedFile]] = {}
        self._staged: list[Staged] = []
        self._size = 0
        # Whether files were left for the copier, and whether any were put off because a file tool was changing them.
        self.has_unsaved = self.met_file_tool = False
        # The files that came, went or got another content. A log's copy is sound however much is added to it.
        self.rewritten: set[str] = set()
        self.has_differences = False
        # Roughly how much the history has grown.
        self.added_bytes = 0
        with history.database.reading() as sql:
            self.ends_command = any(run.key == ending and run.kind == "command" for run in read_runs(sql))
            self._tool_steps = _ToolSteps(sql)

    def add(self, difference: Difference) -> None:
        self._differences.append(difference)
        path, old, new = difference
        version = new.version if new else None
        if not same_content(old, version):
            self.has_differences = True
            is_log = version and version.flags & GROWING and group_of(path) == path
            if not is_log and any(one and one.is_file and not one.is_opaque for one in (old, version)):
                self.rewritten.add(path)
        staged = difference.new and difference.new.staged
        self._size += 1 + (len(staged.data or b"") // _BYTES_OF_A_FILE if staged else 0)

    def add_folder(self, folder: str, files: list[UnsavedFile]) -> None:
        self.first_seen[folder] = files
        self._size += len(files)

    def commit_if_full(self) -> None:
        if self._size >= _FULL_FILES:
            self.commit()

    def commit(self) -> None:
        if not self._differences and not self.first_seen:
            return
        with self._history.database.writing() as sql:
            baseline, attribution = Baseline(sql), Attribution(sql, self._started_at, self._ending)
            busy = self._tool_steps.paths(sql)
            for folder, files in self.first_seen.items():
                baseline.add_folder(folder)
                baseline.add_unsaved(folder, files)
                self.has_unsaved |= bool(files)
            for path in busy:
                if split(path)[0] in self.first_seen:
                    self._folders.mark_path(path)
            for difference in self._differences:
                folder = split(difference.path)[0]
                if busy and folder not in self.first_seen and _is_below_any(difference.path, busy):
                    self._folders.mark_path(difference.path)
                    self.met_file_tool = True
                elif baseline.folder_id(folder) is not None:
                    self._store(baseline, None if folder in self.first_seen else attribution, difference)
            self._history.contents.add(*self._staged)
            self._tool_steps = _ToolSteps(sql)
        self.discard()

    def discard(self) -> None:
        for difference in self._differences:
            if difference.new and difference.new.staged:
                difference.new.staged.discard()
        self._differences, self.first_seen, self._staged, self._size = [], {}, [], 0

    def _marked(self, step: Step) -> Step:
        before = step.before
        if not before or step.after or (step.path in self._saved) == bool(before.flags & SAVED_AGAIN):
            return step
        return step._replace(before=before._replace(flags=before.flags ^ SAVED_AGAIN))

    def _store(self, baseline: Baseline, attribution: Attribution | None, difference: Difference) -> None:
        path, old, new = difference
        version = new.version if new else None
        self.added_bytes += _BYTES_OF_A_FILE
        below = baseline.remove_below(path) if old and old.is_entered and not (version and version.is_entered) else []
        is_same_inode = bool(old and version and old.inode == version.inode)
        if attribution and attribution.runs and not same(old, version) and not (new and new.is_refresh):
            # A folder that is no longer entered still holds its files.
            for step in () if is_same_inode and version and version.is_folder else below:
                attribution.record(self._marked(step))
            version = attribution.record(self._marked(Step(path, old, version)), existed_before)
        if new is None or version is None:
            baseline.put(path, None)
            return
        if new.staged:
            self._staged.append(new.staged)
            self.added_bytes += version.size
        elif version.digest and not (
            (old and old.digest == version.digest) or self._history.contents.has(version.digest)
        ):
            version = version._replace(digest=None)
        baseline.put(path, version, new.fingerprint, new.wanted)
        self.has_unsaved |= not version.digest and version.is_file
        if attribution and version.is_entered and not (old and old.is_folder):
            if baseline.folder_id(path) is not None:
                # Left from a folder of this name that a file tool moved during the first walk.
                baseline.remove_below(path)
            baseline.add_folder(path)


class _ToolSteps:
    """File tools and undos do not wait for an update. What they touch during a batch has to be read again."""

    def __init__(self, sql: sqlite3.Connection) -> None:
        (self._last,) = sql.execute("SELECT coalesce(max(number), 0) FROM steps").fetchone()
        self._pending = sql.execute(_PENDING).fetchall()

    def paths(self, sql: sqlite3.Connection) -> set[str]:
        rows = [*self._pending, *sql.execute(_SINCE, (self._last,))]
        return {os.fsdecode(path) for row in rows for path in row if path}


def _is_below_any(path: str, folders: set[str]) -> bool:
    while path not in folders:
        path, name = os.path.split(path)
        if not name:
            return False
    return True


_PENDING = """
SELECT path, source FROM changes INDEXED BY unfinished CROSS JOIN steps ON change = changes.number
WHERE owner IS NOT NULL
"""
_SINCE = """
SELECT path, source FROM steps CROSS JOIN changes ON change = changes.number
WHERE steps.number > ? AND kind IN ('tool', 'undo')
"""
