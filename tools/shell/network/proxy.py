"""An HTTP proxy for one connection: a CONNECT tunnel, or one plain request. It never looks inside a tunnel."""

import asyncio
import contextlib
import os
import re
import socket
from http import HTTPStatus

import anyio
import h11

from tools.base.hosts import Host
from tools.shell.network import messages, sockets, tls
from tools.shell.network.gate import Caller, Gate, NotGrantedError, Passage
from tools.shell.network.messages import BadRequestError, ProxyRequest, RequestReader

_HEAD_SECONDS = 60.0
_LINGER_SECONDS = 2.0
_END_OF_HEAD = re.compile(rb"\n\r?\n")


async def serve(client: socket.socket, gate: Gate, caller: Caller) -> None:
    reader = RequestReader()
    try:
        async with asyncio.timeout(_HEAD_SECONDS):
            while not (request := reader.head()):
                reader.feed(await sockets.receive(client))
    except BadRequestError as error:
        await _refuse(client, HTTPStatus.BAD_REQUEST, str(error))
    else:
        await _carry_out(client, reader, request, gate, caller)


async def _carry_out(
    client: socket.socket, reader: RequestReader, request: ProxyRequest, gate: Gate, caller: Caller
) -> None:
    async with contextlib.AsyncExitStack() as stack:
        try:
            scheme = "https" if request.is_tunnel or request.needs_tls else "http"
            passage = await stack.enter_async_context(gate.passage(request.target, caller, scheme))
            early = await _open_tunnel(request.target, passage) if scheme == "https" else b""
            if request.needs_tls:
                plain = await stack.enter_async_context(tls.in_the_clear(passage.socket, request.target.name))
                passage = Passage(plain, upstream=None)
        except NotGrantedError as error:
            await _refuse(client, HTTPStatus.FORBIDDEN, str(error))
            return
        except OSError as error:
            cause = os.strerror(error.errno).lower() if error.errno else str(error) or "it did not answer"
            sentence = f"{request.target} is allowed, but could not be reached: {cause}."
            await caller.tell(sentence)
            await _refuse(client, HTTPStatus.BAD_GATEWAY, sentence)
            return
        if request.is_tunnel:
            await sockets.send(client, messages.TUNNEL_IS_OPEN + early)
            await sockets.send(passage.socket, reader.unread)
            await sockets.relay(client, passage.socket)
        else:
            await _Exchange(client, reader, request, passage).run()


async def _refuse(client: socket.socket, status: HTTPStatus, sentence: str) -> None:
    await sockets.send(client, messages.error_response(status, sentence))
    sockets.finish_sending(client)
    # Closing with a body still unread would reset the connection, and the client would lose our answer.
    with anyio.move_on_after(_LINGER_SECONDS):
        await _discard(client)


async def _discard(client: socket.socket) -> None:
    while await sockets.receive(client):
        await asyncio.sleep(0)


async def _open_tunnel(target: Host, passage: Passage) -> bytes:
    """Through the user's own proxy, if there is one. Returns what the target has already sent."""
    if not passage.upstream:
        return b""
    await sockets.send(passage.socket, h11.Connection(h11.CLIENT).send(messages.tunnel_to(target, passage.upstream)))
    async with asyncio.timeout(sockets.CONNECT_SECONDS):
        head, rest = await _response_head(passage.socket, b"")
    if (status := messages.status_of(head)) // 100 != 2:
        raise OSError(f"the user's own proxy answered {status}")
    return rest


async def _response_head(server: socket.socket, data: bytes) -> tuple[bytes, bytes]:
    while not (end := _END_OF_HEAD.search(data)):
        if len(data) > messages.HEAD_BYTES or not (more := await sockets.receive(server)):
            raise OSError("its answer is not HTTP")
        data += more
    return data[: end.end()], data[end.end() :]


class _Exchange:
    """A plain request and its response. They flow at once, as either side may speak before the other has finished."""

    def __init__(self, client: socket.socket, reader: RequestReader, request: ProxyRequest, passage: Passage) -> None:
        self._client, self._server = client, passage.socket
        self._reader, self._request, self._upstream = reader, request, passage.upstream
        self._has_answer = asyncio.Event()
        self._has_switched = False

    async def run(self) -> None:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._pass_request)
            await self._pass_response()
            if not self._has_switched:
                tasks.cancel_scope.deadline = anyio.current_time() + _LINGER_SECONDS

    async def _pass_request(self) -> None:
        # A server may answer and hang up without reading the whole body. Its answer must still arrive.
        with contextlib.suppress(BadRequestError, BrokenPipeError, ConnectionResetError):
            await self._pass_head_and_body()
            if self._request.wants_upgrade:
                await self._has_answer.wait()
            if self._has_switched:
                await sockets.send(self._server, self._reader.unread)
                await sockets.copy(self._client, self._server)
                return
        # Whatever follows is a second request, which has not been checked. The user's own proxy would obey it.
        await _discard(self._client)
        sockets.finish_sending(self._server)

    async def _pass_head_and_body(self) -> None:
        writer = h11.Connection(h11.CLIENT)
        await sockets.send(self._server, writer.send(messages.onward(self._request, self._upstream)))
        piece = None
        while not isinstance(piece, h11.EndOfMessage):
            try:
                piece = self._reader.body()
            except BadRequestError:
                sockets.finish_sending(self._server)
                raise
            if piece:
                await sockets.send(self._server, writer.send(piece))
            else:
                self._reader.feed(await sockets.receive(self._client))

    async def _pass_response(self) -> None:
        try:
            head, rest = await _response_head(self._server, b"")
        except OSError as error:
            sentence = f"{self._request.target} gave no response: {error.strerror or error}."
            await sockets.send(self._client, messages.error_response(HTTPStatus.BAD_GATEWAY, sentence))
            sockets.finish_sending(self._client)
            return
        while (status := messages.status_of(head)) < HTTPStatus.OK and status != HTTPStatus.SWITCHING_PROTOCOLS:
            await sockets.send(self._client, head)
            head, rest = await _response_head(self._server, rest)
        self._has_switched = status == HTTPStatus.SWITCHING_PROTOCOLS and self._request.wants_upgrade
        self._has_answer.set()
        await sockets.send(self._client, (head if self._has_switched else messages.as_last_response(head)) + rest)
        await sockets.copy(self._server, self._client)
