"""A command's own listeners. Under Landlock the keeper handles its sockets, and they must behave as they do outside."""

import os
import subprocess
import sys

import pytest

from tests.support import COMMAND
from tests.tools.shell.helpers import LINUX_ONLY, as_nobody, needs, output_of, require
from tests.tools.shell.network.world import python

pytestmark = [pytest.mark.anyio, LINUX_ONLY]

ORDINARY_USE = """
import asyncio, select, threading
def outcome(action):
    try: action()
    except OSError as error: return errno.errorcode[error.errno]
    return 'ok'
for address in ('127.0.0.1', '0.0.0.0'):
    with socket.socket() as probe:
        probe.bind((address, 0)); port = probe.getsockname()[1]
    client = socket.socket()
    print(outcome(lambda: client.connect(('127.0.0.1', port))))
    server = socket.socket(); server.bind((address, port)); server.listen(); server.listen(0)
    print(server.getsockname()[0], server.get_inheritable(), outcome(lambda: socket.socket().bind((address, port))))
    client.connect((address, port))
    print(client.getpeername() == ('127.0.0.1', port), os.get_blocking(client.fileno()))
    print(outcome(lambda: client.connect((address, port))), outcome(lambda: client.bind((address, 0))))
    server.accept()[0].sendall(b'hello'); print(client.recv(5))
    eager = socket.socket(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK); eager.bind(('127.0.0.1', 0))
    print(outcome(lambda: eager.connect(('127.0.0.1', port))), len(select.select([], [eager], [], 30)[1]))
    server.close()
    print(outcome(lambda: socket.create_connection(('127.0.0.1', port))))
async def many():
    async def echo(reader, writer): writer.write(await reader.read(1)); writer.close()
    servers = [await asyncio.start_server(echo, '127.0.0.1', 0) for _ in range(150)]
    async def call(server):
        reader, writer = await asyncio.open_connection(*server.sockets[0].getsockname())
        writer.write(b'x'); return await reader.read()
    print(len(b''.join(await asyncio.gather(*map(call, servers)))))
asyncio.run(many())
print(outcome(socket.if_nameindex))
"""


@pytest.mark.parametrize(("sandbox", "abi"), [("namespaces", 99), ("landlock", 99), ("landlock", 3)])
async def test_sockets_behave_as_they_do_outside(open_shell, old_landlock, sandbox, abi):
    old_landlock(abi)
    outside = subprocess.run(python(ORDINARY_USE), shell=True, capture_output=True, text=True, check=True)
    result = await open_shell(sandbox).run(python(ORDINARY_USE))
    assert (result.text, result.notice) == (f"exit 0\n{outside.stdout}", "")


async def test_a_connect_that_waits_does_not_hold_up_the_others(open_shell):
    code = """import threading
full = socket.create_server(('127.0.0.1', 0), backlog=0); first = socket.create_connection(full.getsockname())
waiting = threading.Thread(target=socket.create_connection, args=[full.getsockname()]); waiting.start()
time.sleep(.1); other = socket.create_server(('127.0.0.1', 0)); socket.create_connection(other.getsockname())
print(waiting.is_alive()); full.accept(); waiting.join()"""
    assert await output_of(open_shell("landlock"), python(code)) == "True\n"


@pytest.mark.parametrize("abi", [3, 99])
@pytest.mark.parametrize(
    "attempt",
    [
        "socket.socket().connect(('127.0.0.1', PORT))",
        "socket.socket(socket.AF_INET6).connect(('::ffff:127.0.0.1', PORT))",
        "socket.socket(proto=262).connect(('127.0.0.1', PORT))",
        "socket.socket().sendto(b'x', socket.MSG_FASTOPEN, ('127.0.0.1', PORT))",
        "socket.socket().sendmsg([b'x'], [], socket.MSG_FASTOPEN, ('127.0.0.1', PORT))",
        "socket.create_server(('127.0.0.2', PORT))",
        "socket.socket().setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b'')",
        "socket.socket().connect(('127.0.0.2', int(os.environ['https_proxy'].rpartition(':')[2])))",
    ],
)
async def test_no_other_kind_of_call_reaches_a_listener_outside(open_shell, old_landlock, site, attempt, abi):
    old_landlock(abi)
    code = f"PORT = {site.port}\ntry: {attempt}\nexcept OSError: print('refused')"
    assert await output_of(open_shell("landlock"), python(code)) == "refused\n"
    assert site.connections == 0


FROM_ANOTHER_HOST = """
set -e
ip link set lo up; ip link add near type veth peer name far; ip address add 192.0.2.1/24 dev near; ip link set near up
unshare -n sh -c 'touch made; until [ -e moved ]; do sleep .01; done
  ip address add 192.0.2.2/24 dev far; ip link set far up; until [ -s ws/ports ]; do sleep .01; done
  for port in 7000 $(cat ws/ports); do bash -c ": </dev/tcp/192.0.2.1/$port" 2>&- && echo reached || echo closed; done
  touch ws/tried' &
until [ -e made ]; do sleep .01; done; ip link set far netns $!; touch moved
"$PYTHON" -c 'import socket, subprocess, sys; s = socket.create_server(("", 7000)); subprocess.run(sys.argv[1:])' "$@"
"""


@needs("unshare", "ip")
def test_a_wildcard_listener_hears_only_this_machine(ws, home):
    require("namespaces")
    require("landlock")
    code = """bound = socket.create_server(('', 0)); unbound = socket.socket(); unbound.listen()
open('ports', 'w').write(' '.join(str(s.getsockname()[1]) for s in (bound, unbound)))
while not os.path.exists('tried'): time.sleep(.01)"""
    call = [*COMMAND, "call", str(ws), "run_command", f"command={python(code)}"]
    done = subprocess.run(
        ["unshare", "-Urn", "bash", "-c", FROM_ANOTHER_HOST, "-", *call, "--sandbox", "landlock"],
        cwd=ws.parent,
        env=os.environ | {"PYTHON": sys.executable},
        capture_output=True,
        text=True,
        check=True,
    )
    # The first is a listener outside the sandbox, to show that the way is open.
    assert done.stdout.split()[:3] == ["reached", "closed", "closed"], done


@needs("unshare", "setpriv", "mount", "curl")
def test_it_all_works_for_an_ordinary_user(mode, ws, home, site, new_site):
    if os.geteuid():
        pytest.skip("the other tests already run as an ordinary user")
    other, settings = new_site(), ws.parent / "settings.yaml"
    settings.write_text(f"agent: {{safety: {{allow_hosts: ['localhost:{site.port}']}}}}")
    own = python("s = socket.create_server(('', 0)); socket.create_connection(s.getsockname()); print('own')")
    fetches = (f"curl -fs {way} localhost:{port}" for way in ("", "--noproxy ''") for port in (site.port, other.port))
    call = ["call", ws, "run_command", f"command={own}; {'; '.join(fetches)}", "--sandbox", mode, "--config", settings]
    done = as_nobody([*COMMAND, *call], home)
    assert "\nown\nserved\nserved\n" in done.stdout, done
    assert f"refused a connection to localhost:{other.port}" in done.stdout + done.stderr
    assert other.connections == 0
