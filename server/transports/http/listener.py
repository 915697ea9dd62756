"""Where the HTTP server listens, and who may reach it there."""

import ipaddress
import re
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from server.transports.http.certificate import Certificate
from tools.base.errors import SetupError

_LOOPBACK_NAMES = ("localhost", "127.0.0.1", "[::1]")
_NAME = r"\[[0-9a-f:.]+\]|[\w.-]+"
_ADDRESS = re.compile(rf"(?:({_NAME}):)?(\d{{1,5}})", re.ASCII)
_AUTHORITY = re.compile(rf"({_NAME})(?::\d{{1,5}})?", re.ASCII)

Network = ipaddress.IPv4Network | ipaddress.IPv6Network


class HttpFlags(NamedTuple):
    http: str | None = None
    no_auth: bool = False
    allow_host: tuple[str, ...] = ()
    tls_cert: Path | None = None
    tls_key: Path | None = None
    tls_proxy: tuple[str, ...] = ()
    drain: float | None = None


@dataclass(frozen=True)
class Listener:
    socket: socket.socket
    url: str
    flags: HttpFlags
    # The names that a request's Host and Origin may hold.
    hosts: frozenset[str]
    # Empty when anyone may connect.
    proxies: tuple[Network, ...]
    certificate: Certificate | None

    def answers_to(self, authority: str) -> bool:
        found = _AUTHORITY.fullmatch(authority.lower())
        return found is not None and found[1] in self.hosts

    def trusts(self, origin: str) -> bool:
        scheme, _, authority = origin.partition("://")
        return scheme.lower() in ("http", "https") and self.answers_to(authority)

    def admits(self, peer: str) -> bool:
        return not self.proxies or any(ipaddress.ip_address(peer) in network for network in self.proxies)

    def may_be_proxy(self, peer: str) -> bool:
        """A proxy on this machine need not be named."""
        return self.admits(peer) if self.proxies else ipaddress.ip_address(peer).is_loopback


def listen(flags: HttpFlags, reachable: Sequence[Path]) -> Listener:
    """`reachable` holds the places that the settings open to agents."""
    found = _ADDRESS.fullmatch((flags.http or "").lower())
    if not found or int(found[2]) > 65535:
        raise SetupError(f"--http takes [HOST:]PORT, such as 8000, 0.0.0.0:8443 or [::1]:8000, not {flags.http!r}.")
    host, port = found[1] or "127.0.0.1", int(found[2])
    names, proxies = tuple(map(_host_name, flags.allow_host)), tuple(map(_network, flags.tls_proxy))
    if flags.tls_key and not flags.tls_cert:
        raise SetupError("--tls-key needs --tls-cert.")
    certificate = Certificate(flags.tls_cert, flags.tls_key, reachable) if flags.tls_cert else None
    try:
        # IPv4 first, which is where most clients look for `localhost`.
        family, *_, address = min(socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM))
        loopback = ipaddress.ip_address(address[0]).is_loopback
        _check_exposure(flags, host, loopback)
        bound = socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        raise SetupError(f"Cannot listen on {host}:{port}: {getattr(error, 'strerror', None) or error}.") from None
    shown = host if loopback or proxies else names[0]
    url = f"{'https' if flags.tls_cert else 'http'}://{shown}:{bound.getsockname()[1]}"
    return Listener(bound, url, flags, frozenset((*names, *_LOOPBACK_NAMES, *[host] * loopback)), proxies, certificate)


def _check_exposure(flags: HttpFlags, host: str, loopback: bool) -> None:
    if flags.no_auth and (not loopback or flags.allow_host or flags.tls_proxy):
        raise SetupError(
            "--no-auth is for loopback only, with no proxy or named host. Mint a key with `workspace-tools key`."
        )
    if not loopback and not (flags.tls_cert or flags.tls_proxy):
        raise SetupError(
            f"{host} is not loopback, so keys and files would cross the network in the clear. Give --tls-cert and "
            "--tls-key, or name the proxy that does TLS with --tls-proxy."
        )
    if not loopback and not flags.allow_host:
        raise SetupError(f"{host} is not loopback, so give the name that clients will use with --allow-host.")


def _host_name(name: str) -> str:
    found = _AUTHORITY.fullmatch(name.lower())
    if not found:
        raise SetupError(f"--allow-host takes one name or address, such as mcp.example.com, not {name!r}.")
    return found[1]


def _network(address: str) -> Network:
    try:
        return ipaddress.ip_network(address, strict=False)
    except ValueError:
        raise SetupError(f"--tls-proxy takes an IP address or a range such as 10.0.0.0/24, not {address!r}.") from None
