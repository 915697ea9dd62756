"""The front door of the HTTP server: checks the peer, Host, Origin and key, then hands over to the key's agent."""

import contextlib
import functools
import logging
from collections.abc import AsyncIterator, Callable
from typing import Self

import anyio
from starlette.types import Receive, Scope, Send

from server.agent.dispatch import Agent
from server.agent.keys import Key
from server.settings.configuration import AgentSettings, Configuration
from server.transports.http.agent_server import PATHS, AgentServer
from server.transports.http.authentication import Authenticator, refusal_of
from server.transports.http.exchange import Exchange, HttpError
from server.transports.http.listener import Listener
from server.transports.http.metrics import CONTENT_TYPE, Load, Metrics
from server.transports.http.sessions import SessionLimits
from tools.base.errors import RefusedError

logger = logging.getLogger(__name__)

_KEY_CHECK_SECONDS = 0.2
# After the drain: time for commands that were ended to exit, and for their changes to be recorded.
WIND_UP_SECONDS = 10


class HttpApp:
    """An ASGI application, while `running`. `keyless` is the agent of every request under `--no-auth`."""

    def __init__(
        self, configuration: Configuration, listener: Listener, keyless: AgentSettings | None, limits: SessionLimits
    ) -> None:
        self._configuration, self._listener, self._keyless, self._limits = configuration, listener, keyless, limits
        self._serves_default = keyless is configuration.default
        self._authenticator = Authenticator(configuration.state, listener)
        self._metrics = Metrics(configuration.roots[0])
        self._by_agent: dict[str, AgentServer] = {}
        self._by_digest: dict[str, AgentServer] = {}
        self._admitting = anyio.Lock()
        self._stopping = False
        self._last_good_host: bytes | None = None
        self._warned_of: set[str] = set()

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[Self]:
        async with anyio.create_task_group() as self._tasks:
            if self._keyless:
                await self._start(self._keyless)
            else:
                self._tasks.start_soon(self._watch_keys)
            yield self
            self._tasks.cancel_scope.cancel()
        self._authenticator.close()

    async def reconfigure(self, configuration: Configuration) -> None:
        """Pass new settings on to the agents that are running, and end those that the settings no longer name."""
        async with self._admitting:
            self._configuration = configuration
            for name, endpoint in list(self._by_agent.items()):
                try:
                    await endpoint.agent.reconfigure(configuration, self._settings_of(name))
                except HttpError as refusal:
                    self._end(endpoint, refusal)
                except OSError as error:
                    # It must not go on under rights that have been taken away.
                    self._end(endpoint, _cannot_open(error))
        self.warn_of_unknown_keys()

    def warn_of_unknown_keys(self) -> None:
        if not self._keyless:
            with contextlib.suppress(OSError):
                for name in sorted({key.agent for key in self._authenticator.keys.all() if key.is_valid}):
                    self._warn_if_unknown(name)

    def _warn_if_unknown(self, name: str) -> None:
        if self._configuration.named is None or name in self._configuration.named:
            self._warned_of.discard(name)
        elif name not in self._warned_of:
            self._warned_of.add(name)
            logger.warning("%s has a key but is not under `agents:` in the settings, so it gets no tools.", name)

    async def stop(self, drain_seconds: float) -> None:
        """Refuse new requests, give the calls in flight time to end, then cut them short and close every stream."""
        self._stopping = True
        await self._wait_while(lambda endpoint: endpoint.busy, drain_seconds)
        for endpoint in self._by_agent.values():
            endpoint.agent.interrupt("The server is stopping")
        await self._wait_while(lambda endpoint: endpoint.agent.is_working, WIND_UP_SECONDS)
        # The last answers may still be on their way down an event stream.
        await anyio.sleep(0.1)
        for endpoint in self._by_agent.values():
            endpoint.end(_stopping())

    async def _wait_while(self, holds: Callable[[AgentServer], bool], seconds: float) -> None:
        with anyio.move_on_after(seconds):
            while any(map(holds, self._by_agent.values())):
                await anyio.sleep(0.02)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange = Exchange(scope, receive, send)
        try:
            if self._stopping:
                raise _stopping()
            if exchange.path == "/health":
                exchange.require_method("GET", "HEAD")
                await exchange.respond(200, b'{"status":"ok"}')
                return
            self._check_source(exchange)
            if exchange.path == "/metrics":
                await self._serve_metrics(exchange)
                return
            if exchange.path not in PATHS:
                raise HttpError(404, "There is nothing here. MCP is at /mcp and /sse.")
            if self._keyless:
                exchange.origin["peer"] = exchange.peer
                endpoint = self._by_agent.get(self._keyless.name) or await self._readmit(self._keyless.name)
            else:
                key = await self._authenticator.identify(exchange)
                endpoint = self._by_digest.get(key.digest) or await self._admit(exchange, key)
            await endpoint.handle(exchange)
        except HttpError as error:
            await exchange.fail(error)

    def _check_source(self, exchange: Exchange) -> None:
        listener = self._listener
        if not listener.admits(exchange.peer):
            raise HttpError(403, "This server takes requests only from its proxy.")
        if exchange.repeats_headers:
            names = [name for name, _ in exchange.scope["headers"]]
            if any(names.count(name) > 1 for name in (b"host", b"origin", b"authorization", b"mcp-protocol-version")):
                raise HttpError(400, "Send each of Host, Origin, Authorization and MCP-Protocol-Version once.")
        # Nearly every request names the same host as the one before.
        if (host := exchange.headers.get(b"host", b"")) != self._last_good_host:
            if not listener.answers_to(exchange.header(b"host")):
                raise HttpError(421, "The Host header does not name this server. Its names are set with --allow-host.")
            self._last_good_host = host
        if b"origin" in exchange.headers and not listener.trusts(exchange.header(b"origin")):
            raise HttpError(403, "The Origin header names another site, whose pages may not use this server.")

    async def _serve_metrics(self, exchange: Exchange) -> None:
        """Any valid key will do, so a scraper can have one whose agent the settings do not name, and so no tools."""
        if not self._keyless:
            await self._authenticator.identify(exchange)
        exchange.require_method("GET", "HEAD")
        loads = dict.fromkeys(self._configuration.named or (), Load(0, 0))
        loads |= {name: endpoint.load for name, endpoint in self._by_agent.items()}
        text = await self._metrics.render(loads, self._authenticator.failures.totals)
        await exchange.respond(200, text, content_type=CONTENT_TYPE)

    async def _admit(self, exchange: Exchange, key: Key) -> AgentServer:
        """The first request with a key."""
        async with self._admitting:
            if key.digest in self._by_digest:
                return self._by_digest[key.digest]
            # A key minted right after a revocation must not join what that is about to end.
            await self._sweep_keys()
            if self._stopping:
                raise _stopping()
            if not self._authenticator.holds(key):
                # It has ended this very moment. Looking it up again logs that, and raises the refusal.
                await self._authenticator.identify(exchange)
            try:
                settings = self._settings_of(key.agent)
            except HttpError:
                self._authenticator.note_failure(exchange, "agent not in the settings", key=key.id, of=key.agent)
                raise
            self._by_digest[key.digest] = self._by_agent.get(key.agent) or await self._start(settings)
            return self._by_digest[key.digest]

    async def _readmit(self, name: str) -> AgentServer:
        """The keyless agent, after a reload of the settings has ended it."""
        async with self._admitting:
            return self._by_agent.get(name) or await self._start(self._settings_of(name))

    def _settings_of(self, name: str) -> AgentSettings:
        # With no key and no --agent, the client gets the settings under `agent`, whoever else they name.
        if self._keyless and self._serves_default:
            return self._configuration.default
        try:
            return self._configuration.agent(name)
        except RefusedError:
            self._warn_if_unknown(name)
            raise HttpError(403, f"The key is for {name!r}, which is not under `agents:` in the settings.") from None

    async def _start(self, settings: AgentSettings) -> AgentServer:
        try:
            endpoint = AgentServer(Agent(self._configuration, settings), self._limits, self._configuration.has_file)
        except OSError as error:
            raise _cannot_open(error) from None
        endpoint.agent.on_call_ended.append(functools.partial(self._metrics.count_call, settings.name))
        await self._tasks.start(endpoint.run)
        self._by_agent[settings.name] = endpoint
        return endpoint

    async def _watch_keys(self) -> None:
        while True:
            await anyio.sleep(_KEY_CHECK_SECONDS)
            async with self._admitting:
                await self._sweep_keys()

    async def _sweep_keys(self) -> None:
        for key, has_successor in await self._authenticator.sweep():
            self._by_digest.pop(key.digest, None)
            if endpoint := self._by_agent.get(key.agent):
                if has_successor:
                    endpoint.end_streams(key.id, refusal_of(key))
                else:
                    self._end(endpoint, refusal_of(key))

    def _end(self, ended: AgentServer, reason: HttpError) -> None:
        ended.end(reason)
        self._by_digest = {digest: other for digest, other in self._by_digest.items() if other is not ended}
        self._by_agent = {name: other for name, other in self._by_agent.items() if other is not ended}


def _cannot_open(error: OSError) -> HttpError:
    return HttpError(503, f"This agent's workspace cannot be opened: {error.strerror}.")


def _stopping() -> HttpError:
    return HttpError(503, "The server is stopping.")
