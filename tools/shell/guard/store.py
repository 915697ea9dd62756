"""What the guards of one workspace remember, in its state folder. Every server shares it, and none needs a lock.

    guard/1/facts/HASH      an empty file for each thing that is known, such as "the user has had this hook"
    guard/1/versions/HASH   JSON: the last accepted version of a file, or one that was set aside
    guard/1/running/ID      there while that guard's commands may have changed what it has not reviewed
    guard/1/locks/ID        locked for as long as that guard lives

The 1 is the format's version.
"""

import contextlib
import json
import os
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from tools.base.errors import ToolError
from tools.base.locks import is_locked, locked, open_state_file
from tools.base.protection import fold, role_of
from tools.base.storage import digest, write_private
from tools.shell.guard.versions import Version, read_version, version_of

FORMAT = 1
_KEPT_SECONDS = 90 * 86400
# The marks' endings. The first is for a sandbox in which the kernel keeps commands from the user's files.
_ENFORCED, _UNENFORCED = "", ".unenforced"


class Others(NamedTuple):
    """What the commands of other guards may be doing."""

    are_running: bool
    # Some of them can change even the files that were there before them.
    are_unenforced: bool


class Store:
    """Only `save` raises. On a full disk, what it cannot write is still known for as long as this object lives."""

    def __init__(self, state: Path) -> None:
        self._folder = state / "guard" / str(FORMAT)
        self._id = os.urandom(6).hex()
        self._facts: set[str] = set()
        self._mark = ""
        self._held: contextlib.ExitStack | None = None

    def add(self, *fact: object) -> None:
        if (name := digest(*fact)) not in self._facts:
            self._facts.add(name)
            self._touch("facts", name)

    def has(self, *fact: object) -> bool:
        if (name := digest(*fact)) not in self._facts:
            try:
                # This also keeps a fact that is in use from being pruned.
                os.utime(self._folder / "facts" / name)
            except OSError:
                return False
            self._facts.add(name)
        return True

    def trust(self, name: str, contents: Iterable[str]) -> None:
        """Remember that the user has had these programs, or this digest, in the protected file `name`."""
        for content in contents:
            self.add("trusted", role_of(name), content, _is_at_top(name))

    def is_trusted(self, name: str, content: str) -> bool:
        """A copy in a subfolder counts, as in a worktree. But no nested project's file is to govern the workspace."""
        return any(self.has("trusted", role_of(name), content, top) for top in {True, _is_at_top(name)})

    def vouches_for(self, path: str, names: Iterable[str]) -> bool:
        """Whether the file, which roots know by `names`, is surely as the user saved it."""
        if len(self._entries("running")) == len(self.abandoned_marks()):
            return True
        with contextlib.suppress(OSError):
            version = read_version(path)
            return bool(version and any(self.is_trusted(name, version.digest) for name in names))
        return False

    def save(self, key: str, version: Version, **details: object) -> None:
        record = {"mode": version.mode, "text": version.text, **details}
        write_private(self._folder / "versions" / digest(key), json.dumps(record), flush=False)

    def load(self, key: str) -> tuple[Version, dict[str, Any]] | None:
        try:
            record = json.loads((path := self._folder / "versions" / digest(key)).read_bytes())
            os.utime(path)
            return version_of(record["mode"], os.fsencode(record["text"])), record
        except (OSError, ValueError, LookupError, TypeError):
            return None

    def discard(self, key: str) -> None:
        with contextlib.suppress(OSError):
            (self._folder / "versions" / digest(key)).unlink()

    def prune(self) -> None:
        for part in ("facts", "versions", "locks"):
            for entry in self._entries(part):
                with contextlib.suppress(OSError):
                    if entry.stat().st_mtime < time.time() - _KEPT_SECONDS and not self._is_alive(entry.name):
                        os.unlink(entry)

    def mark_running(self, *, is_enforced: bool) -> None:
        """Call it before a command starts, and again every second: if we are killed, its time tells when."""
        if not self._held:
            with contextlib.suppress(ToolError), contextlib.ExitStack() as held:
                held.enter_context(locked(self._folder / "locks", self._id))
                self._held = held.pop_all()
        self._mark = self._id + (_ENFORCED if is_enforced else _UNENFORCED)
        self._touch("running", self._mark)

    def mark_idle(self) -> None:
        if mark := self._mark:
            self._mark = ""
            self.remove_marks([mark])

    def others(self) -> Others:
        marks = [entry.name for entry in self._entries("running") if not entry.name.startswith(self._id)]
        return Others(bool(marks), any(mark.endswith(_UNENFORCED) for mark in marks))

    def abandoned_marks(self) -> dict[str, float]:
        """Those of guards that were killed, each with the last time at which it was alive."""
        marks = {}
        for entry in self._entries("running"):
            with contextlib.suppress(OSError):
                if not self._is_alive(entry.name.removesuffix(_UNENFORCED)):
                    marks[entry.name] = entry.stat().st_mtime
        return marks

    def remove_marks(self, marks: Iterable[str]) -> None:
        for mark in marks:
            with contextlib.suppress(OSError):
                os.unlink(f"{self._folder}/running/{mark}")

    def close(self) -> None:
        if self._held:
            self._held.close()
            self._held = None
            with contextlib.suppress(OSError):
                (self._folder / "locks" / self._id).unlink()

    def _is_alive(self, guard: str) -> bool:
        try:
            return guard == self._id or is_locked(self._folder / "locks", guard)
        except ToolError:
            return False

    def _touch(self, part: str, name: str) -> None:
        with contextlib.suppress(OSError):
            descriptor = open_state_file(f"{self._folder}/{part}", name)
            try:
                os.utime(descriptor)
            finally:
                os.close(descriptor)

    def _entries(self, part: str) -> list[os.DirEntry[str]]:
        try:
            return list(os.scandir(self._folder / part))
        except OSError:
            return []


def _is_at_top(name: str) -> bool:
    return role_of(name) == fold(name)
