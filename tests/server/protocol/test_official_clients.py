"""The official TypeScript client, Claude Code and Codex. `python -m tests.official_clients` installs them."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.benchmarks import peers
from tests.http_support import HttpServer
from tests.official_clients import claude_program, codex_program, typescript_modules
from tests.support import COMMAND

HOW = "run python -m tests.official_clients"
SETTINGS = {"agent": {"safety": {"require_confirmation": ["edit_file"]}}}
CLAUDE_LISTS = """
import subprocess, sys
from tests.http_support import HttpServer
from tests.support import COMMAND

claude, folder = sys.argv[1:]
with HttpServer(folder) as server:
    key = "--header", "Authorization: Bearer " + server.key()
    for entry in (
        ["over-stdio", "--", *COMMAND, "serve", folder],
        ["over-mcp", server.url + "/mcp", "--transport", "http", *key],
        ["over-sse", server.url + "/sse", "--transport", "sse", *key],
        ["keyless", server.url + "/mcp", "--transport", "http"],
    ):
        subprocess.run([claude, "mcp", "add", *entry], cwd=folder, stdout=sys.stderr, check=True)
    subprocess.run([claude, "mcp", "list"], cwd=folder)
"""


@pytest.mark.skipif(not (shutil.which("node") and typescript_modules()), reason=f"needs the TypeScript SDK: {HOW}")
@pytest.mark.parametrize(("major", "mode"), [("1", "legacy"), ("2", "legacy"), ("2", "auto")])
def test_the_typescript_client_calls_tools_over_stdio_mcp_and_sse(ws, state_home, major, mode):
    with HttpServer(ws, settings=SETTINGS) as server:
        arguments = [*COMMAND[1:], "serve", str(ws), "--config", str(ws.parent / "settings.yaml")]
        targets = [{"command": COMMAND[0], "args": arguments, "env": {"XDG_STATE_HOME": str(state_home)}}]
        targets += [{"url": server.url + path, "key": server.key()} for path in ("/mcp", "/sse")]
        for target in targets:
            (ws / "a.txt").write_text("draft")
            script = Path(__file__).with_name("typescript_client.mjs")
            command = ["node", script, typescript_modules(), major, mode, json.dumps(target)]
            seen = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=60).stdout)
            assert "read_file" in seen["tools"]
            assert ["+final" in question for question in seen["questions"]] == [True]
            assert seen["text"] == "final"
            assert (seen.get("version") == "2026-07-28") == (mode == "auto"), target


@pytest.mark.skipif(not claude_program(), reason=f"needs Claude Code: {HOW}")
@pytest.mark.skipif(not peers.can_go_offline(), reason="needs a network namespace, to keep Claude Code offline")
def test_claude_code_connects_over_stdio_mcp_and_sse(ws, tmp_path, pytestconfig):
    command = peers.offline([sys.executable, "-c", CLAUDE_LISTS, claude_program(), ws])
    environment = peers.scratch_environment(tmp_path / "home")
    result = subprocess.run(
        command, cwd=pytestconfig.rootpath, env=environment, input="", capture_output=True, text=True, check=False
    )
    connected = [line.split(":")[0] for line in result.stdout.splitlines() if line.endswith(" Connected")]
    assert connected == ["over-stdio", "over-mcp", "over-sse"], result.stdout + result.stderr
    assert (result.returncode, "keyless" in result.stdout) == (0, True), result.stderr


def sent_to_the_model(client, program, ws, calls, config):
    """The last request that the client made of a scripted model."""
    (settings := ws.parent / "settings.yaml").write_text(json.dumps(SETTINGS))
    server = json.dumps([*COMMAND, "serve", str(ws), "--config", str(settings)])
    command = [sys.executable, "-m", "tests.server.protocol.mock_model", client, program, server, json.dumps(calls)]
    environment = peers.scratch_environment(ws.parent / "home") | {"XDG_STATE_HOME": os.environ["XDG_STATE_HOME"]}
    done = subprocess.run(
        peers.offline(command), cwd=config.rootpath, env=environment, stdout=subprocess.PIPE, check=True
    )
    return json.loads(done.stdout)[-1]


@pytest.mark.skipif(not claude_program(), reason=f"needs Claude Code: {HOW}")
@pytest.mark.skipif(not peers.can_go_offline(), reason="needs a network namespace, to keep Claude Code offline")
def test_claude_code_loads_the_tools_and_instructions_while_it_defers_others(ws, pytestconfig):
    request = sent_to_the_model("claude", claude_program(), ws, [], pytestconfig)
    loaded = {tool["name"] for tool in request["tools"] if not tool.get("defer_loading")}
    assert {"ToolSearch", "mcp__ws__read_file", "mcp__ws__run_command"} <= loaded
    assert f"Tools for {ws}" in json.dumps(request)


@pytest.mark.skipif(not codex_program(), reason=f"needs Codex: {HOW}")
@pytest.mark.skipif(not peers.can_go_offline(), reason="needs a network namespace, to keep Codex offline")
def test_codex_with_full_access_passes_no_confirmation_and_keeps_the_way_on(ws, pytestconfig):
    (ws / "a.txt").write_text("draft")
    (ws / "long.txt").write_text("a line of a long file\n" * 5000)
    calls = [["edit_file", {"path": "a.txt", "old": "draft", "new": "final"}], ["read_file", {"path": "long.txt"}]]
    request = sent_to_the_model("codex", codex_program(), ws, calls, pytestconfig)
    edit, read = (json.dumps(item["output"]) for item in request["input"] if item["type"] == "function_call_output")
    assert (ws / "a.txt").read_text() == "draft"
    assert "workspace-tools allow" in edit
    assert "tokens truncated" in read
    assert "Continue with offset=" in read
