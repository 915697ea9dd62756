"""The front door of the HTTP server: checks the peer, Host, Origin and key, then hands over to the key's agent."""

import contextlib
import logging
from collections.abc import AsyncIterator
from typing import Self

import anyio
import anyio.to_thread
from starlette.types import Receive, Scope, Send

from server.agent.dispatch import Agent
from server.agent.keys import KEY_PATTERN, Keys, digest_of
from server.settings.configuration import AgentSettings, Configuration
from server.transports.http.agent_server import PATHS, AgentServer
from server.transports.http.exchange import Exchange, HttpError
from server.transports.http.listener import Listener
from server.transports.http.sessions import SessionLimits
from tools.base.errors import RefusedError, cause_of

logger = logging.getLogger(__name__)

_KEY_CHECK_SECONDS = 0.2
_CHALLENGE = (b"www-authenticate", b'Bearer realm="workspace-tools"')
_BAD_KEY = (b"www-authenticate", b'Bearer realm="workspace-tools", error="invalid_token"')


class HttpApp:
    """An ASGI application, while `running`. `keyless` is the agent of every request under `--no-auth`."""

    def __init__(
        self, configuration: Configuration, listener: Listener, keyless: AgentSettings | None, limits: SessionLimits
    ) -> None:
        self._configuration, self._listener, self._keyless, self._limits = configuration, listener, keyless, limits
        self._serves_default = keyless is configuration.default
        self._keys = Keys(configuration.state)
        self._by_agent: dict[str, AgentServer] = {}
        self._by_digest: dict[str, AgentServer] = {}
        self._admitting = anyio.Lock()
        # Its own thread, so that busy agents cannot delay a revocation.
        self._key_thread = anyio.CapacityLimiter(1)
        self._stopping = False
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
                for name in self._keys.agents():
                    self._warn_if_unknown(name)

    def _warn_if_unknown(self, name: str) -> None:
        if self._configuration.named is None or name in self._configuration.named:
            self._warned_of.discard(name)
        elif name not in self._warned_of:
            self._warned_of.add(name)
            logger.warning("%s has a key but is not under `agents:` in the settings, so it is refused.", name)

    async def stop(self, grace_seconds: float) -> None:
        """Refuse new requests, give the calls in flight time to end, then cancel them and close every stream."""
        self._stopping = True
        with anyio.move_on_after(grace_seconds):
            while any(endpoint.busy for endpoint in self._by_agent.values()):
                await anyio.sleep(0.02)
            # The last answers may still be on their way down an event stream.
            await anyio.sleep(0.05)
        for endpoint in self._by_agent.values():
            endpoint.end(_stopping())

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
            if exchange.path not in PATHS:
                raise HttpError(404, "There is nothing here. MCP is at /mcp and /sse.")
            if self._keyless:
                endpoint = self._by_agent.get(self._keyless.name) or await self._readmit(self._keyless.name)
            else:
                digest = digest_of(_key_in(exchange))
                endpoint = self._by_digest.get(digest) or await self._admit(digest)
            await endpoint.handle(exchange)
        except HttpError as error:
            await exchange.fail(error)

    def _check_source(self, exchange: Exchange) -> None:
        listener = self._listener
        if not listener.admits((exchange.scope["client"] or ("0.0.0.0",))[0]):
            raise HttpError(403, "This server takes requests only from its proxy.")
        if exchange.repeats_headers:
            names = [name for name, _ in exchange.scope["headers"]]
            if any(names.count(name) > 1 for name in (b"host", b"origin", b"authorization", b"mcp-protocol-version")):
                raise HttpError(400, "Send each of Host, Origin, Authorization and MCP-Protocol-Version once.")
        if not listener.answers_to(exchange.header(b"host")):
            raise HttpError(421, "The Host header does not name this server. Its names are set with --allow-host.")
        if b"origin" in exchange.headers and not listener.trusts(exchange.header(b"origin")):
            raise HttpError(403, "The Origin header names another site, whose pages may not use this server.")

    async def _admit(self, digest: str) -> AgentServer:
        """The first request with a key."""
        try:
            name = await anyio.to_thread.run_sync(self._keys.agent_of, digest)
        except OSError as error:
            raise HttpError(503, f"The server cannot read its keys, as {cause_of(error)}.") from None
        if name is None:
            raise _unknown_key()
        async with self._admitting:
            if digest not in self._by_digest:
                # A key minted right after a revocation must not join what that is about to end.
                await self._end_revoked()
                if self._stopping:
                    raise _stopping()
                self._by_digest[digest] = self._by_agent.get(name) or await self._start(self._settings_of(name))
            return self._by_digest[digest]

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
        await self._tasks.start(endpoint.run)
        self._by_agent[settings.name] = endpoint
        return endpoint

    async def _watch_keys(self) -> None:
        while True:
            await anyio.sleep(_KEY_CHECK_SECONDS)
            if self._by_digest:
                async with self._admitting:
                    await self._end_revoked()

    async def _end_revoked(self) -> None:
        standing = await anyio.to_thread.run_sync(
            self._keys.standing, list(self._by_digest), abandon_on_cancel=True, limiter=self._key_thread
        )
        for ended in {endpoint for digest, endpoint in self._by_digest.items() if digest not in standing}:
            self._end(ended, HttpError(401, "The key was revoked.", _BAD_KEY))

    def _end(self, ended: AgentServer, reason: HttpError) -> None:
        ended.end(reason)
        self._by_digest = {digest: other for digest, other in self._by_digest.items() if other is not ended}
        self._by_agent = {name: other for name, other in self._by_agent.items() if other is not ended}


def _key_in(exchange: Exchange) -> bytes:
    scheme, _, key = exchange.headers.get(b"authorization", b"").partition(b" ")
    if scheme.lower() != b"bearer":
        raise HttpError(401, "Send Authorization: Bearer KEY, with a key from `workspace-tools key`.", _CHALLENGE)
    key = key.strip()
    if not KEY_PATTERN.fullmatch(key):
        raise _unknown_key()
    return key


def _unknown_key() -> HttpError:
    return HttpError(401, "The key is wrong, revoked, or was minted for another folder.", _BAD_KEY)


def _cannot_open(error: OSError) -> HttpError:
    return HttpError(503, f"This agent's workspace cannot be opened: {error.strerror}.")


def _stopping() -> HttpError:
    return HttpError(503, "The server is stopping.")
