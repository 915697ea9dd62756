"""The process's standard input and output as asynchronous byte streams that nothing else can write to."""

import asyncio
import os
import stat
import sys

import anyio
import anyio.to_thread

from tools.base.limits import MIB
from tools.workspace.changes.writes import write_all


async def claim_standard_streams() -> "Pipes":
    """Move the wire off descriptors 0 and 1, where a stray `print` or a child could corrupt it."""
    source, sink = os.dup(0), os.dup(1)
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    modes = [os.fstat(descriptor).st_mode for descriptor in (source, sink)]
    if sys.platform == "win32" or not all(stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) for mode in modes):
        return _ThreadPipes(source, sink)
    reader = asyncio.StreamReader(limit=MIB)
    await asyncio.get_running_loop().connect_read_pipe(
        lambda: asyncio.StreamReaderProtocol(reader), os.fdopen(source, "rb", buffering=0)
    )
    return _LoopPipes(reader, sink)


class _LoopPipes:
    """On the event loop, which saves the three thread hops that the SDK's own stdio makes for each call."""

    def __init__(self, reader: asyncio.StreamReader, sink: int) -> None:
        if sys.platform != "win32":
            os.set_blocking(sink, False)
        self._reader, self._sink = reader, sink
        self._backlog = bytearray()
        self._drained = asyncio.Event()

    async def read(self) -> bytes:
        """Empty once the client has gone."""
        try:
            return await self._reader.read(MIB)
        except ConnectionError:
            return b""

    async def write(self, data: bytes) -> None:
        """Waits while the client is not reading. Cancelling it never leaves half a message."""
        if not self._backlog:
            data = data[self._write_some(data) :]
            if not data:
                return
            self._drained.clear()
            asyncio.get_running_loop().add_writer(self._sink, self._write_backlog)
        self._backlog += data
        await self.flush()

    async def flush(self) -> None:
        if self._backlog:
            await self._drained.wait()

    def _write_backlog(self) -> None:
        del self._backlog[: self._write_some(self._backlog)]
        if not self._backlog:
            asyncio.get_running_loop().remove_writer(self._sink)
            self._drained.set()

    def _write_some(self, data: bytes | bytearray) -> int:
        try:
            return os.write(self._sink, data)
        except BlockingIOError:
            return 0
        except ConnectionError:
            self._reader.feed_eof()
            return len(data)


class _ThreadPipes:
    """For Windows, terminals and files, which an event loop cannot watch."""

    def __init__(self, source: int, sink: int) -> None:
        self._source, self._sink = source, sink
        self._turn = anyio.Lock()

    async def read(self) -> bytes:
        try:
            return await anyio.to_thread.run_sync(os.read, self._source, MIB, abandon_on_cancel=True)
        except OSError:
            return b""

    async def write(self, data: bytes) -> None:
        async with self._turn:
            try:
                await anyio.to_thread.run_sync(write_all, self._sink, data)
            except OSError:
                raise anyio.BrokenResourceError from None

    async def flush(self) -> None:
        if self._turn.locked():
            async with self._turn:
                pass


Pipes = _LoopPipes | _ThreadPipes
