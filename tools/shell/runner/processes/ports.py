"""Which TCP ports each command listens on, from Linux's /proc."""

import contextlib
import os

_LISTEN = b"0A"


class Ports:
    def __init__(self) -> None:
        self._listeners: dict[str, int] = {}
        self._known: set[tuple[int, int]] = set()

    def changes(self, members: dict[int, list[int]]) -> tuple[set[tuple[int, int]], set[tuple[int, int]]]:
        """The pairs of a command and a port that have opened, and those that have closed, since the last call."""
        if (listeners := _listeners()) == self._listeners:
            return set(), set()
        found = {
            (command, listeners[target])
            for command, pids in members.items()
            for pid in pids
            for target in _open_files(pid) & listeners.keys()
        }
        before, self._known, self._listeners = self._known, found, listeners
        return found - before, before - found


def _listeners() -> dict[str, int]:
    """Each listening socket's port, by the name that the socket has in /proc/PID/fd."""
    found = {}
    for table in ("tcp", "tcp6"):
        with contextlib.suppress(OSError), open(f"/proc/net/{table}", "rb") as file:
            file.readline()
            for fields in map(bytes.split, file):
                # The kernel lists listeners first, and a busy machine has very many other sockets.
                if fields[3] != _LISTEN:
                    break
                found[f"socket:[{int(fields[9])}]"] = int(fields[1].rpartition(b":")[2], 16)
    return found


def _open_files(pid: int) -> set[str]:
    targets = set()
    with contextlib.suppress(OSError):
        for name in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError):
                targets.add(os.readlink(f"/proc/{pid}/fd/{name}"))
    return targets
