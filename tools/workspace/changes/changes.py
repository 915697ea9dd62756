"""The only ways in which file tools change a workspace: under a lock, and with the old state saved first."""

import contextlib
import os
import stat
import sys
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tools.base.errors import ToolError
from tools.base.limits import MIB, WHOLE_FILE_BYTES
from tools.base.state import state_home
from tools.workspace.changes import holders, writes
from tools.workspace.changes.applying import NEW_FILE_MODE, Applier, carry_out, is_respelling, recover
from tools.workspace.changes.history.contents import Staged, digest_of_file
from tools.workspace.changes.history.history import History
from tools.workspace.changes.history.records import new_id
from tools.workspace.changes.history.versions import Step, Version, digest_of, version_of
from tools.workspace.changes.locks import lock_paths
from tools.workspace.changes.plans import InPlace
from tools.workspace.changes.reversal import NEW_FOLDER
from tools.workspace.contents import files
from tools.workspace.contents.files import LoadedFile
from tools.workspace.paths.resolution import Location
from tools.workspace.tree.tree import Tree, is_placeholder


class Write(NamedTuple):
    """New content for one file, which `Changes.prepare` has checked."""

    path: str
    # The folders to make for it, from the top down.
    parents: list[str]
    old: LoadedFile | None
    data: bytes
    in_place: bool
    # The workspace's folder, or the granted one, that holds it.
    root: str


class Stored(NamedTuple):
    undo_id: str
    info: os.stat_result
    # What else the agent should know, as the end of a result line.
    remark: str


