"""A short cut for brief tools: their calls go straight to the SDK's `ServerRunner`.

The SDK still checks the request, runs the handler and shapes the result. The call only skips the SDK's message loop,
whose task, progress stream and watch for disconnects together cost as much as reading a small file.
"""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import anyio
import mcp_types as types
from mcp.server.connection import Connection
from mcp.server.lowlevel import Server
from mcp.server.runner import ServerRunner
from mcp.shared.dispatcher import CallOptions
from mcp.shared.exceptions import MCPError, NoBackChannelError
from mcp.shared.inbound import InboundModernRoute, classify_inbound_request
from mcp.shared.message import ServerMessageMetadata
from mcp.shared.transport_context import TransportContext
from pydantic import ValidationError
from pydantic_core import to_json

from server.transports.framing import encode

# Takes a tool's name, whether the server could put a question to this client, and the call's arguments.
IsBrief = Callable[[str, bool, object], bool]


def may_be_asked(initialize: types.JSONRPCRequest) -> bool:
    """Whether a session's client offers to show questions, which the short cut has no way to send."""
    capabilities = (initialize.params or {}).get("capabilities")
    return isinstance(capabilities, dict) and capabilities.get("elicitation") is not None


class DirectCalls:
    def __init__(self, server: Server[Any], is_brief: IsBrief) -> None:
        self._server = server
        self._is_brief = is_brief
        self._last: tuple[InboundModernRoute, ServerRunner[Any]] | None = None

    def takes(self, request: types.JSONRPCRequest, may_be_asked: bool = False) -> bool:
        name, sent = map((request.params or {}).get, ("name", "arguments"))
        return request.method == "tools/call" and isinstance(name, str) and self._is_brief(name, may_be_asked, sent)

    def runner(self, version: str, client: object = None, capabilities: object = None) -> ServerRunner[Any]:
        return ServerRunner(self._server, Connection.from_envelope(version, client, capabilities), {})

    def session_runner(self, version: str, initialize: types.JSONRPCRequest) -> ServerRunner[Any]:
        """For a session's brief calls. It leaves out the client's capabilities, since it can send no request."""
        return self.runner(version, (initialize.params or {}).get("clientInfo"), {})

    def runner_for(
        self, request: types.JSONRPCRequest, headers: Mapping[str, str] | None = None
    ) -> ServerRunner[Any] | None:
        """Protocol 2026-07-28: each request carries its client's info. None if the SDK would refuse the request."""
        route = classify_inbound_request({"method": request.method, "params": request.params}, headers=headers)
        if not isinstance(route, InboundModernRoute):
            return None
        # Nearly every request comes from the same client as the one before, so its runner can be reused.
        if self._last is None or self._last[0] != route:
            self._last = route, self.runner(route.protocol_version, route.client_info, route.client_capabilities)
        return self._last[1]


async def answer(runner: ServerRunner[Any], request: types.JSONRPCRequest, exchange: object = None) -> bytes | None:
    """None for malformed params, which are found before the tool runs, and are left to the usual path to report.

    `exchange` is the HTTP request that carried the call.
    """
    try:
        result = await runner.on_request(_OneWay(request.id, exchange), request.method, request.params)
    except ValidationError:
        return None
    except MCPError as failure:
        return encode(types.JSONRPCError(jsonrpc="2.0", id=request.id, error=failure.error))
    return to_json({"jsonrpc": "2.0", "id": request.id, "result": result})


class _OneWay:
    """The SDK's `DispatchContext`, with no way back to the client."""

    transport = TransportContext(kind="direct", can_send_request=False)
    can_send_request = False
    progress_token = None

    def __init__(self, request_id: types.RequestId, exchange: object) -> None:
        self.request_id = request_id
        self.message_metadata = ServerMessageMetadata(request_context=exchange) if exchange else None

    @cached_property
    def cancel_requested(self) -> anyio.Event:
        return anyio.Event()

    async def send_raw_request(
        self, method: str, params: Mapping[str, Any] | None, opts: CallOptions | None = None
    ) -> dict[str, Any]:
        raise NoBackChannelError(method)

    async def notify(self, method: str, params: Mapping[str, Any] | None, opts: CallOptions | None = None) -> None:
        """Dropped, as for any plain JSON response."""

    async def progress(self, progress: float, total: float | None = None, message: str | None = None) -> None:
        """Dropped likewise."""
