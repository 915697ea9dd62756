"""The gateway as an MCP server."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import anyio
import mcp_types as types
from mcp import Client, MCPError
from mcp.server.lowlevel import NotificationOptions, Server
from mcp.server.models import InitializationOptions
from mcp.server.subscriptions import ListenHandler

from server import NAME, VERSION
from server.gateway.dispatch import Dispatcher
from server.gateway.downstream import Call
from server.gateway.fleet import Fleet, full_name
from server.gateway.resources import Resources
from server.gateway.upstream import Upstream
from server.protocol.suspension import Request
from token_budget.gateway import CallLog
from tools.base.errors import ToolError

T = TypeVar("T", bound=types.Result)
Page = types.PaginatedRequestParams | None


class GatewayServer(Server[Any]):
    def __init__(self, fleet: Fleet, log: CallLog) -> None:
        self._fleet, self._downstream = fleet, fleet.downstream
        self._resources = Resources(fleet)
        self._dispatcher = Dispatcher(fleet, self._resources, log)
        super().__init__(
            f"{NAME}-gateway",
            version=VERSION,
            instructions=self._dispatcher.instructions or None,
            on_list_tools=self._list_tools,
            on_list_prompts=self._list_prompts,
            on_get_prompt=self._get_prompt,
            on_list_resources=self._list_resources,
            on_list_resource_templates=self._list_templates,
            on_read_resource=self._read_resource,
            on_completion=self._complete,
            on_subscriptions_listen=ListenHandler(self._downstream.bus),
        )
        # Registered this way, a handler may return a plain dict, which the SDK still checks against the protocol.
        self.add_request_handler("tools/call", types.CallToolRequestParams, self._call_tool)
        self.add_notification_handler("notifications/roots/list_changed", types.NotificationParams, self._roots_changed)
        # The only default is tracing, which costs each call and has no exporter here.
        self.middleware.clear()

    def create_initialization_options(self, *_: Any, **__: Any) -> InitializationOptions:
        changing = NotificationOptions(prompts_changed=True, resources_changed=True, tools_changed=True)
        return super().create_initialization_options(changing)

    async def _list_tools(self, request: Request, page: Page) -> types.ListToolsResult:
        self._downstream.meet(request)
        return types.ListToolsResult.model_validate({"tools": await self._dispatcher.published()})

    async def _call_tool(
        self, request: Request, params: types.CallToolRequestParams
    ) -> dict[str, Any] | types.InputRequiredResult:
        async def work(call: Call) -> dict[str, Any]:
            return await self._dispatcher.call(call, params.name, params.arguments or {}) | {"resultType": "complete"}

        return await self._downstream.carry(request, params, work)

    async def _list_prompts(self, request: Request, page: Page) -> types.ListPromptsResult:
        await self._discover(request)
        prompts = [
            prompt | {"name": full_name(server, prompt["name"])}
            for server in self._fleet.servers.values()
            for prompt in server.catalog.prompts
        ]
        return types.ListPromptsResult.model_validate({"prompts": prompts})

    async def _get_prompt(
        self, request: Request, params: types.GetPromptRequestParams
    ) -> types.GetPromptResult | types.InputRequiredResult:
        server, name = self._locate_prompt(params.name)
        return await self._downstream.carry(
            request, params, lambda call: _ask(call, server, lambda client: client.get_prompt(name, params.arguments))
        )

    async def _list_resources(self, request: Request, page: Page) -> types.ListResourcesResult:
        await self._discover(request)
        # Many servers add resources without a notification.
        async with anyio.create_task_group() as tasks:
            for server in self._fleet.servers.values():
                tasks.start_soon(server.relist, "resources")
        return types.ListResourcesResult.model_validate({"resources": self._resources.listed("resources")})

    async def _list_templates(self, request: Request, page: Page) -> types.ListResourceTemplatesResult:
        await self._discover(request)
        templates = self._resources.listed("resource_templates")
        return types.ListResourceTemplatesResult.model_validate({"resourceTemplates": templates})

    async def _read_resource(
        self, request: Request, params: types.ReadResourceRequestParams
    ) -> types.ReadResourceResult | types.InputRequiredResult:
        server, uri = await self._locate_resource(request, params.uri)
        return await self._downstream.carry(
            request, params, lambda call: _ask(call, server, lambda client: client.read_resource(uri))
        )

    async def _complete(self, request: Request, params: types.CompleteRequestParams) -> types.CompleteResult:
        self._downstream.meet(request)
        if isinstance(params.ref, types.PromptReference):
            server, params.ref.name = self._locate_prompt(params.ref.name)
        else:
            server, params.ref.uri = await self._locate_resource(request, params.ref.uri)

        async def complete(client: Client) -> types.CompleteResult:
            if not client.server_capabilities.completions:
                return types.CompleteResult(completion=types.Completion(values=[]))
            context = params.context.arguments if params.context else None
            return await client.complete(params.ref, params.argument.model_dump(), context)

        return await _ask(Call(request), server, complete)

    async def _roots_changed(self, request: Request, params: types.NotificationParams) -> None:
        async with anyio.create_task_group() as tasks:
            for server in self._fleet.servers.values():
                tasks.start_soon(server.notify, types.RootsListChangedNotification())

    async def _discover(self, request: Request) -> None:
        self._downstream.meet(request)
        await self._fleet.discover()

    def _locate_prompt(self, name: str) -> tuple[Upstream, str]:
        located = self._fleet.locate(
            name, lambda server, own: any(own == one["name"] for one in server.catalog.prompts)
        )
        if not located:
            raise MCPError(types.INVALID_PARAMS, f"Unknown prompt: {name}. Names are SERVER__PROMPT.")
        return located

    async def _locate_resource(self, request: Request, uri: str) -> tuple[Upstream, str]:
        await self._discover(request)
        if not (located := self._resources.locate(uri)):
            raise MCPError(types.INVALID_PARAMS, "No server behind the gateway has this resource.", {"uri": uri})
        return located


async def _ask(call: Call, server: Upstream, send: Callable[[Client], Awaitable[T]]) -> T:
    call.server = server.name
    try:
        return await server.request(send)
    except ToolError as error:
        raise MCPError(types.INTERNAL_ERROR, str(error)) from None
