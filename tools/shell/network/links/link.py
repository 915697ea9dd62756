"""What every link offers. The plain `Link` is for a sandbox whose network is open."""

import asyncio
import socket
from collections.abc import Callable, Mapping
from typing import Protocol

from tools.base.hosts import Host
from tools.shell.network import sockets
from tools.shell.network.callers import Callers
from tools.shell.network.gate import Gate

# Each takes two of the server's descriptors. Many systems give a process 1,024.
MAX_CONNECTIONS = 384


class Running(Protocol):
    @property
    def listener(self) -> object: ...


class Link:
    # Where commands find the proxy, on their 127.0.0.1. 0 if they need none.
    proxy_port = 0
    # Whether what commands listen on is out of this machine's reach until it is exposed.
    is_private = False
    # Whether the kernel refuses connections to the user's services unseen, so that only a command's output tells.
    refuses_unseen = False
    # Whether listening takes the `ports` grant.
    restricts_listening = False

    def __init__(self, gate: Gate, callers: Callers) -> None:
        """It may run in a thread. Everything else runs on the event loop."""
        self._gate, self._callers = gate, callers
        self._tasks = sockets.Tasks(MAX_CONNECTIONS)
        self._running: Mapping[int, Running] = {}
        self.on_close: Callable[[], None] = lambda: None

    @property
    def keeper_fd(self) -> int:
        """The descriptor that the keeper must inherit, or -1."""
        return -1

    async def start(self, running: Mapping[int, Running]) -> None:
        """Call it once the keeper runs. `running` holds the sandbox's commands, by the runner's numbers."""
        self._running = running

    async def follow_grants(self) -> None:
        """Catch up with the grants and with the user's services."""

    def expose(self, ports: set[int]) -> dict[int, int]:
        """Let this machine reach these ports and no others. Returns the port that leads to each."""
        return {port: port for port in ports}

    def cut_exposed(self) -> None:
        """End the connections that came in through `expose`."""

    def hides_service(self, service: Host) -> bool:
        """Whether a grant may be all that keeps commands from this port on localhost."""
        return False

    def on_command_end(self) -> None:
        pass

    def close_channel(self) -> None:
        """Enough to end a link that was never started, in any thread."""

    async def aclose(self) -> None:
        self.on_close()
        await self._tasks.aclose()
        self.close_channel()


class KeeperLink(Link):
    """A link that works with the keeper, on Linux."""

    def __init__(self, gate: Gate, callers: Callers) -> None:
        super().__init__(gate, callers)
        self._channel, self._keeper_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._channel.setblocking(False)
        self._channel_lock = asyncio.Lock()

    @property
    def keeper_fd(self) -> int:
        return self._keeper_end.fileno()

    async def start(self, running: Mapping[int, Running]) -> None:
        await super().start(running)
        self._keeper_end.close()

    def _listener_of(self, number: int) -> object:
        return running.listener if (running := self._running.get(number)) else None

    def close_channel(self) -> None:
        self._keeper_end.close()
        self._channel.close()
