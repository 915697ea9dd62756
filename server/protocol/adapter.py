"""One agent's tools as an MCP server, for any transport and either protocol era."""

import base64
import functools
from typing import Any

import anyio.to_thread
import mcp_types as types
from mcp.server.caching import CacheHint
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.shared.exceptions import MCPError

from server import NAME, VERSION
from server.agent.dispatch import Agent, Caller, Confirm
from server.protocol.footprint import footprint
from tools.base.result import Progress, Result

_FOOTPRINT = types.Resource(
    name="footprint",
    uri="workspace-tools://footprint",
    description="What this server's tool definitions cost in tokens",
    mime_type="application/json",
)
# Nothing that is listed changes while the server runs.
_UNCHANGING = CacheHint(ttl_ms=300_000)

Request = ServerRequestContext[Any]


def build_server(agent: Agent) -> Server[Any]:
    catalog = agent.catalog
    confirmations = None
    if agent.settings.safety.require_confirmation:
        from server.protocol.confirmation import Confirmations

        confirmations = Confirmations()

    async def list_tools(request: Request, params: types.PaginatedRequestParams | None) -> types.ListToolsResult:
        return types.ListToolsResult.model_validate({"tools": catalog.definitions})

    async def attempt(request: Request, params: types.CallToolRequestParams, confirm: Confirm | None) -> Result:
        return await agent.call(params.name, params.arguments or {}, Caller(confirm, _progress_of(request)))

    async def call_tool(
        request: Request, params: types.CallToolRequestParams
    ) -> dict[str, Any] | types.InputRequiredResult:
        if confirmations is None:
            return _on_the_wire(await attempt(request, params, None))
        result = await confirmations.around(functools.partial(attempt, request, params), request, params)
        return _on_the_wire(result) if isinstance(result, Result) else result

    async def list_resources(
        request: Request, params: types.PaginatedRequestParams | None
    ) -> types.ListResourcesResult:
        return types.ListResourcesResult(resources=[_FOOTPRINT])

    async def list_templates(
        request: Request, params: types.PaginatedRequestParams | None
    ) -> types.ListResourceTemplatesResult:
        return types.ListResourceTemplatesResult(resource_templates=[])

    async def read_resource(request: Request, params: types.ReadResourceRequestParams) -> types.ReadResourceResult:
        if params.uri != _FOOTPRINT.uri:
            raise MCPError(code=types.INVALID_PARAMS, message=f"The only resource is {_FOOTPRINT.uri}.")
        text = await anyio.to_thread.run_sync(footprint, catalog.definitions)
        contents = types.TextResourceContents(uri=params.uri, mime_type=_FOOTPRINT.mime_type, text=text)
        return types.ReadResourceResult(contents=[contents])

    server: Server[Any] = Server(
        NAME,
        version=VERSION,
        cache_hints={"tools/list": _UNCHANGING, "resources/list": _UNCHANGING},
        # The SDK wants a schema only to find arguments that are mirrored in headers, and no tool has one.
        get_tool_input_schema=lambda name: None,
        on_list_tools=list_tools,
        on_list_resources=list_resources,
        on_list_resource_templates=list_templates,
        on_read_resource=read_resource,
    )
    # Registered this way, a handler may return a plain dict, which the SDK still checks against the protocol.
    server.add_request_handler("tools/call", types.CallToolRequestParams, call_tool)
    # The only default is tracing, which costs each call and has no exporter here.
    server.middleware.clear()
    return server


def _progress_of(request: Request) -> Progress | None:
    if not request.meta or request.meta.get("progress_token") is None:
        return None
    return lambda seconds, message: request.session.report_progress(seconds, None, message)


def _on_the_wire(result: Result) -> dict[str, Any]:
    content: list[dict[str, str]] = []
    if result.image:
        data = base64.b64encode(result.image.data).decode()
        content.append({"type": "image", "data": data, "mimeType": result.image.media_type})
    # Some model APIs reject an empty text block.
    content += [{"type": "text", "text": text} for text in (result.text, result.notice) if text]
    return {"content": content, "isError": result.failed, "resultType": "complete"}
