"""Makes a saved change, all of it or none: a failure takes it back at once, and a kill is made good by `recover`."""

import contextlib
import errno
import os
import stat
import sys
from collections.abc import Callable, Collection, Iterable, Sequence

from tools.base.blocking import with_progress
from tools.base.errors import ToolError, cause_of
from tools.base.limits import MIB
from tools.base.protection import fold
from tools.base.state import state_home
from tools.base.wording import temporary_name
from tools.workspace.changes import repositories, writes
from tools.workspace.changes.disk import Disk
from tools.workspace.changes.history.contents import DamagedError
from tools.workspace.changes.history.history import History, Pending
from tools.workspace.changes.history.versions import Step, Version, same_content, version_of
from tools.workspace.changes.locks import lock_paths
from tools.workspace.changes.plans import InPlace, Plan
from tools.workspace.changes.reversal import NEW_FOLDER, plan_reversal
from tools.workspace.paths.resolution import Location
from tools.workspace.tree.tree import Tree

# A new file of this mode gets whatever the umask leaves of it.
NEW_FILE_MODE = stat.S_IFREG | 0o666


class Applier:
    """Carries steps out. `content` gives the bytes for a digest. `restoring` also puts modes and times back."""

    def __init__(
        self,
        tree: Tree,
        content: Callable[[bytes], Iterable[bytes]],
        in_place: Collection[InPlace] = (),
        *,
        restoring: bool = False,
    ) -> None:
        self.tree = tree
        self._content = content
        self._in_place = in_place
        self._restoring = restoring
        # What the steps so far have left at each path. A plan could not know these inodes and times.
        self._left: dict[str, Version] = {}
        self.infos: dict[str, os.stat_result] = {}

    def apply(self, step: Step, change_id: str) -> Step:
        """Returns the step with its true `after`."""
        try:
            info = self._move(step, step.source) if step.source else self._change(step, change_id)
        except OSError as error:
            raise ToolError(f"Cannot use {self.tree.shown(step.source or step.path)}: {cause_of(error)}.") from error
        except DamagedError as error:
            raise ToolError(f"Cannot restore {self.tree.shown(step.path)}: {error}.") from None
        if not (info and step.after):
            return step
        self.infos[step.path] = info
        self._left[step.path] = after = version_of(info, step.after.flags, step.after.digest)
        return step._replace(after=after._replace(size=step.after.size))

    def _change(self, step: Step, change_id: str) -> os.stat_result | None:
        location, (path, before, after, _) = self.tree.locate(step.path), step
        folder, name = location.folder, location.name
        before = before and self._left.pop(path, before)
        if before and after and same_content(before, after) and self._restoring:
            folder.set_mode(name, stat.S_IMODE(after.mode))
            return folder.lstat(name)
        if before and sys.platform == "win32" and not before.mode & stat.S_IWRITE:
            folder.set_mode(name, 0o666)
        if before and before.is_folder:
            folder.remove_folder(name)
        elif before and not after:
            writes.require_unchanged(location, before, folder.lstat(name))
            folder.remove(name)
        elif after:
            return self._make(location, before, after, temporary_name(change_id))
        return None

    def _make(self, location: Location, old: Version | None, new: Version, temporary: str) -> os.stat_result:
        folder, name = location.folder, location.name
        if new.is_folder:
            with contextlib.suppress(FileExistsError):
                folder.make_folder(name)
            folder.child(name).close()
        elif not new.digest:
            raise DamagedError("its content was not kept")
        elif not new.is_file:
            folder.make_link(name, os.fsdecode(b"".join(self._content(new.digest))))
        elif old and (location.absolute, old.digest, new.digest) in self._in_place:
            writes.change_end(location, old, b"".join(self._content(new.digest)))
        else:
            # A file that comes back from the history can come back again after a power cut, so it needs no flush.
            flush = bool(old) or not self._restoring
            chunks, sparse = self._content(new.digest), self._restoring and new.size > MIB
            writes.store_chunks(location, old, chunks, temporary, new.mode & 0o777, flush=flush, sparse=sparse)
        if self._restoring and new != NEW_FOLDER and not stat.S_ISLNK(new.mode):
            # Some disks have no modes. An overwritten file keeps its new time, or build tools would miss the change.
            with contextlib.suppress(OSError):
                # Git's index needs its old one: git trusts the cached times only of files that are older than it.
                if new.is_file and new.mtime and (not old or repositories.is_index(location.absolute)):
                    folder.set_time(name, new.mtime)
                folder.set_mode(name, stat.S_IMODE(new.mode))
        if info := folder.lstat(name):
            return info
        raise FileNotFoundError(errno.ENOENT, "")

    def _move(self, step: Step, source: str) -> os.stat_result | None:
        with Tree(self.tree.roots) as other:
            old, new = other.locate(source), self.tree.locate(step.path)
            try:
                if is_respelling(old, new):
                    old.folder.replace(old.name, new.name)
                else:
                    old.folder.move(old.name, new.folder, new.name)
            except FileExistsError:
                raise ToolError(f"{new.shown} already exists. Give `to` a new name, file name included.") from None
        if step.after and not step.after.is_file:
            self._left = {
                step.path + path[len(source) :] if path.startswith(source + os.sep) else path: version
                for path, version in self._left.items()
            }
        self._left.pop(source, None)
        return new.folder.lstat(new.name)


