"""The only ways in which file tools change a workspace: under a lock, and with the old state saved first."""

import contextlib
import os
import stat
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tools.base.errors import ToolError
from tools.base.limits import WHOLE_FILE_BYTES
from tools.base.protection import fold
from tools.base.state import state_home
from tools.base.wording import temporary_name
from tools.workspace.changes import writes
from tools.workspace.changes.history import Change, History, digest
from tools.workspace.changes.locks import lock_paths
from tools.workspace.contents import files
from tools.workspace.contents.files import LoadedFile
from tools.workspace.paths.resolution import Location

_COMPARE_BYTES = 16 * 1024
_LARGE_BYTES = 1024 * 1024


class Stored(NamedTuple):
    undo_id: str
    info: os.stat_result
    # What else the agent should know, as the end of a result line.
    remark: str


class Changes:
    def __init__(self, state: Path, roots: tuple[Path, ...]) -> None:
        self.history = History(state)
        self._roots = [str(root) for root in roots]
        self._state_home = state_home()
        # A change holds several copies of its file in memory.
        self._large_files = threading.Semaphore(2)

    @contextlib.contextmanager
    def lock(self, *locations: Location) -> Iterator[None]:
        """Lock these paths against other changes. Hold the lock from loading a file until it is stored."""
        is_large = any(location.info and location.info.st_size > _LARGE_BYTES for location in locations)
        with (
            self._large_files if is_large else contextlib.nullcontext(),
            lock_paths(self._state_home, *(location.absolute for location in locations)),
        ):
            yield

    def store(
        self,
        location: Location,
        old: LoadedFile | None,
        data: bytes,
        *,
        in_place: bool = False,
        mode: int = 0o666,
        undoes: str | None = None,
    ) -> Stored:
        files.require_loadable(location, len(data))
        if old and not location.folder.may_write(location.name):
            raise ToolError(f"{location.shown} is read-only. If it should change, make it writable first.")
        with self._recording(location, old, data, undoes) as undo_id:
            if old and in_place and writes.can_change_end(old, data):
                info = writes.change_end(location, old, data)
            else:
                info = writes.store(location, old, data, temporary_name(undo_id), mode)
        remark = ""
        if old and old.info.st_nlink > 1:
            remark += " It was hard-linked: only this name has the new content."
        if old and old.info.st_uid != info.st_uid:
            remark += " Its owner could not be kept."
        return Stored(undo_id, info, remark)

    def delete(self, location: Location, old: LoadedFile, undoes: str) -> str:
        with self._recording(location, old, None, undoes) as undo_id:
            location.folder.remove(location.name)
        return undo_id

    def move(self, source: Location, target: Location, undoes: str | None = None) -> str:
        content = content_digest(source)
        taken = target.refresh()
        # On a disk that ignores case, the new spelling of a name already "exists".
        respelled = bool(taken and source.info and os.path.samestat(taken, source.info)) and _same_name(source, target)
        exists = ToolError(f"{target.shown} already exists. Give `to` a new name, file name included.")
        if taken and not respelled:
            raise exists
        made = len(target.missing_parents)
        entry = Change(self._roots, source.absolute, target.absolute, content, content, made=made, undoes=undoes)
        with self.history.recording(entry) as undo_id, _with_parents(target):
            try:
                if respelled:
                    source.folder.replace(source.name, target.name)
                else:
                    source.folder.move(source.name, target.folder, target.name)
            except FileExistsError:
                raise exists from None
        return undo_id

    @contextlib.contextmanager
    def _recording(
        self, location: Location, old: LoadedFile | None, data: bytes | None, undoes: str | None
    ) -> Iterator[str]:
        before = old.data if old else b""
        head, tail = _shared_ends(before, data or b"")
        entry = Change(
            self._roots,
            location.absolute,
            before=digest(before) if old else None,
            after=None if data is None else digest(data),
            head=head,
            tail=tail,
            mode=old.info.st_mode & 0o777 if old else 0o666,
            made=len(location.missing_parents),
            undoes=undoes,
        )
        removed = memoryview(before)[head : len(before) - tail]
        with self.history.recording(entry, removed) as undo_id, _with_parents(location):
            yield undo_id


def content_digest(location: Location) -> str | None:
    """None for what is missing, too large to load, or no regular file."""
    info = location.refresh()
    if not info or not stat.S_ISREG(info.st_mode) or info.st_size > WHOLE_FILE_BYTES:
        return None
    snapshot = files.load(location)
    return digest(snapshot.data) if snapshot else None


def _same_name(source: Location, target: Location) -> bool:
    if source.steps[:-1] != target.steps[:-1] or fold(source.name) != fold(target.name):
        return False
    with target.folder.entries() as entries:
        return all(entry.name != target.name for entry in entries)


@contextlib.contextmanager
def _with_parents(location: Location) -> Iterator[None]:
    missing = len(location.missing_parents)
    try:
        location.make_parents()
        yield
    except BaseException:
        location.remove_parents(missing)
        raise


def _shared_ends(old: bytes, new: bytes) -> tuple[int, int]:
    """Roughly how much the two share at each end, so that a small edit to a large file saves little."""
    step, room = _COMPARE_BYTES, min(len(old), len(new))
    head = tail = 0
    while head + step <= room and old[head : head + step] == new[head : head + step]:
        head += step
    while head + tail + step <= room and old[-tail - step : len(old) - tail] == new[-tail - step : len(new) - tail]:
        tail += step
    return head, tail
