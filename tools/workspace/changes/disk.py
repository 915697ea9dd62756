"""What is on the disk now, as the planning of an undo needs to know it."""

import contextlib
import os
import stat
from collections import Counter
from collections.abc import Sequence

from tools.base.limits import WHOLE_FILE_BYTES
from tools.base.protection import fold
from tools.workspace.changes import repositories, writes
from tools.workspace.changes.history.baseline import Baseline
from tools.workspace.changes.history.contents import DamagedError, digest_of_file, size_on_disk
from tools.workspace.changes.history.database import SMALL_BYTES
from tools.workspace.changes.history.history import History
from tools.workspace.changes.history.versions import Step, Version, digest_of, same_content, version_of
from tools.workspace.changes.holders import Holders
from tools.workspace.tree.tree import Tree, is_placeholder


class Disk:
    def __init__(self, history: History, tree: Tree, steps: Sequence[Step]) -> None:
        self._history = history
        self.tree = tree
        self._versions: dict[str, Version | None] = {}
        self._compared: set[str] = set()
        self._intact: set[bytes] = set()
        self.holders = Holders()
        paths = {path for step in steps for path in (step.path, step.source) if path}
        spellings = Counter(map(fold, paths))
        # Where the disk ignores case, each of these finds the other's file.
        self.respelled = {path for path in paths if spellings[fold(path)] > 1}

    def version(self, path: str, step: Step | None = None) -> Version | None:
        """A file is read only if that is needed to compare it with `step`."""
        if path not in self._versions or (step and path not in self._compared):
            self._versions[path] = self._look(path, step)
        if step:
            self._compared.add(path)
        return self._versions[path]

    def _look(self, path: str, step: Step | None) -> Version | None:
        info = self.tree.lstat(path)
        if info is None or not self._is_spelled_so(path):
            return None
        found = version_of(info)
        known = [version for version in (step.after, step.before) if version] if step else []
        for version in known:
            if not version.can_be_made and same_content(found, version):
                return version._replace(mode=found.mode)
        if any(version.is_opaque for version in known) or not any(version.digest for version in known):
            return found
        with contextlib.suppress(OSError):
            if stat.S_ISLNK(info.st_mode):
                return found._replace(digest=digest_of(self.tree.link_target(path)))
            # Format 1 noted neither inodes nor sizes.
            may_match = any(version.size == found.size or not version.inode for version in known)
            if found.is_file and not is_placeholder(info) and (may_match or repositories.is_index(path)):
                with self.tree.open(path) as (descriptor, _):
                    found = found._replace(digest=digest_of_file(descriptor, found.size))
                if repositories.is_index(path):
                    self.save(path, found)
        return found

    def _is_spelled_so(self, path: str) -> bool:
        while path in self.respelled:
            path, name = os.path.split(path)
            if name not in self.tree.names(path):
                return False
        return True

    def matches(self, path: str, one: Version | None, other: Version | None) -> bool:
        if same_content(one, other):
            return True
        if not (repositories.is_index(path) and one and one.digest and other and other.digest):
            return False
        with contextlib.suppress(DamagedError):
            return repositories.stage_the_same(*map(self._history.contents.read, (one.digest, other.digest)))
        return False

    def save(self, path: str, version: Version) -> Version | None:
        """Make sure that the file's content is in the history. None if it cannot be, or is no longer `version`."""
        contents = self._history.contents
        if version.is_entered or self._is_intact(version.digest):
            return version
        with self._history.database.reading() as sql:
            known = Baseline(sql).version(path)
        if version.is_opaque or (known and known.is_opaque):
            return None
        try:
            if stat.S_ISLNK(version.mode):
                staged = contents.stage(self.tree.link_target(path))
            else:
                quota, info = self._history.quota, self.tree.lstat(path)
                size = size_on_disk(info) if info else 0
                is_too_large = size > SMALL_BYTES and size > min(quota.free(), quota.cap / 2)
                if is_too_large or not info or not version.is_file or is_placeholder(info):
                    return None
                with self.tree.open(path) as (descriptor, _):
                    staged = contents.stage_file(descriptor, version.size)
        except OSError:
            return None
        if contents.has(staged.digest) and not self._is_intact(staged.digest):
            contents.replace_damaged(staged)
        else:
            contents.add(staged)
        return version._replace(digest=staged.digest) if version.digest in (None, staged.digest) else None

    def has_content(self, version: Version) -> bool:
        return version.is_entered or (self._history.has_content(version.digest) and self._is_intact(version.digest))

    def _is_intact(self, digest: bytes | None) -> bool:
        """Damage that showed only while the files were being written would fail the whole undo."""
        if digest and digest not in self._intact and self._history.contents.is_intact(digest):
            self._intact.add(digest)
        return digest in self._intact

    def can_change_end(self, path: str, now: Version, wanted: Version) -> bool:
        """Whether the file was only added to, or cut, in place, so that this can be taken back in place too."""
        if wanted.inode not in (0, now.inode) or now.size == wanted.size or not (now.digest and wanted.digest):
            return False
        if max(now.size, wanted.size) > WHOLE_FILE_BYTES or not (info := self.tree.lstat(path)):
            return False
        with contextlib.suppress(DamagedError):
            old, new = map(self._history.contents.read, (now.digest, wanted.digest))
            return bool(info.st_mode & stat.S_IWUSR) and writes.can_change_end(info, old, new)
        return False