def is_respelling(source: Location, target: Location) -> bool:
    """On a disk that ignores case, the new spelling of a name already "exists"."""
    if os.path.dirname(source.absolute) != os.path.dirname(target.absolute) or fold(source.name) != fold(target.name):
        return False
    if not target.folder.lstat(target.name):
        return False
    with target.folder.entries() as entries:
        return all(entry.name != target.name for entry in entries)


def carry_out(history: History, change: Pending, applier: Applier) -> None:
    done = 0
    try:
        for step in with_progress(change.steps, "Changing files"):
            change.steps[done] = applier.apply(step, change.id)
            done += 1
    except BaseException as error:
        try:
            if done:
                _take_back(history, applier.tree, change, _plan(history, applier.tree, change.steps[: done + 1]))
            history.discard(change)
        except (ToolError, OSError):
            history.database.under_way.discard(change.id)
            raise ToolError(f"{error} What was done before that will be taken back as soon as it can be.") from error
        raise
    history.land(change)


def recover(history: History) -> list[str]:
    """Keep each change that a kill interrupted if all of it was made, and else take it back. Returns the ids kept."""
    kept = []
    for change in history.abandoned():
        with lock_paths(state_home(), *paths_of(change.steps)), Tree(change.roots) as tree:
            if not history.is_pending(change) or not all(map(os.path.isdir, change.roots[:1])):
                continue
            for step in change.steps:
                for name in (temporary_name(change.id), writes.linking_name(os.path.basename(step.path))):
                    with contextlib.suppress(OSError):
                        tree.folder(os.path.dirname(step.path)).remove(name)
            with contextlib.suppress(ToolError, OSError):
                plan = _plan(history, tree, change.steps)
                # If its only file has been changed since, nobody can tell, and keeping the old content does no harm.
                if not plan.already and (not plan.conflicts or len(change.steps) == 1):
                    history.land(change)
                    kept.append(change.id)
                else:
                    _take_back(history, tree, change, plan)
                    history.discard(change)
    return kept


def paths_of(steps: Iterable[Step]) -> list[str]:
    return [path for step in steps for path in (step.path, step.source) if path]


def _plan(history: History, tree: Tree, steps: Sequence[Step]) -> Plan:
    tree.close()
    return plan_reversal(Disk(history, tree, steps), steps)


def _take_back(history: History, tree: Tree, change: Pending, plan: Plan) -> None:
    applier = Applier(tree, history.contents.chunks, plan.in_place, restoring=True)
    for step in plan.steps:
        applier.apply(step, change.id)
