"""The records here have the shapes that the real clients wrote in tests/benchmarks/usage_clients.py."""

import json
import random
import sys
from datetime import UTC, datetime, timedelta

import pytest
import tomlkit

from tests.server.gateway.helpers import peer_entry
from tests.support import StdioServer, cli
from tests.token_budget.samples import by_name
from token_budget import count_text
from token_budget.client_configs import CLIENTS
from token_budget.usage import records
from token_budget.usage.transcripts import RECORDS

PRIVATE = "a private thought about the weather"


def stamp(days_ago=0):
    return (datetime.now(UTC) - timedelta(days_ago)).isoformat().replace("+00:00", "Z")


def claude_code(id, tool, time, failed, server="my-files"):
    use = {"type": "tool_use", "id": id, "name": f"mcp__{server}__{tool}", "input": {"text": PRIVATE}}
    result = {"type": "tool_result", "tool_use_id": id, "content": PRIVATE, "is_error": failed}
    return [
        {"type": "assistant", "timestamp": time, "message": {"content": [use]}},
        {"type": "user", "timestamp": time, "message": {"content": [result]}},
        {"type": "api-request-blob", "message": {"content": [use, result]}},
    ]


def codex(id, tool, time, failed):
    item = {"type": "McpToolCall", "id": id, "server": "my-files", "tool": tool}
    payloads = [
        {"type": "function_call", "call_id": id, "namespace": "mcp__my_files", "name": tool, "arguments": "{}"},
        {"type": "item_completed", "item": item | {"status": "failed" if failed else "completed"}},
        {"type": "function_call_output", "call_id": id, "output": [{"type": "input_text", "text": PRIVATE}]},
    ]
    return [{"timestamp": time, "payload": payload} for payload in payloads]


def gemini(id, tool, time, failed):
    call = {"id": id, "displayName": f"{tool} (my-files MCP Server)", "status": "scheduled"}
    result = [{"functionResponse": {"response": {"output": PRIVATE}}}]
    done = call | {"status": "error" if failed else "success", "result": result}
    return [{"timestamp": time, "toolCalls": [entry]} for entry in (call, done, done)]


CHATS = {
    "claude-code": (claude_code, ".claude/projects/p/s/subagents"),
    "codex": (codex, ".codex/sessions/2026/12/01"),
    "gemini": (gemini, ".gemini/tmp/p/chats"),
}


def lines(items):
    return "".join(json.dumps(item) + "\n" for item in items)


@pytest.fixture
def configure(save, tmp_path):
    def write(name):
        client = CLIENTS[name]
        document = {client.servers_key: {server: peer_entry(tmp_path / server) for server in ("my-files", "idle")}}
        save(client.user_config(), tomlkit.dumps(document) if client.format == "toml" else document)

    return write


def used(report):
    tools = (tool for server in report["servers"] for tool in server["tools"])
    return {tool["name"]: (tool["calls"], tool["errors"], tool["result_tokens"]) for tool in tools if tool["calls"]}


@pytest.mark.parametrize("client", CHATS)
def test_each_call_counts_once_and_no_content_is_shown(client, configure, run, measure, save, home):
    configure(client)
    write, folder = CHATS[client]
    calls = [("echo", 40, False), ("echo", 0, True), ("peek", 0, False)]
    chat = lines(
        record for n, (tool, age, failed) in enumerate(calls) for record in write(f"c{n}", tool, stamp(age), failed)
    )
    save(home / folder / "first.jsonl", chat + '{"half a li')
    save(home / folder / "forked.jsonl", "\ufeff" + chat)
    report = measure("--client", client, "--usage")
    tokens = count_text(PRIVATE, report["model"])
    assert used(report) == {"echo": (2, 1, 2 * tokens), "peek": (1, 0, tokens)}
    assert report["usage"]["unused_servers"] == ["idle"]
    assert "1 line that could not be understood" in report["usage"]["notes"][1]
    assert used(measure("--client", client, "--usage", "--since", "30d"))["echo"] == (1, 1, tokens)
    for format in ("table", "markdown", "html"):
        text = run("--client", client, "--usage", "--format", format).output
        assert ("never used" in text, "3 calls (1 failed)" in text, PRIVATE in text) == (True, True, False)


