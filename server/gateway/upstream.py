"""One server behind the gateway: started on first use, kept, and started again after it has gone."""

import contextlib
import itertools
import math
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, NoReturn, Protocol, TypeVar

import anyio
import mcp_types as types
from anyio.abc import TaskGroup
from mcp import Client, MCPError
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from mcp.shared.subscriptions import event_to_notification
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS

from server import NAME, VERSION
from server.gateway.catalog import Catalog, Definition
from server.gateway.storage import file_name, gateway_home
from token_budget.client_configs import ServerConfig
from token_budget.gateway import is_read_only
from token_budget.mcp_client import Connection, ConnectionFailedError, ListKind, ServerEndedError
from tools.base.errors import ToolError
from tools.base.storage import write_private

T = TypeVar("T", bound=types.Result)

# Prompts and resources are not worth more of a wait than this.
_LIST_SECONDS = 10
_QUIET_SECONDS = 5
_CHANGED_LISTS: dict[str, tuple[ListKind, ...]] = {
    "notifications/tools/list_changed": ("tools",),
    "notifications/prompts/list_changed": ("prompts",),
    "notifications/resources/list_changed": ("resources", "resource_templates"),
}


class Listener(Protocol):
    def client_options(self, server: str) -> dict[str, Any]:
        """The callbacks through which that server may ask things of the gateway's own client."""

    async def listed(self, upstream: "Upstream", kind: ListKind, has_changed: bool) -> None:
        """One of the server's lists was read."""

    async def notified(self, notification: types.ServerNotification) -> None:
        """The server sent a notification that is not about its lists."""


class _Backoff:
    """No wait at first or after a quiet spell, and ever longer ones for something that keeps recurring at once."""

    def __init__(self, longest: float) -> None:
        self._longest, self._seconds, self._started = longest, 0.0, -math.inf

    def start(self) -> None:
        """The quiet spell counts from now."""
        self._started = anyio.current_time()

    async def wait(self) -> None:
        is_quiet = anyio.current_time() - self._started > _QUIET_SECONDS
        self._seconds = 0 if is_quiet else min(self._longest, self._seconds * 3 or 0.1)
        await anyio.sleep(self._seconds)
        self.start()


