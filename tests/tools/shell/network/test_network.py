"""A job's dev server, as the user's browser meets it."""

import contextlib
import re
import socket

import anyio
import pytest

from tests.tools.shell.helpers import LINUX_ONLY, until
from tests.tools.shell.network.world import User, free_port, python
from tools.base.grants import Attendant

pytestmark = [pytest.mark.anyio, LINUX_ONLY]


def echo_server(port, address="127.0.0.1"):
    """It speaks first, and then both ways at once, as after a WebSocket's handshake."""
    return python(f"""import contextlib
server = socket.create_server(({address!r}, {port}), family=10 if ':' in {address!r} else 2)
while True:
    with contextlib.suppress(ConnectionError), server.accept()[0] as peer:
        peer.sendall(b'hello ')
        while data := peer.recv(100): peer.sendall(data)""")


async def start(shell, command):
    notice = (await shell.run(command, background=True)).notice
    # On a busy machine the start may return before the job listens.
    await until(lambda: shell.running()[-1].ports)
    return notice + (await shell.manage(shell.running()[-1].id, timeout=0.01)).notice


async def talk(port, address="127.0.0.1"):
    async with await anyio.connect_tcp(address, port) as stream:
        await stream.send(b"browser")
        await stream.send_eof()
        return b"".join([data async for data in stream])


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def has_ipv6():
    with contextlib.suppress(OSError), socket.create_server(("::1", 0), family=socket.AF_INET6):
        return True
    return False


@pytest.fixture
def private(open_shell):
    shell = open_shell("namespaces")
    return shell, User(shell.grants)


async def test_a_running_job_is_opened_by_a_grant_and_closed_by_its_revocation(private):
    (shell, user), port = private, free_port()
    notice = await start(shell, echo_server(port))
    (request,) = user.grants.store.requests()
    assert (request.kind, notice.count(request.command), is_listening(port)) == ("ports", 1, False)

    user.allow("", kind="ports")
    await until(lambda: is_listening(port))
    assert await talk(port) == b"hello browser"
    assert f"reach it at localhost:{port}" in (await shell.manage("1", timeout=0.01)).notice

    async with await anyio.connect_tcp("127.0.0.1", port) as stream:
        await stream.receive()
        user.revoke("", kind="ports")
        with pytest.raises(anyio.BrokenResourceError):
            await stream.receive()
    assert not is_listening(port)
    assert [job.ports for job in shell.running()] == [{port}]


@pytest.mark.parametrize("address", ["127.0.0.1", "0.0.0.0", "::1", "::"])
async def test_the_result_gives_a_url_that_works_until_the_job_ends(shell, user, address):
    if ":" in address and not has_ipv6():
        pytest.skip("needs IPv6 on loopback")
    user.allow("", kind="ports")
    port = int(re.search(r"reach it at localhost:(\d+)", await start(shell, echo_server(0, address)))[1])
    assert await talk(port, "::1" if ":" in address else "127.0.0.1") == b"hello browser"
    await shell.manage("1", stop=True)
    await until(lambda: not is_listening(port))


async def test_an_answer_given_at_once_puts_the_address_in_the_same_result(private):
    (shell, user), port = private, free_port()

    async def answer(request):
        user.allow("", kind="ports")

    with user.grants.attended(Attendant(answer), at_once=True):
        notice = await start(shell, echo_server(port))
    assert notice == f"Listening on localhost:{port}. The user can reach it at localhost:{port}."


async def test_a_port_that_the_user_has_is_left_to_them(private, site):
    shell, user = private
    user.allow("", kind="ports")
    notice = await start(shell, echo_server(site.port))
    outside = int(re.search(rf"reach it at localhost:(\d+) \(for port {site.port}\)", notice)[1])
    assert (await talk(outside), site.connections) == (b"hello browser", 0)


async def test_a_granted_port_with_no_service_on_it_is_free_for_a_job(shell, user):
    port = free_port()
    user.allow(f"localhost:{port}")
    assert (await shell.run(f": </dev/tcp/127.0.0.1/{port}")).failed
    await start(shell, echo_server(port))
    assert (await shell.run(f"head -c5 </dev/tcp/127.0.0.1/{port}")).text == "exit 0\nhello"


async def test_a_command_that_is_no_job_opens_nothing(private, ws):
    (shell, user), port = private, free_port()
    user.allow("", kind="ports")
    code = f"s = socket.create_server(('', {port})); open('up', 'w')\nwhile not os.path.exists('go'): time.sleep(.01)"
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(shell.run, python(code))
        await until((ws / "up").exists)
        await anyio.sleep(0.5)
        assert not is_listening(port)
        (ws / "go").touch()


async def test_a_connection_outlives_the_listener_that_took_it(private, ws):
    """Debuggers accept once. Here the job does, and so does the user's service that it goes on to call."""
    (shell, user), port = private, free_port()
    service = socket.create_server(("127.0.0.1", 0))
    user.allow(f"localhost:{service.getsockname()[1]}")
    user.allow("", kind="ports")
    code = f"""with socket.create_server(('127.0.0.1', {port})) as server: peer = server.accept()[0]
peer.sendall(socket.create_connection({service.getsockname()}).recv(4))"""
    await start(shell, python(code))
    async with await anyio.connect_tcp("127.0.0.1", port) as browser:
        with service:
            await anyio.wait_readable(service)
            caller = service.accept()[0]
        with caller:
            await until(lambda: not shell.running()[0].ports)
            await shell.run("true")
            caller.sendall(b"late")
            assert await browser.receive() == b"late"


async def test_ports_and_services_work_on_a_kernel_without_sock_diag(private, site, monkeypatch):
    monkeypatch.setattr(
        "tools.shell.runner.network.socket_table.DIAG_SOCKET", (socket.AF_NETLINK, socket.SOCK_DGRAM, 99)
    )
    (shell, user), port = private, free_port()
    user.allow(f"localhost:{site.port}")
    user.allow("", kind="ports")
    await start(shell, f": </dev/tcp/127.0.0.1/{site.port} && {echo_server(port)}")
    assert await talk(port) == b"hello browser"
    await until(lambda: site.connections)
