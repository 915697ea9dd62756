"""The servers' resources as one list, and which server an address belongs to."""

import os
from typing import Literal
from urllib.parse import quote

from server.gateway.catalog import Definition
from server.gateway.fleet import Fleet, full_name
from server.gateway.upstream import Upstream

_MOST_LINKS = 10_000
_ADDRESS_KEYS = {"resources": "uri", "resource_templates": "uriTemplate"}


class Resources:
    """Addresses stay as their servers wrote them, since results and prompts refer to them."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._links: dict[str, Upstream] = {}

    def listed(self, kind: Literal["resources", "resource_templates"]) -> list[Definition]:
        key, items = _ADDRESS_KEYS[kind], {}
        for server in self._fleet.servers.values():
            for item in getattr(server.catalog, kind):
                address = _prefix(server) + item[key] if item[key] in items else item[key]
                items[address] = item | {key: address, "name": full_name(server, item["name"])}
        return list(items.values())

    def note_links(self, server: Upstream, blocks: list[Definition]) -> None:
        """A result may link to a resource that no list has."""
        for block in blocks:
            if block["type"] == "resource_link":
                self._links[block["uri"]] = server
                if len(self._links) > _MOST_LINKS:
                    del self._links[next(iter(self._links))]

    def locate(self, uri: str) -> tuple[Upstream, str] | None:
        """The server to ask, and its own form of the address."""
        servers = self._fleet.servers.values()
        for server in servers:
            if uri.startswith(_prefix(server)):
                return server, uri.removeprefix(_prefix(server))
        listing = next((one for one in servers if any(item["uri"] == uri for item in one.catalog.resources)), None)
        if owner := listing or self._links.get(uri):
            return owner, uri
        # Otherwise it goes to the server with the most similar address or template, if they share the scheme.
        nearest = max(servers, key=lambda server: _shared_length(server, uri), default=None)
        return (nearest, uri) if nearest and _shared_length(nearest, uri) > uri.find(":") > 0 else None


def _prefix(server: Upstream) -> str:
    """Goes before an address that an earlier server has too."""
    return f"gateway://{quote(server.name, safe='')}/"


def _shared_length(server: Upstream, uri: str) -> int:
    addresses = (item[key] for kind, key in _ADDRESS_KEYS.items() for item in getattr(server.catalog, kind))
    starts = (os.path.commonprefix([address, uri]) for address in addresses)  # noqa: RUF071 (these are not paths)
    return max(map(len, starts), default=0)
