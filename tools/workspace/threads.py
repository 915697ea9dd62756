"""Where file work runs: on the event loop while it is small and the disk is local, else in a thread."""

import asyncio
import functools
import os
import re
import select
import sys
from collections.abc import Awaitable, Callable, Iterable, Sequence

import anyio
import anyio.to_thread

from tools.errors import ToolError
from tools.limits import CALLS_IN_FLIGHT
from tools.tool import A, Context, Result
from tools.workspace.names import is_within

STALL_SECONDS = 40

_WAITING_SHARE = 0.9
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
        # The last answer of `disks_are_local`, which only the event loop may ask.
        self.were_local = False
        self._mounts: int | None = None

    @functools.cached_property
    def _limiter(self) -> anyio.CapacityLimiter:
        return anyio.CapacityLimiter(CALLS_IN_FLIGHT)

    async def run(self, work: Callable[[], Result], ahead: Sequence[asyncio.Event], *, is_change: bool) -> Result:
        deadline = anyio.current_time() + STALL_SECONDS
        if ahead:
            with anyio.move_on_after(STALL_SECONDS * _WAITING_SHARE) as waiting:
                for ended in ahead:
                    await ended.wait()
            if waiting.cancelled_caught:
                raise ToolError("Earlier changes to this path are still running, so nothing was done. Try again.")
        # A change cannot be called off. Seeing it through keeps its outcome and undo id in the audit log.
        with anyio.CancelScope(deadline=deadline, shield=is_change):
            return await anyio.to_thread.run_sync(work, abandon_on_cancel=True, limiter=self._limiter)
        raise ToolError(
            f"The disk did not answer within {STALL_SECONDS} s; a network or cloud folder may have stalled."
            + " The change may still land, so look before you repeat it." * is_change
        )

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
            return self.were_local
        self.were_local = False
        kinds = _mounted_kinds()
        self.were_local = all(_is_local(folder, kinds) for folder in self._folders)
        return self.were_local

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
        workspace = context.workspace
        ahead = workspace.arrivals.before_read(arguments)
        if not ahead and workspace.threads.disks_are_local():
            try:
                return work(arguments, context)
            except _NeedsThread:
                pass
        return await workspace.threads.run(lambda: work(arguments, context), ahead, is_change=False)

    return run


def changing(work: Callable[[A, Context], Result]) -> Callable[[A, Context], Awaitable[Result]]:
    """The same for a function that changes what its `path` and `to` arguments name."""

    async def run(arguments: A, context: Context) -> Result:
        with context.workspace.arrivals.change(arguments) as ahead:
            return await context.workspace.threads.run(lambda: work(arguments, context), ahead, is_change=True)

    return run
