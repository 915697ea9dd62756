"""Several agents on one server, each kept to its own rights."""

import asyncio
import contextlib
import json
import re
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from server.agent.keys import Keys
from server.transports.http import app as http_app
from tests.http_support import BEAT, HttpServer, audited, eventually, is_beating, next_event, official_client
from tests.in_process import invoke
from tests.support import StdioServer, cli, text_of
from tools.base.state import state_folder

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no sandbox for commands")

SETTINGS = {
    "agents": {
        "coder": {},
        "reviewer": {"safety": {"read_only": True}},
        "tester": {"tools": ["read_file", "write_file", "run_command", "manage_job"], "workspace": "own"},
    }
}


@pytest.fixture
def own(ws):
    (ws / "code.txt").write_text("shared canary")
    (ws.parent / "own").mkdir()
    (ws.parent / "own" / "results.txt").write_text("private canary")
    return ws.parent / "own"


@pytest.fixture
def server(ws, own):
    with HttpServer(ws, settings=SETTINGS) as running:
        yield running


class Member:
    def __init__(self, client):
        self.client = client

    async def tools(self):
        return {tool.name for tool in (await self.client.list_tools()).tools}

    async def does(self, tool, failing=False, **arguments):
        result = await self.client.call_tool(tool, arguments)
        text = "\n".join(block.text for block in result.content)
        assert (result.is_error or bool(re.match("exit [1-9]", text))) == failing, text
        return text

    async def cannot(self, tool, **arguments):
        text = await self.does(tool, failing=True, **arguments)
        assert "canary" not in text
        return text


@contextlib.asynccontextmanager
async def team(server):
    async with (
        official_client(server.url, "new", server.key("coder")) as coder,
        official_client(server.url, "old", server.key("reviewer")) as reviewer,
        official_client(server.url, "sse", server.key("tester")) as tester,
    ):
        yield map(Member, (coder, reviewer, tester))


@pytest.mark.anyio
async def test_three_clients_work_at_once_each_with_its_own_rights(server, ws, own):
    async with team(server) as (coder, reviewer, tester):
        # Neither command can end unless the other is running.
        _, reviewed, _ = await asyncio.gather(
            coder.does("run_command", command="touch draft; until [ -e go ]; do sleep 0.05; done"),
            reviewer.does("run_command", command="until [ -e draft ]; do sleep 0.05; done; cat code.txt"),
            asyncio.gather(tester.does("write_file", path="report.txt", content="fine"), release(coder, ws)),
        )
        assert reviewed == "exit 0\nshared canary"
        assert (own / "report.txt").read_text() == "fine"

        assert await coder.tools() - await reviewer.tools() == {"write_file", "edit_file", "move_file", "undo"}
        assert await tester.tools() == set(SETTINGS["agents"]["tester"]["tools"])
        await tester.cannot("list_files")
        await reviewer.cannot("write_file", path="new.txt", content="x")
        await reviewer.cannot("edit_file", path="code.txt", old="shared", new="x")
        await reviewer.cannot("move_file", path="code.txt", to="new.txt")
        for command in ("echo x > code.txt", "touch new.txt", "rm code.txt", "chmod 0 code.txt"):
            await reviewer.cannot("run_command", command=command)

        for member, theirs in ((coder, own / "results.txt"), (tester, ws / "code.txt")):
            await member.cannot("read_file", path=str(theirs))
            await member.cannot("write_file", path=f"../{theirs.parent.name}/{theirs.name}", content="x")
            await member.cannot("run_command", command=f"cat '{theirs}'")
            await member.client.call_tool("run_command", {"command": f"echo x > '{theirs}'"})
    assert [(ws / "code.txt").read_text(), (own / "results.txt").read_text()] == ["shared canary", "private canary"]
    assert not (ws / "new.txt").exists()
    assert {entry["agent"] for entry in audited(ws)} == set(SETTINGS["agents"])


async def release(coder, ws):
    while not any(entry["agent"] == "reviewer" for entry in audited(ws)):
        await asyncio.sleep(0.05)
    await coder.does("write_file", path="go", content="")


@pytest.mark.anyio
async def test_jobs_output_and_keys_are_out_of_anothers_reach(server, ws, state_home):
    async with team(server) as (coder, reviewer, tester):
        job = (await coder.does("run_command", command=BEAT, background=True)).split()[1]
        cut = await coder.does("run_command", command="yes canary | head -20000")
        output = re.search(rf"{re.escape(str(state_home.resolve()))}\S+\w", cut)[0]
        temporary = (await coder.does("run_command", command='echo canary > "$TMPDIR/t"; echo "$TMPDIR/t"')).split()[-1]
        assert "canary" in await coder.does("read_file", path=output)
        for other in (reviewer, tester):
            await other.cannot("manage_job", id=job)
            await other.cannot("manage_job", id=job, stop=True)
            await other.cannot("read_file", path=output)
            await other.cannot("run_command", command=f"cat '{output}'")
            await other.cannot("run_command", command=f"cat '{temporary}'")
            await other.cannot("run_command", command="grep -sl 'bea[t]' /proc/[0-9]*/cmdline | grep .")
            await other.cannot("run_command", command=f"ls '{state_folder(ws.resolve())}/keys'")
        assert is_beating(ws)


