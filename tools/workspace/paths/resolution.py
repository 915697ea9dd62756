"""From a path as an agent wrote it to a name in an open folder below a root.

The kernel is never handed more than one step, nor allowed to follow a link. Links are read and walked here, so
a swapped link can make a call fail but cannot lead it out, and the true name of each file is known.
"""

import errno
import itertools
import os
import stat
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import NamedTuple

from tools.base.blocking import leave_event_loop
from tools.base.errors import RefusedError, ToolError
from tools.base.wording import as_typed, readable
from tools.workspace.paths.folder import Folder, may_stat, split_path

MAX_PATH_CHARACTERS = 4096
MAX_STEPS = 256
_MAX_LINKS = 40


class Root(NamedTuple):
    path: str
    # As it was at start. None for a folder that did not exist then.
    info: os.stat_result | None
    # Another name that leads to the same place, such as the one under which it was granted.
    alias: str = ""
    # If set, only this real path below `path` is in reach, with all that it holds.
    only: str = ""


class OutsideError(RefusedError):
    """The path leads to `absolute`, which is under no root."""

    def __init__(self, path: str, absolute: str) -> None:
        super().__init__(f"{readable(path)} leads outside the workspace.")
        self.absolute = absolute


@dataclass(slots=True)
class Location:
    """Where a path leads. Valid until the `locate` block that gave it ends."""

    root: str
    # The true steps from the root, with no link among them. Empty for the root itself.
    steps: list[str]
    # The open folders along the steps, from the root to the deepest one that exists.
    folders: list[Folder]
    # None if nothing has this name.
    info: os.stat_result | None
    # How results name it.
    shown: str = ""

    @property
    def folder(self) -> Folder:
        return self.folders[-1]

    @property
    def name(self) -> str:
        return self.steps[-1] if self.steps else "."

    @property
    def absolute(self) -> str:
        return os.sep.join([self.root.rstrip(os.sep), *self.steps]) if self.steps else self.root

    @property
    def missing_parents(self) -> list[str]:
        return self.steps[len(self.folders) - 1 : -1]

    @property
    def is_folder(self) -> bool:
        return self.info is not None and stat.S_ISDIR(self.info.st_mode)

    def refresh(self) -> os.stat_result | None:
        for step in self.missing_parents:
            if self.folder.lstat(step) is None:
                return None
            self.folders.append(self.folder.child(step))
        self.info = self.folder.lstat(self.name)
        return self.info

    def close(self) -> None:
        while self.folders:
            self.folders.pop().close()


