"""Under Seatbelt, whose profile lets commands connect to the proxy's port on this machine's loopback."""

import socket
from collections.abc import Mapping

from tools.base.hosts import Host
from tools.shell.network import proxy, sockets
from tools.shell.network.callers import Callers
from tools.shell.network.gate import Gate
from tools.shell.network.links.link import Link, Running


class SharedLink(Link):
    refuses_unseen = restricts_listening = True

    def __init__(self, gate: Gate, callers: Callers) -> None:
        super().__init__(gate, callers)
        self._listener = sockets.listen(socket.socket(), "127.0.0.1", 0)
        self.proxy_port = self._listener.getsockname()[1]

    async def start(self, running: Mapping[int, Running]) -> None:
        self._tasks.serve(self._listener, lambda client: proxy.serve(client, self._gate, self._callers.unknown()))

    def close_channel(self) -> None:
        self._listener.close()

    def hides_service(self, service: Host) -> bool:
        return service.port != self.proxy_port
