"""Caps, expiry, cancellation and stopping."""

import asyncio
import contextlib
import http.client
import signal
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.benchmarks.http_load import HttpFailure, LoadClient
from tests.http_support import BEAT, WIRES, HttpServer, audited, eventually, is_beating, next_event
from tests.in_process import invoke
from tests.support import text_of
from tools.base.limits import CALLS_IN_FLIGHT

needs_commands = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no sandbox for commands")


def patched(*statements):
    """The real command, with shorter waits than a test could sit through."""
    imports = "from server.transports.http import connection, sessions; from tools.shell.jobs import waiting"
    shorter = "waiting._PROGRESS = 0.05; waiting._START = (0, 0)"
    return [sys.executable, "-c", "; ".join([imports, shorter, *statements, "from server.cli import main; main()"])]


def impatient(**limits):
    return patched(
        "connection.HEAD_SECONDS = 1; connection.UNREAD_SECONDS = 3",
        f"limits = sessions.SessionLimits(**{limits}); sessions.SessionLimits = lambda: limits",
    )


@pytest.fixture
def own_server(ws):
    with HttpServer(ws, command=patched()) as running:
        yield running


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    state, folder = tmp_path_factory.mktemp("state"), tmp_path_factory.mktemp("ws")
    with HttpServer(folder, command=patched(), env={"XDG_STATE_HOME": str(state)}) as server:
        yield server, state


@pytest.fixture
def server(running, monkeypatch):
    """Shared, so each test names agents of its own."""
    server, state = running
    monkeypatch.setenv("XDG_STATE_HOME", str(state))
    return server


def alive(client):
    return client.fetch("POST", None, *client.prepare("ping")).status != 404


@pytest.mark.anyio
async def test_sessions_are_capped_for_each_agent(server):
    key = server.key("sessions")
    async with contextlib.AsyncExitStack() as stack:
        for number in range(512):
            await stack.enter_async_context(LoadClient(server.port, "old" if number % 50 else "sse", key))
        for wire in ("old", "sse"):
            with pytest.raises(HttpFailure, match=r"429.*limit of 512 sessions"):
                await stack.enter_async_context(LoadClient(server.port, wire, key))
        for wire, other in (("new", key), ("old", server.key("other"))):
            async with LoadClient(server.port, wire, other) as client:
                assert not (await client.call("current_time"))["isError"]


def test_idle_sessions_and_silent_connections_expire_but_an_open_stream_stays(ws):
    with HttpServer(ws, command=impatient(idle_seconds=1)) as server:
        key = server.key()
        with (
            server.client("old", key) as idle,
            server.client("old", key) as listening,
            server.client("sse", key) as sse,
        ):
            assert listening.open("GET").status == 200
            with socket.create_connection(("127.0.0.1", server.port), timeout=20) as silent:
                silent.sendall(b"GET /health HTTP/1.1\r\nHo")
                assert silent.recv(1) == b""
            with socket.create_connection(("127.0.0.1", server.port), timeout=20) as refused:
                refused.sendall(b"POST /mcp HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n")
                with http.client.HTTPResponse(refused) as refusal:
                    refusal.begin()
                    assert (refusal.status, b"Authorization" in refusal.read()) == (401, True)
                refused.sendall(b"{")
                assert refused.recv(1) == b""
            with pytest.raises(ConnectionError):
                listening.fetch("POST", None, "{", {"Content-Length": "9"})
            assert [alive(client) for client in (idle, listening, sse)] == [False, True, True]


def test_a_session_never_numbers_two_questions_alike(ws):
    settings = {"agent": {"safety": {"require_confirmation": ["write_file"]}}}
    with (
        HttpServer(ws, settings=settings) as server,
        server.client("old", server.key(), capabilities={"elicitation": {}}) as client,
    ):
        numbers = set()
        for name in "ab":
            messages = client.messages("tools/call", name="write_file", arguments={"path": name, "content": "x"})
            number = next(messages)["id"]
            client.post({"id": number, "result": {"action": "accept", "content": {"allow": True}}})
            assert text_of(list(messages)[-1]["result"]).startswith(f"Created {name}")
            numbers.add(number)
        assert len(numbers) == 2


def test_an_abandoned_session_makes_room(ws):
    with HttpServer(ws, command=impatient(per_agent=2, abandoned_seconds=0.01)) as server:
        key = server.key()
        with server.client("sse", key) as listening, server.client("old", key) as abandoned:
            time.sleep(0.1)
            with server.client("old", key) as newcomer:
                assert [alive(client) for client in (listening, abandoned, newcomer)] == [True, False, True]


def test_a_session_is_needed_and_can_be_ended(server):
    with server.client("old", server.key()) as client:
        nameless = client.fetch("POST", None, client.prepare("ping")[0], {"Mcp-Session-Id": None})
        assert (nameless.status, "initialize" in nameless.error) == (400, True)
        failed = client.post({"id": 1, "method": "initialize", "params": {}}, {"Mcp-Session-Id": None})
        assert failed.error
        assert failed.headers["Mcp-Session-Id"] is None
        earlier, later = client.open("GET"), client.open("GET")
        assert next_event(earlier) is None
        assert client.fetch("DELETE").status == 200
        assert next_event(later) is None
        assert not alive(client)


def stop_reading(client, ws):
    """Asks on /sse without reading the answers, and gives the first refusal."""
    (ws / "a.txt").write_text(("x" * 99 + "\n") * 300)
    body = {"method": "tools/call", "params": {"name": "read_file", "arguments": {"path": "a.txt"}}}
    replies = (client.post({"id": number, **body}) for number in range(100, 3000))
    return next(reply for reply in replies if reply.status != 202)


