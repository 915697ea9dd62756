"""Changing several files as one entry in the history, with one id. All of them land or none, also across a kill."""

import contextlib
from collections.abc import Iterable, Iterator

from tools.base.errors import ToolError
from tools.base.limits import MIB, WHOLE_FILE_BYTES
from tools.base.protection import fold
from tools.workspace.changes.changes import Stored, Write
from tools.workspace.contents import files
from tools.workspace.contents.files import LoadedFile
from tools.workspace.contents.seen import version_of
from tools.workspace.paths.resolution import Location
from tools.workspace.workspace import Purpose, Workspace

# All the files are in memory at once, old and new.
MAX_BYTES = 2 * WHOLE_FILE_BYTES


class File:
    """One file of a transaction. Set `data` to change it."""

    def __init__(self, given: str, location: Location) -> None:
        self.given = given
        self.path = location.absolute
        self.shown = location.shown
        self.old: LoadedFile | None = None
        # Empty for a file that does not exist yet.
        self.data = b""
        # What else the agent should know once it is stored, as the end of a result line.
        self.remark = ""

    @property
    def is_changed(self) -> bool:
        return self.old is None or self.data != self.old.data


class Transaction:
    def __init__(
        self, workspace: Workspace, paths: Iterable[str], purpose: Purpose, held: contextlib.ExitStack
    ) -> None:
        self._workspace = workspace
        self._purpose = purpose
        self._by_given: dict[str, File] = {}
        self.size = 0
        # Set when the block has ended, unless nothing changed.
        self.undo_id = ""
        by_identity: dict[object, File] = {}
        given = list(dict.fromkeys(paths))
        # A lone file is located once. Holding the folders of many open could use up the descriptors.
        self._only = held.enter_context(workspace.locate(given[0], purpose)) if len(given) == 1 else None
        for path in given:
            with self._locate_given(path) as location:
                # Two spellings, or a link and its target, are one file, and the second edit must see the first.
                info = location.info
                identity = (fold(location.absolute), info.st_ino) if info and info.st_ino else location.absolute
                if identity not in by_identity:
                    by_identity[identity] = File(path, location)
                    self.size += info.st_size if info else 0
                self._by_given[path] = by_identity[identity]
        self.files = list(by_identity.values())
        if len(self.files) > 1 and self.size > MAX_BYTES:
            raise ToolError(f"Together these files are over the limit of {MAX_BYTES // MIB} MiB. Change fewer at once.")

    def __getitem__(self, path: str) -> File:
        """By a path as it was given."""
        return self._by_given[path]

    def load(self) -> None:
        for file in self.files:
            with self._locate(file) as location:
                file.old = files.load(location)
                if file.old is None and self._purpose != "create":
                    raise _gone(file)
                file.data = file.old.data if file.old else b""

    def prepare(self) -> list[Write]:
        """Raises if any of the files cannot be written."""
        writes = []
        for file in self.files:
            if file.is_changed:
                with self._locate(file) as location:
                    writes.append(self._workspace.changes.prepare(location, file.old, file.data))
        return writes

    def store(self) -> None:
        changed = [file for file in self.files if file.is_changed]
        for file, stored in zip(
            changed, self._workspace.changes.store_all(self.prepare()) if changed else (), strict=True
        ):
            self.undo_id, file.remark = stored.undo_id, stored.remark
            self._note_seen(file, stored)

    def _note_seen(self, file: File, stored: Stored) -> None:
        location, after = Location(file.path, [], [], None), version_of(stored.info, file.data)
        if file.old:
            self._workspace.seen.edited(location, version_of(file.old.info, file.old.data), after)
        else:
            self._workspace.seen.wrote(location, after)

    def _locate_given(self, path: str) -> contextlib.AbstractContextManager[Location]:
        return contextlib.nullcontext(self._only) if self._only else self._workspace.locate(path, self._purpose)

    @contextlib.contextmanager
    def _locate(self, file: File) -> Iterator[Location]:
        with self._locate_given(file.given) as location:
            if location.absolute != file.path:
                raise _gone(file)
            yield location


@contextlib.contextmanager
def transaction(
    workspace: Workspace, paths: Iterable[str], *, create: bool = False, dry_run: bool = False
) -> Iterator[Transaction]:
    """Lock and load the files, and store what the block has changed when it ends. If it raises, nothing changes.

    With `create`, the files need not exist. `dry_run` makes every check and stores nothing, as for a preview.
    """
    with contextlib.ExitStack() as held:
        change = Transaction(workspace, paths, "create" if create else "change", held)
        held.enter_context(workspace.changes.lock_paths([file.path for file in change.files], change.size))
        change.load()
        yield change
        if dry_run:
            change.prepare()
        else:
            change.store()


def _gone(file: File) -> ToolError:
    return ToolError(f"{file.shown} was moved or deleted just now. Look for it with search_files.")
