"""Calls that end soon and send nothing but their answer, handed straight to the SDK's request kernel.

The SDK still checks the request, runs the handler and shapes the result. What such a call is spared is a task of its
own, a stream for progress and a watch for disconnects, which together cost as much as reading a small file.
"""

from collections.abc import Iterable, Mapping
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
from mcp.shared.transport_context import TransportContext
from pydantic import ValidationError
from pydantic_core import to_json

from server.transports.framing import encode

_TOOLS = frozenset(["read_file", "write_file", "edit_file", "move_file", "list_files", "current_time"])


class QuickCalls:
    def __init__(self, server: Server[Any], confirmed: Iterable[str]) -> None:
        self._server = server
        self._tools = _TOOLS.difference(confirmed)
        self._last: tuple[InboundModernRoute, ServerRunner[Any]] | None = None

    def takes(self, request: types.JSONRPCRequest) -> bool:
        name = request.params.get("name") if request.params else None
        return request.method == "tools/call" and isinstance(name, str) and name in self._tools

    def kernel(self, version: str, client: object = None, capabilities: object = None) -> ServerRunner[Any]:
        return ServerRunner(self._server, Connection.from_envelope(version, client, capabilities), {})

    def kernel_by_envelope(
        self, request: types.JSONRPCRequest, headers: Mapping[str, str] | None = None
    ) -> ServerRunner[Any] | None:
        """For a request of the new era, which says all of its client itself. None if the SDK would refuse it."""
        route = classify_inbound_request({"method": request.method, "params": request.params}, headers=headers)
        if not isinstance(route, InboundModernRoute):
            return None
        # Nearly every request says the same as the one before.
        if self._last is None or self._last[0] != route:
            self._last = route, self.kernel(route.protocol_version, route.client_info, route.client_capabilities)
        return self._last[1]


async def answer(kernel: ServerRunner[Any], request: types.JSONRPCRequest) -> bytes | None:
    """None for malformed params, which are found before the tool runs, and are left to the usual path to report."""
    try:
        result = await kernel.on_request(_OneWay(request.id), request.method, request.params)
    except ValidationError:
        return None
    except MCPError as failure:
        return encode(types.JSONRPCError(jsonrpc="2.0", id=request.id, error=failure.error))
    return to_json({"jsonrpc": "2.0", "id": request.id, "result": result})


class _OneWay:
    """The SDK's `DispatchContext`, with no way back to the client."""

    transport = TransportContext(kind="direct", can_send_request=False)
    can_send_request = False
    message_metadata = None
    progress_token = None

    def __init__(self, request_id: types.RequestId) -> None:
        self.request_id = request_id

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