def test_a_client_that_does_not_read_is_held_back_and_does_not_spoil_the_stop(own_server, ws):
    server = own_server
    with server.client("sse", server.key()) as client:
        assert "unread messages" in stop_reading(client, ws).error
        server.process.terminate()
        server.process.wait(20)
        assert not server.complaints


def test_a_client_that_does_not_read_loses_its_connection(ws):
    with HttpServer(ws, command=impatient()) as server, server.client("sse", server.key()) as client:
        stop_reading(client, ws)
        eventually(lambda: not alive(client))


@pytest.mark.skipif(sys.platform == "win32", reason="raises the limit on descriptors as POSIX does")
def test_open_requests_are_capped_for_each_agent(server):
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= hard < 4096:
        pytest.skip("needs 4,096 descriptors")
    key = server.key("requests")
    with contextlib.ExitStack() as stack:
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 4096), hard))
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (soft, hard))
        busy, other = (stack.enter_context(server.client("new", one)) for one in (key, server.key("other")))
        head = {**busy.headers, "Host": "localhost", "Content-Length": "9", "Expect": "100-continue"}
        unfinished = "".join(["POST /mcp HTTP/1.1\r\n", *(f"{name}: {head[name]}\r\n" for name in head), "\r\n"])
        for _ in range(2048):
            opened = stack.enter_context(socket.create_connection(("127.0.0.1", server.port), timeout=20))
            opened.sendall(unfinished.encode())
            assert opened.recv(100).startswith(b"HTTP/1.1 100")
        request = busy.prepare("tools/list")
        assert "limit of 2048 open requests" in busy.fetch("POST", None, *request).error
        assert not other.call("current_time")["isError"]
        opened.close()
        eventually(lambda: busy.fetch("POST", None, *request).status == 200)


@needs_commands
@pytest.mark.anyio
async def test_calls_past_the_cap_are_refused_while_others_are_served(own_server):
    server = own_server
    key = server.key("busy")
    async with contextlib.AsyncExitStack() as stack:
        clients = [
            await stack.enter_async_context(LoadClient(server.port, "new", key)) for _ in range(CALLS_IN_FLIGHT + 1)
        ]
        calls = [asyncio.create_task(client.call("run_command", command="exec sleep 30")) for client in clients]
        [first], waiting = await asyncio.wait(calls, return_when=asyncio.FIRST_COMPLETED)
        assert "limit of 256 calls in flight" in text_of(first.result())
        async with LoadClient(server.port, "new", server.key("other")) as other:
            assert not (await other.call("current_time"))["isError"]
        for call in waiting:
            assert call.cancel()


@needs_commands
@pytest.mark.parametrize("wire", WIRES)
def test_progress_arrives_and_a_cancelled_command_ends(server, wire):
    ws, agent = server.folder, f"cancels-{wire}"
    (ws / "beat").unlink(missing_ok=True)
    with server.client(wire, server.key(agent)) as client:
        messages = client.messages(
            "tools/call", name="run_command", arguments={"command": BEAT}, _meta={"progressToken": 7}
        )
        assert next(messages)["params"]["progressToken"] == 7
        eventually((ws / "beat").exists)
        if wire != "new":
            assert "still in flight" in client.post({"id": client.last_id, "method": "ping"}).error
            client.post({"method": "notifications/cancelled", "params": {"requestId": client.last_id}})
        if wire == "old":
            assert "cancelled" in list(messages)[-1]["error"]["message"]
        messages.close()
        assert eventually(lambda: [one["outcome"] for one in audited(ws) if one["agent"] == agent]) == ["cancelled"]
        assert not is_beating(ws)
        assert not client.call("current_time")["isError"]


@needs_commands
def test_sigterm_lets_calls_end_then_stops_everything(own_server, ws):
    server = own_server
    key = server.key()
    with contextlib.ExitStack() as stack, ThreadPoolExecutor() as pool:
        clients = [stack.enter_context(server.client(wire, key)) for wire in (*WIRES, "new")]
        clients[0].call("run_command", command=BEAT, background=True)
        stream = clients[1].open("GET")
        request = clients[3].prepare("tools/call", name="run_command", arguments={"command": "touch long; sleep 30"})
        too_long = pool.submit(clients[3].fetch, "POST", None, *request)
        command = "touch {}; until [ -e go ]; do sleep 0.05; done; sleep 0.5; echo done"
        calls = [pool.submit(client.call, "run_command", command=command.format(client.wire)) for client in clients[:3]]
        eventually(lambda: all((ws / name).exists() for name in (*WIRES, "long")))
        server.process.send_signal(signal.SIGTERM)
        (ws / "go").touch()
        assert [call.result()["content"][0]["text"] for call in calls] == ["exit 0\ndone\n"] * 3
        assert server.process.wait(20) == 0
        assert next_event(stream) is None
        assert b"ran only in part" in too_long.result().body
    assert not is_beating(ws)
    assert [entry["outcome"] for entry in audited(ws) if entry["tool"] != "job"] == ["ok"] * 4 + ["cancelled"]
    assert [entry["command"] for entry in audited(ws) if entry["tool"] == "job"] == [BEAT]


@needs_commands
@pytest.mark.parametrize("wire", WIRES)
def test_a_call_that_is_cut_off_in_mid_stream_is_told_why(server, wire):
    with server.client(wire, server.key(agent := f"revoked-{wire}")) as client:
        messages = client.messages(
            "tools/call", name="run_command", arguments={"command": "sleep 60"}, _meta={"progressToken": 7}
        )
        next(messages)
        assert invoke("key", agent, server.folder, "--revoke").returncode == 0
        answers = [(one["id"], one["error"]["message"]) for one in messages if "method" not in one]
        assert answers == [(client.last_id, "The key was revoked.")]
