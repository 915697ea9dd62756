"""Which env files are ordinary files to the file tools, as they are to commands.

The default `deny_paths` are there for the user's secrets. A file that is as git has it, or that agents wrote, holds
none. What agents wrote is noted in an empty file, `env/1/HASH` in the state folder. The 1 is the format's version.
"""

import contextlib
import hashlib
import os
import re
import stat
from collections.abc import Sequence
from pathlib import Path

from tools.base.blocking import leave_event_loop
from tools.base.limits import KIB, MIB
from tools.base.protection import DEFAULT_DENY_PATHS, Protection
from tools.base.storage import digest, write_private
from tools.base.wording import is_within

FORMAT = 1
_FILE_BYTES, _INDEX_BYTES = 256 * KIB, 256 * MIB
# An entry of git's index has the hash of its content, 4 bits of flags and 12 of its name's length, and then its name.
_NAME_LENGTH = 0xFFF


class EnvFiles:
    """Paths are real ones."""

    def __init__(self, roots: Sequence[Path], protection: Protection, state: Path) -> None:
        self._roots, self._protection = [str(root) for root in roots], protection
        self._notes = state / "env" / str(FORMAT)

    def is_env_file(self, path: str) -> bool:
        """Whether a default rule, and no rule of the user's own, denies this name in the workspace."""
        if not self._protection.may_deny(os.path.basename(path)):
            return False
        names = [
            Path(path).relative_to(root).as_posix() for root in self._roots if path != root and is_within(path, root)
        ]
        if any("/" in name and self._protection.denying_rule(name.rpartition("/")[0], True) for name in names):
            return False
        rules = set(filter(None, map(self._protection.denying_rule, names)))
        return bool(rules) and rules <= set(DEFAULT_DENY_PATHS)

    def is_ordinary(self, path: str) -> bool:
        """For an env file that exists."""
        leave_event_loop()
        data = _read(path, _FILE_BYTES)
        return data is not None and (self.was_written_by_agent(path, data) or self._is_as_git_has_it(path, data))

    def note_written(self, path: str, data: bytes) -> None:
        with contextlib.suppress(OSError):
            write_private(self._note_on(path, data), "", flush=False)

    def was_written_by_agent(self, path: str, data: bytes) -> bool:
        return os.path.exists(self._note_on(path, data))

    def _note_on(self, path: str, data: bytes) -> Path:
        return self._notes / digest(path, hashlib.sha256(data).hexdigest())

    def _is_as_git_has_it(self, path: str, data: bytes) -> bool:
        """Git obeys the workspace's settings, so it must not run outside the sandbox. We search its index instead."""
        folders = (folder for folder in Path(path).parents if any(is_within(str(folder), root) for root in self._roots))
        if not (top := next((folder for folder in folders if os.path.lexists(folder / ".git")), None)):
            return False
        repository = top / ".git"
        if marker := _read(str(repository), 4 * KIB):
            repository = top / os.fsdecode(marker).removeprefix("gitdir:").strip()
        # Opening a path on another machine's share would send it the user's credentials.
        is_on_the_same_disk = repository.drive == top.drive
        index = (_read(str(repository / "index"), _INDEX_BYTES) if is_on_the_same_disk else None) or b""
        name = os.fsencode(Path(path).relative_to(top).as_posix())
        # From version 4 on, an entry leaves out what its name shares with the one before.
        name_follows = b"" if index[4:8] >= b"\0\0\0\4" else rb"(?:..)?" + re.escape(name) + b"\0"
        # A checkout may have turned the line ends into CRLF.
        for content in {data, data.replace(b"\r\n", b"\n")}:
            for hashed in (hashlib.sha1, hashlib.sha256):
                blob = hashed(b"blob %d\0%b" % (len(content), content), usedforsecurity=False).digest()
                entries = re.finditer(re.escape(blob) + b"(..)" + name_follows, index, re.DOTALL)
                if any(int.from_bytes(entry[1]) & _NAME_LENGTH == len(name) for entry in entries):
                    return True
        return False


def _read(path: str, most_bytes: int) -> bytes | None:
    """None unless it is a regular file of that size or less. A command may have put a link or a FIFO there."""
    flags = os.O_RDONLY | sum(getattr(os, name, 0) for name in ("O_NOFOLLOW", "O_NONBLOCK", "O_BINARY"))
    with contextlib.suppress(OSError, ValueError):
        if stat.S_ISREG(os.lstat(path).st_mode):
            with open(os.open(path, flags), "rb") as file:
                info = os.fstat(file.fileno())
                return file.read(most_bytes) if stat.S_ISREG(info.st_mode) and info.st_size <= most_bytes else None
    return None
