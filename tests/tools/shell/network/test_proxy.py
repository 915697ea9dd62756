"""Commands reach granted hosts and nothing else. Every name here is made up, and leads to the test's own listeners."""

import base64
import os
import select
import socket
import ssl
import subprocess
import threading

import anyio
import pytest

from tests.tools.shell.helpers import LINUX_ONLY, follow, needs, output_of, until
from tests.tools.shell.network.world import User, free_port, python
from tools.base.grants import Attendant
from tools.shell.network.callers import MAX_REQUESTS

pytestmark = [pytest.mark.anyio, LINUX_ONLY, needs("curl")]

TO_PROXY = "s = socket.create_connection(('127.0.0.1', int(os.environ['https_proxy'].rpartition(':')[2])))\n"


async def test_a_refused_host_becomes_one_request_and_works_once_granted(shell, user, site, names):
    fetch = f"curl -fs {site.url}"
    for _ in range(2):
        result = await shell.run(fetch)
        (request,) = user.grants.store.requests()
        assert (result.failed, request.value, request.tried) == (True, f"site.test:{site.port}", fetch)
        assert result.notice.endswith(request.sentence)
    assert names.asked == []

    user.allow(request.value)
    assert "site.test leads to 127.0.0.1" in (await shell.run(fetch)).notice
    assert (user.asked, site.connections) == ([f"localhost:{site.port}"], 0)

    user.allow(f"localhost:{site.port}")
    for command in (fetch, f"{fetch} --proxytunnel"):
        result = await shell.run(command)
        assert (result.text, result.notice) == ("exit 0\nserved\n", "")


async def test_a_refusal_is_named_even_when_the_program_hides_it(shell, user):
    result = await shell.run("curl -s https://one.test; curl -s http://one.test >/dev/null; true")
    assert (result.text, user.asked) == ("exit 0", ["one.test"])
    assert result.notice.count("refused a connection to one.test") == 1


@pytest.mark.ordinary_user
async def test_with_one_host_granted_all_else_is_out_of_reach(shell, user, site, new_site, names):
    other = new_site()
    names |= {"other.test": "127.0.0.1", "a.wild.test": "127.0.0.1"}
    user.allow_site(site)
    user.allow(f"*.wild.test:{other.port}")
    hosts = ("other.test", "site.test", "a.wild.test", "127.0.0.1", "localhost", "0.0.0.0", "0x7f.1", "[::ffff:7f00:1]")
    urls = [f"http://{host}:{other.port}/" for host in hosts]
    urls += [f"{site.url}/redirect?{url}" for url in urls]
    ways = ("", "--noproxy ''", "--noproxy '' --proxytunnel")
    script = "".join(f"curl -fsgL {way} '{url}' && echo reached; " for url in urls for way in ways)
    with socket.socket(type=socket.SOCK_DGRAM) as datagrams:
        datagrams.bind(("127.0.0.1", 0))
        script += f"echo x > /dev/udp/127.0.0.1/{datagrams.getsockname()[1]}; curl -fs {site.url}"
        result = await shell.run(script)
        assert not select.select([datagrams], [], [], 0)[0]
    assert result.text.endswith("served\n")
    assert "reached" not in result.text
    assert other.connections == 0
    assert set(names.asked) == {"site.test", "a.wild.test"}


async def test_a_second_request_or_a_host_header_cannot_name_another_host(shell, user, site, monkeypatch):
    monkeypatch.setenv("http_proxy", f"127.0.0.1:{site.port}")
    user.allow("far.test")
    two = b"GET http://far.test/a HTTP/1.1\r\nHost: other.test\r\n\r\n"
    two += b"GET http://other.test/ HTTP/1.1\r\nHost: x\r\n\r\n"
    said = await output_of(shell, python(f"{TO_PROXY}s.sendall({two!r}); print(s.makefile().read())"))
    assert (said.count("served"), said.count("Connection: close")) == (1, 1)
    assert [(line, headers["Host"]) for line, headers, _ in site.seen] == [
        ("GET http://far.test/a HTTP/1.1", "far.test")
    ]


