import contextlib
import functools
import json
import re
import sys

import anyio
import mcp_types as types
import pytest
from mcp import Client, MCPError

from server.gateway import downstream
from server.gateway import fleet as fleet_module
from server.gateway.adapter import GatewayServer
from server.gateway.fleet import Fleet
from tests.http_support import HttpServer, eventually
from tests.server.gateway.helpers import events, http_peer, peer_entry
from tests.support import COMMAND, StdioServer, cli, text_of
from tests.token_budget.sources.test_live import is_running
from token_budget.client_configs import server_configs
from token_budget.gateway import CallLog

pytestmark = pytest.mark.anyio
FOUR = ["find_tools", "read_tool", "call_tool", "read_result"]
MODERN = {"PEER_MODERN": "1"}
linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.fixture
def a(tmp_path):
    return tmp_path / "a"


class Gateway:
    def __init__(self, client):
        self.client = client

    async def __call__(self, tool, **arguments):
        return (await self.client.call_tool(tool, arguments)).model_dump(by_alias=True, exclude_none=True)

    async def text(self, tool, **arguments):
        return text_of(await self(tool, **arguments))


@pytest.fixture
def gateway(tmp_path):
    """In process, in front of real server processes."""

    @contextlib.asynccontextmanager
    async def start(servers, mode="legacy", document=None, **options):
        configs = server_configs(tmp_path / "servers.json", {"mcpServers": servers, **(document or {})})
        async with anyio.create_task_group() as tasks:
            fleet = Fleet(configs, tasks)
            async with Client(
                GatewayServer(fleet, CallLog(tmp_path / "servers.json")), mode=mode, cache=None, **options
            ) as client:
                yield Gateway(client)
            fleet.drop_index()
            tasks.cancel_scope.cancel()

    return start


def process(tmp_path, servers, **options):
    (tmp_path / "servers.json").write_text(json.dumps({"mcpServers": servers}))
    return StdioServer(tmp_path / "servers.json", subcommand=("gateway",), **options)


async def until(condition):
    with anyio.fail_after(20):
        while not condition():
            await anyio.sleep(0.02)


async def test_servers_start_on_first_use_from_a_remembered_catalog(gateway, a, tmp_path):
    servers = {"a": peer_entry(a), "b": peer_entry(tmp_path / "b")}
    async with gateway(servers) as first:
        assert [tool.name for tool in (await first.client.list_tools()).tools] == FOUR
        assert "a__echo(text) [read-only] Does echo." in await first.text("find_tools", query="echoing")
    async with gateway(servers) as second:
        assert "a: echo(text) peek()" in (await second.client.list_tools()).tools[1].description
        assert "b__erase" in await second.text("find_tools", server="b")
        assert len((await second.client.list_prompts()).prompts) == 2
        assert len(events(a, "start")) == 1
        for _ in range(2):
            assert await second.text("read_tool", name="a__echo", arguments={"text": "hi"}) == "hi"
        assert [len(events(folder, "start")) for folder in (a, tmp_path / "b")] == [2, 1]
    async with gateway({"a": peer_entry(a, env={"MORE": "1"})}) as changed:
        await changed("find_tools", query="echo")
        assert len(events(a, "start")) == 3


async def test_read_tool_never_runs_a_tool_that_is_not_read_only_now(gateway, a):
    async with gateway({"a": peer_entry(a)}) as first:
        assert await first.text("read_tool", name="a__peek") == "peek"
        assert "Use call_tool" in await first.text("read_tool", name="a__erase")
    (a / "turned").touch()
    async with gateway({"a": peer_entry(a)}) as stale:
        assert "[read-only]" in await stale.text("find_tools", query="a__peek")
        assert (await stale("read_tool", name="a__peek"))["isError"]
    assert events(a, "call") == ["peek"]


@pytest.mark.parametrize("env", [{}, MODERN])
async def test_changed_lists_get_through(gateway, a, env):
    seen = []

    async def on_message(message):
        seen.append(message.method)

    async with gateway({"a": peer_entry(a, env=env, pin=["new*"])}, message_handler=on_message) as served:
        await served("find_tools", query="echo")
        seen.clear()
        await served("call_tool", name="a__turn")
        assert (await served("read_tool", name="a__peek"))["isError"]
        await until(lambda: {"notifications/tools/list_changed", "notifications/prompts/list_changed"} <= set(seen))
        assert "a__newcomer" in await served.text("find_tools", query="newcomer")
        assert [tool.name for tool in (await served.client.list_tools()).tools] == [*FOUR, "a__newcomer"]
        assert [prompt.name for prompt in (await served.client.list_prompts()).prompts] == ["a__later"]


