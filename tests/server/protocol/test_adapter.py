"""Where the specification, or a real client, needs something in particular."""

import json
import os
import subprocess
import sys

import pytest

from tests.http_support import HANDSHAKE, HttpServer, audited, eventually
from tests.support import COMMAND, StdioServer

BATCHING = {**HANDSHAKE, "protocolVersion": "2025-03-26"}
WRITE = {"name": "write_file", "arguments": {"path": "a.txt", "content": "x"}}
BATCH = [
    {"jsonrpc": "2.0", "id": "w", "method": "tools/call", "params": WRITE},
    {"jsonrpc": "2.0", "method": "notifications/initialized"},
    {"jsonrpc": "2.0", "id": "p", "method": "ping"},
    7,
]


def is_answered(answers):
    return {answer["id"]: "result" in answer for answer in answers} == {"w": True, "p": True, None: False}


@pytest.mark.parametrize(("era", "not_found"), [("old", -32002), ("new", -32602)])
def test_error_codes_titles_and_loading(ws, era, not_found):
    with StdioServer(ws, era=era) as server:
        assert server.request("tools/call", name="nope", arguments={})["error"]["code"] == -32602
        error = server.request("resources/read", uri="a://b")["error"]
        assert (error["code"], error["data"]) == (not_found, {"uri": "a://b"})
        first = server.request("tools/list")["result"]["tools"][0]
        assert (first["title"], first["_meta"]) == ("Read file", {"anthropic/alwaysLoad": True})
    assert [(entry["tool"], entry["outcome"]) for entry in audited(ws)] == [("nope", "refused")]


def test_a_batch_is_answered_as_one_over_stdio(ws):
    with StdioServer(ws, era=None) as server:
        assert str(ws.resolve()) in server.request("initialize", **BATCHING)["result"]["instructions"]
        server.notify("notifications/initialized")
        server.write(json.dumps(BATCH).encode() + b"\n")
        assert is_answered(server.receive())
        server.write(json.dumps([BATCH[2], BATCH[2]]).encode() + b"\n")
        assert "same id" in server.receive()["error"]["message"]


def test_a_batch_is_answered_as_one_over_http_in_its_own_revision_only(ws):
    with (
        HttpServer(ws) as server,
        server.client("old", server.key()) as later,
        server.client(None, server.key()) as client,
    ):
        assert later.fetch("POST", body=json.dumps(BATCH)).status == 400
        assert not (ws / "a.txt").exists()
        client.request("initialize", **BATCHING)
        assert client.fetch("POST", body=json.dumps([BATCH[1]])).status == 202
        assert is_answered(json.loads(client.fetch("POST", body=json.dumps(BATCH)).body))


def test_a_cancelled_listing_stops_and_is_logged_so(ws):
    for number in range(300):
        (ws / f"{number}/a/b").mkdir(parents=True)
    call = {"name": "list_files", "arguments": {"recursive": True}}
    messages = [
        {"jsonrpc": "2.0", "id": "slow", "method": "tools/call", "params": call},
        {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": "slow"}},
    ]
    with StdioServer(ws) as server:
        server.write("".join(json.dumps(message) + "\n" for message in messages).encode())
        assert [entry["outcome"] for entry in eventually(lambda: audited(ws))] == ["cancelled"]
        assert server.send("ping") == server.receive()["id"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs preexec_fn")
def test_closed_stdin_gets_a_sentence(ws):
    command = [*COMMAND, "call", ws, "write_file", "path=a", "--stdin", "content"]
    done = subprocess.run(command, preexec_fn=lambda: os.close(0), capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr.startswith("Error: stdin is closed")) == (1, True)
