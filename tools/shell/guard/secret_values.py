"""Keeps the secret values of denied files up to date, so that they can be blanked in commands' output."""

import contextlib
import itertools
import os
import threading
from collections.abc import Callable, Mapping

from tools.base.secret_values import secret_values
from tools.shell.runner.paths import read_small
from tools.workspace.tree.scan import Stamp, is_recent, stamp_of

# Files that are checked for a new save with each batch of output, and values that are kept.
_FOLLOWED_FILES = 64
_MAX_VALUES = 2000


class SecretValues:
    """A value stays secret after the user has changed it, since a job may have read the old one."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._values: dict[str, None] = {}
        self._stamps: dict[str, Stamp | None] = {}
        self._files: Mapping[str, bytes] = {}
        # The values that have been looked for in the workspace, and those of them that were found.
        self._looked_for: set[str] = set()
        self._public: set[str] = set()
        self.values: frozenset[str] = frozenset()

    def drop_public(self, find: Callable[[frozenset[str]], set[str]], *, again: bool) -> None:
        if asked := self.values if again else self.values - self._looked_for:
            public = find(asked)
            with self._lock:
                self._looked_for = (self._looked_for | asked) & self._values.keys()
                self._public = (self._public | public) & self._values.keys()
                self.values -= public

    def follow(self, files: Mapping[str, bytes]) -> None:
        """Read all of `files` that have changed. Each comes with text whose values are not secret."""
        self._files = files
        self._stamps = {path: stamp for path, stamp in self._stamps.copy().items() if path in files}
        for path, public in files.items():
            self._read(path, public)

    def refresh(self, just_saved: Mapping[str, bytes], commands: bytes) -> None:
        """For the event loop: a job may print a file that the user saved a moment ago.

        A value that the running `commands` spell out is the agent's own.
        """
        for path, public in itertools.islice({**just_saved, **self._files}.items(), _FOLLOWED_FILES):
            self._read(path, b"\n".join([public, just_saved.get(path, b""), commands]))

    def _read(self, path: str, public: bytes) -> None:
        real = os.path.realpath(path) if os.path.islink(path) else path
        if self._stamps.get(path) == (stamp := stamp_of(real)):
            return
        is_settled = not is_recent(stamp[1])
        with contextlib.suppress(OSError):
            text = os.fsdecode(public)
            found = [value for value in secret_values(read_small(real)) if value not in text]
            with self._lock:
                if not self._values.keys() >= set(found):
                    self._values = dict.fromkeys([*self._values, *found][-_MAX_VALUES:])
                    self.values = frozenset(self._values.keys() - self._public)
        # Only now, or the event loop could skip a file whose values a thread is still reading.
        self._stamps[path] = stamp if is_settled else None
