"""Commands outside the sandbox, and commands where there is none."""

import json
import sys

import mcp_types as types
import pytest
from mcp import Client

from server.agent.questions import Caller
from server.protocol.adapter import build_server
from tests.http_support import HttpServer, audited
from tests.in_process import invoke
from tests.support import open_tools, text_of
from tools.base import grant_store

pytestmark = [pytest.mark.anyio, pytest.mark.skipif(sys.platform == "win32", reason="needs a sandbox")]


def answer(ws, *flags, status=0):
    [request] = json.loads(invoke("allow", ws, "--json").stdout)["requests"]
    assert invoke("allow", ws, request["id"], *flags).returncode == status
    return request


@pytest.fixture
def canary(tmp_path):
    (path := tmp_path / "canary").write_text("outside\n")
    return path


@pytest.fixture
def no_sandbox(monkeypatch):
    from tools.shell.posix import backend

    monkeypatch.setattr(backend, "_MODES", (backend.Unconfined(),))


async def test_one_approval_is_one_run_with_the_users_rights_and_undo(ws, tools, canary, monkeypatch):
    monkeypatch.setenv("SOME_TOKEN", "token")
    (ws / "a").write_text("a")
    call = {"command": f"cat {canary}; echo $SOME_TOKEN; rm a", "unsandboxed": True}
    assert (await tools.run_command(**call)).failed
    assert (ws / "a").exists()
    assert "all of your rights" in answer(ws)["risk"]
    ran = await tools.run_command(**call)
    assert ran.text == "exit 0\noutside\ntoken\n"
    assert audited(ws)[-1]["unsandboxed"]
    await tools.undo(id=ran.undo_id)
    assert "Nothing was run" in (await tools.run_command(**call)).text
    assert (ws / "a").read_text() == "a"


async def test_always_covers_that_exact_command_until_it_is_revoked(ws, tools, canary):
    (ws / "sub").mkdir()
    command = f"cat {canary}"
    await tools.run_command(command=command, unsandboxed=True)
    answer(ws, "--hour", status=1)
    answer(ws, "--always")
    for _ in range(2):
        assert not (await tools.run_command(command=command, unsandboxed=True)).failed
    assert (await tools.run_command(command=command)).failed
    for other in ({"command": f"{command} "}, {"cwd": "sub"}, {"input": "x"}):
        assert "Nothing was run" in (await tools.run_command(**{"command": command, **other}, unsandboxed=True)).text
    invoke("allow", ws, "unsandboxed", command, "--revoke")
    assert "Nothing was run" in (await tools.run_command(command=command, unsandboxed=True)).text


async def test_what_is_typed_into_an_approved_job_needs_its_own_approval(ws, tools):
    invoke("allow", ws, "unsandboxed", "bash")
    await tools.run_command(command="bash", background=True, unsandboxed=True)
    typed = {"id": "1", "input": "touch typed; exit", "until": "never"}
    assert "Nothing was run" in (await tools.manage_job(**typed)).text
    assert "touch typed" in answer(ws)["tried"]
    assert not (ws / "typed").exists()
    await tools.manage_job(**typed)
    assert (ws / "typed").exists()


async def test_the_blocklist_and_timeouts_still_apply(ws, tools):
    for command in ("rm -rf x", "sleep 60"):
        invoke("allow", ws, "unsandboxed", command)
    assert (await tools.run_command(command="rm -rf x", unsandboxed=True)).text.startswith("Blocked")
    assert (await tools.run_command(command="sleep 60", timeout=0.2, unsandboxed=True)).text.startswith("timed out")


@pytest.mark.parametrize("safety", [{"read_only": True}, {"unsandboxed": "never"}])
async def test_settings_rule_it_out_whatever_is_granted(ws, safety):
    invoke("allow", ws, "unsandboxed", "touch ran")
    async with open_tools(ws, settings={"agent": {"safety": safety}}) as tools:
        assert "No command may run outside" in (await tools.run_command(command="touch ran", unsandboxed=True)).text
    assert not (ws / "ran").exists()


def test_over_http_it_is_ruled_out_by_default(ws):
    with HttpServer(ws) as server, server.client("new", server.key()) as client:
        assert "unsandboxed: never" in text_of(client.call("run_command", command="true", unsandboxed=True))


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_the_client_shows_the_whole_command_and_can_say_always(tools, mode):
    command, asked = f": {'x' * 5000}; echo end", []

    async def user(context, params):
        asked.append(params.message)
        assert set(params.requested_schema["properties"]) == {"allow", "always"}
        return types.ElicitResult(action="accept", content={"allow": True, "always": len(asked) == 2})

    async with Client(build_server(tools.agent), mode=mode, elicitation_callback=user) as client:
        for _ in range(3):
            assert not (await client.call_tool("run_command", {"command": command, "unsandboxed": True})).is_error
    assert [command in question for question in asked] == [True, True]


async def test_a_client_cannot_approve_where_only_the_owner_answers(ws):
    async def accept(question, further=()):
        return "accepted"

    async with open_tools(ws, settings={"agent": {"safety": {"requests_answered_by": "owner"}}}) as tools:
        assert (await tools.agent.call("run_command", {"command": "true", "unsandboxed": True}, Caller(accept))).failed


async def test_a_failure_for_want_of_credentials_offers_it(ws, tools):
    (ws / "git").write_text("echo \"fatal: could not read Username for 'https://a.test'\"; exit 128")
    assert "unsandboxed=true" in (await tools.run_command(command="sh git push | tail")).notice
    assert "unsandboxed" not in (await tools.run_command(command="cat gi?; false")).notice


async def test_with_no_sandbox_each_command_is_asked_or_all_for_an_hour(ws, no_sandbox, tools, monkeypatch):
    assert "no sandbox" in (await tools.run_command(command="touch denied")).text
    answer(ws, "--deny")
    await tools.run_command(command="touch a")
    assert not list(ws.iterdir())
    answer(ws, "--hour")
    for name in ("a", "b", "denied"):
        await tools.run_command(command=f"touch {name}")
    assert "commands" in invoke("allow", ws).stdout.partition("Allowed:")[2]
    monkeypatch.setattr(grant_store, "HOUR_SECONDS", -1)
    await tools.run_command(command="touch late")
    assert sorted(path.name for path in ws.iterdir()) == ["a", "b"]


async def test_the_hour_counts_for_nothing_where_there_is_a_sandbox(ws, tools):
    assert invoke("allow", ws, "commands").returncode == 0
    assert "Nothing was run" in (await tools.run_command(command="true", unsandboxed=True)).text