class Changes:
    def __init__(self, state: Path, roots: tuple[Path, ...], agent: str, in_temp: Callable[[str], object]) -> None:
        """`in_temp` says whether a path is in the agent's temp folder, which no history outlasts."""
        self._in_temp = in_temp
        self.history = History(state)
        self.agent = agent
        self._roots = [str(root) for root in roots]
        self._state_home = state_home()
        # A change holds several copies of its file in memory.
        self._large_files = threading.Semaphore(2)
        # Hears of each file's path and new content.
        self.before_write: Callable[[str, bytes], None] = lambda path, data: None

    def close(self) -> None:
        self.history.close()

    def lock(self, *locations: Location) -> contextlib.AbstractContextManager[None]:
        """Lock these paths against other changes. Hold the lock from loading a file until it is stored."""
        size = sum(location.info.st_size for location in locations if location.info)
        return self.lock_paths([location.absolute for location in locations], size)

    @contextlib.contextmanager
    def lock_paths(self, paths: Collection[str], size: int) -> Iterator[None]:
        recover(self.history)
        with self._large_files if size > MIB else contextlib.nullcontext(), lock_paths(self._state_home, *paths):
            yield

    def store(self, location: Location, old: LoadedFile | None, data: bytes, *, in_place: bool = False) -> Stored:
        """Change one file. For several, see `transaction`."""
        return self.store_all([self.prepare(location, old, data, in_place=in_place)])[0]

    def prepare(self, location: Location, old: LoadedFile | None, data: bytes, *, in_place: bool = False) -> Write:
        files.require_loadable(location, len(data))
        if old and not location.folder.may_write(location.name):
            raise ToolError(f"{location.shown} is read-only. If it should change, make it writable first.")
        in_place = in_place and old is not None and writes.can_change_end(old.info, old.data, data)
        if old and not in_place and self._is_held(location):
            raise ToolError(
                f"{location.shown} is in use: a running program has it open for writing, and all that it wrote after "
                "this change would be lost. Stop that program first, or add to the file with write_file's append."
            )
        return Write(location.absolute, _missing_parents(location), old, data, in_place, location.root)

    def _is_held(self, location: Location) -> bool:
        # Asking costs macOS a look at every process, so there it is done only beside a command or job.
        if sys.platform == "darwin" and not self.history.database.value("SELECT 1 FROM runs"):
            return False
        return holders.is_open_for_writing(location.absolute)

    def store_all(self, changed: Sequence[Write]) -> list[Stored]:
        """One change with one id, of which all lands or nothing."""
        parents = dict.fromkeys(folder for write in changed for folder in write.parents)
        steps = [Step(folder, None, NEW_FOLDER) for folder in parents]
        if any(self._in_temp(write.path) for write in changed):
            return [self._store_in_temp(steps, changed)]
        roots = self._roots_with(write.root for write in changed)
        staged: list[Staged] = []
        content, in_place = {}, set[InPlace]()
        try:
            for write in changed:
                self.before_write(write.path, write.data)
                steps.append(step := self._stage(write, staged))
                content[step.after and step.after.digest] = write.data
                if write.in_place and step.before and step.after:
                    in_place.add((write.path, step.before.digest, step.after.digest))
            change = self.history.begin(self.agent, roots, steps, staged)
        finally:
            for one in staged:
                one.discard()
        with Tree(roots) as tree:
            applier = Applier(tree, lambda digest: [content[digest]], in_place)
            carry_out(self.history, change, applier)
        infos = [applier.infos[write.path] for write in changed]
        return [Stored(change.id, info, _remark(write.old, info)) for write, info in zip(changed, infos, strict=True)]

    def _roots_with(self, others: Iterable[str]) -> list[str]:
        return list(dict.fromkeys([*self._roots, *others]))

    def _store_in_temp(self, parents: list[Step], changed: Sequence[Write]) -> Stored:
        if len(changed) > 1:
            raise ToolError("Nothing was changed: a file in the temp folder needs a call of its own.")
        (write,) = changed
        after = Version(NEW_FILE_MODE, len(write.data), digest=digest_of(write.data))
        step = Step(write.path, write.old and version_of(write.old.info), after)
        with Tree([write.root]) as tree:
            applier = Applier(tree, lambda digest: [write.data])
            for one in (*parents, step):
                applier.apply(one, new_id())
        return Stored("", applier.infos[write.path], " It is in the temp folder, so it has no undo and will not last.")

    def _stage(self, write: Write, staged: list[Staged]) -> Step:
        contents, old, digest = self.history.contents, write.old, digest_of(write.data)
        if old is None:
            staged.append(contents.stage(write.data, digest))
            return Step(write.path, None, Version(NEW_FILE_MODE, len(write.data), digest=digest))
        old_digest = digest_of(old.data)
        staged.append(contents.stage_unless_saved(old.data, old_digest))
        staged.append(contents.stage_edit(write.data, digest, old.data, old_digest))
        before = version_of(old.info, digest=old_digest)._replace(size=len(old.data))
        return Step(write.path, before, Version(before.mode, len(write.data), digest=digest))

    def move(self, source: Location, target: Location) -> str:
        if (info := source.refresh()) is None:
            raise ToolError(f"{source.shown} was moved or deleted just now. Look for it with search_files.")
        if target.refresh() and not is_respelling(source, target):
            raise ToolError(f"{target.shown} already exists. Give `to` a new name, file name included.")
        if self._in_temp(source.absolute) or self._in_temp(target.absolute):
            raise ToolError("A move into or out of the temp folder could not be undone. Use cp through run_command.")
        moved, roots = version_of(info), self._roots_with([source.root, target.root])
        with Tree(roots) as tree:
            if stat.S_ISLNK(info.st_mode) and sys.platform != "win32":
                moved = moved._replace(digest=digest_of(tree.link_target(source.absolute)))
            elif moved.is_file and moved.size <= WHOLE_FILE_BYTES and not is_placeholder(info):
                # A file that cannot be read can still be moved, and is then known by its inode.
                with contextlib.suppress(PermissionError), tree.open(source.absolute) as (descriptor, _):
                    moved = moved._replace(digest=digest_of_file(descriptor, moved.size))
            steps = [Step(folder, None, NEW_FOLDER) for folder in _missing_parents(target)]
            steps.append(Step(target.absolute, None, moved, source.absolute))
            change = self.history.begin(self.agent, roots, steps)
            carry_out(self.history, change, Applier(tree, lambda digest: ()))
        return change.id


def _missing_parents(location: Location) -> list[str]:
    missing = len(location.missing_parents)
    return [str(folder) for folder in reversed(Path(location.absolute).parents[:missing])] if missing else []


def _remark(old: LoadedFile | None, info: os.stat_result) -> str:
    remark = ""
    if old and old.info.st_nlink > 1:
        remark += " It was hard-linked: only this name has the new content."
    if old and old.info.st_uid != info.st_uid:
        remark += " Its owner could not be kept."
    return remark
