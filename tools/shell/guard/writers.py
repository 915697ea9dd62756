"""Who wrote a protected or denied file: the server's side of the keeper's journal."""

import contextlib
import fcntl
import os
import secrets
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tools.base.state import make_private
from tools.shell.guard import journal
from tools.shell.guard.journal import Entry, Version

if sys.platform == "win32":
    raise ImportError("not for Windows")

# Past this many files, those that no longer exist are forgotten.
_REMEMBERED = 20_000


class Writers:
    """Each sandbox has a journal of its own, and holds a lock on it. It takes over those that nobody holds."""

    def __init__(self, agent_folder: Path) -> None:
        folder = make_private(agent_folder / "writes")
        self.path = folder / f"{secrets.token_hex(5)}.jsonl"
        self.entries: dict[str, Entry] = {}
        self._inodes: set[int] = set()
        self._offset = 0
        self._inherited: list[list[Any]] = []
        with contextlib.ExitStack() as locks:
            # This lock keeps a new journal from being taken over before it has its own.
            everyone = os.open(folder, os.O_RDONLY)
            locks.callback(os.close, everyone)
            fcntl.flock(everyone, fcntl.LOCK_EX)
            abandoned = [other for other in folder.glob("*.jsonl") if self._inherit(other)]
            self._file = os.open(self.path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)
            fcntl.flock(self._file, fcntl.LOCK_EX)
            # On a full disk the old journals stay, and commands can still run to make room.
            with contextlib.suppress(OSError):
                self._write_entries(self._file, self.entries)
                for other in abandoned:
                    other.unlink(missing_ok=True)

    def _inherit(self, path: Path) -> bool:
        """True if it was abandoned. A running sandbox judges its own files, so we take only its denied ones."""
        entries: dict[str, Entry] = {}
        try:
            descriptor = os.open(path, os.O_RDONLY)
        except FileNotFoundError:
            # Its sandbox has just closed, with nothing to hand on.
            return False
        with open(descriptor, "rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                is_abandoned = True
            except BlockingIOError:
                is_abandoned = False
            records = list(journal.records(file.read()))
        if records and records[0] != ["format", journal.FORMAT]:
            return False
        for record in records:
            journal.apply(entries, record)
        self.entries |= {name: entry for name, entry in entries.items() if is_abandoned or entry.is_denied}
        self._inodes.update(map(_inode, self.entries))
        self._inherited += [record for record in records if is_abandoned and record[0] == "held"]
        return is_abandoned

    @staticmethod
    def _write_entries(descriptor: int, entries: dict[str, Entry]) -> None:
        journal.append(descriptor, "format", journal.FORMAT)
        for file, entry in entries.items():
            journal.append(descriptor, "wrote", file, *entry)

    def has_news(self) -> bool:
        return bool(self._inherited) or os.fstat(self._file).st_size > self._offset

    def read(self) -> list[list[Any]]:
        """Take in the keeper's new records, and return them."""
        data = os.pread(self._file, os.fstat(self._file).st_size - self._offset, self._offset)
        data = data[: data.rfind(b"\n") + 1]
        self._offset += len(data)
        news, self._inherited = [*self._inherited, *journal.records(data)], []
        for record in news:
            self._apply(record)
        return news

    def _apply(self, record: list[Any]) -> None:
        journal.apply(self.entries, record)
        if record[0] == "wrote":
            self._inodes.add(_inode(record[1]))

    def note(self, *record: object) -> None:
        self._apply(list(record))
        with contextlib.suppress(OSError):
            journal.append(self._file, *record)

    def may_know(self, inode: int) -> bool:
        """A quick filter: commands wrote no file that fails it."""
        return inode in self._inodes

    def has_written(self, path: str) -> bool:
        """Whether commands made the file, counting the records that have not been read yet. Any thread may ask."""
        offset, version = self._offset, journal.version_at(path)
        if version is None:
            return False
        return bool(self.entry_of(version)) or f'"{version.file}"'.encode() in os.pread(self._file, 1 << 20, offset)

    def is_another_sandboxs(self, version: Version) -> bool:
        """Whether the commands of another server or agent of this workspace were the last to write the file."""
        for other in self.path.parents[2].glob("*/writes/*.jsonl"):
            entries: dict[str, Entry] = {}
            with contextlib.suppress(FileNotFoundError):
                lines = other.read_bytes().splitlines() if other != self.path else []
                name = f'"{version.file}"'.encode()
                for record in journal.records(b"\n".join(line for line in lines if name in line)):
                    journal.apply(entries, record)
            if (entry := entries.get(version.file)) and version.matches(entry.digest):
                return True
        return False

    def entry_of(self, version: Version) -> Entry | None:
        """None unless commands were the last to write the file."""
        entry = self.entries.get(version.file)
        return entry if entry and version.matches(entry.digest) else None

    def trim(self, existing: Iterable[str]) -> None:
        if len(self.entries) > _REMEMBERED:
            kept = {*existing, *list(self.entries)[-_REMEMBERED // 2 :]}
            self.entries = {file: entry for file, entry in self.entries.items() if file in kept}
            self._inodes = set(map(_inode, self.entries))

    def close(self, existing: Iterable[str] | None) -> None:
        """After a last review, `existing` names the files that the next sandbox must know of."""
        with contextlib.suppress(OSError):
            if existing is not None:
                entries = {file: self.entries[file] for file in existing if file in self.entries}
                if entries:
                    with open(fresh := self.path.with_suffix(".new"), "wb") as file:
                        self._write_entries(file.fileno(), entries)
                    fresh.replace(self.path)
                else:
                    self.path.unlink()
        os.close(self._file)


def _inode(file: str) -> int:
    return int(file.partition(":")[0])
