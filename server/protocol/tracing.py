"""Where a call came from, for the audit log, and its span, for OpenTelemetry."""

import re
from collections.abc import Mapping
from typing import Any

from mcp.server.context import CallNext, HandlerResult
from mcp.server.lowlevel import Server
from opentelemetry import context, propagate, trace

from server.protocol.suspension import Request

# The HTTP server keeps a request's key id, peer and `traceparent` header under this name in its ASGI scope.
ORIGIN = "workspace_tools.origin"
# The W3C's format. A later version may add fields after these four.
_TRACEPARENT = re.compile(r"(?!ff)[0-9a-f]{2}-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}(?=-|\Z)")


def trace_field(value: object) -> dict[str, str]:
    """The log's field for a `traceparent` that a client sent. It is empty unless the value is well-formed."""
    found = _TRACEPARENT.match(value) if isinstance(value, str) else None
    return {"traceparent": found[0]} if found else {}


def origin_of(request: Request) -> Mapping[str, str]:
    """A `traceparent` in the call's `_meta` is the call's own, so it wins over that of the HTTP request."""
    origin: Mapping[str, str] = request.request.scope[ORIGIN] if request.request is not None else {}
    if request.meta and "traceparent" in request.meta:
        return {**origin, **trace_field(request.meta.get("traceparent"))}
    return origin


def set_up_spans(server: Server[Any], agent: str) -> None:
    """The MCP SDK's only default middleware makes a span for each request. It stays only if spans go somewhere."""
    if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider | trace.NoOpTracerProvider):
        server.middleware.clear()
        return

    async def continue_trace(ctx: Request, call_next: CallNext) -> HandlerResult:
        """The SDK looks for a parent in `_meta` alone, and otherwise takes the current context."""
        token = context.attach(propagate.extract(origin_of(ctx), context.get_current()))
        try:
            return await call_next(ctx)
        finally:
            context.detach(token)

    async def name_agent(ctx: Request, call_next: CallNext) -> HandlerResult:
        trace.get_current_span().set_attribute("gen_ai.agent.name", agent)
        return await call_next(ctx)

    server.middleware[:] = [continue_trace, *server.middleware, name_agent]
