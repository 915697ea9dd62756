"""All the servers behind one gateway, and their names there."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import anyio
import mcp_types as types
from anyio.abc import TaskGroup
from mcp.server.subscriptions import PromptsListChanged, ResourcesListChanged, ToolsListChanged

from server.gateway.catalog import Definition, recall, remember
from server.gateway.downstream import Downstream
from server.gateway.search import ToolIndex
from server.gateway.upstream import Upstream
from token_budget.client_configs import ServerConfig
from token_budget.gateway import SEPARATOR
from token_budget.mcp_client import ListKind

# How long a request that concerns all servers waits for one that has no catalog yet.
_PATIENCE_SECONDS = 10
# The tool list can do without a server's names, and Codex gives up on a list after 10 seconds.
_NAMES_SECONDS = 5
_RETRY_SECONDS = 60


class Fleet:
    def __init__(self, configs: Sequence[ServerConfig], tasks: TaskGroup, *, remembers: bool = True) -> None:
        self._remembers = remembers
        self.downstream = Downstream()
        self.servers = {
            config.name: Upstream(config, recall(config) if remembers else None, tasks, self) for config in configs
        }
        self._index: ToolIndex | None = None

    async def discover(self, servers: Iterable[Upstream] | None = None, *, is_listing: bool = False) -> None:
        async with anyio.create_task_group() as tasks:
            for server in self.servers.values() if servers is None else servers:
                patience = _NAMES_SECONDS if is_listing and not server.config.pin else _PATIENCE_SECONDS
                tasks.start_soon(server.discover, patience, _RETRY_SECONDS)

    def tools(self) -> dict[str, Definition]:
        """By full name. Where two servers' names give the same one, it goes to the tool that `locate` finds."""
        by_length = sorted(self.servers.values(), key=lambda server: len(server.name))
        return {full_name(server, name): tool for server in by_length for name, tool in server.tools.items()}

    def locate(self, name: str, has: Callable[[Upstream, str], bool]) -> tuple[Upstream, str] | None:
        """The server in a full name, and the rest of it. A server's own name may hold the separator too."""
        options = [
            (server, name.removeprefix(server.name + SEPARATOR))
            for server in self.servers.values()
            if name.startswith(server.name + SEPARATOR)
        ]
        return max(options, key=lambda option: (has(*option), len(option[0].name)), default=None)

    def search(self, query: str) -> list[str]:
        self._index = self._index or ToolIndex(self.tools())
        return self._index.search(query)

    def drop_index(self) -> None:
        if self._index:
            self._index.close()
        self._index = None

    def client_options(self, server: str) -> dict[str, Any]:
        return self.downstream.client_options(server)

    async def listed(self, upstream: Upstream, kind: ListKind, has_changed: bool) -> None:
        if self._remembers and (has_changed or kind == "tools"):
            remember(upstream.config, upstream.catalog)
        if not has_changed:
            return
        if kind != "tools":
            await self.downstream.announce(PromptsListChanged() if kind == "prompts" else ResourcesListChanged())
            return
        self.drop_index()
        # A changed tool list empties the model's prompt cache, which new names alone are not worth.
        if upstream.config.pin:
            await self.downstream.announce(ToolsListChanged())

    async def notified(self, notification: types.ServerNotification) -> None:
        if isinstance(notification, types.ElicitCompleteNotification | types.ResourceUpdatedNotification):
            await self.downstream.notify(notification)


def full_name(server: Upstream, name: str) -> str:
    return f"{server.name}{SEPARATOR}{name}"
