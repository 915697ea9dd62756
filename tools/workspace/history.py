"""The undo history: one file for each change, written before the change is made.

Format 1: a byte that turns from `?` to `+` once the change has landed, a line of JSON (`Entry`), and the bytes that
the change removed. Files are named by id, and ids sort by time.
"""

import contextlib
import hashlib
import json
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tools.errors import ToolError, state_errors
from tools.limits import MIB
from tools.state import make_private
from tools.workspace.files import write_all

FORMAT = 1
MAX_BYTES = 1024 * MIB
MAX_SECONDS = 30 * 86400

_BLOCK_BYTES = 4096
_ID_DIGITS = "0123456789abcdefghjkmnpqrstvwxyz"
_ID_LENGTH = 11
_WRITE = os.O_WRONLY | os.O_CREAT | getattr(os, "O_BINARY", 0)


class Entry(NamedTuple):
    # Real paths.
    roots: list[str]
    path: str
    # Set for a move.
    to: str | None = None
    # Digests of the file's content. None where there was, or is, no file.
    before: str | None = None
    after: str | None = None
    # The old content is the first `head` and last `tail` bytes of the new, around the saved ones.
    head: int = 0
    tail: int = 0
    mode: int = 0o666
    # How many parent folders the change made.
    made: int = 0
    undoes: str | None = None


class Saved(NamedTuple):
    id: str
    entry: Entry
    landed: bool
    removed: bytes


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def _id_at(seconds: float) -> str:
    microseconds = int(seconds * 1e6)
    return "".join(_ID_DIGITS[microseconds >> 5 * place & 31] for place in reversed(range(_ID_LENGTH)))


def _is_id(name: str) -> bool:
    return len(name) == _ID_LENGTH and not name.strip(_ID_DIGITS)


class History:
    def __init__(self, state: Path, max_bytes: int = MAX_BYTES) -> None:
        self._folder = state / "history"
        self._max_blocks = max_bytes // _BLOCK_BYTES
        # Grows by a byte for each block stored, so that every process knows the total without listing the folder.
        self._tally = os.path.join(self._folder, ".tally")
        self._pruned = self._folder / ".pruned"

    @contextlib.contextmanager
    def recording(self, entry: Entry, removed: bytes | memoryview = b"") -> Iterator[str]:
        """Save `entry` and give its id. The block makes the change; if it fails, the entry is dropped."""
        header = b"?%b\n" % json.dumps({"format": FORMAT, **entry._asdict()}).encode()
        with state_errors(self._folder):
            change_id, descriptor = self._create()
        try:
            try:
                with state_errors(self._folder):
                    write_all(descriptor, header)
                    write_all(descriptor, removed)
                    self._count(len(header) + len(removed), change_id)
                yield change_id
                with contextlib.suppress(OSError):
                    os.lseek(descriptor, 0, os.SEEK_SET)
                    os.write(descriptor, b"+")
            finally:
                os.close(descriptor)
        except BaseException:
            (self._folder / change_id).unlink(missing_ok=True)
            raise

    def ids(self) -> list[str]:
        """Newest first."""
        return sorted(filter(_is_id, os.listdir(self._folder)), reverse=True) if self._folder.is_dir() else []

    def load(self, change_id: str) -> Saved | None:
        """None if there is no such change, or a kill cut its entry short before it was made."""
        if not _is_id(change_id):
            return None
        try:
            with (self._folder / change_id).open("rb") as file:
                landed, fields = file.read(1) == b"+", json.loads(file.readline())
                if fields.pop("format") > FORMAT:
                    raise ToolError(f"Change {change_id} was saved by a newer release. Upgrade to undo it.")
                return Saved(change_id, Entry(**fields), landed, file.read())
        except (FileNotFoundError, ValueError, LookupError, TypeError):
            return None

    def _create(self) -> tuple[str, int]:
        while True:
            change_id = _id_at(time.time())
            try:
                return change_id, os.open(os.path.join(self._folder, change_id), _WRITE | os.O_EXCL, 0o600)
            except FileNotFoundError:
                make_private(self._folder)
            except FileExistsError:
                continue

    def _count(self, size: int, newest: str) -> None:
        descriptor = os.open(self._tally, _WRITE | os.O_APPEND, 0o600)
        try:
            os.write(descriptor, bytes(_blocks(size)))
            if os.fstat(descriptor).st_size > self._max_blocks or self._pruned_long_ago():
                self._pruned.touch()
                os.ftruncate(descriptor, self._prune(newest))
        finally:
            os.close(descriptor)

    def _pruned_long_ago(self) -> bool:
        try:
            return self._pruned.stat().st_mtime < time.time() - 86400
        except FileNotFoundError:
            return True

    def _prune(self, newest: str) -> int:
        """Drop the oldest entries, leaving a tenth of the room free so that this is rare. Gives the blocks kept."""
        oldest, kept, full = _id_at(time.time() - MAX_SECONDS), 0, False
        for change_id in self.ids():
            with contextlib.suppress(FileNotFoundError):
                blocks = _blocks((self._folder / change_id).stat().st_size)
                full = full or kept + blocks > self._max_blocks * 0.9
                if change_id < newest and (full or change_id < oldest):
                    (self._folder / change_id).unlink()
                else:
                    kept += blocks
        return kept


def _blocks(size: int) -> int:
    return -(-size // _BLOCK_BYTES)
