"""The trail: the paths in the workspace that commands wrote, by which undo tells their changes from the user's.

The keeper adds a record before each system call goes ahead, so whoever sees a change on the disk finds its record
here. A record has four fields, each ended by a zero byte: the kind, the time in nanoseconds, the path, and a detail.
"""

import contextlib
import os
import stat
import time
from collections.abc import Callable, Iterable

# The detail of "moved" is the source. That of "removed" is a regular file's inode, size and modification time.
Record = tuple[str, int, str, str]

# A full file ends with a "next" record, which gives the name that the "start" record of its successor has.
_FILE_BYTES = 8 * 1024 * 1024


class TrailWriter:
    """The keeper's side. Paths are as the sandbox sees them, and `stage` is where the keeper finds that root."""

    def __init__(self, path: str, roots: Iterable[str], stage: str) -> None:
        self._path, self._stage = path, stage
        self._roots = tuple(f"{root.rstrip('/')}/" for root in roots)
        self._file = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        self._size = os.fstat(self._file).st_size

    def opened(self, path: str) -> None:
        if self._is_followed(path):
            self._add("opened", path)

    def made(self, path: str) -> None:
        """A folder or a link, or a file that is cut without being opened."""
        if self._is_followed(path):
            self._add("made", path)

    def moved(self, source: str, path: str) -> None:
        if path.startswith(self._roots) or source.startswith(self._roots):
            self._add("moved", path, source)

    def removed(self, path: str) -> None:
        """Outside the workspace too, since a move from another disk is a copy and a removal."""
        try:
            found = os.lstat(self._stage + path)
        except OSError:
            return
        is_file = stat.S_ISREG(found.st_mode) and found.st_nlink == 1
        self._add("removed", path, f"{found.st_ino} {found.st_size} {found.st_mtime_ns}" if is_file else "")

    def _is_followed(self, path: str) -> bool:
        """Undo leaves out what is in `node_modules`, and an install would fill the trail with it."""
        return any(path.startswith(root) and path.find("/node_modules/", len(root) - 1) < 0 for root in self._roots)

    def _add(self, kind: str, path: str, detail: str = "") -> None:
        record = _pack(kind, path, detail)
        # A full disk must not keep commands from making room.
        with contextlib.suppress(OSError):
            if self._size > _FILE_BYTES:
                self._start_next_file()
            if (written := os.write(self._file, record)) < len(record):
                os.ftruncate(self._file, self._size)
            else:
                self._size += written

    def _start_next_file(self) -> None:
        name, fresh = os.urandom(8).hex(), f"{self._path}.new"
        with contextlib.ExitStack() as stack:
            following = os.open(fresh, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_TRUNC, 0o600)
            stack.callback(os.close, following)
            size = os.write(following, _pack("start", name))
            os.rename(fresh, self._path)
            stack.pop_all()
        full, self._file, self._size = self._file, following, size
        with open(full, "ab", buffering=0) as file:
            file.write(_pack("next", name))


def _pack(kind: str, path: str, detail: str = "") -> bytes:
    return os.fsencode(f"{kind}\0{time.time_ns()}\0{path}\0{detail}\0")


class TrailReader:
    """The server's side. `locate` gives the trail's path, or "" where no keeper traces commands."""

    def __init__(self, locate: Callable[[], str]) -> None:
        self._locate = locate
        self._path, self._file, self._rest = "", -1, b""

    def read(self) -> list[Record] | None:
        """The records since the last call. None if there is no trail, or if some of them are lost."""
        try:
            return self._read()
        except (OSError, ValueError):
            self.close()
            return None

    def _read(self) -> list[Record] | None:
        records = self._to_end() if self._path else []
        if (path := self._locate()) and path != self._path:
            self._open(path)
            records += (first := self._to_end())
            if first and first[0][0] == "start":
                return None
        while records and records[-1][0] == "next":
            name = records.pop()[2]
            self._open(self._path)
            if not (more := self._to_end()) or (more[0][0], more[0][2]) != ("start", name):
                return None
            records += more[1:]
        return records if self._path else None

    def _open(self, path: str) -> None:
        self.close()
        self._file, self._path = os.open(path, os.O_RDONLY), path

    def _to_end(self) -> list[Record]:
        if not (data := b"".join(iter(lambda: os.read(self._file, 65536), b""))):
            return []
        fields = (self._rest + data).split(b"\0")
        whole = (len(fields) - 1) // 4 * 4
        self._rest = b"\0".join(fields[whole:])
        texts = os.fsdecode(b"\0".join(fields[:whole])).split("\0") if whole else []
        return list(zip(texts[::4], map(int, texts[1::4]), texts[2::4], texts[3::4], strict=True))

    def close(self) -> None:
        if self._path:
            os.close(self._file)
        self._path, self._rest = "", b""
