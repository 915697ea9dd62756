"""Which processes belong to which command, however they have detached themselves."""

import contextlib
import os
import resource
import signal
import sys
import time
from collections.abc import Iterable, Iterator

if sys.platform == "win32":
    raise ImportError("not for Windows")

# The kernel no longer enforces this limit, yet it is inherited through setsid, `env -i` and double forks.
_RLIMIT_LOCKS = 10
_FIRST_TAG = 1 << 30
# The command of a process that has shed its tag and lost its parents.
STRAY = -1
# Python, or whatever started the server, may ignore these, and a command must not inherit that.
RESET_SIGNALS = (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT, signal.SIGQUIT, signal.SIGHUP, signal.SIGTERM)


def status(pid: int) -> tuple[int, int, bool] | None:
    """A process's parent, its group, and whether it still runs."""
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
            fields = file.read(1024).rpartition(b")")[2].split()
        return int(fields[1]), int(fields[2]), fields[0] != b"Z" or int(fields[17]) > 1
    except (OSError, IndexError):
        return None


def thread_group(thread: int) -> int:
    with open(f"/proc/{thread}/status", "rb") as file:
        return int(file.read().partition(b"\nTgid:")[2].split()[0])


def in_group(group: int) -> list[int]:
    pids = (int(name) for name in os.listdir("/proc") if name.isdigit())
    return [pid for pid in pids if (found := status(pid)) and found[1] == group]


def is_descendant(pid: int) -> bool:
    while found := status(pid):
        pid = found[0]
        if pid == os.getpid():
            return True
    return False


def heeds_sigterm(pid: int) -> bool:
    """False for a process that ignores it, or has gone. Without /proc, every process is taken to heed it."""
    try:
        with open(f"/proc/{pid}/status", "rb") as file:
            return not int(file.read().partition(b"\nSigIgn:")[2].split()[0], 16) >> (signal.SIGTERM - 1) & 1
    except (OSError, IndexError):
        return sys.platform != "linux"


def has_leftovers(shell: int) -> bool:
    """Whether a shell that has ended left anything running. On Linux the caller must adopt orphans."""
    if sys.platform == "linux":
        return _has_children()
    return bool(Groups().members({0: shell}))


def send(pid: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.kill(pid, number)


def reap() -> Iterator[tuple[int, int]]:
    """The children that have ended, each with its exit status as a shell would give it."""
    with contextlib.suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            code = os.waitstatus_to_exitcode(ended[1])
            yield ended[0], code if code >= 0 else 128 - code


class Groups:
    """Knows a command by its process group: all that a system without /proc offers."""

    def tag_next(self, command: int) -> None:
        """Mark the next child as belonging to `command`."""

    def has_only(self, children: Iterable[int]) -> bool:
        """A quick proof that no other descendant exists. False if it cannot be had."""
        return False

    def members(self, shells: dict[int, int]) -> dict[int, list[int]]:
        """What to signal to reach each command that may still have a process, given each command's first pid.

        A STRAY entry means that it is worth asking again soon.
        """
        found = {}
        for command, pid in shells.items():
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(pid, 0)
                found[command] = [-pid]
        return found

    def end_all(self, shells: dict[int, int]) -> None:
        deadline = time.monotonic() + 5
        while (left := self.members(shells)) and time.monotonic() < deadline:
            for pids in left.values():
                for pid in pids:
                    send(pid, signal.SIGKILL)
            time.sleep(0.001)
            list(reap())


class Descendants(Groups):
    """Knows a command by its tag, among the descendants of this process, which must adopt orphans."""

    def __init__(self) -> None:
        # Outsiders never become descendants. The inode tells a reused pid apart.
        self._outsiders: set[tuple[int, int]] = set()
        self._dead: set[tuple[int, int]] = set()

    def tag_next(self, command: int) -> None:
        resource.setrlimit(_RLIMIT_LOCKS, (_FIRST_TAG + command, resource.getrlimit(_RLIMIT_LOCKS)[1]))

    def has_only(self, children: Iterable[int]) -> bool:
        return not _has_children() or {pid for pid, _ in _present() - self._outsiders}.issubset(children)

    def members(self, shells: dict[int, int]) -> dict[int, list[int]]:
        if not _has_children():
            return {}
        found, steady = self._scan(shells)
        # A process that forks and exits in the middle of a scan can hide its child from that scan.
        return found if steady else {command: [] for command in (STRAY, *shells)} | found

    def _scan(self, shells: dict[int, int]) -> tuple[dict[int, list[int]], bool]:
        present = _present()
        self._outsiders &= present
        statuses = {key: status(key[0]) for key in present - self._outsiders}
        children: dict[int, list[tuple[int, bool]]] = {}
        for (pid, _), seen in statuses.items():
            if seen:
                children.setdefault(seen[0], []).append((pid, seen[2]))
        dead = {key for key, seen in statuses.items() if not (seen and seen[2])}
        steady, self._dead = dead <= self._dead, dead
        found: dict[int, list[int]] = {}
        ours = [(os.getpid(), STRAY)]
        for parent, inherited in ours:
            for pid, runs in children.pop(parent, ()):
                command = inherited if inherited != STRAY else _command_of(pid, shells)
                ours.append((pid, command))
                if runs:
                    found.setdefault(command, []).append(pid)
        others = [0, *(pid for pid, _ in self._outsiders)]
        for parent in others:
            others += (pid for pid, _ in children.pop(parent, ()))
        known = set(others)
        self._outsiders |= {key for key in statuses if key[0] in known}
        return found, steady


def _present() -> set[tuple[int, int]]:
    with os.scandir("/proc") as entries:
        return {(int(entry.name), entry.inode()) for entry in entries if entry.name.isdigit()}


def tag_of(pid: int) -> int:
    """The number of the command that a process belongs to. No command has that number if the process has no tag."""
    if sys.platform != "linux":
        raise NotImplementedError("only for Linux")
    try:
        return resource.prlimit(pid, _RLIMIT_LOCKS)[0] - _FIRST_TAG
    except OSError:
        return STRAY


def _command_of(pid: int, shells: dict[int, int]) -> int:
    if sys.platform != "linux":
        raise NotImplementedError("only for Linux")
    with contextlib.suppress(OSError):
        if (command := tag_of(pid)) in shells:
            return command
        group = os.getpgid(pid)
        return next((command for command, shell in shells.items() if shell in (pid, group)), STRAY)
    return STRAY


def _has_children() -> bool:
    if sys.platform != "linux":
        raise NotImplementedError("only for Linux")
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def tracker() -> Groups:
    return Descendants() if sys.platform == "linux" else Groups()
