"""The server's side of Seatbelt's network, which runs on any POSIX system. The test stands in for the command."""

import contextlib
import sys

import anyio
import pytest

from tests.tools.shell.network.world import User
from tools.base.grants import Grants
from tools.base.safety import Safety

pytestmark = [pytest.mark.anyio, pytest.mark.skipif(sys.platform == "win32", reason="Windows has no sandbox")]


class Command:
    command, id, ports, output = "npm test", "", frozenset(), ""
    hold_deadline = contextlib.nullcontext

    def recent_output(self):
        return self.output


@pytest.fixture
async def seatbelt(ws):
    from tools.shell.modes.seatbelt import Seatbelt
    from tools.shell.network.network import Network

    grants, command = Grants(Safety(), [ws]), Command()
    network = Network(grants)
    link = network.new_link(Seatbelt(), is_open=False)
    await network.attach(link, {})
    await network.before_start(command)
    yield network, link, User(grants), command
    await link.aclose()
    grants.close()


async def test_the_proxy_asks_and_then_serves(seatbelt, site):
    network, link, user, command = seatbelt

    async def fetch():
        async with await anyio.connect_tcp("127.0.0.1", link.proxy_port) as stream:
            await stream.send(f"GET {site.url}/ HTTP/1.0\r\n\r\n".encode())
            return b"".join([data async for data in stream])

    assert (await fetch()).startswith(b"HTTP/1.1 403")
    assert f"site.test:{site.port}" in (await network.remark(command, False)).notice
    user.allow_site(site)
    assert (await fetch()).endswith(b"served\n")


@pytest.mark.parametrize(
    ("output", "asked"),
    [
        ("Error: listen EPERM: operation not permitted ::1:5173", ["ports"]),
        ("    self.socket.bind(address)\n    ~~~~^^\nPermissionError: [Errno 1] Operation not permitted", ["ports"]),
        ("Error: connect EPERM 127.0.0.1:6379 - Local (0.0.0.0:0)", ["localhost:6379"]),
        ('connection to server at "localhost" (::1), port 5432 failed: Operation not permitted', ["localhost:5432"]),
        ("curl: (7) Failed to connect to localhost port 3000 after 0 ms", ["localhost:3000"]),
        ("listening on localhost:3000\nchmod: a: Permission denied", []),
    ],
)
async def test_a_denial_in_the_output_becomes_a_request(seatbelt, output, asked):
    network, _, user, command = seatbelt
    command.output = output
    notice = (await network.remark(command, True)).notice
    assert (user.asked, "workspace-tools allow" in notice) == (asked, bool(asked))
