"""Brings the baseline up to date with the disk. It walks once, and then reads only what the feed names."""

import contextlib
import errno
import heapq
import os
import sqlite3
import stat
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

from tools.base.limits import KIB, MIB
from tools.base.wording import is_temporary, is_within
from tools.workspace.changes import repositories
from tools.workspace.changes.history.attribution import Attribution, read_runs
from tools.workspace.changes.history.baseline import Baseline, Entry
from tools.workspace.changes.history.database import SMALL_BYTES
from tools.workspace.changes.history.history import History
from tools.workspace.changes.history.versions import (
    BY_COMMAND,
    CACHE,
    OPAQUE,
    SKIPPED,
    Step,
    Version,
    same,
    stamp_of,
    version_of,
)
from tools.workspace.changes.tree import Tree, split
from tools.workspace.paths.disks import Disks
from tools.workspace.snapshots.arrivals import COMMANDS_BEGAN, Arrivals
from tools.workspace.snapshots.capture import Capture, Captured
from tools.workspace.snapshots.coverage import Coverage
from tools.workspace.snapshots.denials import Denials
from tools.workspace.watching.feed import Changed, Cursor
from tools.workspace.watching.scan import changed_at

# Transactions are kept short, since file tools wait for them. So many bytes of content count as one more file.
_BATCH_FILES, _BYTES_OF_A_FILE = 2000, 8 * KIB
# A write through `mmap` may leave the times alone, so a file that the feed names is read again, up to this size.
_REREAD_BYTES = 16 * MIB
# How often an update goes back to the files that a file tool was changing just then, and the pause before it does.
_ROUNDS, _PAUSE_SECONDS = 4, 0.005
_OUT_OF_RESOURCES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)


class _Watched(NamedTuple):
    inode: int
    is_entered: bool
    subfolders: set[str]


class _Difference(NamedTuple):
    path: str
    old: Version | None
    new: Captured | None
    changed_at: int