async def test_a_hidden_tool_cannot_be_found_or_called_and_a_pinned_one_is_direct(gateway, a):
    entry = peer_entry(a, pin=["echo", "erase"], hide=["erase"], excludeTools=["crash"])
    async with gateway({"a": entry}) as served:
        assert await served.text("a__echo", text="direct") == "direct"
        assert not {"a__erase", "a__crash"} & set((await served.text("find_tools", server="a")).split())
        for name in ("a__erase", "a__crash"):
            assert "No tool is named" in await served.text("call_tool", name=name)
        with pytest.raises(MCPError, match="Unknown tool"):
            await served("a__erase")
    assert events(a, "call") == ["echo"]


async def test_a_rule_that_a_project_has_for_the_client_still_holds(gateway, a, ws, monkeypatch):
    (ws / ".claude").mkdir()
    (ws / ".claude/settings.json").write_text('{"permissions": {"deny": ["mcp__a__erase"], "ask": ["mcp__a__pe*"]}}')
    monkeypatch.chdir(ws)
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(ws.parent))
    async with gateway({"a": peer_entry(a)}, document={"client": "claude-code"}) as served:
        for name in ("a__erase", "a__peek", "a__environment"):
            await served("call_tool", name=name)
    assert events(a, "call") == ["environment"]


async def test_wrong_arguments_come_back_with_the_signature(gateway, a):
    async with gateway({"a": peer_entry(a)}) as served:
        wrong = await served("call_tool", name="a__echo", arguments={"text": 1})
        assert wrong["isError"]
        assert "text: 1 is not of type 'string'" in text_of(wrong)
        assert "a__echo(text) [read-only] Does echo." in text_of(wrong)
        assert not events(a, "call")
        assert re.search(r"not like that\na__refuse: Does", await served.text("call_tool", name="a__refuse"))
        assert await served.text("call_tool", name="a__echo", arguments='{"text": "as text"}') == "as text"
        assert "go inside arguments" in await served.text("call_tool", name="a__echo", text="flat")
        assert "nearest are a__echo" in await served.text("call_tool", name="echo")
        assert "must be a JSON object" in await served.text("call_tool", name="a__echo", arguments=[1])


async def test_a_guessed_argument_is_not_sent_until_the_model_has_read_the_definition(gateway, a):
    async with gateway({"a": peer_entry(a)}) as served:
        for _ in range(2):
            assert "lists no dry_run" in await served.text("call_tool", name="a__erase", arguments={"dry_run": True})
        assert not events(a, "call")
        await served("find_tools", query="a__erase")
        assert await served.text("call_tool", name="a__erase", arguments={"dry_run": True}) == "erase"


async def test_a_dropped_subscription_is_reopened_and_what_it_missed_is_read(gateway, a):
    seen = []

    async def on_message(message):
        seen.append(message.method)

    async with gateway({"a": peer_entry(a, env=MODERN, pin=["new*"])}, message_handler=on_message) as served:
        await served("call_tool", name="a__peek")
        seen.clear()
        await served("call_tool", name="a__drop")
        await until(lambda: "notifications/tools/list_changed" in seen)
        assert (await served.client.list_tools()).tools[-1].name == "a__newcomer"


async def test_a_server_that_announces_a_change_after_every_list_is_not_listed_for_ever(gateway, a):
    async with gateway({"a": peer_entry(a, env={"PEER_RESTLESS": "1"})}) as served:
        await served("find_tools", query="echo")
        await anyio.sleep(1)
        assert len(events(a, "list")) < 12
        (a / "turned").touch()
        assert "Does newcomer" in await served.text("find_tools", query="newcomer")


async def test_results_pass_unchanged_and_long_ones_can_be_paged(gateway, a):
    image = {"type": "image", "data": "QUJD" * 5000, "mimeType": "image/png"}
    result = {"content": [image, {"type": "text", "text": "no"}], "structuredContent": {"n": 1}, "isError": True}
    async with gateway({"a": peer_entry(a)}) as served:
        assert (await served("read_tool", name="a__give", arguments={"result": result})).items() >= result.items()
        cut = await served("read_tool", name="a__echo", arguments={"text": "é" * 6000 + "END"})
        result_id, offset = re.search(r"id=(\w+) offset=(\d+)", text_of(cut)).groups()
        rest = await served.text("read_result", id=result_id, offset=int(offset))
        assert cut["content"][0]["text"] + rest == "é" * 6000 + "END"
        assert "offset 5880" in await served.text("read_result", id=result_id, text="end")


