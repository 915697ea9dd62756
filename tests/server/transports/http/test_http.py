"""What the HTTP server answers: keys, Host and Origin, and bad messages."""

import json
import socket
import subprocess
import sys

import pytest

from tests.http_support import WIRES, HttpServer, mint, official_client
from tests.support import cli, text_of
from tools.base.limits import MESSAGE_BYTES


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    state, folder = tmp_path_factory.mktemp("state"), tmp_path_factory.mktemp("ws")
    (folder / "a.txt").write_text("héllo\n", encoding="utf-8", newline="")
    with HttpServer(folder, env={"XDG_STATE_HOME": str(state)}) as server:
        yield server, state


@pytest.fixture
def server(running, monkeypatch):
    server, state = running
    monkeypatch.setenv("XDG_STATE_HOME", str(state))
    return server


def works(client):
    return text_of(client.call("read_file", path="a.txt")) == "héllo\n"


@pytest.mark.anyio
@pytest.mark.parametrize(("wire", "version"), [("new", "2026-07-28"), ("old", "2025-11-25"), ("sse", "2025-11-25")])
async def test_the_python_client_calls_a_tool(server, wire, version):
    async with official_client(server.url, wire, server.key()) as client:
        assert client.protocol_version == version
        tools = (await client.list_tools()).tools
        assert "read_file" in [tool.name for tool in tools]
        # The adapter counts on this when it gives the SDK no schema to check headers against.
        assert "x-mcp-header" not in str([tool.input_schema for tool in tools])
        assert (await client.call_tool("read_file", {"path": "a.txt"})).content[0].text == "héllo\n"


@pytest.mark.parametrize("route", [("POST", "/mcp"), ("GET", "/mcp"), ("GET", "/sse"), ("POST", "/messages")])
def test_no_key_and_a_wrong_key_get_401(server, ws, route):
    good = server.key()
    mistyped = good[:-1] + ("1" if good.endswith("0") else "0")
    sent = [None, "Bearer", "Bearer é", f"Basic {good}", f"Bearer {mistyped}", f"Bearer {mint('tester', ws)}"]
    with server.client(None, None) as client:
        for authorization in sent:
            reply = client.fetch(*route, "{}", {"Authorization": authorization})
            assert reply.status == 401
            assert reply.headers["WWW-Authenticate"].startswith("Bearer")
            assert "key" in reply.error


@pytest.mark.parametrize("route", [("POST", "/mcp"), ("GET", "/sse"), ("POST", "/messages")])
def test_a_foreign_origin_or_host_is_refused_even_with_a_key(server, route):
    with server.client(None, server.key()) as client:
        for origin in (
            "https://site.example",
            "null",
            "http://localhost.site.example",
            "http://localhost@site.example",
        ):
            assert client.fetch(*route, "{}", {"Origin": origin}).status == 403
        for host in ("site.example", f"localhost.site.example:{server.port}", "localhost:80@site.example", ""):
            assert client.fetch(*route, "{}", {"Host": host}).status == 421


@pytest.mark.parametrize("name", ["localhost", "LOCALHOST:8000", "[::1]:1", "127.0.0.1"])
def test_loopback_goes_by_several_names(server, name):
    with server.client("new", server.key()) as client:
        client.headers |= {"Host": name, "Origin": f"http://{name}"}
        assert works(client)


@pytest.mark.parametrize("wire", WIRES)
def test_bad_messages_get_a_clear_answer_and_the_next_call_works(server, wire):
    with server.client(wire, server.key()) as client:
        body, headers = client.prepare("tools/call", name="write_file", arguments={"path": "bad.txt", "content": "@"})
        body = body.encode()
        huge = body.replace(b"@", b"x" * MESSAGE_BYTES)
        for sent, status, cause in [
            (b"", 400, "Invalid JSON"),
            (body[:-5], 400, "Invalid JSON"),
            (body.replace(b"@", b"\xff"), 400, "not valid UTF-8"),
            (body.replace(b"@", b"\\ud800"), 400, "Invalid JSON"),
            (b"[" * 100_000, 400, "recursion limit"),
            (b"[" + body + b"]", 400, "one JSON-RPC message at a time"),
            (b'{"jsonrpc": "2.0", "id": 1.5, "method": "tools/list"}', 400, "Not a JSON-RPC request"),
            (huge, 413, "16 MiB"),
            (iter([huge]), 413, "16 MiB"),
        ]:
            reply = client.fetch("POST", None, sent, headers)
            assert (reply.status, cause in reply.error) == (status, True), reply.error
            assert works(client)
        assert client.fetch("POST", None, body, {**headers, "Content-Type": "text/plain"}).status == 415
    assert not (server.folder / "bad.txt").exists()


