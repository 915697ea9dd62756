"""From a stream of bytes to JSON-RPC messages, with an answer for each line that is not one."""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

import mcp_types as types
from pydantic import ValidationError

from tools.base.limits import MESSAGE_BYTES, MIB

_EDGE_BYTES = 512
_ID = rb'"id"\s*:\s*(-?(?:0|[1-9]\d{0,17})|"[ !#-\[\]-~]*")\s*'
_PLAIN_MEMBER = rb'\s*"(?:jsonrpc|method)"\s*:\s*"[^"]*"\s*'
# Clients write the id before the params or after them. Anywhere else, "id" may be an argument.
_ID_AT_START = re.compile(rb"\s*\{(?:%b,)*\s*%b[,}]" % (_PLAIN_MEMBER, _ID))
_ID_AT_END = re.compile(rb"\}\s*,(?:%b,)*\s*%b(?:,%b)*\}\s*\Z" % (_PLAIN_MEMBER, _ID, _PLAIN_MEMBER))

TOOLS_CHANGED = types.JSONRPCNotification(jsonrpc="2.0", method="notifications/tools/list_changed")


class Rejected(NamedTuple):
    reply: types.JSONRPCError


class Batch(NamedTuple):
    """A line that holds a JSON array."""

    line: bytes


def encode(message: types.JSONRPCMessage) -> bytes:
    return message.__pydantic_serializer__.to_json(message, by_alias=True, exclude_unset=True)


class Framer:
    def __init__(self, limit: int = MESSAGE_BYTES) -> None:
        self._limit = limit
        self._partial = bytearray()
        # While a line over the limit is being dropped, only its two ends are kept.
        self._too_long = False

    def feed(self, data: bytes) -> Iterator[types.JSONRPCMessage | Rejected | Batch]:
        *lines, rest = data.split(b"\n")
        for line in lines:
            if self._partial or len(line) > self._limit:
                self._keep(line)
                line = bytes(self._partial)
                self._partial.clear()
            if self._too_long:
                self._too_long = False
                yield reject_too_long(line, self._limit)
            elif line and not line.isspace():
                yield parse_message(line.removeprefix(b"\xef\xbb\xbf"))
        if rest:
            self._keep(rest)

    def _keep(self, data: bytes) -> None:
        self._partial += data
        if self._too_long or len(self._partial) > self._limit:
            self._too_long = True
            del self._partial[_EDGE_BYTES:-_EDGE_BYTES]


def reject_too_long(ends: bytes, limit: int) -> Rejected:
    reason = f"The message is over the limit of {limit // MIB} MiB. Send it in smaller parts."
    return _reject(ends, types.INVALID_REQUEST, reason)


def parse_message(line: bytes) -> types.JSONRPCMessage | Rejected | Batch:
    try:
        # Nearly every line is a request, and trying all four shapes costs several times as much.
        return types.JSONRPCRequest.model_validate_json(line, by_name=False)
    except ValidationError as error:
        problem = error.errors(include_input=False)[0]
    if problem["type"] == "json_invalid":
        try:
            line.decode()
        except UnicodeDecodeError as error:
            return _reject(line, types.PARSE_ERROR, f"The message is not valid UTF-8, at byte {error.start}.")
        return _reject(line, types.PARSE_ERROR, f"{problem['msg']}. Send one JSON-RPC message, on one line.")
    if line.lstrip().startswith(b"["):
        return Batch(line)
    try:
        message = types.jsonrpc_message_adapter.validate_json(line, by_name=False)
        # A request with a bad id would pass as a notification, and never be answered.
        if not isinstance(message, types.JSONRPCNotification) or message.method.startswith("notifications/"):
            return message
    except ValidationError:
        pass
    place = ".".join(map(str, problem["loc"])) or "the message"
    return _reject(line, types.INVALID_REQUEST, f"Not a JSON-RPC request: {place}: {problem['msg']}.")


def _reject(line: bytes, code: int, reason: str) -> Rejected:
    start, end = line[:_EDGE_BYTES], line[-_EDGE_BYTES:]
    found = _ID_AT_START.match(start) or _ID_AT_END.search(end)
    # The id of a client's own reply is one of ours, and means nothing to it.
    request_id = json.loads(found[1]) if found and (b'"method"' in start or b'"method"' in end) else None
    return Rejected(types.JSONRPCError(jsonrpc="2.0", id=request_id, error=types.ErrorData(code=code, message=reason)))
