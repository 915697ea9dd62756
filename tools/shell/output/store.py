"""The file that holds one command's whole output, and the limits on the folder of such files."""

import contextlib
import os
import secrets
import sys
import time
from pathlib import Path
from typing import BinaryIO

from tools.base.limits import KIB, MIB
from tools.base.locks import BusyError, lock_descriptor

STORED_BYTES = 64 * MIB
KEPT_FILES = 200
KEPT_BYTES = 1024 * MIB
KEPT_SECONDS = 7 * 24 * 3600
# Room in the folder is claimed this much at a time.
STEP_BYTES = MIB

_BACKLOG_BYTES = 64 * KIB
_FOLDER_IS_FULL = "the output of running jobs fills its folder"


class Store:
    """Most output is short and shown whole, so the file is made only when it is needed."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._backlog = b""
        self._written = self._claimed = 0
        self._file: BinaryIO | None = None
        self._is_closed = self._is_cut = False
        self._failure = ""
        self.path: Path | None = None

    def add(self, text: bytes) -> None:
        if not (self._is_cut or self._failure):
            self._backlog += text
            if self.path or len(self._backlog) > _BACKLOG_BYTES:
                self._write()

    def read(self, start: int, size: int) -> bytes:
        """Less than `size` at the end of what is stored."""
        if not self.path:
            return self._backlog[start : start + size]
        try:
            with self.path.open("rb") as file:
                file.seek(start)
                return file.read(max(0, min(size, self._written - start)))
        except OSError:
            return b""

    def _write(self, provisional: bytes = b"") -> None:
        """`provisional` is still on the screen. It goes at the end of the file, and the next write replaces it."""
        try:
            if not self.path and not self._failure:
                self._create()
            if self._file:
                data = self._backlog + provisional
                room = self._claim(self._written + len(data)) - self._written
                self._file.seek(self._written)
                self._file.write(data[:room])
                self._file.truncate()
                self._file.flush()
                self._is_cut = len(data) > room
                self._written += room if self._is_cut else len(self._backlog)
        except OSError as error:
            self._failure = error.strerror or "it could not be written"
        except BusyError:
            self._failure = "newer output has taken its place"
        self._backlog = b""
        if self._is_closed or self._failure:
            self.close()

    def _create(self) -> None:
        if not prune(self._folder, new_files=1, new_bytes=STEP_BYTES):
            self._failure = _FOLDER_IS_FULL
            return
        path = self._folder / f"{secrets.token_hex(4)}.txt"
        self._file = open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600))  # noqa: SIM115
        self.path, self._claimed = path, STEP_BYTES
        _lock(self._file)

    def _claim(self, wanted: int) -> int:
        """The size that the file may grow to."""
        wanted = _in_steps(min(wanted, STORED_BYTES))
        if wanted > self._claimed and prune(self._folder, new_files=0, new_bytes=wanted - self._claimed):
            self._claimed = wanted
        return self._claimed

    def publish(self, provisional: bytes) -> str:
        """A sentence on where the whole output is."""
        if not self._is_cut:
            self._write(provisional)
        if self.path and not self.path.exists():
            self.path, self._failure = None, "newer output has taken its place"
        if self._failure:
            return f"The whole output could not be saved: {self._failure}."
        extent = f"The first {self._written // MIB} MiB of the output are" if self._is_cut else "The whole output is"
        return f"{extent} in {self.path} (use read_file or grep)."

    def close(self) -> None:
        self._is_closed = True
        if self._file:
            with contextlib.suppress(OSError):
                self._file.close()
            self._file = None


def prune(folder: Path, *, new_files: int, new_bytes: int) -> bool:
    """Make room, oldest out first, and say whether there is enough. Another server may be doing the same."""
    files = []
    for entry in list(os.scandir(folder)):
        with contextlib.suppress(OSError):
            # Not the entry's own figures, which on Windows are out of date for an open file.
            found = os.stat(entry.path)
            files.append((found.st_mtime, _in_steps(found.st_size), entry.path))
    count, total = len(files) + new_files, sum(size for _, size, _ in files) + new_bytes
    for modified, size, path in sorted(files):
        if count <= KEPT_FILES and total <= KEPT_BYTES and modified >= time.time() - KEPT_SECONDS:
            break
        if _remove_unless_open(path):
            count, total = count - 1, total - size
    return count <= KEPT_FILES and total <= KEPT_BYTES


def _in_steps(size: int) -> int:
    return -(-size // STEP_BYTES) * STEP_BYTES


def _lock(file: BinaryIO) -> None:
    """Marks a file as in use, for every server. On Windows being open does that. Raises if it is in use already."""
    if sys.platform != "win32":
        # An OSError means that this disk has no locks.
        with contextlib.suppress(OSError):
            lock_descriptor(file.fileno(), 0)


def _remove_unless_open(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            _lock(file)
        os.unlink(path)
    except (OSError, BusyError) as error:
        return isinstance(error, FileNotFoundError)
    return True
