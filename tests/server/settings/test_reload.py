"""Saving the settings file while a server runs."""

import contextlib
import json
import sys
import time

import pytest

from server.protocol.adapter import build_server
from server.settings.configuration import Flags, configure
from tests.http_support import BEAT, HttpServer, eventually, is_beating, mint
from tests.in_process import invoke
from tests.support import StdioServer, text_of

needs_commands = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no sandbox for commands")


def save(server, content):
    """Returns what the server says about it."""
    before = len(server.stderr)
    (server.folder.parent / "settings.yaml").write_text(content if isinstance(content, str) else json.dumps(content))
    eventually(lambda: "The settings " in server.stderr[before:])
    return server.stderr[before:]


@pytest.fixture
def server(ws):
    running = HttpServer(ws, settings={"agents": {"a": {}, "b": {}}})
    yield running
    assert "Traceback" not in running.close()


@needs_commands
def test_a_removed_right_ends_at_once_and_other_changes_keep_the_jobs(ws, server):
    with server.client("old", server.key("a")) as client:
        client.call("run_command", command=BEAT, background=True)
        eventually((ws / "beat").exists)
        save(server, {"agents": {"a": {"safety": {"require_confirmation": ["write_file"]}}, "b": {"tools": []}}})
        assert "confirmation" in text_of(client.call("write_file", path="a.txt", content=""))
        assert eventually(lambda: is_beating(ws))
        save(server, {"agents": {"a": {"safety": {"read_only": True, "deny_paths": ["beat"]}}}})
        assert not is_beating(ws)
        denied = text_of(client.call("read_file", path="beat"))
        assert "off limits" in denied
        assert "ended the commands and jobs" in denied
        assert "no tool 'write_file'" in text_of(client.call("write_file", path="a.txt", content=""))


def test_a_bad_file_changes_nothing_and_an_agent_can_go_and_come(server):
    with server.client("new", server.key("b")) as client:
        ping = {"id": 1, "method": "ping"}
        for bad in ("agents: {a: [", "", {"agents": {"a": {"tools": ["nope"]}}}, {"agent": {"safty": {}}}):
            assert "stay as they were" in save(server, bad)
            assert not client.call("current_time")["isError"]
        assert "b has a key but is not under `agents:`" in save(server, {"agents": {"a": {}}})
        assert client.post(ping).status == 403
        save(server, {"agents": {"b": {}}})
        assert not client.call("current_time")["isError"]


def test_a_stdio_client_is_told_that_its_tools_have_changed(ws):
    (config := ws.parent / "settings.yaml").write_text("{}")
    with StdioServer(ws, later := ws.parent / "missing at the start", "--config", config) as server:
        later.mkdir()
        (later / "a").write_text("not served")
        config.write_text("agent: {tools: [read_file]}")
        assert server.receive()["method"] == "notifications/tools/list_changed"
        assert [tool["name"] for tool in server.request("tools/list")["result"]["tools"]] == ["read_file"]
        assert server.call("read_file", path=str(later / "a"))["isError"]


@pytest.mark.anyio
async def test_new_sessions_get_instructions_that_follow_the_settings(ws, tools):
    server = build_server(tools.agent, reloads=True)
    (config := ws.parent / "settings.yaml").write_text("agent: {safety: {blocked_commands: [shutdown]}}")
    configuration = configure([ws], Flags(config=config))
    await tools.agent.reconfigure(configuration, configuration.default)
    assert "shutdown" in server.instructions


def test_settings_that_a_command_could_have_written_are_not_reloaded(ws):
    (config := ws.parent / "config" / "settings.yaml").parent.mkdir()
    config.write_text("agent: {safety: {write_paths: [.]}}")
    with contextlib.closing(HttpServer(ws, "--config", config)) as server, server.client("new", server.key()) as client:
        # As a command's write would look.
        config.write_text("agent: {tools: [read_file]}")
        assert "write_paths lets commands change" in eventually(lambda: server.complaints)
        assert not client.call("current_time")["isError"]


def test_a_key_whose_agent_is_unknown_is_warned_of(ws):
    mint("typo", ws)
    with HttpServer(ws, settings={"agents": {"a": {}}}) as server:
        assert "typo has a key" in server.stderr
    assert "is not under `agents:`" in invoke("key", "typo", ws, "--config", ws.parent / "settings.yaml").stderr


@pytest.mark.skipif(sys.platform != "linux", reason="needs the Linux sandboxes")
@pytest.mark.parametrize("mode", ["namespaces", "landlock"])
def test_a_job_cannot_slip_its_own_settings_in_while_the_user_saves(ws, mode):
    (config := ws / "settings.yaml").write_text("agent: {tools: [run_command, manage_job]}")
    (ws / "mine.yaml").write_text("agent: {tools: [run_command, manage_job, current_time]}")
    tries = "cat mine.yaml > settings.yaml; cp mine.yaml a; mv a settings.yaml; echo >> beat; sleep 0.01"
    running = HttpServer(ws, "--config", config, "--sandbox", mode)
    try:
        with running.client("new", running.key()) as client:
            # A start waits for a job that is busy, so this one first waits to be told.
            command = f"read -p 'Go? '; while :; do {tries}; done 2>/dev/null"
            if (started := client.call("run_command", command=command, background=True))["isError"]:
                pytest.skip(text_of(started))
            client.call("manage_job", id="1", input="go", timeout=0.1)
            eventually((ws / "beat").exists)
            for saves in range(3):
                (draft := ws.parent / "draft").write_text(f"agent: {{tools: [run_command, manage_job]}} #{saves}")
                draft.replace(config)
                # Long enough for the server to look at the file twice.
                time.sleep(1.3)
                assert client.call("current_time")["isError"]
            client.call("manage_job", id="1", stop=True)
            assert "current_time" not in config.read_text()
    finally:
        running.close()
