"""Under Seatbelt, whose profile lets commands connect to the proxy's port on this machine's loopback."""

import re
import socket
from collections.abc import Mapping

from tools.base.hosts import Host
from tools.shell.network import proxy, sockets
from tools.shell.network.callers import Callers
from tools.shell.network.gate import Gate
from tools.shell.network.hosts import LOCALHOST
from tools.shell.network.links.link import Denials, Link, Running

_DENIED = r"(?:EPERM|[Oo]peration not permitted)"
# Python names the call on the line before the error, or on the one before that.
_CANNOT_LISTEN = re.compile(rf"\b(?:listen|[Bb]ind|binding)\b(?:.{{0,200}}\n){{0,2}}.{{0,200}}{_DENIED}")
_CANNOT_CONNECT = re.compile(rf"(?i:connect|dial).{{0,200}}{_DENIED}|connect EPERM|Failed to connect to")
_LOCAL_PORT = re.compile(r"(?:localhost|127\.0\.0\.1|::1)(?:\]?:|.{0,20}? port )(\d{1,5})\b")


class SharedLink(Link):
    def __init__(self, gate: Gate, callers: Callers) -> None:
        super().__init__(gate, callers)
        self._listener = sockets.listen(socket.socket(), "127.0.0.1", 0)
        self.proxy_port = self._listener.getsockname()[1]

    async def start(self, running: Mapping[int, Running]) -> None:
        self._tasks.serve(self._listener, lambda client: proxy.serve(client, self._gate, self._callers.unknown()))

    def close_channel(self) -> None:
        self._listener.close()

    def read_denials(self, output: str) -> Denials:
        lines = [line for line in output.splitlines() if _CANNOT_CONNECT.search(line)]
        ports = {int(port) for line in lines for port in _LOCAL_PORT.findall(line)} - {self.proxy_port}
        services = tuple(Host(LOCALHOST, port) for port in sorted(ports) if 0 < port < 65536)
        return Denials(bool(_CANNOT_LISTEN.search(output)), services)