@pytest.mark.parametrize("client", ["claude-code", "cursor"])
def test_without_records_no_server_is_called_unused(client, configure, measure):
    configure(client)
    report = measure("--client", client, "--usage")
    assert (report["usage"]["unused_servers"], report["recommendations"]) == ([], [])


def test_a_line_past_the_limit_is_reported_and_the_next_is_read(configure, measure, save, home, monkeypatch):
    monkeypatch.setattr(records, "MAX_LINE", 1000)
    configure("claude-code")
    save(home / ".claude/projects/p/s.jsonl", lines([{"text": "x" * 5000}, *claude_code("a", "peek", stamp(), False)]))
    report = measure("--client", "claude-code", "--usage")
    assert (list(used(report)), "1 line of more than" in report["usage"]["notes"][1]) == (["peek"], True)


def test_a_compressed_chat_is_read_and_a_cut_one_is_reported(configure, measure, home):
    configure("codex")
    (folder := home / ".codex/archived_sessions").mkdir()
    packed = records.zstd.compress(lines(codex("a", "peek", stamp(), False)).encode())
    (folder / "whole.jsonl.zst").write_bytes(packed)
    (folder / "cut.jsonl.zst").write_bytes(packed[:20])
    report = measure("--client", "codex", "--usage")
    assert (list(used(report)), "1 file that is damaged" in report["usage"]["notes"][1]) == (["peek"], True)


@pytest.mark.parametrize("client", CHATS)
def test_damaged_records_never_stop_the_reading(client, tmp_path):
    chance, good = random.Random(3), CHATS[client][0]("a", "peek", stamp(), False)

    def damaged(value):
        if chance.random() < 0.07:
            return chance.choice([None, 1, "x", [], {}, [1], {"text": 1}])
        if isinstance(value, dict):
            return {key: damaged(item) for key, item in value.items()}
        return list(map(damaged, value)) if isinstance(value, list) else value

    path = tmp_path / "chat.jsonl"
    path.write_text(lines(damaged(record) for _ in range(400) for record in good))
    calls = list(RECORDS[client].read(path, reader := records.Reader()))
    assert calls
    assert reader.problems()
    assert all(isinstance(text, str) for call in calls for text in (call.name, call.id, call.result))


@pytest.mark.skipif(sys.platform == "darwin", reason="its logs are elsewhere")
def test_claude_desktop_is_read_as_far_as_its_logs_allow(configure, measure, save):
    configure("claude-desktop")
    request = {"method": "tools/call", "params": {"name": "peek"}, "id": 2}
    answer = {"id": 2, "result": {"content": [{"type": "text", "text": PRIVATE}]}}
    logs = {
        "my-files": [f"client: {json.dumps(request)} {{ metadata: undefined }}", f"server: {json.dumps(answer)}"],
        "idle": ['client: method="tools/call" id=2 params', "server: id=2 error(code=-32603)"],
    }
    for name, messages in logs.items():
        text = "".join(f"{stamp()} [{name}] [info] Message from {message}\n" for message in messages)
        save(CLIENTS["claude-desktop"].user_config().with_name("logs") / f"mcp-server-{name}.log", text)
    report = measure("--client", "claude-desktop", "--usage")
    idle = by_name(report["servers"])["idle"]
    assert (used(report), idle["calls"], idle["errors"]) == ({"peek": (1, 0, count_text(PRIVATE))}, 1, 1)


def test_the_gateways_log_gives_usage_and_pins(configure, measure, state_home):
    configure("cursor")
    cli("slim", "cursor", "my-files", "idle")
    (file,) = state_home.rglob("servers.json")
    with StdioServer(file, subcommand=("gateway",)) as gateway:
        gateway.call("find_tools", query=PRIVATE)
        for text in (PRIVATE, PRIVATE, 1):
            gateway.call("read_tool", name="my-files__echo", arguments={"text": text})
    assert not any(PRIVATE in path.read_text() for path in state_home.rglob("*.jsonl"))
    report = measure("--client", "cursor", "--usage")
    assert {name: row[:2] for name, row in used(report).items()} == {"echo": (3, 1), "find_tools": (1, 0)}
    assert report["usage"]["unused_servers"] == ["idle"]
    assert "Added the pins" in cli("slim", "cursor").stdout
    assert {name: one.get("pin") for name, one in json.loads(file.read_text())["mcpServers"].items()} == {
        "my-files": ["echo"],
        "idle": None,
    }
    assert "nothing more to slim" in cli("slim", "cursor").stdout
