"""System V shared memory for commands that have no IPC namespace, as under Landlock. PostgreSQL cannot do without it.

The keeper makes each segment itself, and lets commands use only those. Every argument that it judges is a register,
which a command cannot change after the check.
"""

import contextlib
import errno
import os
import sys

from tools.shell.runner import kernel

if sys.platform != "linux":
    raise ImportError("only for Linux")

_PRIVATE_KEY, _REMOVE = 0, 0
_MODE, _CREATE, _EXCLUSIVE, _HUGE_PAGES = 0o777, 0o1000, 0o2000, 0o4000


def _own_segments() -> set[int]:
    """The kernel's table is asked each time, since it gives the id of a removed segment to a later one."""
    with open("/proc/sysvipc/shm", "rb") as table:
        rows = [row.split() for row in table][1:]
    return {int(row[1]) for row in rows if int(row[4]) == os.getpid()}


class SharedMemory:
    def __init__(self) -> None:
        # A segment of the user's may have been made by an earlier process with the keeper's pid.
        self._made: set[int] = set()

    def get(self, key: int, size: int, flags: int) -> int:
        """As `shmget`. The keeper may be root, and must not lend its right to huge pages."""
        if flags & _HUGE_PAGES:
            raise OSError(errno.ENOMEM, "no huge pages")
        if key == _PRIVATE_KEY or flags & _CREATE:
            try:
                segment = kernel.call("shmget", key, size, flags & _MODE | _CREATE | _EXCLUSIVE)
            except FileExistsError:
                if flags & _EXCLUSIVE:
                    raise
            else:
                self._made = {segment, *(self._made & _own_segments())}
                return segment
        if not self.owns(segment := kernel.call("shmget", key, size, 0)):
            raise OSError(errno.EACCES, "a segment from outside the sandbox")
        return segment

    def owns(self, segment: int) -> bool:
        return segment in self._made and segment in _own_segments()

    def close(self) -> None:
        for segment in self._made & _own_segments() if self._made else ():
            with contextlib.suppress(OSError):
                kernel.call("shmctl", segment, _REMOVE, 0)
