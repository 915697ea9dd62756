"""Hosts as `allow_hosts` names them: NAME, *.NAME or an address, each with an optional :PORT."""

import ipaddress
import re
from typing import NamedTuple

WEB_PORTS = (80, 443)
_FORM = re.compile(
    r"(?:\[(?P<address>[0-9a-f:.]+)\]|(?P<wildcard>\*\.)?(?P<name>[^:/\s]+?)\.?)(?::(?P<port>[0-9]{1,5}))?"
)
_NAME = re.compile(r"(?=.{1,253}$)[a-z0-9_][a-z0-9_-]*(\.[a-z0-9_-]+)*")


class Host(NamedTuple):
    # In lower case and ASCII. An IPv6 address has no brackets here.
    name: str
    # None stands for the two web ports.
    port: int | None = None

    def __str__(self) -> str:
        name = f"[{self.name}]" if ":" in self.name else self.name
        return name if self.port is None else f"{name}:{self.port}"

    @property
    def is_wildcard(self) -> bool:
        return self.name.startswith("*.")

    @property
    def ports(self) -> tuple[int, ...]:
        return WEB_PORTS if self.port is None else (self.port,)

    def covers(self, other: "Host") -> bool:
        named = other.name.endswith(self.name[1:]) if self.is_wildcard else other.name == self.name
        return named and set(other.ports) <= set(self.ports)


def parse_host(text: str) -> Host:
    """Raises ValueError, with a sentence for the user."""
    problem = f"{text[:80]!r} is not a host. Write it as example.com, *.example.com or localhost:5432"
    parts = _FORM.fullmatch(text.lower()) if len(text) < 300 else None
    if not parts:
        raise ValueError(problem)
    port = int(parts["port"]) if parts["port"] else None
    if port is not None and not 0 < port < 65536:
        raise ValueError(problem)
    try:
        if parts["address"]:
            return Host(str(ipaddress.IPv6Address(parts["address"])), port)
        # In its ASCII form, a name with look-alike letters cannot pass for another.
        name = parts["name"].encode("idna").decode()
    except ValueError:
        raise ValueError(problem) from None
    if not _NAME.fullmatch(name):
        raise ValueError(problem)
    return Host(f"*.{name}" if parts["wildcard"] else name, port)
