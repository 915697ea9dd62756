"""Where file work runs: on the event loop while it is small and the disk is local, else in a thread."""

import asyncio
import functools
import os
import re
import select
import sys
from collections.abc import Awaitable, Callable, Iterable

import anyio
import anyio.to_thread

from tools.errors import ToolError
from tools.limits import CALLS_IN_FLIGHT
from tools.tool import A, Context, Result
from tools.workspace.names import is_within

STALL_SECONDS = 40

_LOCAL_DISKS = frozenset(["ext2", "ext3", "ext4", "xfs", "btrfs", "f2fs", "bcachefs", "zfs", "tmpfs", "overlay"])
_MOUNTS = "/proc/self/mountinfo"


class _NeedsThread(BaseException):
    """Not an Exception, so that nothing on the way up mistakes it for a failure."""


def leave_event_loop() -> None:
    """Start the running tool again in a thread, unless it is in one. Call this before any effect or slow step."""
    if asyncio._get_running_loop() is not None:
        raise _NeedsThread


class Threads:
    """One agent's threads, so that its stalled or busy calls never use up another's."""

    def __init__(self, folders: Iterable[str]) -> None:
        self._folders = tuple(folders)
        self._local = False
        self._mounts: int | None = None

    @functools.cached_property
    def limiter(self) -> anyio.CapacityLimiter:
        return anyio.CapacityLimiter(CALLS_IN_FLIGHT)

    def disks_are_local(self) -> bool:
        if sys.platform != "linux":
            return False
        if self._mounts is None:
            if not os.path.exists(_MOUNTS):
                return False
            self._mounts = os.open(_MOUNTS, os.O_RDONLY | os.O_CLOEXEC)
            self._changes = select.poll()
            self._changes.register(self._mounts, select.POLLPRI)
        elif not self._changes.poll(0):
            return self._local
        self._local = False
        kinds = _mounted_kinds()
        self._local = all(_is_local(folder, kinds) for folder in self._folders)
        return self._local

    def close(self) -> None:
        if self._mounts is not None:
            os.close(self._mounts)
            self._mounts = None


def _mounted_kinds() -> dict[str, str]:
    with open(_MOUNTS, "rb") as table:
        rows = [line.split() for line in table]
    return {
        os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), row[4])): os.fsdecode(
            row[row.index(b"-") + 1]
        )
        for row in rows
    }


def _is_local(folder: str, kinds: dict[str, str]) -> bool:
    holder = max((point for point in kinds if is_within(folder, point)), key=len, default="")
    return all(kinds.get(point) in _LOCAL_DISKS for point in (holder, *(p for p in kinds if is_within(p, folder))))


def blocking(work: Callable[[A, Context], Result]) -> Callable[[A, Context], Awaitable[Result]]:
    """Make a tool's function of one that blocks. A thread hop costs more than a small read, so it tries without."""

    async def run(arguments: A, context: Context) -> Result:
        threads = context.workspace.threads
        if threads.disks_are_local():
            try:
                return work(arguments, context)
            except _NeedsThread:
                pass
        with anyio.move_on_after(STALL_SECONDS):
            return await anyio.to_thread.run_sync(
                work, arguments, context, abandon_on_cancel=True, limiter=threads.limiter
            )
        raise ToolError(
            f"The disk did not answer within {STALL_SECONDS} s; a network or cloud folder may have stalled. "
            "A change may still land, so look before you repeat it."
        )

    return run
