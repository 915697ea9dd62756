"""Non-blocking sockets on the event loop: listening, connecting, and copying between two."""

import asyncio
import contextlib
import logging
import os
import socket
import struct
import sys
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Sequence
from typing import Any

import anyio

logger = logging.getLogger(__name__)

CHUNK_BYTES = 256 * 1024
_PIPE_BYTES = 1024 * 1024
CONNECT_SECONDS = 30.0
# How long one address of a host is tried alone, as RFC 8305 advises.
_HEAD_START_SECONDS = 0.25
_RETRY_SECONDS = 0.1
_BACKLOG = 1024


def family_of(address: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def listen(unbound: socket.socket, address: str, port: int) -> socket.socket:
    """Closes the socket if that fails."""
    try:
        unbound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        unbound.bind((address, port))
        unbound.listen(_BACKLOG)
        unbound.setblocking(False)
    except OSError:
        unbound.close()
        raise
    return unbound


async def accept(listener: socket.socket) -> socket.socket:
    while True:
        await anyio.wait_readable(listener)
        with contextlib.suppress(BlockingIOError, ConnectionAbortedError):
            return _tuned(listener.accept()[0])


async def connect(unconnected: socket.socket, address: str, port: int) -> socket.socket:
    """Closes the socket if that fails."""
    try:
        await asyncio.get_running_loop().sock_connect(_tuned(unconnected), (address, port))
    except BaseException:
        unconnected.close()
        raise
    return unconnected


async def connect_to_any(addresses: Sequence[str], port: int) -> socket.socket:
    """The first that answers. A host often lists an IPv6 address that the user's network silently drops."""
    if len(addresses) == 1:
        async with asyncio.timeout(CONNECT_SECONDS):
            return await connect(socket.socket(family_of(addresses[0])), addresses[0], port)
    connected: list[socket.socket] = []
    errors: list[OSError] = []

    async def attempt(address: str, has_failed: anyio.Event) -> None:
        try:
            connected.append(await connect(socket.socket(family_of(address)), address, port))
            attempts.cancel_scope.cancel()
        except OSError as error:
            errors.append(error)
            has_failed.set()

    try:
        with anyio.move_on_after(CONNECT_SECONDS):
            async with anyio.create_task_group() as attempts:
                for address in addresses:
                    attempts.start_soon(attempt, address, has_failed := anyio.Event())
                    with anyio.move_on_after(_HEAD_START_SECONDS):
                        await has_failed.wait()
        if connected:
            return connected.pop(0)
        raise errors[0] if len(errors) == len(addresses) else TimeoutError("it did not answer")
    finally:
        for spare in connected:
            spare.close()


def _tuned(connection: socket.socket) -> socket.socket:
    connection.setblocking(False)
    # The programs at both ends have already chosen when to send.
    with contextlib.suppress(OSError):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


async def receive(connection: socket.socket) -> bytes:
    return await asyncio.get_running_loop().sock_recv(connection, CHUNK_BYTES)


async def send(connection: socket.socket, data: bytes) -> None:
    if data:
        await asyncio.get_running_loop().sock_sendall(connection, data)


async def copy(source: socket.socket, sink: socket.socket) -> None:
    """Until `source` ends, which is passed on."""
    while data := await receive(source):
        await send(sink, data)
        if sys.platform == "linux" and len(data) == CHUNK_BYTES:
            await _splice(source, sink)
            break
        # A socket that is always ready would otherwise keep the loop to itself.
        await asyncio.sleep(0)
    finish_sending(sink)


async def _splice(source: socket.socket, sink: socket.socket) -> None:
    """The rest of a large transfer, without copying it through this process. It takes a pipe, so few get one."""
    if sys.platform == "linux":
        import fcntl

        out_of_pipe, into_pipe = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        try:
            with contextlib.suppress(OSError):
                fcntl.fcntl(into_pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
            while True:
                await anyio.wait_readable(source)
                with contextlib.suppress(BlockingIOError):
                    if not (waiting := os.splice(source.fileno(), into_pipe, _PIPE_BYTES)):
                        return
                    while waiting:
                        try:
                            waiting -= os.splice(out_of_pipe, sink.fileno(), waiting)
                        except BlockingIOError:
                            await anyio.wait_writable(sink)
        finally:
            os.close(out_of_pipe)
            os.close(into_pipe)


def finish_sending(connection: socket.socket) -> None:
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_WR)


async def relay(near: socket.socket, far: socket.socket) -> None:
    async with anyio.create_task_group() as directions:
        directions.start_soon(copy, near, far)
        await copy(far, near)


@contextlib.contextmanager
def reset_on_failure(connection: socket.socket) -> Iterator[None]:
    """So that the program at the other end does not take half a download for the whole."""
    try:
        yield
    except BaseException:
        with contextlib.suppress(OSError):
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        raise


class Tasks:
    """Listeners and their connections. Each task owns its sockets, and closes them when it is cancelled."""

    def __init__(self, most_connections: int) -> None:
        self._tasks: set[asyncio.Task[None]] = set()
        self.room = asyncio.Semaphore(most_connections)

    def start(self, work: Coroutine[Any, Any, None], *owned: socket.socket) -> asyncio.Task[None]:
        def clean_up(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            error = None if task.cancelled() else task.exception()
            for connection in owned:
                connection.close()
            # Either end may hang up at any time.
            if error and (unexpected := BaseExceptionGroup("", [error]).split(OSError)[1]):
                logger.error("A command's connection failed", exc_info=unexpected)

        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(clean_up)
        return task

    def serve(self, listener: socket.socket, handle: Callable[[socket.socket], Awaitable[None]]) -> asyncio.Task[None]:
        """Cancel the task to close the listener. Its connections go on, as they do when a server stops listening."""
        return self.start(self._accept_all(listener, handle), listener)

    async def _accept_all(self, listener: socket.socket, handle: Callable[[socket.socket], Awaitable[None]]) -> None:
        async def run(connection: socket.socket) -> None:
            with reset_on_failure(connection):
                await handle(connection)

        while True:
            try:
                connection = await accept(listener)
            except OSError:
                # Out of descriptors. The connection stays in the listener's queue.
                await asyncio.sleep(_RETRY_SECONDS)
                continue
            try:
                await self.room.acquire()
            except BaseException:
                connection.close()
                raise
            self.start(run(connection), connection).add_done_callback(lambda _: self.room.release())

    async def aclose(self) -> None:
        while self._tasks:
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks)