@pytest.mark.parametrize("wire", ["new", "old"])
def test_a_quick_call_is_checked_like_any_other(server, wire):
    """read_file takes a shorter way through the server than search_files does."""
    faults = [({"arguments": "a.txt"}, {}), ({"_meta": {"progressToken": []}}, {}), ({}, {"Accept": "text/html"})]
    if wire == "new":
        faults += [({}, {name: "other"}) for name in ("Mcp-Name", "Mcp-Method", "MCP-Protocol-Version")]
        faults += [({}, {"Mcp-Name": None}), ({}, {"mcp-name": "read_file"})]
    with server.client(wire, server.key()) as client:
        for params, changed in faults:
            seen = set()
            for tool in ("read_file", "search_files"):
                body, headers = client.prepare("tools/call", name=tool, **{"arguments": {"path": "a.txt"}, **params})
                reply = client.fetch("POST", None, body, {**headers, **changed})
                seen.add((reply.status, reply.body and reply.error))
            assert len(seen) == 1, seen


@pytest.mark.parametrize("wire", WIRES)
def test_a_message_just_under_the_limit_is_served(server, wire):
    with server.client(wire, server.key()) as client:
        assert not client.call("write_file", path=f"{wire}.txt", content="x" * (MESSAGE_BYTES - 1000))["isError"]
    assert (server.folder / f"{wire}.txt").stat().st_size == MESSAGE_BYTES - 1000


@pytest.mark.parametrize("wire", ["new", "old"])
def test_a_message_as_an_editor_saves_it_is_served(server, wire):
    with server.client(wire, server.key()) as client:
        body, headers = client.prepare("tools/list")
        saved = json.dumps(json.loads(body), indent=2).replace("\n", "\r\n").encode("utf-8-sig")
        assert json.loads(client.fetch("POST", "/mcp/", saved, headers).body)["result"]["tools"]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
@pytest.mark.parametrize("wire", WIRES)
def test_a_name_that_is_not_utf8_is_listed(server, wire):
    (server.folder / "caf\udce9.txt").touch()
    with server.client(wire, server.key()) as client:
        assert "caf\\xe9.txt" in text_of(client.call("list_files"))
        assert works(client)


def test_headers_that_cannot_be_met_are_named(server):
    with server.client("old", server.key()) as client:
        ping, _ = client.prepare("ping")
        assert client.fetch("POST", None, ping, {"Accept": "application/*, text/*"}).status == 200
        assert client.open("GET", headers={"Accept": "application/json"}).status == 406
        for method, body in (("POST", ping), ("GET", None), ("DELETE", None)):
            assert client.fetch(method, None, body, {"MCP-Protocol-Version": "1999-01-01"}).status == 400
        assert client.fetch("GET", headers={"MCP-Protocol-Version": "2026-07-28"}).status == 405
        upgrade = {"Connection": "Upgrade", "Upgrade": "h2c"}
        assert "HTTP/1.1 only" in client.fetch("POST", None, "", upgrade).error
        assert works(client)


def test_health_needs_no_key_and_other_paths_say_where_to_go(server):
    with server.client(None, None) as client:
        assert json.loads(client.fetch("GET", "/health").body) == {"status": "ok"}
        assert client.fetch("HEAD", "/health").status == 200
        lost = client.fetch("GET", "/")
        assert (lost.status, "/mcp" in lost.error) == (404, True)


def test_endless_headers_are_cut_off(server):
    with socket.create_connection(("127.0.0.1", server.port), timeout=20) as connection:
        connection.sendall(b"GET /health HTTP/1.1\r\nX: ".ljust(64 * 1024 + 1, b"x"))
        assert b"over the limit of 64 KiB" in connection.recv(1000)


def test_no_auth_serves_the_agent_that_is_named(ws):
    settings = {"agents": {"reviewer": {"tools": ["read_file"]}}}
    with HttpServer(ws, "--no-auth", "--agent", "reviewer", settings=settings) as server:
        with server.client("old", None) as client:
            assert [tool["name"] for tool in client.request("tools/list")["result"]["tools"]] == ["read_file"]
            assert client.fetch("GET", "/sse", headers={"Origin": "https://site.example"}).status == 403
        taken = cli("serve", ws, "--http", server.port)
        assert (taken.returncode, "Cannot listen" in taken.stderr) == (2, True)


def test_stdio_does_not_load_the_http_server(ws):
    command = [sys.executable, "-X", "importtime", "-m", "server", "serve", ws]
    imported = subprocess.run(command, input="", capture_output=True, text=True, check=True).stderr
    assert "server.protocol.adapter" in imported
    assert not any(module in imported for module in ("transports.http", "httptools", "server.protocol.confirmation"))
