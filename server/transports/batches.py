"""JSON-RPC batches, which protocol 2025-03-26 requires a server to take, and which later revisions dropped."""

from collections.abc import Iterable

import mcp_types as types
from pydantic_core import from_json, to_json

from server.transports.framing import Batch, Rejected, encode, parse_message
from tools.base.limits import CALLS_IN_FLIGHT

_REVISION = "2025-03-26"
WRONG_REVISION = f"Batches belong to protocol {_REVISION}. Send one JSON-RPC message at a time."


def unpack(batch: Batch, version: str | None) -> list[types.JSONRPCMessage | Rejected] | Rejected:
    """The messages of a batch, or the one answer that refuses all of it."""
    if version != _REVISION:
        return _refusal(WRONG_REVISION)
    items = from_json(batch.line)
    if not 0 < len(items) <= CALLS_IN_FLIGHT:
        return _refusal(f"A batch holds from 1 to {CALLS_IN_FLIGHT} messages.")
    messages = [parse_message(to_json(item)) for item in items]
    ids = [message.id for message in messages if isinstance(message, types.JSONRPCRequest)]
    if len(ids) != len(set(ids)):
        return _refusal("Two requests of the batch have the same id.")
    return [_refusal("A batch cannot hold a batch.") if isinstance(one, Batch) else one for one in messages]


class Answers:
    """Gathers the answers to one batch, which go back together."""

    def __init__(self, messages: Iterable[types.JSONRPCMessage | Rejected]) -> None:
        self.awaited: set[types.RequestId | None] = set()
        self._ready: list[bytes] = []
        for message in messages:
            if isinstance(message, Rejected):
                self._ready.append(encode(message.reply))
            elif isinstance(message, types.JSONRPCRequest):
                self.awaited.add(message.id)

    def add(self, request_id: types.RequestId | None, answer: bytes | None) -> None:
        """A cancelled request has no answer."""
        self.awaited.discard(request_id)
        if answer:
            self._ready.append(answer)

    def joined(self) -> bytes | None:
        """The array of answers, once all are in. A batch of notifications has none."""
        return b"[%b]" % b",".join(self._ready) if self._ready and not self.awaited else None


def _refusal(reason: str) -> Rejected:
    error = types.ErrorData(code=types.INVALID_REQUEST, message=reason)
    return Rejected(types.JSONRPCError(jsonrpc="2.0", id=None, error=error))