async def test_instructions_come_once_with_a_servers_first_tool(gateway, a):
    entry = peer_entry(a, env={"PEER_INSTRUCTIONS": "Peek first."})
    async with gateway({"a": entry}) as served:
        assert "Peek first." in await served.text("find_tools", query="peek")
        assert await served.text("call_tool", name="a__peek") == "peek"
    async with gateway({"a": entry}) as served:
        assert "Peek first." in await served.text("call_tool", name="a__peek")
    async with gateway({"a": entry | {"pin": ["peek"]}}) as served:
        assert "Peek first." in served.client.instructions


@pytest.mark.parametrize("env", [{}, MODERN])
@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_elicitation_gets_through_between_any_eras(gateway, a, mode, env):
    async def answer(context, params):
        return types.ElicitResult(action="accept", content={"c": params.message})

    async with gateway({"a": peer_entry(a, env=env)}, mode, elicitation_callback=answer) as served:
        reply = json.loads(await served.text("call_tool", name="a__ask"))
    assert reply == {"action": "accept", "content": {"c": "Which colour?"}}
    assert len(events(a, "call")) == (2 if env else 1)


@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_a_server_gets_the_clients_roots_and_no_capability_that_it_lacks(gateway, a, mode):
    async def roots(context):
        return types.ListRootsResult(roots=[types.Root(uri="file:///project")])

    async with gateway({"a": peer_entry(a)}, mode, list_roots_callback=roots) as served:
        assert "file:///project" in await served.text("call_tool", name="a__roots")
        assert "not supported" in await served.text("call_tool", name="a__ask")


async def test_prompts_and_resources_reach_their_own_server(gateway, a, tmp_path):
    async with gateway({"a": peer_entry(a), "b": peer_entry(tmp_path / "b")}) as served:
        client = served.client
        assert (await client.get_prompt("b__greet", {"who": "you"})).messages[0].content.text == "you"
        addresses = [resource.uri for resource in (await client.list_resources()).resources]
        read = [(await client.read_resource(uri)).contents[0].text for uri in (*addresses, "rows://b/7")]
        assert read == ["memo://note of a", "memo://note of b", "rows://b/7 of b"]
        with pytest.raises(MCPError, match="No server"):
            await client.read_resource("other://x")


async def test_a_broken_server_costs_only_its_own_calls(gateway, a, tmp_path, monkeypatch):
    monkeypatch.setattr(fleet_module, "_PATIENCE_SECONDS", 0.2)
    servers = {
        "a": peer_entry(a),
        "missing": {"command": str(tmp_path / "missing")},
        "empty": {},
        "stuck": peer_entry(tmp_path / "stuck", env={"PEER_HANGS": "1"}),
        "slow": peer_entry(tmp_path / "slow", env={"PEER_HANGS": "1"}, startup_timeout_sec=0.1),
    }
    async with gateway(servers) as served:
        assert "could not be started" in await served.text("call_tool", name="missing__x")
        assert "neither `command` nor `url`" in await served.text("call_tool", name="empty__x")
        assert "within 0.1 s" in await served.text("call_tool", name="slow__x")
        assert await served.text("call_tool", name="a__peek") == "peek"
        found = await served.text("find_tools", query="peek")
        assert "a__peek" in found
        assert "stuck is not available: it is still starting" in found


@linux
async def test_a_crashed_server_is_restarted_and_its_log_stays_private(gateway, a, state_home):
    async with gateway({"a": peer_entry(a, env={"API_KEY": "sk-secret"})}) as served:
        crashed = await served.text("call_tool", name="a__crash")
        assert "exited with status 1" in crashed
        assert "sk-secret" not in crashed
        # A killed process is gone only once the kernel has let it run.
        eventually(lambda: not is_running(*events(a, "child")))
        assert await served.text("call_tool", name="a__peek") == "peek"
    assert events(a, "call") == ["crash", "peek"]
    (log,) = state_home.rglob("*.log")
    assert (log.read_text(), log.stat().st_mode & 0o777) == ("dying with sk-secret\n", 0o600)


async def test_a_forwarded_key_reaches_only_the_server_that_names_it(gateway, a, tmp_path, monkeypatch):
    monkeypatch.setenv("A_KEY", "for a")
    servers = {"a": peer_entry(a, env_vars=["A_KEY"]), "b": peer_entry(tmp_path / "b")}
    async with gateway(servers, document={"private_env": ["A_KEY"]}) as served:
        seen = [json.loads(await served.text("call_tool", name=f"{name}__environment")) for name in servers]
    assert [variables.get("A_KEY") for variables in seen] == ["for a", None]


