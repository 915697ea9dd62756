"""A key's life on a running server, and what the log says of those who came in or tried."""

import json
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from server.agent.keys import Keys, digest_of, id_of
from server.transports.http import authentication
from server.transports.http.authentication import LINES_PER_WINDOW, FailureLog
from tests.http_support import BEAT, WIRES, HttpServer, audited, eventually, is_beating, next_event
from tests.in_process import invoke
from tests.support import text_of
from tools.base.state import state_folder

needs_commands = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no sandbox for commands")


def key_id(key):
    return id_of(digest_of(key.encode()))


def revoke(ws, key):
    assert invoke("keys", ws, "--revoke", key_id(key)).returncode == 0


def attempt(server, key, **headers):
    with server.client(None, key) as client:
        return client.fetch("GET", "/metrics", headers=headers)


@needs_commands
def test_a_rotation_keeps_the_session_the_call_and_the_job_until_the_last_key_ends(ws):
    with HttpServer(ws) as server, server.client("old", old := server.key()) as client, ThreadPoolExecutor() as pool:
        client.call("run_command", command=f"{BEAT} &")
        stream = client.open("GET")
        call = pool.submit(client.call, "run_command", command="touch began; until [ -e go ]; do sleep 0.05; done")
        eventually((ws / "began").exists)
        new = server.key()
        revoke(ws, old)
        assert next_event(stream) is None
        assert attempt(server, old).status == 401
        (ws / "go").touch()
        assert text_of(call.result()).startswith("exit 0")
        client.headers["Authorization"] = f"Bearer {new}"
        assert "running" in text_of(client.call("manage_job", id="1", timeout=0.1))
        # The agent lives on through a key that was never used, and ends with it.
        unused, stream = server.key(), client.open("GET")
        revoke(ws, new)
        assert next_event(stream) is None
        assert is_beating(ws)
        revoke(ws, unused)
        eventually(lambda: not is_beating(ws))


def test_a_request_that_was_held_open_does_not_outlive_its_key(ws):
    with HttpServer(ws) as server, server.client("new", old := server.key()) as client:
        server.key()
        head = {**client.headers, "Host": "localhost", "Content-Length": "9", "Expect": "100-continue"}
        with socket.create_connection(("127.0.0.1", server.port), timeout=20) as held:
            held.sendall(
                "".join(["POST /mcp HTTP/1.1\r\n", *(f"{k}: {v}\r\n" for k, v in head.items()), "\r\n"]).encode()
            )
            assert held.recv(100).startswith(b"HTTP/1.1 100")
            revoke(ws, old)
            assert held.recv(100).startswith(b"HTTP/1.1 401")


def test_a_key_expires_on_a_running_server(ws):
    with HttpServer(ws) as server:
        key = Keys(state_folder(ws.resolve())).mint("tester", time.time() + 4)
        with server.client("sse", key) as client:
            assert next_event(client.stream) is None
        assert "expired" in attempt(server, key).error


def test_each_call_is_logged_with_its_key_and_peer_and_marks_the_key_as_used(ws):
    with HttpServer(ws, settings={}) as server:
        keys = [server.key() for _ in WIRES]
        server.key()
        for wire, key in zip(WIRES, keys, strict=True):
            with server.client(wire, key) as client:
                client.call("current_time")
                client.call("search_files", text="x")
    assert [(entry["key"], entry["peer"]) for entry in audited(ws)] == [
        (key_id(key), "127.0.0.1") for key in keys for _ in range(2)
    ]
    assert [bool(key["last_used"]) for key in json.loads(invoke("keys", ws, "--json").stdout)] == [True] * 3 + [False]
    assert len(invoke("log", ws, "--key", key_id(keys[1])).stdout.splitlines()) == 2


def test_failures_are_logged_with_the_keys_id_and_the_address_but_never_the_key(ws):
    with HttpServer(ws) as server:
        revoked, wrong = server.key(), f"wt_0123abcd_{'5' * 64}"
        revoke(ws, revoked)
        for key in (None, "hunter2", wrong, revoked):
            assert attempt(server, key).status == 401
        attempt(server, wrong, **{"X-Forwarded-For": "forged, 192.0.2.7"})
    failures = [entry for entry in audited(ws) if entry["tool"] == "auth"]
    assert [(entry["reason"], entry.get("key"), entry.get("of"), entry.get("forwarded_for")) for entry in failures] == [
        ("no key", None, None, None),
        ("malformed key", None, None, None),
        ("unknown key", key_id(wrong), None, None),
        ("revoked key", key_id(revoked), "tester", None),
        ("unknown key", key_id(wrong), None, "192.0.2.7"),
    ]
    shown = invoke("log", ws).stdout
    assert f"reason revoked key key {key_id(revoked)} of tester peer 127.0.0.1" in shown
    assert not any(secret in shown for secret in ("hunter2", wrong, revoked))


def test_a_flood_takes_few_lines_is_counted_in_full_and_hides_no_revoked_key(ws, monkeypatch):
    failures = FailureLog(state_folder(ws.resolve()))
    for number in range(5000):
        failures.add(reason="unknown key", key=str(number % 1000), peer="192.0.2.1")
    failures.add(reason="revoked key", key="ours", of="ann", peer="192.0.2.1")
    assert [entry["key"] for entry in audited(ws)[LINES_PER_WINDOW:]] == ["ours"]
    monkeypatch.setattr(authentication.time, "monotonic", lambda: float("inf"))
    failures.end_window_if_due()
    assert len(audited(ws)) == 2 * LINES_PER_WINDOW + 2
    assert sum(entry.get("count", 1) for entry in audited(ws)) == 5001
    failures.close()
