"""Under namespaces, where the sandbox has a loopback of its own and no route.

The keeper makes sockets inside and passes them out. With those the server listens inside, for the proxy and in place of
each granted service of the user's, and connects to what jobs listen on.
"""

import asyncio
import contextlib
import errno
import functools
import os
import socket
import sys
from collections.abc import Mapping

import anyio

from tools.base.hosts import Host
from tools.shell.network import proxy, sockets
from tools.shell.network.callers import Callers
from tools.shell.network.gate import Caller, Gate
from tools.shell.network.hosts import LOCALHOST, local_addresses
from tools.shell.network.links import linux
from tools.shell.network.links.link import KeeperLink, Running
from tools.shell.runner.network import network_wire, socket_table

if sys.platform == "win32":
    raise ImportError("not for Windows")

# How soon a running command notices that one of the user's services has started or stopped.
_POLL_SECONDS = 0.25
_LOOPBACK = local_addresses(Host(LOCALHOST))
_WILDCARDS = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class PrivateLink(KeeperLink):
    proxy_port = network_wire.PROXY_PORT
    is_private = refuses_unseen = True

    def __init__(self, gate: Gate, callers: Callers) -> None:
        super().__init__(gate, callers)
        self._diag: socket.socket | None = None
        # The listeners inside that stand in for the user's services, by address and port.
        self._stand_ins: dict[tuple[str, int], asyncio.Task[None]] = {}
        self._following = asyncio.Lock()
        self._is_polling = False
        # Keeps a flood of refused connections to one of the server's threads.
        self._searching = asyncio.Lock()
        # For each port inside that this machine may reach: the port outside, and the tasks that listen there.
        self._exposed: dict[int, tuple[int, list[asyncio.Task[None]]]] = {}
        self._visitors: set[asyncio.Task[object]] = set()

    async def start(self, running: Mapping[int, Running]) -> None:
        await super().start(running)
        listener = sockets.listen(await self._socket(socket.AF_INET), "127.0.0.1", self.proxy_port)
        self._tasks.serve(listener, lambda client: proxy.serve(client, self._gate, self._caller_of(client)))
        with contextlib.suppress(OSError):
            self._diag = await self._socket(*socket_table.DIAG_SOCKET)
        await self.follow_grants()

    async def _socket(self, family: int, kind: int = socket.SOCK_STREAM, protocol: int = 0) -> socket.socket:
        async with self._channel_lock:
            # The answer to an order whose task was cancelled is still on its way, so each order has a number.
            order = os.urandom(4)
            await sockets.send(self._channel, network_wire.ORDER.pack(order, family, kind, protocol))
            while True:
                await anyio.wait_readable(self._channel)
                message, descriptors, _, _ = socket.recv_fds(self._channel, network_wire.DELIVERY.size, 1)
                if not message:
                    raise ConnectionResetError(errno.ECONNRESET, "the sandbox has ended")
                answered, code = network_wire.DELIVERY.unpack(message)
                if answered == order:
                    break
                for descriptor in descriptors:
                    os.close(descriptor)
        if not descriptors:
            raise OSError(code or errno.EMFILE, os.strerror(code or errno.EMFILE))
        os.set_inheritable(descriptors[0], False)
        return socket.socket(family, kind, protocol, descriptors[0])

    def _inside(self, state: int, port: int) -> list[socket_table.Row]:
        """Empty where the kernel lacks sock_diag."""
        with contextlib.suppress(OSError):
            if self._diag:
                return socket_table.rows(self._diag, state, port)
        return []

    def _caller_of(self, client: socket.socket) -> Caller:
        async def find() -> object:
            if len(self._running) == 1:
                return self._listener_of(*self._running)
            async with self._searching:
                with contextlib.suppress(OSError):
                    inodes = [row.inode for row in self._inside(socket_table.ESTABLISHED, client.getpeername()[1])]
                    return self._listener_of(await asyncio.to_thread(linux.holder_of, inodes, set(self._running)))
            return None

        return self._callers.found_by(find)

    async def _poll(self) -> None:
        """The user may start or stop a service while a command runs."""
        try:
            while self._callers.running:
                await asyncio.sleep(_POLL_SECONDS)
                await self.follow_grants()
        finally:
            self._is_polling = False

    async def follow_grants(self) -> None:
        """A stand-in exists only while its service does. Otherwise the port is refused, or free for a job."""
        if self._callers.running and not self._is_polling:
            self._is_polling = True
            self._tasks.start(self._poll())
        async with self._following:
            wanted = {
                (address, port): host._replace(port=port)
                for host in self._gate.allowed.hosts
                for address in local_addresses(host)
                for port in host.ports
                if self._is_users(host._replace(port=port))
            }
            for place in self._stand_ins.keys() - wanted.keys():
                self._stand_ins.pop(place).cancel()
            for place in wanted.keys() - self._stand_ins.keys():
                # A job may have the port already, or the machine no IPv6.
                with contextlib.suppress(OSError):
                    listener = sockets.listen(await self._socket(sockets.family_of(place[0])), *place)
                    self._stand_ins[place] = self._tasks.serve(
                        listener, functools.partial(self._relay_to_service, wanted[place])
                    )

    def _is_users(self, service: Host) -> bool:
        """Whether a program on this machine listens there, other than our own listener for a job."""
        assert service.port is not None
        is_ours = any(service.port == outside for outside, _ in self._exposed.values())
        return not is_ours and linux.user_listens_on(local_addresses(service), service.port)

    async def _relay_to_service(self, service: Host, client: socket.socket) -> None:
        async with self._gate.passage(service, self._caller_of(client)) as passage:
            await sockets.relay(client, passage.socket)

    def hides_service(self, service: Host) -> bool:
        # A script may have been waiting for a server of its own, which has come up since.
        return self._is_users(service) and not self._inside(socket_table.LISTENING, service.port or 0)

    def expose(self, ports: set[int]) -> dict[int, int]:
        for port in self._exposed.keys() - ports:
            for task in self._exposed.pop(port)[1]:
                task.cancel()
        for port in ports - self._exposed.keys():
            if listeners := _listen_outside(port):
                tasks = [
                    self._tasks.serve(listener, functools.partial(self._relay_to_job, port)) for listener in listeners
                ]
                self._exposed[port] = listeners[0].getsockname()[1], tasks
        return {port: outside for port, (outside, _) in self._exposed.items()}

    def cut_exposed(self) -> None:
        for task in self._visitors:
            task.cancel()

    async def _relay_to_job(self, port: int, browser: socket.socket) -> None:
        task = asyncio.current_task()
        assert task is not None
        self._visitors.add(task)
        task.add_done_callback(self._visitors.discard)
        bound = [row.address for row in self._inside(socket_table.LISTENING, port)]
        for address in [_WILDCARDS.get(address, address) for address in bound] or _LOOPBACK:
            try:
                job = await sockets.connect(await self._socket(sockets.family_of(address)), address, port)
            except OSError:
                continue
            with job, sockets.reset_on_failure(job):
                await sockets.relay(browser, job)
            return

    def close_channel(self) -> None:
        super().close_channel()
        if self._diag:
            self._diag.close()


def _listen_outside(port: int) -> list[socket.socket]:
    """On the same port if it is free, and otherwise on any. `localhost` means either address, so we need both."""
    for candidate in (port, 0, 0, 0):
        listeners: list[socket.socket] = []
        try:
            for address in _LOOPBACK:
                listeners.append(sockets.listen(socket.socket(sockets.family_of(address)), address, candidate))
                candidate = listeners[0].getsockname()[1]
        except OSError as error:
            has_no_ipv6 = error.errno in (errno.EAFNOSUPPORT, errno.EADDRNOTAVAIL)
            if not (listeners and has_no_ipv6):
                for listener in listeners:
                    listener.close()
                continue
        return listeners
    return []
