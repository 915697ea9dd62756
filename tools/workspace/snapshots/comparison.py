"""Compares the dirty folders on the disk with the baseline, and hands each difference to a batch."""

import errno
import os
import stat
from collections.abc import Callable

from tools.base.limits import MIB
from tools.base.wording import is_temporary
from tools.workspace.changes import repositories
from tools.workspace.changes.history.attribution import read_runs
from tools.workspace.changes.history.baseline import Baseline, Entry, UnsavedFile
from tools.workspace.changes.history.history import History
from tools.workspace.changes.history.versions import BY_COMMAND, CACHE, OPAQUE, SKIPPED, Version, fingerprint_of, same
from tools.workspace.snapshots.batch import Batch, Difference
from tools.workspace.snapshots.capture import Capture, Captured
from tools.workspace.snapshots.coverage import Coverage
from tools.workspace.tree.tree import Tree, split
from tools.workspace.tree.walker import Walker

# A write through `mmap` may leave the times alone, so a file that the feed names is read again, up to this size.
_REREAD_BYTES = 16 * MIB
_OUT_OF_RESOURCES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)
_RECORDED_KINDS = (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)


class Comparison:
    """One pass over the folders that are dirty now."""

    def __init__(self, history: History, tree: Tree, folders: Walker, coverage: Coverage, batch: Batch) -> None:
        self._database = history.database
        self._tree = tree
        self._folders = folders
        self._coverage = coverage
        self._batch = batch
        with self._database.reading() as sql:
            runs = read_runs(sql)
        self._has_runs = bool(runs)
        has_jobs = any(run.kind == "job" for run in runs)
        self._capture = Capture(history, tree, coverage.secrets, has_jobs=has_jobs, may_defer=batch.ends_command)
        # The folders that are new since the last update, so that all in them is new too.
        self._made: set[str] = set()

    def run(self, check: Callable[[], None]) -> None:
        """`check` may raise, to stop a long walk."""
        try:
            for folder, names in self._folders.walk():
                check()
                self._read(folder, names)
                self._batch.commit_if_full()
            self._batch.commit()
        finally:
            self._batch.discard()

    def _read(self, folder: str, named: set[str] | None) -> None:
        names, known, is_known = named, dict[str, Entry](), True
        if folder not in self._made:
            with self._database.reading() as sql:
                baseline = Baseline(sql)
                if is_known := baseline.folder_id(folder) is not None:
                    known = baseline.entries(folder, named)
        present = None
        try:
            if names is None or not is_known:
                self._folders.watch(folder)
                present = set(self._tree.names(folder))
                names = present | known.keys() | self._folders.subfolders(folder)
            self._tree.folder(folder)
        except OSError as error:
            if error.errno in _OUT_OF_RESOURCES:
                raise
            # It is gone, which its parent will show, or it cannot be read, and stays as it was last seen.
            return
        if not is_known:
            names = self._list_plain_files(folder, names)
        prefix = folder.rstrip(os.sep) + os.sep
        for name in sorted(names):
            path = prefix + name
            # Where the disk ignores case, a renamed file still answers to its old name.
            is_absent = (
                (present is not None and name not in present) or is_temporary(name) or repositories.is_lock(path)
            )
            try:
                self._compare(path, known.get(name), is_absent, bool(named and name in named))
            except OSError as error:
                if error.errno in _OUT_OF_RESOURCES:
                    raise
            if is_known:
                self._batch.commit_if_full()

    def _list_plain_files(self, folder: str, names: set[str]) -> set[str]:
        """A short cut for the first walk, to which most files need only their times noted. Returns the other names."""
        files, others = list[UnsavedFile](), set[str]()
        prefix, lstat, mounts = folder.rstrip(os.sep) + os.sep, self._tree.folder(folder).lstat, self._folders.mounts
        may_be_secret = self._coverage.may_be_secret
        for name in names:
            path = prefix + name
            try:
                info = None if name.endswith((".tmp", ".lock")) or path in mounts else lstat(name)
            except OSError:
                info = None
            if info and stat.S_ISREG(info.st_mode) and not may_be_secret(path, name, info.st_ino):
                files.append((name, info, fingerprint_of(info)))
            else:
                others.add(name)
        self._batch.add_folder(folder, files)
        return others

    def _compare(self, path: str, entry: Entry | None, is_absent: bool, is_named: bool) -> None:
        old, folders = entry.version if entry else None, self._folders
        if not is_absent and folders.mounts.get(path) is False and path not in folders.roots:
            # Even a stat of a network or FUSE mount can hang, and every command would wait for it.
            folders.forget(path)
            if not (old and old.flags & CACHE):
                mount = Version(old.mode if old else stat.S_IFDIR, inode=old.inode if old else 0, flags=CACHE)
                self._batch.add(Difference(path, old, Captured(mount, 0)))
            return
        info = None if is_absent else self._tree.lstat(path)
        if info is None or stat.S_IFMT(info.st_mode) not in _RECORDED_KINDS:
            folders.forget(path)
            if old:
                self._batch.add(Difference(path, old, None))
                self._capture.note_departure(old)
            return
        fingerprint = fingerprint_of(info)
        if entry and old and fingerprint and fingerprint == entry.fingerprint and not (old.is_folder or old.is_opaque):
            is_reread = is_named and old.digest and info.st_size <= _REREAD_BYTES
            if not is_reread and not self._coverage.may_be_secret(path, split(path)[1], info.st_ino):
                return
        new = self._look_at(path, info, old, fingerprint)
        if (new.version, new.fingerprint) != entry:
            self._batch.add(Difference(path, old, new))
            if old and new.version.is_file and info.st_nlink > 1 and not same(old, new.version):
                self._mark_other_links(path, new.version)

    def _look_at(self, path: str, info: os.stat_result, old: Version | None, fingerprint: int) -> Captured:
        version = self._coverage.version(self._tree, path, info, old, is_settled=self._has_runs)
        if version.is_folder:
            fingerprint = 0
            self._follow(path, version)
            if not (old and old.is_folder) and split(path)[0] not in self._batch.first_seen:
                self._made.add(path)
        else:
            self._folders.forget(path)
            # With no command running, the copier can read new files later, newest first.
            if not version.is_opaque and (self._has_runs or old or not version.is_file):
                return self._capture.read(path, info, old)
        if old and same(old, version):
            version = version.flagged(old.flags & BY_COMMAND)
        return Captured(version, fingerprint)

    def _follow(self, path: str, version: Version) -> None:
        if version.flags & OPAQUE & ~SKIPPED:
            self._folders.forget(path)
        else:
            self._folders.add(path, version.inode, version.is_entered)

    def _mark_other_links(self, written: str, version: Version) -> None:
        """A write through one hard link tells the other links' folders nothing."""
        with self._database.reading() as sql:
            for path, other in list(Baseline(sql).where("inode = ?", version.inode)):
                if path != written and (other.identity, other.mode) != (version.identity, version.mode):
                    self._folders.mark_path(path)