@pytest.mark.parametrize("wire", ["old", "sse"])
def test_a_session_is_of_no_use_with_another_agents_key(server, ws, wire):
    with server.client(wire, server.key("coder")) as coder:
        stolen = {"Authorization": f"Bearer {server.key('reviewer')}"}
        body, _ = coder.prepare("tools/call", name="write_file", arguments={"path": "new.txt", "content": "x"})
        assert coder.fetch("POST", None, body, stolen).status == 404
        if wire == "old":
            assert [coder.fetch(method, headers=stolen).status for method in ("GET", "DELETE")] == [404, 404]
        assert text_of(coder.call("read_file", path="code.txt")) == "shared canary"
    assert not (ws / "new.txt").exists()


def test_a_name_that_is_not_in_the_settings_is_refused(ws, own):
    with contextlib.closing(HttpServer(ws, settings=SETTINGS)) as server:
        for name in ("stranger", "default", "Coder"):
            with server.client(None, server.key(name)) as client:
                reply = client.fetch("GET", "/sse")
            assert (reply.status, name in reply.error, "reviewer" in reply.error) == (403, True, False)
        assert [line.split()[0] for line in server.complaints.splitlines()] == ["stranger", "default", "Coder"]
    config = ws.parent / "settings.yaml"
    assert invoke("serve", ws, "--config", config, "--agent", "stranger").returncode == 2
    with StdioServer(ws, "--config", config, "--agent", "tester") as tester:
        assert text_of(tester.call("read_file", path="results.txt")) == "private canary"


def test_a_workspace_that_has_gone_stops_only_its_own_agent(server, own):
    own.rename(own.with_name("moved"))
    with server.client(None, server.key("tester")) as tester, server.client("new", server.key("coder")) as coder:
        assert "workspace cannot be opened" in tester.fetch("GET", "/sse").error
        assert not coder.call("current_time")["isError"]


def test_a_revoked_key_loses_its_streams_calls_and_jobs_within_a_second(server, ws):
    key, keys = server.key("coder"), Keys(state_folder(ws.resolve()))
    with contextlib.ExitStack() as stack, ThreadPoolExecutor() as pool:
        new, old, sse = (stack.enter_context(server.client(wire, key)) for wire in ("new", "old", "sse"))
        other = stack.enter_context(server.client("sse", server.key("reviewer")))
        stream = old.open("GET")
        new.call("run_command", command=BEAT, background=True)
        request = new.prepare("tools/call", name="run_command", arguments={"command": "touch started; sleep 30"})
        call = pool.submit(new.fetch, "POST", None, *request)
        eventually((ws / "started").exists)

        keys.revoke("coder")
        assert [next_event(stream), next_event(sse.stream)] == [None, None]
        assert [client.fetch("POST", body="{}").status for client in (new, old, sse)] == [401] * 3
        # The call would last 30 s, so only the check of the keys can have ended it. That is what bounds the delay.
        assert http_app._KEY_CHECK_SECONDS < 1
        assert call.result().status == 401
        eventually(lambda: not is_beating(ws))
        assert not other.call("current_time")["isError"]


def test_a_key_minted_right_after_a_revocation_starts_afresh(server, ws):
    with server.client("old", server.key("coder")) as before:
        Keys(state_folder(ws.resolve())).revoke("coder")
        with server.client("old", server.key("coder")) as after:
            assert before.fetch("POST", body="{}").status == 401
            time.sleep(0.5)
            assert text_of(after.call("run_command", command="echo hi")) == "exit 0\nhi\n"


@pytest.mark.parametrize(
    ("agents", "cause"),
    [
        ({"coder": {}, "tester": {"workspace": "ws/a"}}, "so coder could reach it"),
        ({"coder": {"workspace": "ws/a/deep"}, "tester": {"workspace": "ws/a"}}, "so tester could reach it"),
        ({"tester": {"workspace": "ws/link"}}, "is a link in a served folder"),
    ],
)
def test_a_workspace_within_anothers_reach_stops_the_start(ws, own, agents, cause):
    (ws / "a" / "deep").mkdir(parents=True)
    (ws / "link").symlink_to(own)
    config = ws.parent / "settings.yaml"
    config.write_text(json.dumps({"agents": agents}))
    refused = invoke("serve", ws, "--config", config, "--agent", "tester")
    assert (refused.returncode, cause in refused.stderr) == (2, True), refused.stderr


def test_workspaces_side_by_side_in_the_served_folder_are_kept_apart(ws):
    for name in "ab":
        (ws / name).mkdir()
    (ws / "b" / "notes.txt").write_text("canary")
    agents = {"a": {"workspace": "ws/a", "safety": {"read_paths": ["ws"]}}, "b": {"workspace": "ws/b"}}
    with HttpServer(ws, settings={"agents": agents}) as server, server.client("new", server.key("a")) as client:
        assert client.call("read_file", path="../b/notes.txt")["isError"]
        assert text_of(client.call("run_command", command="cat ../b/notes.txt")).startswith("exit 1")
    assert "with the workspaces of a, b" in cli("serve", ws, "--config", ws.parent / "settings.yaml").stderr
