"""Which grants a connection needs."""

import contextlib
import functools
import ipaddress
import socket
from collections.abc import Iterable

from tools.base.hosts import WEB_PORTS, Host, parse_host

LOCALHOST = "localhost"
_LOCAL_ADDRESSES = ("127.0.0.1", "::1")
# A NAT64 gateway connects to the IPv4 address in the last four bytes.
_NAT64 = ipaddress.IPv6Network("64:ff9b::/96")

Address = ipaddress.IPv4Address | ipaddress.IPv6Address


@functools.lru_cache(256)
def address_of(name: str) -> Address | None:
    """The address that `name` spells, in any of the ways that the system would take for one, such as 0x7f.1."""
    with contextlib.suppress(OSError):
        return ipaddress.IPv4Address(socket.inet_aton(name))
    with contextlib.suppress(ValueError):
        address = ipaddress.IPv6Address(name.partition("%")[0])
        return ipaddress.IPv4Address(address.packed[-4:]) if address in _NAT64 else address.ipv4_mapped or address
    return None


def canonical(host: Host) -> Host:
    """One spelling for each place, so that a grant covers all spellings and a request disguises none."""
    address = address_of(host.name)
    if address is None:
        is_local = host.name.endswith(f".{LOCALHOST}")
        return host._replace(name=LOCALHOST) if is_local else host
    is_local = address.is_unspecified or str(address) in _LOCAL_ADDRESSES
    return host._replace(name=LOCALHOST if is_local else str(address))


def local_addresses(host: Host) -> tuple[str, ...]:
    """The loopback addresses that a canonical host stands for. None if it is a name or lies elsewhere."""
    if host.name == LOCALHOST:
        return _LOCAL_ADDRESSES
    address = address_of(host.name)
    return (host.name,) if address and address.is_loopback else ()


def local_ports(allow_hosts: Iterable[str]) -> set[int]:
    return {port for host in Allowed(allow_hosts).hosts if local_addresses(host) for port in host.ports}


def as_requested(target: Host) -> str:
    """One answer covers a site on both web ports. A service on this machine is always asked for by its port."""
    return str(target._replace(port=None) if target.port in WEB_PORTS and not local_addresses(target) else target)


class Allowed:
    def __init__(self, allow_hosts: Iterable[str]) -> None:
        self.hosts = [canonical(parse_host(text)) for text in allow_hosts]

    def names(self, target: Host) -> bool:
        """Whether a grant names it exactly."""
        return any(host.covers(target) for host in self.hosts if not host.is_wildcard)

    def covers(self, target: Host) -> bool:
        if address_of(target.name):
            return self.names(target)
        return any(host.covers(target) for host in self.hosts)

    def missing(self, target: Host, answer: str) -> Host | None:
        """The further grant that it takes to reach `target` at the address `answer`, if any.

        Whoever owns a name chooses its address, and could point it at this machine or into the user's network.
        """
        address = address_of(answer)
        assert address is not None
        itself = canonical(Host(str(address), target.port))
        if self.names(itself):
            return None
        if address.is_loopback or address.is_link_local or address.is_unspecified or address.is_multicast:
            return itself
        return None if address.is_global or self.names(target) else target
