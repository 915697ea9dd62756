"""Under Landlock. The keeper asks about each connection that does not lead to a listener of the sandbox's own.

An allowed one is sent to a listener that exists for that connection alone, so no other program can use the proxy, and
the server can cut the connection when its grant is revoked.
"""

import asyncio
import contextlib
import errno
import socket
from collections.abc import AsyncIterator, Mapping

from tools.base.hosts import Host
from tools.shell.network import proxy, sockets
from tools.shell.network.hosts import LOCALHOST, canonical, local_addresses
from tools.shell.network.links import linux
from tools.shell.network.links.link import MAX_CONNECTIONS, KeeperLink, Running
from tools.shell.runner.network import network_wire, socket_table
from tools.shell.runner.processes import tracking

# The command may be killed between our verdict and the keeper's connection.
_ARRIVAL_SECONDS = 10.0


class BrokeredLink(KeeperLink):
    proxy_port = network_wire.PROXY_PORT

    async def start(self, running: Mapping[int, Running]) -> None:
        await super().start(running)
        self._tasks.start(self._take_questions())

    def on_command_end(self) -> None:
        with contextlib.suppress(OSError):
            self._channel.send(network_wire.SWEEP)

    async def _take_questions(self) -> None:
        loop = asyncio.get_running_loop()
        while message := await loop.sock_recv(self._channel, network_wire.QUESTION.size):
            ticket, pid, port, address = network_wire.QUESTION.unpack(message)
            self._tasks.start(self._answer(ticket, pid, address.decode(), port))

    async def _answer(self, ticket: int, pid: int, address: str, port: int) -> None:
        code = errno.ECONNREFUSED
        is_answered = False

        @contextlib.asynccontextmanager
        async def admit() -> AsyncIterator[socket.socket]:
            nonlocal is_answered
            with sockets.listen(socket.socket(sockets.family_of(address)), address, 0) as listener:
                is_answered = True
                await self._send(network_wire.VERDICT.pack(ticket, 0, listener.getsockname()[1]))
                async with asyncio.timeout(_ARRIVAL_SECONDS):
                    client = await sockets.accept(listener)
            with client, sockets.reset_on_failure(client):
                yield client

        async def find() -> object:
            return self._listener_of(tracking.tag_of(pid))

        target, caller = canonical(Host(address, port)), self._callers.found_by(find)
        try:
            if not (port and socket_table.is_loopback(address)):
                # As under namespaces, where there is no route. Only the proxy leads off this machine.
                code = errno.ENETUNREACH
            elif self._tasks.room.locked():
                # It cannot wait its turn: a program that is held in `connect` never closes its other connections.
                await caller.tell(f"Commands may hold {MAX_CONNECTIONS} connections at once. More were refused.")
            elif target == Host(LOCALHOST, self.proxy_port):
                async with self._tasks.room, admit() as client:
                    await proxy.serve(client, self._gate, caller)
            elif linux.user_listens_on(local_addresses(target), port):
                async with self._tasks.room, self._gate.passage(target, caller) as passage, admit() as client:
                    await sockets.relay(client, passage.socket)
        finally:
            if not is_answered:
                await self._send(network_wire.VERDICT.pack(ticket, code, 0))

    async def _send(self, message: bytes) -> None:
        async with self._channel_lock:
            await sockets.send(self._channel, message)