class Survey:
    """One thread uses it, under the lock that all servers share."""

    def __init__(self, history: History, denials: Denials, check: Callable[[], None]) -> None:
        """`check` may raise, to stop a long walk."""
        self._history = history
        self._denials = denials
        self._check = check
        self._coverage = Coverage(denials)
        self._cursor = Cursor()
        self.roots: list[str] = []
        self._disks = Disks(())
        self._mounts: dict[str, bool] = {}
        self._watched: dict[str, _Watched] = {}
        self._dirty: Changed = {}
        self._generation = 0
        self._met_own_steps = False
        # Whether files are waiting for the copier.
        self.has_unsaved = False

    def close(self) -> None:
        self._cursor.close()
        self._disks.close()

    def add_roots(self, roots: Iterable[str]) -> None:
        if new := [root for root in roots if root not in self.roots]:
            self.roots = [*self.roots, *new]
            self._disks.close()
            self._disks = Disks(self.roots)

    def update(self, ending: str = "") -> None:
        """`ending` is the key of the run that has just ended, if one has."""
        try:
            self._start_over_if_stale()
            for folder, names in self._cursor.take().items():
                self._mark(folder, names)
            self._arrivals = Arrivals(int(self._history.database.setting(COMMANDS_BEGAN) or 0))
            for _ in range(_ROUNDS):
                if self._dirty:
                    if self._met_own_steps:
                        time.sleep(_PAUSE_SECONDS)
                    self._met_own_steps = False
                    with Tree(self.roots) as self._tree:
                        self._read_dirty(ending)
            self._purge_aliases()
        except BaseException:
            self._generation = 0
            raise

    def _start_over_if_stale(self) -> None:
        has_new_rules, mounts = self._denials.refresh(), self._disks.mounts()
        generation = self._history.database.generation
        # A mount over a watched folder raises no event.
        has_new_mounts = bool((mounts.keys() ^ self._mounts.keys()) - set(self.roots))
        self._mounts = mounts
        if has_new_rules or has_new_mounts or generation != self._generation:
            self._generation = generation
            for root in self.roots:
                self._forget(root)
        for root in self.roots:
            with contextlib.suppress(OSError):
                if self._enter(root, os.lstat(root).st_ino, is_entered=True):
                    self._dirty[root] = None

    def _mark(self, folder: str, names: set[str] | None) -> None:
        if (watched := self._watched.get(folder)) is None:
            return
        if (names is None or not watched.is_entered) and folder not in self.roots:
            self._mark(os.path.dirname(folder), {os.path.basename(folder)})
        if watched.is_entered:
            earlier = self._dirty.setdefault(folder, set())
            if names is None:
                self._dirty[folder] = None
            elif earlier is not None:
                earlier |= names

    def _read_dirty(self, ending: str) -> None:
        with self._history.database.reading() as sql:
            self._runs = read_runs(sql)
            self._own_steps = _OwnSteps(sql)
        self._capture = Capture(self._history, self._tree, has_jobs=any(run.is_job for run in self._runs))
        self._batch: list[_Difference] = []
        # The folders that are seen for the first time, with their plain files.
        self._listed: dict[str, list[tuple[str, Version, int]]] = {}
        self._batch_size = 0
        # The folders that are new since the last update, so that all in them is new too.
        self._made: set[str] = set()
        self._todo, self._dirty = self._dirty, {}
        # In order, so that each folder is read once, and after its parent.
        self._queue = sorted(self._todo)
        try:
            while self._queue:
                self._check()
                folder = heapq.heappop(self._queue)
                names = self._todo.pop(folder)
                if folder in self._watched and self._watched[folder].is_entered:
                    self._read(folder, names, ending)
            self._commit(ending)
        finally:
            for difference in self._batch:
                if difference.new and difference.new.staged:
                    difference.new.staged.discard()

    def _read(self, folder: str, names: set[str] | None, ending: str) -> None:
        with self._history.database.reading() as sql:
            baseline = Baseline(sql)
            is_known = folder in self._made or baseline.folder_id(folder) is not None
            named, names = names, names if is_known else None
            known = {} if folder in self._made else baseline.entries(folder, names)
        present = None
        try:
            if names is None:
                self._cursor.watch(folder, contents=True, also_scan=not self._is_local(folder))
                present = set(self._tree.names(folder))
                names = present | known.keys() | self._watched[folder].subfolders
            folder_time = changed_at(self._tree.folder(folder).lstat(".") or os.lstat(folder))
        except OSError as error:
            if error.errno in _OUT_OF_RESOURCES:
                raise
            # It is gone, which its parent will show, or it cannot be read, and stays as it was last seen.
            return
        if not is_known:
            self._listed[folder] = self._plain_files(folder, names)
            self._batch_size += len(self._listed[folder])
            names = names - {name for name, _, _ in self._listed[folder]}
        prefix = os.path.join(folder, "")
        for name in sorted(names):
            path = prefix + name
            # Where the disk ignores case, a renamed file still answers to its old name.
            is_absent = (
                (present is not None and name not in present) or is_temporary(name) or repositories.is_lock(path)
            )
            try:
                self._compare(path, known.get(name), is_absent, bool(named and name in named), folder_time)
            except OSError as error:
                if error.errno in _OUT_OF_RESOURCES:
                    raise
            if is_known and len(self._batch) + self._batch_size >= _BATCH_FILES:
                self._commit(ending)
        if len(self._batch) + self._batch_size >= _BATCH_FILES:
            self._commit(ending)

    def _plain_files(self, folder: str, names: set[str]) -> list[tuple[str, Version, int]]:
        """A short cut for the first walk, to which most files need only their times noted."""
        found, prefix, opened = [], os.path.join(folder, ""), self._tree.folder(folder)
        for name in names:
            if is_temporary(name) or name.endswith(".lock") or prefix + name in self._mounts:
                continue
            try:
                info = opened.lstat(name)
            except OSError:
                continue
            if (
                info
                and stat.S_ISREG(info.st_mode)
                and not self._coverage.may_be_secret(prefix + name, name, info.st_ino)
            ):
                found.append((name, version_of(info), stamp_of(info)))
        return found

    def _is_local(self, path: str) -> bool:
        holders = [point for point in self._mounts if is_within(path, point)]
        return not holders or self._mounts[max(holders, key=len)]

    def _compare(self, path: str, entry: Entry | None, is_absent: bool, is_named: bool, folder_time: int) -> None:
        old = entry.version if entry else None
        if not is_absent and self._mounts.get(path) is False and path not in self.roots:
            # Even a stat of a network or FUSE mount can hang, and every command would wait for it.
            self._forget(path)
            if not (old and old.flags & CACHE):
                mount = Version(old.mode if old else stat.S_IFDIR, inode=old.inode if old else 0, flags=CACHE)
                self._batch.append(_Difference(path, old, Captured(mount, 0), folder_time))
            return
        info = None if is_absent else self._tree.lstat(path)
        if info is None or stat.S_IFMT(info.st_mode) not in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK):
            self._forget(path)
            if old:
                self._batch.append(_Difference(path, old, None, folder_time))
                self._note_departure(old)
            return
        stamp = stamp_of(info)
        if entry and old and stamp and stamp == entry.stamp and not (old.is_folder or old.is_opaque):
            is_reread = is_named and old.digest and info.st_size <= _REREAD_BYTES
            if not is_reread and not self._coverage.may_be_secret(path, split(path)[1], info.st_ino):
                return
        new = Captured(self._coverage.version(self._tree, path, info, old, is_settled=bool(self._runs)), stamp)
        if new.version.is_folder:
            new = new._replace(stamp=0)
            self._follow(path, new.version)
            if not (old and old.is_folder) and split(path)[0] not in self._listed:
                self._made.add(path)
        else:
            self._forget(path)
        # With no command running, the copier can read new files later, newest first.
        is_urgent = self._runs or old or not new.version.is_file
        if is_urgent and not (new.version.is_folder or new.version.is_opaque):
            new = self._capture.read(path, info, old)
        elif old and same(old, new.version):
            new = new._replace(version=new.version._replace(flags=new.version.flags | old.flags & BY_COMMAND))
        if not entry or (new.version, new.stamp) != entry:
            self._batch.append(_Difference(path, old, new, changed_at(info)))
            self._batch_size += len(new.staged.data or b"") // _BYTES_OF_A_FILE if new.staged else 0
            if old and new.version.is_file and info.st_nlink > 1 and not same(old, new.version):
                self._mark_other_links(path, new.version)

    def _follow(self, path: str, version: Version) -> None:
        if version.flags & OPAQUE & ~SKIPPED:
            self._forget(path)
        elif self._enter(path, version.inode, version.is_entered):
            if not version.is_entered:
                self._cursor.watch(path)
                return
            if path not in self._todo:
                heapq.heappush(self._queue, path)
            self._todo[path] = None

    def _enter(self, path: str, inode: int, is_entered: bool) -> bool:
        """True if this folder was not watched yet."""
        if (watched := self._watched.get(path)) and watched[:2] == (inode, is_entered):
            return False
        self._forget(path)
        self._watched[path] = _Watched(inode, is_entered, set())
        if parent := self._watched.get(os.path.dirname(path)):
            parent.subfolders.add(os.path.basename(path))
        return True

    def _forget(self, top: str) -> None:
        if top not in self._watched:
            return
        if parent := self._watched.get(os.path.dirname(top)):
            parent.subfolders.discard(os.path.basename(top))
        paths = [top]
        for path in paths:
            if watched := self._watched.pop(path, None):
                self._cursor.forget(path)
                paths.extend(os.path.join(path, name) for name in watched.subfolders)

    def _note_departure(self, version: Version | None) -> None:
        self._arrivals.note_departure(version)
        if version and version.size > SMALL_BYTES and version.digest:
            self._capture.departed[version.inode] = version

    def _mark_other_links(self, written: str, version: Version) -> None:
        """A write through one hard link tells the other links' folders nothing."""
        with self._history.database.reading() as sql:
            for path, other in list(Baseline(sql).where("inode = ?", version.inode)):
                if path != written and (other.identity, other.mode) != (version.identity, version.mode):
                    self._mark(os.path.dirname(path), {os.path.basename(path)})

    def _commit(self, ending: str) -> None:
        if not self._batch and not self._listed:
            return
        with self._history.database.writing() as sql:
            baseline, attribution = Baseline(sql), Attribution(self._history.database, sql, ending)
            busy = self._own_steps.paths(sql)
            for folder, files in self._listed.items():
                baseline.add_folder(folder)
                baseline.add_unsaved(folder, files)
                self.has_unsaved |= bool(files)
            for folder, name in map(split, busy):
                if folder in self._listed:
                    self._mark(folder, {name})
            for difference in self._batch:
                folder, name = split(difference.path)
                if folder not in self._listed and busy and _is_below_any(difference.path, busy):
                    self._mark(folder, {name})
                    self._met_own_steps = True
                elif baseline.folder_id(folder) is not None:
                    self._store(baseline, None if folder in self._listed else attribution, difference)
            self._own_steps = _OwnSteps(sql)
        self._batch, self._listed, self._batch_size = [], {}, 0

    def _store(self, baseline: Baseline, attribution: Attribution | None, difference: _Difference) -> None:
        """With no `attribution`, this is the first sight of the folder, so nothing in it counts as new."""
        path, old, new, when = difference
        version = new.version if new else None
        steps = baseline.remove_below(path) if old and old.is_entered and not (version and version.is_entered) else []
        for step in steps:
            self._note_departure(step.before)
        is_new = bool(version and not (old and old.inode == version.inode))
        if is_new:
            self._arrivals.note_departure(old)
        if attribution and not same(old, version) and not (new and new.is_refresh):
            for step in steps if not (old and version and old.inode == version.inode and version.is_folder) else ():
                attribution.record(step, when)
            is_moved_in = bool(
                attribution.runs and version and is_new and self._arrivals.is_moved_in(baseline, path, version)
            )
            version = attribution.record(Step(path, old, version), when, is_moved_in=is_moved_in)
        if new is None or version is None:
            baseline.put(path, None)
            return
        if new.staged:
            self._history.contents.add_in(baseline.sql, new.staged)
        elif version.digest and not (
            (old and old.digest == version.digest) or self._history.contents.has(version.digest)
        ):
            version = version._replace(digest=None)
        baseline.put(path, version, new.stamp, new.wanted)
        self.has_unsaved |= version.is_file and not version.digest
        if attribution and version.is_entered and not (old and old.is_folder):
            if baseline.folder_id(path) is not None:
                # Left from a folder of this name that a file tool moved during the first walk.
                baseline.remove_below(path)
            baseline.add_folder(path)

    def _purge_aliases(self) -> None:
        coverage = self._coverage
        paths = {target for target in coverage.new_targets if any(is_within(target, root) for root in self.roots)}
        for inode in coverage.linked_secrets:
            with self._history.database.reading() as sql:
                paths.update(path for path, version in Baseline(sql).where("inode = ?", inode) if not version.is_opaque)
        coverage.new_targets, coverage.linked_secrets = set(), set()
        if paths:
            self._denials.purge_aliases(paths)


class _OwnSteps:
    """File tools and undos take no turns with a survey. What they touch during a batch has to be read again."""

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