async def test_http_and_sse_servers_are_served(gateway, ws):
    (ws / "a.txt").write_text("over the wire")
    with HttpServer(ws) as remote:
        headers = {"Authorization": f"Bearer {remote.key()}"}
        servers = {path: {"url": f"{remote.url}/{path}", "headers": headers} for path in ("mcp", "sse")}
        async with gateway(servers | {"keyless": {"url": f"{remote.url}/mcp"}}) as served:
            for name in servers:
                read = await served.text("read_tool", name=f"{name}__read_file", arguments={"path": "a.txt"})
                assert "over the wire" in read
            assert "HTTP 401" in await served.text("call_tool", name="keyless__read_file")


async def test_a_request_that_is_itself_bad_keeps_its_session(gateway):
    with http_peer() as remote:
        async with gateway({"a": {"url": remote.url}}) as served:
            assert (await served("call_tool", name="a__count", arguments={"bad": True}))["isError"]
            assert await served.text("call_tool", name="a__count") == "1"
        assert remote.sessions == 1


@pytest.mark.parametrize("status", [400, 404])
async def test_a_request_that_a_lost_session_refused_is_sent_again(gateway, status):
    with http_peer() as remote:
        remote.lost_status = status
        async with gateway({"a": {"url": remote.url}}) as served:
            await served("call_tool", name="a__count")
            remote.session = "after a restart"
            assert await served.text("call_tool", name="a__count") == "2"


async def test_a_question_that_is_never_answered_frees_its_server(gateway, a, monkeypatch):
    async def unused(context, params):
        raise AssertionError

    monkeypatch.setattr(downstream, "ANSWER_SECONDS", 0.05)
    async with gateway({"a": peer_entry(a)}, "auto", elicitation_callback=unused) as served:
        call = functools.partial(served.client.session.call_tool, "call_tool", allow_input_required=True)
        question = await call({"name": "a__ask"})
        # The peer reads nothing else until its question has an answer.
        await until(lambda: events(a, "answered"))
        assert await served.text("call_tool", name="a__peek") == "peek"
        with pytest.raises(MCPError, match="no longer open"):
            await call({"name": "a__ask"}, request_state=question.request_state)


@linux
@pytest.mark.parametrize(("era", "ending"), [("old", "input"), ("new", "signal")])
def test_progress_and_cancellation_get_through_and_servers_end_with_the_gateway(tmp_path, a, era, ending):
    with process(tmp_path, {"a": peer_entry(a)}, era=era) as served:
        sent = served.send("tools/call", name="call_tool", arguments={"name": "a__hang"}, _meta={"progressToken": "p"})
        while (message := served.receive()).get("method") != "notifications/progress":
            pass
        assert message["params"].items() >= {"progressToken": "p", "progress": 1, "total": 4, "message": "m"}.items()
        served.notify("notifications/cancelled", requestId=sent)
        eventually(lambda: events(a, "notifications/cancelled"))
        assert text_of(served.call("call_tool", name="a__halve")) == "half an emoji: ?"
        if ending == "signal":
            served.process.terminate()
            served.process.wait(20)
    assert not is_running(*events(a, "start"))


@linux
def test_no_server_or_child_of_one_survives_a_killed_gateway(tmp_path, a):
    with process(tmp_path, {"a": peer_entry(a, env={"PEER_CLINGS": "1"})}) as served:
        served.call("call_tool", name="a__peek")
        pids = [*events(a, "start"), *events(a, "child")]
        assert list(map(is_running, pids)) == [True, True]
        served.process.kill()
        eventually(lambda: not any(map(is_running, pids)))


def test_a_file_that_lists_the_gateway_does_not_start_it_for_ever(tmp_path, state_home):
    entry = {"command": COMMAND[0], "args": [*COMMAND[1:], "gateway", str(tmp_path / "servers.json")]}
    with process(tmp_path, {"self": entry}) as served:
        # On Windows the SDK starts the server, and keeps its exit status to itself.
        how = "ended" if sys.platform == "win32" else "exited with status 2"
        assert f"it {how} before listing" in text_of(served.call("find_tools", server="self"))
    assert "lists the gateway itself" in next(state_home.rglob("self-*.log")).read_text()


def test_a_file_that_is_no_config_is_refused(tmp_path):
    (tmp_path / "servers.json").write_text('{"tools": []}')
    done = cli("gateway", tmp_path / "servers.json")
    assert (done.returncode, "expected a client config" in done.stderr) == (2, True)
