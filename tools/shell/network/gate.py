"""The one place where a command's connection is allowed, asked about or refused."""

import asyncio
import contextlib
import functools
import socket
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, Protocol

from tools.base.grants import Grants
from tools.base.hosts import Host
from tools.shell.network import sockets
from tools.shell.network.hosts import Allowed, address_of, local_addresses
from tools.shell.network.upstream import Upstream, upstream_for, users_proxies

# An install opens hundreds of connections to one host.
_REMEMBER_SECONDS = 10.0
# A look-up can hang for many seconds, so none may take a thread that other work needs.
_RESOLVERS = ThreadPoolExecutor(8, "resolver")


class Caller(Protocol):
    """The command behind one connection."""

    async def ask(self, wanted: Host, reason: str = "") -> None:
        """Make a request, and wait for the answer where the user can give one now."""

    async def tell(self, sentence: str) -> None:
        """Add to its next result. Most programs do not show what a proxy says."""


class NotGrantedError(PermissionError):
    def __init__(self, wanted: Host) -> None:
        super().__init__(f"The sandbox has no grant for {wanted}.")


class Passage(NamedTuple):
    socket: socket.socket
    # Set when the socket leads to the user's own proxy, and not to the target itself.
    upstream: Upstream | None


class Gate:
    def __init__(self, grants: Grants) -> None:
        self._grants = grants
        self._allow_hosts: tuple[str, ...] = ()
        self._allowed = Allowed(())
        self._lookups: dict[str, asyncio.Future[list[str] | OSError]] = {}
        # The task of each open connection, with a test of whether it is still allowed.
        self._open: dict[asyncio.Task[object], Callable[[], bool]] = {}

    @functools.cached_property
    def _proxies(self) -> dict[str, str]:
        return users_proxies()

    @property
    def allowed(self) -> Allowed:
        if (allow_hosts := self._grants.effective().allow_hosts) != self._allow_hosts:
            self._allow_hosts, self._allowed = allow_hosts, Allowed(allow_hosts)
        return self._allowed

    def cut_revoked(self) -> None:
        for task, is_allowed in self._open.items():
            if not is_allowed():
                task.cancel()

    @contextlib.asynccontextmanager
    async def passage(self, target: Host, caller: Caller, scheme: str = "") -> AsyncIterator[Passage]:
        """Connect to a canonical host and port, or raise OSError. A revocation cancels the calling task.

        `scheme` chooses among the user's own proxies.
        """
        assert target.port is not None
        # This comes before any look-up, as a query is itself a way to send something out.
        await self._require(lambda: self.allowed.covers(target), target, caller)
        upstream = upstream_for(target, scheme, self._proxies) if scheme else None
        if upstream:
            usable, far = [], await self._reach(upstream)
        else:
            usable = await self._usable_addresses(target, caller)
            far = await sockets.connect_to_any(usable, target.port)

        def is_allowed() -> bool:
            return self.allowed.covers(target) and not any(self.allowed.missing(target, answer) for answer in usable)

        task = asyncio.current_task()
        assert task is not None
        with far, sockets.reset_on_failure(far):
            # It may have been revoked while we were connecting.
            if not is_allowed():
                raise NotGrantedError(target)
            self._open[task] = is_allowed
            try:
                yield Passage(far, upstream)
            finally:
                del self._open[task]

    async def _require(self, is_granted: Callable[[], object], wanted: Host, caller: Caller, reason: str = "") -> None:
        if not is_granted():
            # The user may have allowed it a moment ago.
            self._grants.refresh()
        if not is_granted():
            await caller.ask(wanted, reason)
        if not is_granted():
            raise NotGrantedError(wanted)

    async def _usable_addresses(self, target: Host, caller: Caller) -> list[str]:
        """The name is looked up once, and only these answers are connected to, so it cannot change in between."""
        answers = await self._resolve(target.name)

        def usable() -> list[str]:
            return [answer for answer in answers if not self.allowed.missing(target, answer)]

        if wanted := self.allowed.missing(target, answers[0]):
            reason = f"{target.name} leads to {answers[0]}, which "
            reason += "a wildcard does not cover" if wanted == target else "needs a grant of its own"
            await self._require(usable, wanted, caller, reason)
        return usable()

    async def _reach(self, upstream: Upstream) -> socket.socket:
        try:
            return await sockets.connect_to_any(await self._resolve(upstream.name), upstream.port)
        except OSError:
            raise OSError("the proxy in the server's environment does not answer") from None

    async def _resolve(self, name: str) -> list[str]:
        if known := local_addresses(Host(name)) or ((name,) if address_of(name) else ()):
            return list(known)
        loop = asyncio.get_running_loop()
        if not (lookup := self._lookups.get(name)):
            self._lookups[name] = lookup = loop.run_in_executor(_RESOLVERS, _look_up, name)
            lookup.add_done_callback(lambda _: self._forget_later(name))
        if isinstance(answers := await asyncio.shield(lookup), OSError):
            raise OSError("its name could not be looked up")
        return answers

    def _forget_later(self, name: str) -> None:
        seconds = 0 if isinstance(self._lookups[name].result(), OSError) else _REMEMBER_SECONDS
        asyncio.get_running_loop().call_later(seconds, self._lookups.pop, name)


def _look_up(name: str) -> list[str] | OSError:
    try:
        found = socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        return OSError(error)
    return list(dict.fromkeys(str(entry[4][0]) for entry in found))
