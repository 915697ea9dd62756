"""TLS on a client's behalf. Some, such as axios, send a proxy a whole https:// URL and open no tunnel."""

import asyncio
import contextlib
import functools
import socket
import ssl
from collections.abc import AsyncIterator

import anyio
from anyio.abc import SocketStream
from anyio.streams.tls import TLSStream

from tools.shell.network import sockets


@functools.lru_cache(maxsize=1)
def _context(_: ssl.DefaultVerifyPaths) -> ssl.SSLContext:
    """Loading the certificates takes tens of milliseconds, so it is done again only if their place changes."""
    return ssl.create_default_context()


@contextlib.asynccontextmanager
async def in_the_clear(far: socket.socket, name: str) -> AsyncIterator[socket.socket]:
    """A socket that carries the plain text of a TLS session over `far`. Raises OSError unless `name` proves itself."""
    context = await asyncio.to_thread(_context, ssl.get_default_verify_paths())
    async with await SocketStream.from_socket(far.dup()) as raw:
        try:
            async with asyncio.timeout(sockets.CONNECT_SECONDS):
                session = await TLSStream.wrap(raw, hostname=name, ssl_context=context, standard_compatible=False)
        except (ssl.SSLError, anyio.BrokenResourceError, anyio.EndOfStream) as error:
            raise OSError(f"TLS failed ({getattr(error, 'verify_message', 'no handshake')})") from None
        outer, inner = socket.socketpair()
        with outer, inner:
            outer.setblocking(False)
            inner.setblocking(False)
            async with anyio.create_task_group() as directions:
                directions.start_soon(_encrypt, inner, session)
                directions.start_soon(_decrypt, session, inner)
                yield outer
                directions.cancel_scope.cancel()


async def _encrypt(plain: socket.socket, session: TLSStream) -> None:
    with contextlib.suppress(anyio.BrokenResourceError):
        while data := await sockets.receive(plain):
            await session.send(data)
        raise ConnectionResetError("the client has gone")


async def _decrypt(session: TLSStream, plain: socket.socket) -> None:
    try:
        async for data in session:
            await sockets.send(plain, data)
    except anyio.BrokenResourceError:
        raise ConnectionResetError("the host has gone") from None
    sockets.finish_sending(plain)
