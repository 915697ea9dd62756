import contextlib
import ipaddress
import os
import socket

import pytest

from tests.tools.shell.network.world import Site, User


@pytest.fixture(autouse=True)
def names(monkeypatch):
    """The only names that the server can look up. `asked` keeps every try, so no query leaves the machine."""

    class Names(dict):
        asked = None

    known, real = Names(), socket.getaddrinfo
    known.asked = []

    def getaddrinfo(name, *arguments, **options):
        with contextlib.suppress(ValueError):
            return real(str(ipaddress.ip_address(name)), *arguments, **options)
        known.asked.append(name)
        if name not in known:
            raise socket.gaierror(socket.EAI_NONAME, "no such name")
        return real(known[name], *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    for variable in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(variable)
    return known


@pytest.fixture
def new_site():
    with contextlib.ExitStack() as stack:
        yield lambda tls=None: stack.enter_context(Site.running(tls))


@pytest.fixture
def site(new_site, names):
    names["site.test"] = "127.0.0.1"
    return new_site()


@pytest.fixture
def user(shell):
    return User(shell.grants)
