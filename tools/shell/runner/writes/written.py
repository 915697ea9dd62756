"""The keeper's side of the journal: which files commands wrote, and what each held when they closed it."""

import contextlib
import fcntl
import os
import signal
import stat
import sys
import time
from collections.abc import Callable

from tools.shell.runner.writes import journal
from tools.shell.runner.writes.journal import ANY_CONTENT, Version

if sys.platform != "linux":
    raise ImportError("only for Linux")

_CHECK_SECONDS = 0.005
# The server names the files that still exist, so only deleted ones are forgotten for good.
_REMEMBERED = 20_000


class Written:
    def __init__(self, path: str) -> None:
        self._path = path
        self._journal = os.open(path, os.O_WRONLY | os.O_APPEND)
        self._digests: dict[str, str] = {}
        # Files that a command may still have open for writing: a descriptor, the path, and whether that is denied.
        self._open: dict[str, tuple[int, str, bool]] = {}
        # Files in memory that stand in for the user's: a descriptor, the path, and the real file's digest.
        self._drafts: list[tuple[int, str, str]] = []
        self._checked_at = 0.0
        self._changeable: dict[str, str] = {}

    def note(self, *record: object) -> None:
        journal.append(self._journal, *record)

    def is_theirs(self, version: Version) -> bool:
        return version.matches(self._digests.get(version.file)) or version.matches(self._changeable.get(version.file))

    def update(self, changeable: dict[str, str], released: list[str]) -> None:
        self._changeable = changeable
        for file in released:
            self._digests.pop(file, None)

    def is_the_users(self, path: str) -> bool:
        """Whether a file is there that commands did not write."""
        try:
            place = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        except OSError as error:
            return not isinstance(error, FileNotFoundError | NotADirectoryError)
        try:
            return journal.identity(place) not in self._digests or not self.is_theirs(journal.version_of(place))
        finally:
            os.close(place)

    def add(self, descriptor: int, path: str, is_denied: bool) -> None:
        """Whatever the file comes to hold is the commands' doing, until the last writer has closed it."""
        file = journal.identity(descriptor)
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            self._record(journal.version_of(descriptor), path, is_denied)
            return
        self._record(Version(file, ANY_CONTENT), path, is_denied)
        place = self._open[file][0] if file in self._open else os.open(f"/proc/self/fd/{descriptor}", os.O_PATH)
        self._open[file] = place, path, is_denied

    def _record(self, version: Version, path: str, is_denied: bool) -> None:
        self.note("wrote", *version, path, is_denied)
        self._digests.pop(version.file, None)
        self._digests[version.file] = version.digest
        if len(self._digests) > _REMEMBERED:
            del self._digests[next(iter(self._digests))]

    def draft(self, path: str, digest: str, flags: int) -> int:
        self.note("draft", path)
        with open(os.memfd_create("draft"), "wb") as memory:
            self._drafts.append((os.open(f"/proc/self/fd/{memory.fileno()}", os.O_PATH), path, digest))
            return os.open(f"/proc/self/fd/{memory.fileno()}", flags)

    @property
    def milliseconds_to_wait(self) -> float | None:
        return _CHECK_SECONDS * 1000 if self._open or self._drafts else None

    def check_closed(self, *, at_once: bool = False) -> None:
        if not (self._open or self._drafts) or not (at_once or time.monotonic() > self._checked_at + _CHECK_SECONDS):
            return
        self._checked_at = time.monotonic()
        for file, (place, path, is_denied) in list(self._open.items()):
            with contextlib.suppress(OSError):
                if os.fstat(place).st_nlink:
                    self._record(_final_version(place), path, is_denied)
                os.close(self._open.pop(file)[0])
        for place, path, digest in list(self._drafts):
            with contextlib.suppress(OSError):
                self.note("draft closed", path, _final_version(place).digest == digest)
                self._drafts.remove((place, path, digest))
                os.close(place)

    def hold_unreviewed(self, is_urgent: Callable[[str], bool]) -> None:
        """For when the server has died. Its successor reviews the rest."""
        entries: dict[str, journal.Entry] = {}
        with open(self._path, "rb") as file:
            for record in journal.records(file.read()):
                journal.apply(entries, record)
        for identity, entry in entries.items():
            if entry.digest and not entry.is_denied and not entry.is_harmless and is_urgent(entry.path):
                with contextlib.suppress(OSError):
                    version = journal.version_at(entry.path)
                    if version and version.matches(entry.digest) and (held := journal.hold(entry.path, identity)):
                        self.note("held", identity, entry.path, held)


def _final_version(place: int) -> Version:
    """Raises OSError while the file is open for writing: only otherwise does the kernel give a read lease."""
    with open(f"/proc/self/fd/{place}", "rb") as reader:
        # A writer that comes meanwhile raises a signal, and this one is ignored.
        fcntl.fcntl(reader, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(reader, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        return journal.version_of(place)
