"""The user's own proxy, if the server's environment names one. Commands never see its address or password."""

import base64
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from tools.base.hosts import Host
from tools.shell.network.hosts import local_addresses


class Upstream(NamedTuple):
    name: str
    port: int
    headers: list[tuple[bytes, bytes]]


def users_proxies() -> dict[str, str]:
    import urllib.request

    return urllib.request.getproxies_environment()


def upstream_for(target: Host, scheme: str, proxies: dict[str, str]) -> Upstream | None:
    """Raises OSError for a proxy that we cannot use: going around it could be against the user's wishes."""
    import urllib.request

    url = proxies.get(scheme) or proxies.get("all")
    if not url or local_addresses(target):
        return None
    if urllib.request.proxy_bypass_environment(str(target), proxies):  # type: ignore[attr-defined]
        return None
    try:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        port = parts.port or 80
    except ValueError:
        raise OSError("the proxy variable in the server's environment is not a URL") from None
    if parts.scheme != "http" or not parts.hostname:
        raise OSError("the proxy in the server's environment is not an http:// one, and no other kind is supported")
    if parts.username is None:
        return Upstream(parts.hostname, port, [])
    login = f"{unquote(parts.username)}:{unquote(parts.password or '')}".encode(errors="surrogateescape")
    return Upstream(parts.hostname, port, [(b"Proxy-Authorization", b"Basic " + base64.b64encode(login))])
