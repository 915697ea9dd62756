"""Reads the content of a file that has changed, as far as time and room allow. The copier gets the rest later."""

import contextlib
import os
import stat
import time
from typing import NamedTuple

from tools.base.limits import MIB
from tools.workspace.changes import repositories
from tools.workspace.changes.history.baseline import NOT_KEPT, WANTED
from tools.workspace.changes.history.contents import DamagedError, Staged, digest_of_file, read_start, size_on_disk
from tools.workspace.changes.history.database import SMALL_BYTES, HistoryError
from tools.workspace.changes.history.history import History
from tools.workspace.changes.history.quota import Room
from tools.workspace.changes.history.versions import (
    GROWING,
    HOLDS_SECRET,
    Version,
    digests_of,
    fingerprint_of,
    version_of,
)
from tools.workspace.snapshots.secrets import Secrets
from tools.workspace.tree.tree import Tree, is_placeholder

# How long one update of the baseline may spend reading files, and the largest that it reads.
_READING_SECONDS = 3.0
_LARGEST_BYTES = 256 * MIB
# A command's result waits for only this much. The copier reads the rest before the next command begins.
_PROMPT_FILES, _PROMPT_BYTES = 32, 4 * MIB


class Captured(NamedTuple):
    version: Version
    fingerprint: int
    staged: Staged | None = None
    wanted: int = WANTED
    # Only git's cache of file times has changed, which is nobody's change.
    is_refresh: bool = False


class Capture:
    """For the length of one update."""

    def __init__(self, history: History, tree: Tree, secrets: Secrets, *, has_jobs: bool, may_defer: bool) -> None:
        self._history = history
        self._tree = tree
        self._secrets = secrets
        self._has_jobs = has_jobs
        # Only reading a file tells whether it holds a secret, which the result must say.
        self._may_defer = may_defer and not secrets
        self._files = self._bytes = 0
        self._deadline = time.monotonic() + _READING_SECONDS
        self._room: Room | None = None
        # The large files that have left their place, by inode. Finding one again saves reading it.
        self._departed: dict[int, Version] = {}

    def note_departure(self, version: Version) -> None:
        if version.size > SMALL_BYTES and version.digest:
            self._departed[version.inode] = version

    def read(self, path: str, info: os.stat_result, old: Version | None) -> Captured:
        found = Captured(version_of(info), fingerprint_of(info))
        has_grown = bool(old and old.is_file and old.inode == found.version.inode and old.size < info.st_size)
        is_log = (
            old and old.flags & GROWING and (has_grown or (old.identity == found.version.identity and not old.digest))
        )
        if is_log and self._is_busy_log(path, info):
            return found._replace(version=found.version._replace(flags=GROWING), wanted=NOT_KEPT)
        if info.st_size > SMALL_BYTES and not old and (digest := self._digest_by_identity(found.version)):
            return found._replace(version=found.version._replace(digest=digest))
        self._files, self._bytes = self._files + 1, self._bytes + info.st_size
        if (self._files > _PROMPT_FILES or self._bytes > _PROMPT_BYTES) and self._can_wait(path, found.version, old):
            return found
        if time.monotonic() < self._deadline and info.st_size <= _LARGEST_BYTES and not is_placeholder(info):
            try:
                if stat.S_ISLNK(info.st_mode):
                    return self._small(path, found, self._tree.link_target(path), old)
                with self._tree.open(path) as (descriptor, opened):
                    found = Captured(version_of(opened), fingerprint_of(opened))
                    if opened.st_size <= SMALL_BYTES or repositories.is_index(path):
                        return self._small(path, found, read_start(descriptor, opened.st_size), old)
                    return self._large(found, descriptor, old, has_grown)
            except (OSError, HistoryError):
                pass
        return self._unread(found, old, has_grown)

    def _can_wait(self, path: str, version: Version, old: Version | None) -> bool:
        """Whether the result needs nothing from the content: that it differs, is a job's log, or what a ref holds."""
        if not (self._may_defer and version.is_file) or (old and (self._has_jobs or old.size == version.size)):
            return False
        return not repositories.git_folder_of(path) or repositories.is_object(path)

    def _is_busy_log(self, path: str, info: os.stat_result) -> bool:
        """Copying a job's long log again for each command would cost ever more. A database needs its own log."""
        return self._has_jobs and info.st_size > SMALL_BYTES and not path.endswith("-wal")

    def _digest_by_identity(self, version: Version) -> bytes | None:
        if (gone := self._departed.get(version.inode)) and gone.identity == version.identity:
            return gone.digest
        query = "SELECT digest FROM entries WHERE inode = ? AND size = ? AND mtime = ? AND inode != 0"
        digest: bytes | None = self._history.database.value(query, *version.identity)
        return digest

    def _unread(self, found: Captured, old: Version | None, has_grown: bool) -> Captured:
        if old and not old.is_opaque and old.identity == found.version.identity:
            return _unchanged(found, old)
        is_log = has_grown and old is not None and old.digest is None
        return found._replace(version=found.version._replace(flags=GROWING if is_log else 0))

    def _small(self, path: str, found: Captured, data: bytes, old: Version | None) -> Captured:
        start, digest = digests_of(data, old.size if old else 0)
        if old and old.digest == digest:
            return _unchanged(found, old)
        is_append = old and old.inode == found.version.inode and old.digest == start
        version = found.version.flagged(GROWING) if is_append else found.version
        if not self._take_room(version, old):
            return found._replace(version=version, wanted=NOT_KEPT)
        is_refresh = False
        if old and old.digest and repositories.is_index(path):
            with contextlib.suppress(DamagedError):
                is_refresh = repositories.stage_the_same(self._history.contents.read(old.digest), data)
        staged = self._history.contents.stage(data, digest)
        return self._keep(version, found.fingerprint, staged, old, is_refresh)

    def _large(self, found: Captured, descriptor: int, old: Version | None, has_grown: bool) -> Captured:
        version = found.version
        if old and old.digest and (old.size == version.size or (has_grown and self._has_jobs)):
            if digest_of_file(descriptor, old.size) == old.digest:
                if old.size == version.size:
                    return _unchanged(found, old)
                version = version._replace(flags=GROWING)
            os.lseek(descriptor, 0, os.SEEK_SET)
        if not self._take_room(version._replace(size=size_on_disk(os.fstat(descriptor))), old):
            return self._unread(found, old, has_grown)._replace(wanted=NOT_KEPT)
        staged = self._history.contents.stage_file(descriptor, version.size, earlier=old.digest if old else None)
        return self._keep(version, found.fingerprint, staged, old)

    def _keep(
        self, version: Version, fingerprint: int, staged: Staged, old: Version | None, is_refresh: bool = False
    ) -> Captured:
        if self._secrets.are_in(staged, old):
            staged.discard()
            return Captured(version.flagged(HOLDS_SECRET), fingerprint)
        return Captured(Version(*version[:5], staged.digest), fingerprint, staged, WANTED, is_refresh)

    def _take_room(self, version: Version, old: Version | None) -> bool:
        self._room = self._room or self._history.quota.room()
        return self._room.take(version.size, old.size if old and old.digest else 0)


def _unchanged(found: Captured, old: Version) -> Captured:
    return found._replace(version=found.version._replace(flags=old.flags, digest=old.digest))
