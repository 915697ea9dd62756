"""The undo history, to which each change is added before it is made.

Format 1 is a row of segments, each named by the time of its start. `NAME.index` has a line for each change: `?`, which
turns to `+` once it has landed or `-` if it failed, then JSON. `NAME.bytes` holds the bytes that the changes removed.
Adding to a file costs a fraction of making one, and the oldest segment can be dropped whole.
"""

import contextlib
import hashlib
import json
import os
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tools.base.errors import ToolError, state_errors
from tools.base.limits import MIB
from tools.workspace.changes.locks import locked, open_state_file
from tools.workspace.changes.writes import write_all

FORMAT = 1
MAX_BYTES = 1024 * MIB
MAX_SECONDS = 30 * 86400

_SEGMENTS = 128
_SEGMENT_SECONDS = 86400


class Change(NamedTuple):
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
    entry: Change
    # False where a kill left it unknown.
    landed: bool
    store: Path
    start: int
    size: int

    def removed_bytes(self) -> bytes:
        with contextlib.suppress(FileNotFoundError), self.store.open("rb") as file:
            file.seek(self.start)
            return file.read(self.size)
        return b""


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def _name_at(seconds: float) -> str:
    return time.strftime("%Y%m%dT%H%M%S", time.gmtime(seconds))


class History:
    def __init__(self, state: Path, max_bytes: int = MAX_BYTES) -> None:
        self._folder = state / "history"
        self._max_bytes = max_bytes
        self._segment_bytes = max_bytes // _SEGMENTS
        self._segment = ""
        # Threads queue here, so that only one of them polls the lock on disk.
        self._turn = threading.Lock()

    @contextlib.contextmanager
    def recording(self, entry: Change, removed: bytes | memoryview = b"") -> Iterator[str]:
        """Save `entry` and give its id. The block makes the change."""
        with self._turn, locked(self._folder, "lock"), state_errors(self._folder):
            change_id, index, mark = self._add(entry, removed)
        outcome = b"-"
        try:
            yield change_id
            outcome = b"+"
        finally:
            with contextlib.suppress(OSError):
                os.lseek(index, mark, os.SEEK_SET)
                os.write(index, outcome)
            os.close(index)

    def changes(self) -> Iterator[Saved]:
        """Newest first. A line that a kill cut short is passed over: its change was never made."""
        for segment in reversed(self._segments()):
            with contextlib.suppress(FileNotFoundError):
                for line in reversed((self._folder / f"{segment}.index").read_bytes().split(b"\n")):
                    if line.startswith((b"+", b"?")) and (saved := _parse(line, self._folder / f"{segment}.bytes")):
                        yield saved

    def _add(self, entry: Change, removed: bytes | memoryview) -> tuple[str, int, int]:
        """Gives the id, the open index, and where in it the line starts."""
        index, store, end, start = self._open_segment(len(removed))
        try:
            change_id = os.urandom(6).hex()
            fields = {"format": FORMAT, "id": change_id, "start": start, "size": len(removed), **entry._asdict()}
            write_all(store, removed)
            write_all(index, b"\n?" + json.dumps(fields).encode())
        except BaseException:
            os.close(index)
            os.ftruncate(store, start)
            raise
        finally:
            os.close(store)
        return change_id, index, end + 1

    def _open_segment(self, adding: int) -> tuple[int, int, int, int]:
        """The index and the store, each at its end, and their sizes. Every process leaves a segment by this rule."""
        while True:
            if self._segment > _name_at(time.time() - _SEGMENT_SECONDS):
                with contextlib.ExitStack() as opened:
                    files = []
                    for suffix in (".index", ".bytes"):
                        files.append(open_state_file(self._folder, self._segment + suffix))
                        opened.callback(os.close, files[-1])
                    end, start = (os.lseek(file, 0, os.SEEK_END) for file in files)
                    # An empty one may have been dropped by another process, and just now made again.
                    if end + start < self._segment_bytes and (end or self._segments()[-1] == self._segment):
                        if start + adding > self._segment_bytes:
                            self._prune(adding)
                        opened.pop_all()
                        return files[0], files[1], end, start
            newest = max(self._segments(), default="")
            if newest > self._segment:
                self._segment = newest
            else:
                # Later than the last one within the same second too, or if the clock was set back.
                start_time, _, number = self._segment.partition("-")
                self._segment = max(f"{_name_at(time.time())}-000000", f"{start_time}-{int(number or 0) + 1:06}")
                self._prune(self._segment_bytes)

    def _segments(self) -> list[str]:
        return sorted(file.stem for file in self._folder.glob("*.index"))

    def _prune(self, room: int) -> None:
        """Drop the oldest segments until `room` more bytes fit, and those with nothing from the last 30 days."""
        total, oldest = room, time.time() - MAX_SECONDS
        for segment in reversed(self._segments()):
            files = [self._folder / f"{segment}{suffix}" for suffix in (".bytes", ".index")]
            with contextlib.suppress(OSError):
                total += sum(file.stat().st_size for file in files if file.exists())
                if segment != self._segment and (total > self._max_bytes or files[1].stat().st_mtime < oldest):
                    for file in files:
                        file.unlink(missing_ok=True)


def _parse(line: bytes, store: Path) -> Saved | None:
    try:
        fields = json.loads(line[1:])
        if fields.pop("format") > FORMAT:
            raise ToolError("This folder's history was saved by a newer release. Upgrade to use it.")
        change_id, start, size = (fields.pop(name) for name in ("id", "start", "size"))
        return Saved(change_id, Change(**fields), line.startswith(b"+"), store, start, size)
    except (ValueError, LookupError, TypeError):
        return None
