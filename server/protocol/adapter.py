"""One agent's tools as an MCP server, for any transport and either protocol era."""

import base64
import functools
from typing import Any

import anyio.to_thread
import mcp_types as types
from mcp.server.caching import CacheHint
from mcp.server.lowlevel import NotificationOptions, Server
from mcp.server.models import InitializationOptions
from mcp.shared.exceptions import MCPError
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS

from server import NAME, VERSION
from server.agent.catalog import known_tool
from server.agent.dispatch import Agent, Caller
from server.agent.instructions import instructions_for
from server.agent.questions import ANSWER_SECONDS
from server.protocol.elicitation import ask_by_suspending, ask_in_session, can_ask
from server.protocol.footprint import footprint
from server.protocol.suspension import Request, ResumableCall, SuspendedCalls, wants_progress
from server.protocol.tracing import origin_of, set_up_spans
from tools.base.result import Progress, Result

_FOOTPRINT = types.Resource(
    name="footprint",
    title="Token footprint",
    uri="workspace-tools://footprint",
    description="What this server's tool definitions cost in tokens",
    mime_type="application/json",
)
_UNCHANGING = CacheHint(ttl_ms=300_000)
# The tools change when the user saves the settings file.
_RELOADED = CacheHint(ttl_ms=5_000)
# Claude Code would otherwise show the model only the names of the tools, until it searches for them.
_ALWAYS_LOAD = {"anthropic/alwaysLoad": True}
_RESOURCE_NOT_FOUND = -32002
# Codex passes on about 12 KB of a result to a model that it does not know.
_CODEX_BYTES = 10_000


class _Server(Server[Any]):
    @property
    def server_info_stamp(self) -> dict[str, Any]:
        """It goes into every result. The SDK makes a deep copy for each, which three strings do not need."""
        return {"name": self.name, "title": self.title, "version": self.version}


class _ReloadingServer(_Server):
    def create_initialization_options(self, *options: Any, **named: Any) -> InitializationOptions:
        """The transports tell sessions of a change of the tools."""
        return super().create_initialization_options(NotificationOptions(tools_changed=True))


def build_server(agent: Agent, reloads: bool = False) -> Server[Any]:
    """`reloads` says that the agent follows a settings file."""
    agent.prepare()
    # Longer than a question stays open, so that a late answer is told that it was late.
    suspended = SuspendedCalls(2 * ANSWER_SECONDS)

    async def list_tools(request: Request, params: types.PaginatedRequestParams | None) -> types.ListToolsResult:
        tools = [
            {**definition, "title": definition["name"].replace("_", " ").capitalize(), "_meta": _ALWAYS_LOAD}
            for definition in agent.catalog.definitions
        ]
        return types.ListToolsResult.model_validate({"tools": tools})

    async def call_tool(
        request: Request, params: types.CallToolRequestParams
    ) -> dict[str, Any] | types.InputRequiredResult:
        run = functools.partial(agent.call, params.name, params.arguments or {}, origin=origin_of(request))
        progress = _progress_of(request)
        if not known_tool(params.name):
            # The agent logs the attempt. A tool that the settings withhold is a refusal, which the model should read.
            raise MCPError(code=types.INVALID_PARAMS, message=(await run()).text)
        result: Result | types.InputRequiredResult
        if not can_ask(request.session.client_capabilities):
            result = await run(Caller(None, progress, times_out=True))
        elif request.protocol_version in HANDSHAKE_PROTOCOL_VERSIONS:
            result = await run(Caller(functools.partial(ask_in_session, request), progress, times_out=True))
        elif suspended.has_forgotten(params) and params.name not in agent.settings.safety.require_confirmation:
            # A tool that needs confirmation is safe to start anew, since it asks again before it does anything.
            result = Result(
                "The question has lapsed, and the call may have run. Look before you repeat it.", failed=True
            )
        else:
            result = await suspended.serve(request, params, lambda call: run(_caller_of(call)))
        return _on_the_wire(_surviving_a_cut(result, request)) if isinstance(result, Result) else result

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
            old_era = request.protocol_version in HANDSHAKE_PROTOCOL_VERSIONS
            code = _RESOURCE_NOT_FOUND if old_era else types.INVALID_PARAMS
            raise MCPError(code=code, message=f"The only resource is {_FOOTPRINT.uri}.", data={"uri": params.uri})
        text = await anyio.to_thread.run_sync(
            _footprint_or_reason, agent.catalog.definitions, instructions_for(agent.settings, agent.catalog)
        )
        contents = types.TextResourceContents(uri=params.uri, mime_type=_FOOTPRINT.mime_type, text=text)
        return types.ReadResourceResult(contents=[contents])

    server: Server[Any] = (_ReloadingServer if reloads else _Server)(
        NAME,
        version=VERSION,
        title="Workspace tools",
        instructions=instructions_for(agent.settings, agent.catalog),
        cache_hints={"tools/list": _RELOADED if reloads else _UNCHANGING, "resources/list": _UNCHANGING},
        # The SDK wants a schema only to find arguments that are mirrored in headers, and no tool has one.
        get_tool_input_schema=lambda name: None,
        on_list_tools=list_tools,
        on_list_resources=list_resources,
        on_list_resource_templates=list_templates,
        on_read_resource=read_resource,
    )
    # Registered this way, a handler may return a plain dict, which the SDK still checks against the protocol.
    server.add_request_handler("tools/call", types.CallToolRequestParams, call_tool)
    set_up_spans(server, agent.settings.name)

    async def renew_instructions() -> None:
        server.instructions = instructions_for(agent.settings, agent.catalog)

    agent.on_tools_changed.append(renew_instructions)
    return server


def _progress_of(request: Request) -> Progress | None:
    if not wants_progress(request):
        return None
    return lambda seconds, message: request.session.report_progress(seconds, None, message)


def _caller_of(call: ResumableCall[Result]) -> Caller:
    ask = functools.partial(ask_by_suspending, call)
    if not (call.request and wants_progress(call.request)):
        return Caller(ask)
    return Caller(ask, lambda seconds, message: call.report_progress(seconds, None, message))


def _surviving_a_cut(result: Result, request: Request) -> Result:
    """Codex cuts the middle out of a long block, and drops the blocks after it. So there the notice ends the text."""
    if len(result.text.encode()) < _CODEX_BYTES:
        return result
    client = request.session.client_params
    if not client or not client.client_info.name.startswith("codex"):
        return result
    notice = f"{result.notice} If the middle of this is marked as truncated, ask for less at a time.".strip()
    return result._replace(text=f"{result.text}\n[{notice}]", notice="")


def _on_the_wire(result: Result) -> dict[str, Any]:
    content: list[dict[str, str]] = []
    if result.image:
        data = base64.b64encode(result.image.data).decode()
        content.append({"type": "image", "data": data, "mimeType": result.image.media_type})
    # Some model APIs reject an empty text block.
    content += [{"type": "text", "text": text} for text in (result.text, result.notice) if text]
    # A failing test run is an answer. Clients take `isError` for a misuse of the tool: pydantic-ai ends the run at the
    # second in a row, and Claude Code cuts the middle out of such a result.
    return {"content": content, "isError": result.failed and not result.is_exit_status, "resultType": "complete"}


def _footprint_or_reason(definitions: list[dict[str, Any]], instructions: str) -> str:
    from token_budget import BudgetError

    try:
        return footprint(definitions, instructions)
    except BudgetError as error:
        raise MCPError(code=types.INTERNAL_ERROR, message=str(error)) from None
