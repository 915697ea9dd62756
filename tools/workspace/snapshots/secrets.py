"""Keeps the secrets of a denied file out of the history where a `use` grant lets programs copy them to other files."""

import contextlib
import os
import time
from collections.abc import Iterable, Sequence

from tools.base.limits import KIB
from tools.base.secret_values import secret_values
from tools.workspace.changes.history.contents import DamagedError, Staged, read_start
from tools.workspace.changes.history.history import History
from tools.workspace.changes.history.quota import MAX_SECONDS
from tools.workspace.changes.history.versions import Version, fingerprint_of
from tools.workspace.tree.tree import Tree

_LARGEST_FILE_BYTES = 256 * KIB
# A shorter value, such as "admin", is in ordinary files too, and those must stay undoable.
_SHORTEST_BYTES = 8


class Secrets:
    """A value stays secret after its file has changed, and a file for a month after its grant was last used."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._fingerprints: dict[bytes, int] = {}
        self._values: frozenset[bytes] = frozenset()

    def __bool__(self) -> bool:
        """Whether there is any to look for."""
        return bool(self._values)

    def register(self, paths: Iterable[str]) -> None:
        """The files that programs may read. They are stored, since any server may be the one that sees a copy."""
        rows = [(os.fsencode(os.path.realpath(path)), time.time()) for path in paths]
        with self._history.database.writing() as sql:
            sql.execute("DELETE FROM used_files WHERE time < ?", (time.time() - MAX_SECONDS,))
            sql.executemany("INSERT OR REPLACE INTO used_files VALUES (?, ?)", rows)

    def refresh(self, roots: Sequence[str]) -> None:
        for (path,) in self._history.database.rows("SELECT path FROM used_files"):
            with contextlib.suppress(OSError), Tree(roots) as tree, tree.open(os.fsdecode(path)) as (descriptor, info):
                fingerprint = fingerprint_of(info)
                if info.st_size <= _LARGEST_FILE_BYTES and (
                    not fingerprint or fingerprint != self._fingerprints.get(path)
                ):
                    data = read_start(descriptor, info.st_size)
                    # The whole file counts too, which covers a binary key.
                    values = {data.strip(), *map(str.encode, secret_values(data))}
                    self._values |= {value for value in values if len(value) >= _SHORTEST_BYTES}
                    self._fingerprints[path] = fingerprint

    def are_in(self, staged: Staged, old: Version | None = None) -> bool:
        """Whether the content holds a secret that the history lacks, as a password in a compose file would not."""
        contents = self._history.contents
        if (
            not self._values
            or not (found := self._found_in(contents.staged_chunks(staged)))
            or contents.has(staged.digest)
        ):
            return False
        with contextlib.suppress(DamagedError):
            found -= self._found_in(contents.chunks(old.digest)) if old and old.digest else set()
        return bool(found)

    def _found_in(self, chunks: Iterable[bytes]) -> set[bytes]:
        values, found, window = self._values, set[bytes](), b""
        overlap = max(map(len, values))
        for chunk in chunks:
            window = window[-overlap:] + chunk
            found.update(filter(window.__contains__, values))
        return found
