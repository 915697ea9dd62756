"""The keeper's part in the network. The server decides everything; see `tools.shell.network`."""

import socket
import sys

from tools.shell.runner.network import network_wire
from tools.shell.runner.network.socket_broker import SocketBroker
from tools.shell.runner.wire import Plan

if sys.platform != "linux":
    raise ImportError("only for Linux")


class SocketSupplier:
    """Makes sockets in the sandbox's network namespace, for the server to listen and connect with."""

    def __init__(self, server: socket.socket) -> None:
        self._server = server

    def fileno(self) -> int:
        return self._server.fileno()

    def serve(self) -> None:
        if not (order := self._server.recv(network_wire.ORDER.size)):
            raise EOFError
        name, *kind = network_wire.ORDER.unpack(order)
        try:
            made = socket.socket(*kind)
        except OSError as error:
            self._server.send(network_wire.DELIVERY.pack(name, error.errno))
            return
        with made:
            socket.send_fds(self._server, [network_wire.DELIVERY.pack(name, 0)], [made.fileno()])


def service(plan: Plan) -> SocketSupplier | SocketBroker:
    """Call `serve` on it whenever it is readable."""
    server = socket.socket(fileno=plan["network_fd"])
    return SocketSupplier(server) if plan["has_namespaces"] else SocketBroker(server, plan["landlock_abi"])