class Resolver:
    """Resolves one path. `judge` gets the path as it reads before each link is followed, and may refuse it.

    `further_roots` is asked only about an absolute path that is under none of `roots`.
    """

    def __init__(
        self,
        roots: Sequence[Root],
        path: str,
        judge: Callable[[str], None],
        further_roots: Callable[[str], Iterable[Root]] = lambda path: (),
    ) -> None:
        self._roots = roots
        self._further_roots = further_roots
        # How many steps lead from the open root to its `only`.
        self._steps_to_only = 0
        self._path = path
        self._judge = judge
        self._at = Location(roots[0].path, [], [], None)
        # The steps still to take, last first.
        self._pending: list[str] = []

    def resolve(self, *, follow: bool, creating: bool) -> Location:
        if "\0" in self._path:
            raise ToolError("The path holds a NUL character, which no file name can.")
        if len(self._path) > MAX_PATH_CHARACTERS:
            raise ToolError(f"The path is over the limit of {MAX_PATH_CHARACTERS} characters.")
        try:
            is_from_home = self._path.startswith(("~/", f"~{os.sep}"))
            self._push_path(os.path.expanduser(self._path) if is_from_home else self._path)
            self._take_steps(follow, creating)
        except BaseException:
            self._at.close()
            raise
        return self._at

    def _take_steps(self, follow: bool, creating: bool) -> None:
        at, links = self._at, 0
        # While more steps than this are pending, they come from a link's target and not from the agent.
        own_steps = len(self._pending)
        while self._pending:
            in_link = len(self._pending) > own_steps
            step = self._pending.pop()
            own_steps = min(own_steps, len(self._pending))
            if step == "..":
                self._go_up()
                continue
            if len(at.steps) >= MAX_STEPS:
                raise ToolError(f"The path is over the limit of {MAX_STEPS} folders deep.")
            if at.steps and at.info:
                if not at.is_folder:
                    raise NotADirectoryError(errno.ENOTDIR, "")
                at.folders.append(at.folder.child(at.name))
            info = None
            if len(at.folders) > len(at.steps):
                is_new_name = creating and not follow and not self._pending
                # A name that only looks like the granted one belongs to another file.
                is_exact = is_new_name or len(at.steps) < self._steps_to_only
                step, info = (step, at.folder.lstat(step)) if is_exact else _find(at.folder, step, creating)
                if info:
                    step = _true_name(at.folder, step, is_new_name=is_new_name)
            if info and stat.S_ISLNK(info.st_mode) and (follow or self._pending):
                if (links := links + 1) > _MAX_LINKS:
                    raise ToolError(f"{readable(self._path)} is a loop of symbolic links. Repair or remove the link.")
                self._judge(os.path.normpath(os.path.join(at.absolute, step, *reversed(self._pending))))
                # The way to `only` had no link a moment ago, so this one must not count as part of it.
                if len(at.steps) < self._steps_to_only:
                    raise ToolError(f"{readable(self._path)} became a symbolic link during this call. Try again.")
                self._follow(at.folder.link_target(step))
                continue
            if in_link and not info:
                raise ToolError(f"{readable(self._path)} goes through a symbolic link whose target does not exist.")
            at.steps.append(step)
            at.info = info
        if not at.steps:
            at.info = at.folder.lstat(".")
        elif not at.info and (trimmed := [step.rstrip(". ") or step for step in at.steps]) != at.steps:
            # FAT and Windows' shares drop dots and spaces from the end of a new name.
            self._judge(os.path.join(at.root, *trimmed))

    def _follow(self, target: str) -> None:
        at = self._at
        if at.steps:
            at.folders.pop().close()
            at.info = at.folder.lstat(at.name)
        self._push_path(target)

    def _go_up(self) -> None:
        at = self._at
        if len(at.steps) <= self._steps_to_only:
            self._push_path(os.path.dirname(at.absolute))
            return
        at.steps.pop()
        while len(at.folders) > max(len(at.steps), 1):
            at.folders.pop().close()
        at.info = at.folder.lstat(at.name) if len(at.folders) >= len(at.steps) else None

    def _push_path(self, path: str) -> None:
        anchor, steps = split_path(path, self._at.root)
        self._pending.extend(reversed(steps))
        if anchor:
            self._open(self._find_root(anchor))
        elif not self._at.folders:
            self._open(self._roots[0])

    def _find_root(self, anchor: str) -> Root:
        """Take the steps of an absolute path until they reach a root, by its real name or by any other."""
        places = list(itertools.accumulate(reversed(self._pending), _take_step, initial=anchor))
        for taken, root in self._matches(places):
            del self._pending[len(self._pending) - taken :]
            return root
        raise OutsideError(self._path, places[-1])

    def _matches(self, places: list[str]) -> Iterator[tuple[int, Root]]:
        """Each root that is among `places`, with its index there. The best comes first."""
        for is_root in (_has_name, _is_same_folder):
            yield from ((at, root) for at, place in enumerate(places) for root in self._roots if is_root(root, place))
        for root in self._further_roots(places[-1]):
            yield from ((at, root) for at, place in enumerate(places) if _has_name(root, place))
            if may_stat(places[0], root.path):
                yield from ((at, root) for at, place in enumerate(places) if _has_name(root, os.path.realpath(place)))

    def _open(self, root: Root) -> None:
        at = self._at
        at.close()
        at.root, at.steps, at.info = root.path, [], None
        way = PurePath(root.only).relative_to(root.path).parts if root.only else ()
        self._pending.extend(reversed(way))
        self._steps_to_only = len(way)
        try:
            at.folders.append(Folder.open_root(root.path, root.info))
        except (FileNotFoundError, NotADirectoryError):
            raise ToolError(
                f"The folder {readable(root.path)} is gone: it was deleted or renamed. Ask the user to put it back."
            ) from None


def _take_step(place: str, step: str) -> str:
    return os.path.dirname(place) if step == ".." else os.path.join(place, step)


def _has_name(root: Root, place: str) -> bool:
    return os.path.normcase(place) in (os.path.normcase(root.only or root.path), os.path.normcase(root.alias))


def _is_same_folder(root: Root, place: str) -> bool:
    leave_event_loop()
    if root.info is None or not may_stat(place, root.path):
        return False
    try:
        # Some network and cloud disks give every file the number 0.
        if not root.info.st_ino:
            return _has_name(root, os.path.realpath(place))
        return os.path.samestat(root.info, os.stat(place))
    except OSError:
        return False


def _true_name(folder: Folder, step: str, *, is_new_name: bool) -> str:
    """A move may ask for the name that a file has, in another letter case."""
    stored = folder.stored_name(step)
    return step if is_new_name and stored.lower() == step.lower() else stored


def _find(folder: Folder, step: str, creating: bool) -> tuple[str, os.stat_result | None]:
    """`step`, or else the one stored name that a model would type the same way."""
    info = folder.lstat(step)
    # Listing the folder for each plainly named new file would make filling it quadratic.
    if info or (creating and step.isascii() and " " not in step and "\\" not in step):
        return step, info
    leave_event_loop()
    # To write `m².csv` is not to replace `m2.csv`: typing loses such forms, and never adds them.
    wanted = unicodedata.normalize("NFC", readable(step)) if creating else as_typed(step)
    with folder.entries() as entries:
        matches = [entry.name for entry in entries if wanted in _spellings(entry.name)]
    return (matches[0], folder.lstat(matches[0])) if len(matches) == 1 else (step, None)


def _spellings(name: str) -> tuple[str, ...]:
    return (readable(name),) if name.isascii() else (as_typed(name), unicodedata.normalize("NFC", readable(name)))