class _Run:
    """One life of the server's process, or one connection to its URL."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.started = anyio.current_time()
        self.scope = anyio.CancelScope()
        self.client: Client | None = None
        # Each of these is also set when the run ends.
        self.ready, self.listed, self.ended = anyio.Event(), anyio.Event(), anyio.Event()
        self.failure = "the connection closed"
        self.stale: set[ListKind] = set()
        self.changed = anyio.Event()
        self.turns = {kind: anyio.Lock() for kinds in _CHANGED_LISTS.values() for kind in kinds}

    def mark_changed(self, kinds: Iterable[ListKind]) -> None:
        self.stale.update(kinds)
        self.changed.set()

    @property
    def is_over(self) -> bool:
        return self.ready.is_set() and self.client is None


class Upstream:
    def __init__(self, config: ServerConfig, catalog: Catalog | None, tasks: TaskGroup, listener: Listener) -> None:
        self.config, self.name = config, config.name
        self.catalog = catalog or Catalog()
        self.is_known = catalog is not None
        self.tools = self._offered()
        self._tasks, self._listener = tasks, listener
        self._run: _Run | None = None

    @property
    def failure(self) -> str | None:
        """Why the server is not running, if it was started and has gone."""
        return self._run.failure if self._run and self._run.ended.is_set() else None

    async def discover(self, patience: float = math.inf, retry_after: float = 0) -> None:
        """Start the server if its catalog is missing or old, and wait for a missing one.

        `patience` counts from the server's start, so one that hangs holds callers up only once.
        """
        run, was_known = self._run, self.is_known
        if run is None:
            is_due = not (was_known and self.catalog.is_fresh)
        else:
            is_due = run.is_over and not was_known and anyio.current_time() - run.started >= retry_after
        if is_due:
            run = self._start()
        # A running server's tools are known a moment before its other lists.
        if run and not run.listed.is_set() and (run.client or not was_known):
            with anyio.CancelScope(deadline=run.started + patience):
                await run.listed.wait()

    async def catch_up(self) -> None:
        """Read the tools again now, if the server has announced a change that is still waiting its turn."""
        if (run := self._run) and run.client and "tools" in run.stale:
            await self._try_refresh(run, run.client, "tools")

    async def request(self, send: Callable[[Client], Awaitable[T]]) -> T:
        """Run `send` once the server is up and `tools` is current. The server's own errors pass as MCPError."""
        try:
            return await self._attempt(send)
        except SessionNotFoundError:
            # The server was restarted and refused the request unread, so it is safe to send again.
            return await self._attempt(send)

    async def relist(self, kind: ListKind) -> None:
        """Read a list again, if the server is running."""
        if (run := self._run) and run.client and getattr(run.client.server_capabilities, kind):
            run.stale.add(kind)
            await self._try_refresh(run, run.client, kind)

    async def notify(self, notification: types.ClientNotification) -> None:
        """Tell the server, if it is running."""
        if self._run and self._run.client:
            await self._run.client.session.send_notification(notification)

    async def _attempt(self, send: Callable[[Client], Awaitable[T]]) -> T:
        run = self._run if self._run and not self._run.is_over else self._start()
        if not run.ready.is_set():
            await run.ready.wait()
        if (client := run.client) is None:
            await run.ended.wait()
            raise ToolError(f"The server {self.name} is not available: {run.failure}.")
        try:
            if "tools" in run.stale or run.turns["tools"].locked():
                await self._refresh(run, client, "tools")
            result = await send(client)
        except (SessionNotFoundError, ConnectionClosedError) as error:
            # A transport that is closing by itself knows the reason, so give it a moment to tell.
            with anyio.move_on_after(0 if run.client else 3):
                await run.ended.wait()
            run.client = None
            run.scope.cancel()
            if isinstance(error, SessionNotFoundError):
                raise
            raise ToolError(
                f"The server {self.name} stopped during the call: {run.failure}. "
                "The call may have taken effect. The next call starts the server again."
            ) from None
        except (MCPError, ToolError):
            raise
        except Exception as error:
            raise ToolError(f"The server {self.name} failed: {run.connection.explain(error)}.") from None
        # Protocol 2026-07-28: a result names its server, and the client must find the gateway's name there.
        if result.meta:
            result.meta.pop(types.SERVER_INFO_META_KEY, None)
        return result

    def _start(self) -> _Run:
        async def on_message(message: types.ServerNotification | Exception) -> None:
            if not isinstance(message, Exception):
                await self._on_notification(run, message)

        connection = Connection(
            self.config.endpoint,
            client_info=types.Implementation(name=f"{NAME}-gateway", version=VERSION),
            message_handler=on_message,
            validate_tool_results=False,
            **self._listener.client_options(self.name),
        )
        run = self._run = _Run(connection)
        self._tasks.start_soon(self._live, run)
        return run

    async def _live(self, run: _Run) -> None:
        run.scope.deadline = run.started + self.config.start_seconds
        try:
            if self.config.error:
                run.failure = self.config.error
                return
            with run.scope:
                await run.connection.run(lambda client: self._serve(run, client))
            if not run.ready.is_set():
                run.failure = f"it did not list its tools within {self.config.start_seconds:g} s"
        except ConnectionFailedError as error:
            run.failure = str(error)
            if isinstance(ended := error.__cause__, ServerEndedError):
                run.failure = (f"it {ended.how}" if run.ready.is_set() else str(ended)) + self._keep_log(ended.log)
        finally:
            for event in (run.ready, run.listed, run.ended):
                event.set()

    async def _serve(self, run: _Run, client: Client) -> None:
        others = _offered_lists(client)[1:]
        self.catalog.instructions = client.instructions or ""
        run.stale.update(["tools", *others])
        async with anyio.create_task_group() as tasks:
            if client.protocol_version not in HANDSHAKE_PROTOCOL_VERSIONS:
                tasks.start_soon(self._listen, run, client)
            await self._refresh(run, client, "tools")
            run.scope.deadline = math.inf
            run.client = client
            run.ready.set()
            try:
                for kind in others:
                    await self._try_refresh(run, client, kind)
                run.listed.set()
                await self._follow_changes(run, client)
            finally:
                run.client = None

    async def _listen(self, run: _Run, client: Client) -> None:
        """Protocol 2026-07-28: a server tells of changed lists only when it is asked to."""
        backoff = _Backoff(longest=30)
        for attempt in itertools.count():
            # Whatever ended the subscription, the server may take a new one.
            with contextlib.suppress(Exception):
                async with client.listen(
                    tools_list_changed=True, prompts_list_changed=True, resources_list_changed=True
                ) as events:
                    if attempt:
                        # The lists may have changed while nobody was listening.
                        run.mark_changed(_offered_lists(client))
                    async for event in events:
                        await self._on_notification(run, event_to_notification(event, {}))
            await backoff.wait()

    async def _on_notification(self, run: _Run, notification: types.ServerNotification) -> None:
        if kinds := _CHANGED_LISTS.get(notification.method):
            run.mark_changed(kinds)
        else:
            await self._listener.notified(notification)

    async def _follow_changes(self, run: _Run, client: Client) -> NoReturn:
        """Some servers announce a change after every listing, so listings that follow each other closely slow down."""
        backoff = _Backoff(longest=600)
        while True:
            await run.changed.wait()
            await backoff.wait()
            run.changed = anyio.Event()
            for kind in sorted(run.stale, reverse=True):
                await self._try_refresh(run, client, kind)
            backoff.start()

    async def _try_refresh(self, run: _Run, client: Client, kind: ListKind) -> None:
        """A list that cannot be read stays as it was, and is still marked stale."""
        with anyio.move_on_after(_LIST_SECONDS), contextlib.suppress(Exception):
            await self._refresh(run, client, kind)

    async def _refresh(self, run: _Run, client: Client, kind: ListKind) -> None:
        async with run.turns[kind]:
            if kind not in run.stale:
                return
            # Cleared first, as the list may change again while it is being read.
            run.stale.discard(kind)
            try:
                items = await run.connection.list_all(client, kind)
            except BaseException:
                run.stale.add(kind)
                raise
            has_changed = items != getattr(self.catalog, kind)
            setattr(self.catalog, kind, items)
            if kind == "tools":
                self.tools, self.is_known = self._offered(), True
            await self._listener.listed(self, kind, has_changed)

    def _offered(self) -> dict[str, Definition]:
        tools: dict[str, Definition] = {}
        for tool in self.catalog.tools:
            # Of two tools with one name, nobody knows which would run, so the one that may write counts.
            if self.config.offers(name := tool["name"]) and (name not in tools or is_read_only(tools[name])):
                tools[name] = tool
        return tools

    def _keep_log(self, log: str) -> str:
        """A log may hold keys, so it goes to a private file and not to the model."""
        if not log.strip():
            return ""
        path = gateway_home() / "logs" / f"{file_name(self.name, self.config.file)}.log"
        try:
            write_private(path, log)
        except OSError:
            return ""
        return f"; the user can read the end of its log in {path}"


def _offered_lists(client: Client) -> list[ListKind]:
    """Tools come first."""
    offered = client.server_capabilities
    kinds: list[ListKind] = ["tools", "prompts"] if offered.prompts else ["tools"]
    return [*kinds, "resources", "resource_templates"] if offered.resources else kinds
