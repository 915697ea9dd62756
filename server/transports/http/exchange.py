"""One HTTP request and its response."""

import asyncio
from collections.abc import Iterable

import anyio
import mcp_types as types
from starlette.types import Message, Receive, Scope, Send

from server.protocol.tracing import ORIGIN, trace_field
from server.transports import batches
from server.transports.framing import Batch, Rejected, encode, parse_message, reject_too_long
from tools.base.limits import MESSAGE_BYTES

Headers = Iterable[tuple[bytes, bytes]]
# Ready-made server-sent events. None ends the stream.
Events = asyncio.Queue[bytes | None]

# Well inside the 60 s after which proxies drop a quiet stream.
_PING_SECONDS = 15
_STREAM_HEADERS = (
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-cache, no-transform"),
    (b"x-accel-buffering", b"no"),
)


class HttpError(Exception):
    """Ends a request with a status and a JSON-RPC error."""

    def __init__(self, status: int, reason: str | Rejected, *headers: tuple[bytes, bytes]) -> None:
        if isinstance(reason, str):
            error = types.ErrorData(code=types.INVALID_REQUEST, message=reason)
            reason = Rejected(types.JSONRPCError(jsonrpc="2.0", id=None, error=error))
        super().__init__(reason.reply.error.message)
        self.status, self.reply, self.headers = status, reason.reply, headers


def event(data: bytes, name: bytes = b"message") -> bytes:
    return b"event: %b\ndata: %b\n\n" % (name, data)


def message_in(body: bytes) -> types.JSONRPCMessage:
    return single(parse_message(body))


def single(message: types.JSONRPCMessage | Rejected | Batch) -> types.JSONRPCMessage:
    if isinstance(message, Batch):
        raise HttpError(400, batches.WRONG_REVISION)
    if isinstance(message, Rejected):
        raise HttpError(400, message)
    return message


class Exchange:
    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.scope, self.receive, self._send = scope, receive, send
        self.method: str = scope["method"]
        self.path: str = scope["path"].rstrip("/")
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        self.repeats_headers = len(self.headers) != len(scope["headers"])
        self.peer: str = (scope["client"] or ("0.0.0.0",))[0]
        # What the audit log records of this request's sender.
        self.origin = trace_field(self.header(b"traceparent")) if b"traceparent" in self.headers else {}
        scope[ORIGIN] = self.origin
        self.started = self._finished = self._has_body = False
        # Why the server cut it off, if it did.
        self.ending: HttpError | None = None
        # The requests whose answers were to come down this response's event stream.
        self.awaited: Iterable[types.RequestId | None] = ()

    @property
    def is_call(self) -> bool:
        """Whether a whole message has come, whose answer ends the response. A stream, by contrast, stays open."""
        return self._has_body and self.headers.get(b"mcp-method") != b"subscriptions/listen"

    def header(self, name: bytes) -> str:
        return self.headers.get(name, b"").decode("latin-1")

    def accepts(self, media_type: bytes) -> bool:
        accepted = self.headers.get(b"accept", b"*/*").lower()
        return media_type in accepted or b"*/*" in accepted or media_type.partition(b"/")[0] + b"/*" in accepted

    def require_accept(self, media_type: bytes) -> None:
        if not self.accepts(media_type):
            raise HttpError(406, "Send Accept: application/json, text/event-stream.")

    def require_method(self, *methods: str) -> None:
        if self.method not in methods:
            allowed = ", ".join(methods)
            raise HttpError(405, f"{self.path} takes {allowed}.", (b"allow", allowed.encode()))

    async def body(self) -> bytes:
        # A browser cannot send this type to another origin without asking first.
        if not self.headers.get(b"content-type", b"").lower().startswith(b"application/json"):
            raise HttpError(415, "Send the message with Content-Type: application/json.")
        parts: list[bytes] = []
        size, declared, more = 0, int(self.headers.get(b"content-length", 0)), True
        while more:
            message = await self.receive()
            if message["type"] != "http.request":
                raise HttpError(400, "The connection closed before the message was whole.")
            parts.append(message["body"])
            size, more = size + len(parts[-1]), message["more_body"]
            if max(size, declared) > MESSAGE_BYTES:
                raise HttpError(413, reject_too_long(parts[0] + b"...", MESSAGE_BYTES))
        if not size and b"upgrade" in self.headers:
            # The parser drops the body of such a request. Java's client and `curl --http2` send them.
            raise HttpError(400, "This server speaks HTTP/1.1 only. Set the client to it, so that it sends no Upgrade.")
        self._has_body = True
        return b"".join(parts).removeprefix(b"\xef\xbb\xbf")

    async def send(self, message: Message) -> None:
        await self._send(message)
        self.started = True
        self._finished = message["type"] == "http.response.body" and not message.get("more_body")

    async def respond(
        self, status: int, body: bytes = b"", headers: Headers = (), content_type: bytes = b"application/json"
    ) -> None:
        described = [(b"content-length", b"%d" % len(body)), *headers]
        if body:
            described.append((b"content-type", content_type))
        await self.send({"type": "http.response.start", "status": status, "headers": described})
        await self.send({"type": "http.response.body", "body": body})

    async def stream(self, first: bytes, events: Events) -> None:
        """Send events until they end or the client goes."""
        await self.send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._cancel_on_disconnect, tasks.cancel_scope)
            data: bytes | None = first
            while data is not None:
                await self.send({"type": "http.response.body", "body": data, "more_body": True})
                data = b": ping\n\n"
                with anyio.move_on_after(_PING_SECONDS):
                    data = await events.get()
            await self.send({"type": "http.response.body"})
            tasks.cancel_scope.cancel()

    async def fail(self, error: HttpError) -> None:
        """Some clients wait for ever on a stream that just ends, so each request on it gets the error."""
        if not self.started:
            await self.respond(error.status, encode(error.reply), error.headers)
        elif not self._finished:
            replies = (error.reply.model_copy(update={"id": request_id}) for request_id in self.awaited)
            await self.send({"type": "http.response.body", "body": b"".join(event(encode(one)) for one in replies)})

    async def _cancel_on_disconnect(self, scope: anyio.CancelScope) -> None:
        while (await self.receive())["type"] != "http.disconnect":
            pass
        scope.cancel()