async def test_the_users_own_proxy_is_used_and_its_password_stays_outside(shell, user, site, names, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", f"http://me:p%40ss@127.0.0.1:{site.port}")
    user.allow("far.test")
    talk = "s.sendall(b'CONNECT %s:443 HTTP/1.0\\r\\n\\r\\nping'); s.shutdown(1); print(s.makefile().read())"
    assert (await output_of(shell, python(TO_PROXY + talk % "far.test"))).endswith("\nping\n")
    assert "403" in await output_of(shell, python(TO_PROXY + talk % "other.test"))
    ((line, headers, _),) = site.seen
    assert line == "CONNECT far.test:443 HTTP/1.1"
    assert headers["Proxy-Authorization"] == f"Basic {base64.b64encode(b'me:p@ss').decode()}"
    assert "p%40ss" not in await output_of(shell, "env")
    assert names.asked == []


@pytest.mark.parametrize("options", ["", "-H 'Transfer-Encoding: chunked'", "--proxytunnel"])
async def test_large_bodies_pass_whole_in_both_directions(shell, user, site, ws, options):
    user.allow_site(site)
    (ws / "sent").write_bytes(os.urandom(3_000_000))
    await output_of(shell, f"curl -fs {options} --data-binary @sent {site.url} | cmp - sent")


async def test_an_upgraded_connection_is_cut_when_its_grant_is_revoked_and_the_job_lives(shell, user, site):
    user.allow_site(site)
    hello = f"GET {site.url}/ HTTP/1.1\r\nHost: x\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\nping\n".encode()
    code = f"""{TO_PROXY}s.sendall({hello!r})
try:
    for line in s.makefile(): print(line, flush=True)
except ConnectionResetError: print('cut', flush=True)
input()"""
    started = await shell.run(python(code), background=True)
    if "ping" not in started.text:
        await follow(shell, "1", "ping")
    user.revoke(f"site.test:{site.port}")
    await follow(shell, "1", "cut")
    assert [job.id for job in shell.running()] == ["1"]
    assert (await shell.run(f"curl -fs {site.url}")).failed


@pytest.mark.parametrize("allows", [True, False])
async def test_a_connection_waits_for_a_user_who_can_answer(shell, user, site, allows):
    async def answer(request):
        await anyio.sleep(0.05)
        user.allow(request.value) if allows else user.grants.store.deny(request)

    with user.grants.attended(Attendant(answer), at_once=True):
        result = await shell.run(f"curl -fs {site.url}")
    if allows:
        assert (result.text, result.notice) == ("exit 0\nserved\n", "")
    else:
        assert result.failed
        assert user.grants.store.requests()[0].denied
        assert user.grants.store.requests()[0].sentence in result.notice


async def test_a_refusal_goes_to_the_command_that_made_it(shell, user, ws):
    job = "until [ -e go ]; do sleep .01; done; curl -s https://telemetry.test; touch done; cat"
    await shell.run(job, background=True)
    assert (await shell.run("touch go; until [ -e done ]; do sleep .01; done")).notice == ""
    assert [request.tried for request in user.grants.store.requests()] == [job]
    assert "telemetry.test" in (await shell.manage("1", stop=True)).notice


async def test_a_flood_of_names_makes_few_requests(shell, user):
    result = await shell.run("curl -s 'https://h[1-40].test'")
    assert len(user.asked) == MAX_REQUESTS
    assert result.notice.endswith("and more.")


async def test_a_granted_host_that_is_down_is_not_asked_for_again(shell, user):
    user.allow("gone.test")
    result = await shell.run("curl -s https://gone.test")
    assert result.notice == "gone.test:443 is allowed, but could not be reached: its name could not be looked up."
    assert user.asked == []


async def test_a_service_of_the_users_is_asked_for_and_reached_over_plain_tcp(shell, user, site):
    talk = f"exec 3<>/dev/tcp/127.0.0.1/{site.port} && printf 'GET / HTTP/1.0\\r\\n\\r\\n' >&3 && tail -1 <&3"
    result = await shell.run(talk)
    assert (result.failed, user.asked, site.connections) == (True, [f"localhost:{site.port}"], 0)
    assert f"localhost:{site.port}" in result.notice
    user.allow(*user.asked)
    assert await output_of(shell, talk) == "served\n"
    user.revoke(f"localhost:{site.port}")
    await until(lambda: not user.grants.effective().allow_hosts)
    assert (await shell.run(talk)).failed


async def test_an_error_that_names_no_port_says_how_to_ask(open_shell, site):
    shell = open_shell("namespaces")
    user = User(shell.grants)
    result = await shell.run(python(f"port = {site.port}\nsocket.create_connection(('127.0.0.1', port))"))
    assert user.asked == []
    await shell.run(result.notice.split("`")[1].replace("PORT", str(site.port)))
    assert (user.asked, site.connections) == ([f"localhost:{site.port}"], 0)


@pytest.mark.parametrize("command", ["curl -fs localhost:{}", "curl -sS localhost:{} 2>&1 | tail -1"])
async def test_only_a_port_that_the_user_listens_on_is_asked_for(open_shell, site, command):
    shell = open_shell("namespaces")
    for port in (free_port(), site.port):
        await shell.run(command.format(port))
    assert User(shell.grants).asked == [f"localhost:{site.port}"]


async def test_a_running_job_gets_a_grant_at_once(shell, user, site):
    await shell.run(f"until curl -fs localhost:{site.port}; do sleep .1; done", background=True)
    user.allow(f"localhost:{site.port}")
    await until(lambda: site.seen)


async def test_a_program_that_goes_around_the_proxy_is_told_so(open_shell):
    # Under namespaces there is no route, so nothing is sent.
    result = await open_shell("namespaces").run("curl -sS --noproxy '*' http://site.test")
    assert "$HTTPS_PROXY" in result.notice


async def test_connections_past_the_limit_wait_or_are_refused_and_never_hang(shell, user, site, monkeypatch):
    monkeypatch.setattr("tools.shell.network.links.link.MAX_CONNECTIONS", 4)
    user.allow_site(site)
    result = await shell.run(python(f"held = []\nfor _ in range(8): {TO_PROXY.strip()}; held.append(s)"), 20)
    assert result.text == "exit 0" or "More were refused" in result.notice
    assert await output_of(shell, f"curl -fs --retry 3 --retry-connrefused {site.url}") == "served\n"


@needs("openssl")
async def test_https_works_by_tunnel_and_by_whole_url(shell, user, new_site, names, ws, monkeypatch):
    options = "-x509 -newkey rsa:2048 -nodes -subj /CN=site -addext subjectAltName=DNS:site.test -keyout key -out cert"
    subprocess.run(["openssl", "req", *options.split()], cwd=ws, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(ws / "cert", ws / "key")
    site, names["site.test"] = new_site(context), "127.0.0.1"
    user.allow_site(site)
    url = f"https://site.test:{site.port}/"
    assert await output_of(shell, f"curl -fs --cacert cert {url}") == "served\n"

    whole_url = f'curl -fs --request-target {url} "$http_proxy"'
    assert "TLS failed (self" in (await shell.run(whole_url)).notice
    monkeypatch.setenv("SSL_CERT_FILE", str(ws / "cert"))
    assert await output_of(shell, whole_url) == "served\n"


async def test_a_host_that_does_not_speak_http_gives_a_bad_gateway(shell, user):
    def answer(listener):
        with listener.accept()[0] as peer:
            peer.recv(4096)
            peer.sendall(b"SSH-2.0\r\n")

    with socket.create_server(("127.0.0.2", 0)) as listener:
        listener.settimeout(50)
        user.allow(host := f"127.0.0.2:{listener.getsockname()[1]}")
        threading.Thread(target=answer, args=(listener,), daemon=True).start()
        said = await output_of(shell, f"curl -si http://{host}")
    assert " 502 " in said
    assert "its answer is not HTTP" in said
