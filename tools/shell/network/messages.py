"""The proxy's reading and writing of HTTP heads. h11 does the parsing, and refuses whatever is ambiguous."""

import re
from collections.abc import Iterable
from http import HTTPStatus
from typing import NamedTuple

import h11

from tools.base.hosts import Host, parse_host
from tools.shell.network.hosts import canonical
from tools.shell.network.upstream import Upstream

HEAD_BYTES = 64 * 1024
TUNNEL_IS_OPEN = b"HTTP/1.1 200 Connection established\r\n\r\n"

_URL = re.compile(rb"(?i)http(?P<secure>s)?://(?:[^/?#@\\]*@)?(?P<authority>[^/?#@\\]+)(?P<path>[/?][^#]*)?(?:#.*)?")
# These describe one connection, so a proxy does not pass them on.
_HOP_BY_HOP = (b"connection", b"proxy-connection", b"keep-alive", b"proxy-authorization")
_STATUS = re.compile(rb"HTTP/1\.[01] (\d{3})\b")


class BadRequestError(Exception):
    """Its text is for the program that sent the request."""


class ProxyRequest(NamedTuple):
    target: Host
    # The target as the client wrote it.
    authority: bytes
    # Empty for a tunnel.
    path: bytes
    head: h11.Request
    # Whether the URL is an https:// one.
    needs_tls: bool

    @property
    def is_tunnel(self) -> bool:
        return not self.path

    @property
    def wants_upgrade(self) -> bool:
        return any(name == b"upgrade" for name, _ in self.head.headers)


class RequestReader:
    """One request, from its bytes as they arrive."""

    def __init__(self) -> None:
        self._parser = h11.Connection(h11.SERVER, HEAD_BYTES)
        self.feed = self._parser.receive_data

    def head(self) -> ProxyRequest | None:
        """None until it is whole."""
        event = self._next()
        return _interpret(event) if isinstance(event, h11.Request) else None

    def body(self) -> h11.Data | h11.EndOfMessage | None:
        """The next piece, or None until more has arrived."""
        event = self._next()
        if isinstance(event, h11.EndOfMessage):
            # Without its trailers, which could name another host.
            return h11.EndOfMessage()
        return event if isinstance(event, h11.Data) else None

    @property
    def unread(self) -> bytes:
        return self._parser.trailing_data[0]

    def _next(self) -> object:
        try:
            event = self._parser.next_event()
        except h11.RemoteProtocolError as error:
            raise BadRequestError(f"This is not a valid HTTP request: {str(error)[:200]}.") from None
        if isinstance(event, h11.ConnectionClosed):
            raise BadRequestError("The request is empty.")
        return event


def _interpret(head: h11.Request) -> ProxyRequest:
    if {b"content-length", b"transfer-encoding"} <= {name for name, _ in head.headers}:
        raise BadRequestError("The request gives both Content-Length and Transfer-Encoding.")
    needs_tls = False
    if head.method == b"CONNECT":
        authority, path, default_port = head.target, b"", None
    elif url := _URL.fullmatch(head.target):
        needs_tls = bool(url["secure"])
        authority, path, default_port = url["authority"], url["path"] or b"/", 443 if needs_tls else 80
    else:
        raise BadRequestError("This is the sandbox's proxy. Send it CONNECT HOST:PORT, or a whole URL.")
    try:
        host = parse_host(authority.decode())
    except ValueError:
        raise BadRequestError("The request does not name a valid host.") from None
    if host.is_wildcard or not (port := host.port or default_port):
        raise BadRequestError("The request must name one host and its port.")
    path = b"/" + path if path.startswith(b"?") else path
    return ProxyRequest(canonical(Host(host.name, port)), authority, path, head, needs_tls)


def tunnel_to(target: Host, upstream: Upstream) -> h11.Request:
    return h11.Request(
        method="CONNECT", target=str(target), headers=[(b"Host", str(target).encode()), *upstream.headers]
    )


def onward(request: ProxyRequest, upstream: Upstream | None) -> h11.Request:
    """The head to send on. It names only the host that was checked, whatever the client's own Host header said."""
    login = upstream.headers if upstream else []
    checked = str(request.target).encode()
    dropped = (b"host", *_HOP_BY_HOP)
    kept = [(name, value) for name, value in request.head.headers.raw_items() if name.lower() not in dropped]
    connection = (b"Connection", b"Upgrade" if request.wants_upgrade else b"close")
    return h11.Request(
        method=request.head.method,
        target=b"http://" + checked.removesuffix(b":80") + request.path if upstream else request.path,
        headers=[(b"Host", request.authority), *kept, connection, *login],
    )


def status_of(head: bytes) -> int:
    if not (found := _STATUS.match(head)):
        raise OSError("its answer is not HTTP")
    return int(found[1])


def as_last_response(head: bytes) -> bytes:
    """Tell the client not to send another request on this connection, which leads to one host only."""
    lines = [line for line in head.splitlines() if line and line.partition(b":")[0].lower() not in _HOP_BY_HOP]
    return _joined([*lines, b"Connection: close"])


def error_response(status: HTTPStatus, sentence: str) -> bytes:
    body = f"{sentence}\n".encode()
    head = [f"HTTP/1.1 {status.value} {status.phrase}", "Content-Type: text/plain; charset=utf-8"]
    return _joined(line.encode() for line in (*head, f"Content-Length: {len(body)}", "Connection: close")) + body


def _joined(lines: Iterable[bytes]) -> bytes:
    return b"\r\n".join([*lines, b"", b""])
