"""TLS, proxies and named hosts. Addresses off loopback exist only inside a network namespace made here."""

import ssl
import subprocess
import sys
from pathlib import Path

import pytest

from server.transports.http.listener import HttpFlags, listen
from tests.benchmarks import peers
from tests.http_support import WIRES, HttpServer, make_certificate
from tests.support import COMMAND, cli
from tools.base.errors import SetupError
from tools.base.grant_store import Grant, GrantStore

OFF_LOOPBACK = """
import http.client, os, ssl, subprocess, sys
from tests.http_support import HttpServer

folder, certificate, private_key = sys.argv[1:]
os.environ["PATH"] += ":/usr/sbin:/sbin"
for address in ("192.0.2.1", "192.0.2.2"):
    subprocess.run(["ip", "address", "add", address, "dev", "lo"], check=True)

def status(server, source, host, **tls):
    kind = http.client.HTTPSConnection if tls else http.client.HTTPConnection
    connection = kind("192.0.2.1", server.port, source_address=(source, 0), **tls)
    connection.request("GET", "/sse", headers={"Host": host, "Authorization": "Bearer " + server.key()})
    return connection.getresponse().status

named = "--allow-host", "mcp.example.com"
with HttpServer(folder, *named, "--tls-proxy", "192.0.2.2", address="192.0.2.1:0") as server:
    print([status(server, source, "mcp.example.com") for source in ("192.0.2.2", "192.0.2.1")])
trusting = ssl.create_default_context(cafile=certificate)
with HttpServer(folder, *named, "--tls-cert", certificate, "--tls-key", private_key, address="0.0.0.0:0") as server:
    print([status(server, "192.0.2.2", host, context=trusting) for host in ("MCP.example.com:8443", "other.example")])
"""

needs_namespace = pytest.mark.skipif(not peers.can_go_offline(), reason="needs a network namespace")


def test_every_wire_works_over_tls(ws, tmp_path):
    certificate, private_key = make_certificate(tmp_path)
    trusting = ssl.create_default_context(cafile=certificate)
    with HttpServer(ws, "--tls-cert", certificate, "--tls-key", private_key) as server:
        assert server.url.startswith("https://")
        for wire in WIRES:
            with server.client(wire, server.key(), tls=trusting) as client:
                assert not client.call("current_time")["isError"]


def test_no_request_or_grant_opens_the_tls_key(ws, tmp_path):
    (folder := tmp_path / "tls").mkdir()
    certificate, private_key = make_certificate(folder)
    trusting, store = ssl.create_default_context(cafile=certificate), GrantStore(ws.resolve())
    with (
        HttpServer(ws, "--tls-cert", certificate, "--tls-key", private_key) as server,
        server.client(next(iter(WIRES)), server.key(), tls=trusting) as client,
    ):
        for tool, path in (("read_file", private_key), ("list_files", folder)):
            assert "this server's TLS key" in str(client.call(tool, path=str(path)))
        assert "PRIVATE KEY" not in str(client.call("run_command", command=f"cat {private_key}"))
        assert not store.requests()
        store.grant(Grant("read", str(folder.resolve())))
        assert "this server's TLS key" in str(client.call("read_file", path=str(private_key)))
        assert "PRIVATE KEY" not in str(client.call("run_command", command=f"cat {private_key}"))
        client.call("read_file", path=str(certificate))
        assert [Path(request.value).name for request in store.requests()] == [certificate.name]


@needs_namespace
def test_off_loopback_only_the_proxy_and_the_named_hosts_are_served(ws, tmp_path, pytestconfig):
    command = peers.offline([sys.executable, "-c", OFF_LOOPBACK, ws, *make_certificate(tmp_path)])
    result = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True, check=False)
    assert result.stdout.splitlines() == ["[200, 403]", "[200, 421]"], result.stderr


@needs_namespace
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["0.0.0.0:8000", "--allow-host", "mcp.example.com"], "in the clear"),
        (["[::]:8000", "--tls-proxy", "192.0.2.2"], "--allow-host"),
        (["0:8000", "--no-auth"], "loopback only"),
    ],
)
def test_off_loopback_it_does_not_start_unprotected(ws, arguments, cause):
    command = peers.offline([*COMMAND, "serve", ws, "--http", *arguments])
    result = subprocess.run(command, capture_output=True, text=True, check=False, timeout=60)
    assert (result.returncode, cause in result.stderr) == (2, True)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"http": "70000"}, r"\[HOST:\]PORT"),
        ({"http": "http://localhost:80"}, r"\[HOST:\]PORT"),
        ({"no_auth": True, "allow_host": ("mcp.example.com",)}, "loopback only"),
        ({"no_auth": True, "tls_proxy": ("127.0.0.1",)}, "loopback only"),
        ({"allow_host": ("*",)}, "one name"),
        ({"tls_proxy": ("nginx",)}, "IP address"),
        ({"tls_key": "key.pem"}, "needs --tls-cert"),
        ({"tls_cert": "chain.pem", "tls_key": "served/key.pem"}, "in a served folder"),
        *[
            ({"tls_cert": f"{folder}/absent.pem"}, "system folder")
            for folder in (() if sys.platform == "win32" else ("/opt/tls", "/etc/ssl"))
        ],
        ({"tls_cert": "absent.pem"}, "PEM certificate"),
    ],
)
def test_a_bad_flag_is_named(flags, cause):
    with pytest.raises(SetupError, match=cause):
        listen(HttpFlags(**{"http": "0", **flags}), [Path("served").resolve()])


@pytest.mark.parametrize(
    ("arguments", "cause"), [(["--no-auth"], "needs --http"), (["--http", "0", "--agent", "a"], "the key decides")]
)
def test_flags_that_would_be_ignored_are_refused(ws, arguments, cause):
    result = cli("serve", ws, *arguments)
    assert (result.returncode, cause in result.stderr) == (2, True)
