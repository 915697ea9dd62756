import json
import sys

import pytest

from server.agent import running
from tests.http_support import BEAT, HttpServer, audited, eventually, is_beating
from tests.in_process import invoke
from tests.support import StdioServer, text_of
from tools.base.state import state_folder

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no sandbox for commands")


def test_the_commands_of_every_server_are_listed_and_can_be_stopped(ws):
    state = state_folder(ws.resolve())
    with StdioServer(ws) as desktop, HttpServer(ws) as server, server.client("new", server.key()) as client:
        client.call("run_command", command=f"echo started; {BEAT}", background=True)
        desktop.start_call("run_command", command="sleep 100", timeout=100)
        eventually(lambda: [one.output.strip() for one in running.running_commands(state)] == ["started", ""])
        job, call = map(json.loads, invoke("jobs", ws, "--json").stdout.splitlines())
        assert (job["agent"], call["agent"], call["command"]) == ("tester", "default", "sleep 100")
        assert invoke("jobs", ws, "--stop", call["id"]).returncode == 0
        assert "The user stopped this" in text_of(desktop.receive()["result"])
        assert eventually(lambda: is_beating(ws))
        assert invoke("jobs", ws, "--stop", job["job"]).returncode == 0
        assert not is_beating(ws)
    assert running.running_commands(state) == []
    assert [(entry["agent"], entry["status"]) for entry in audited(ws) if entry["tool"] == "job"] == [
        ("tester", "stopped")
    ]
    assert [entry["of"] for entry in audited(ws) if entry["tool"] == "stop"] == ["default", "tester"]


def test_a_killed_server_leaves_nothing_in_the_list(ws):
    state = state_folder(ws.resolve())
    with StdioServer(ws) as server:
        server.call("run_command", command="sleep 100", background=True)
        eventually(lambda: running.running_commands(state))
        server.process.kill()
    eventually(lambda: running.running_commands(state) == [])
    assert [entry["status"] for entry in audited(ws) if entry["tool"] == "job"] == ["its server was killed"]
    assert "No command '1' is running" in invoke("jobs", ws, "--stop", "1").stderr
