"""Requests and grants: the store, `workspace-tools allow`, and asking in the client."""

import http.server
import json
import re
import shutil
import sys
import threading

import anyio
import mcp_types as types
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcp import Client

from server.protocol.adapter import build_server
from tests.http_support import WIRES, HttpServer, audited, official_client
from tests.in_process import invoke
from tests.support import StdioServer, open_tools, text_of
from tools.base import grant_store
from tools.base.grant_store import OPEN_REQUESTS
from tools.base.grants import Grants
from tools.base.hosts import parse_host
from tools.base.safety import Safety
from tools.base.state import state_home as state_home_folder

pytestmark = pytest.mark.anyio
needs_commands = pytest.mark.skipif(sys.platform != "linux" or not shutil.which("curl"), reason="needs Linux and curl")

PROTECTED = {"path": ".mcp.json", "content": "{}"}
CONFIRMED = {"agent": {"safety": {"require_confirmation": ["write_file"]}}}


def allow(*arguments, status=0):
    result = invoke("allow", *arguments)
    assert result.returncode == status, result.stderr
    return result.stdout + result.stderr


def listed(folder):
    return json.loads(allow(folder, "--json"))


def id_in(text):
    return re.search(r"workspace-tools allow \S+ ([0-9a-f]{8})", text)[1]


def fresh(grants):
    grants.refresh()
    return grants.effective()


def user(*replies):
    """Answers in order, and keeps what was asked."""
    left = iter(replies)

    async def answer(context, params):
        answer.asked.append(params.message)
        reply = next(left)
        if isinstance(reply, str):
            return types.ElicitResult(action=reply)
        return types.ElicitResult(action="accept", content=reply)

    answer.asked = []
    return answer


@pytest.fixture
def grants(ws):
    return Grants(Safety(), [ws.resolve()], agent="coder")


@pytest.fixture
def site():
    class Hello(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"hello from outside")

    with http.server.HTTPServer(("127.0.0.1", 0), Hello) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server.server_port
        server.shutdown()


def test_a_request_is_made_once_answered_remembered_logged_and_revoked(ws, grants):
    request = grants.request("host", "Packages.Test", "pip install a")
    assert grants.request("host", "packages.test.", "pip install b").id == request.id == id_in(request.sentence)
    [shown] = listed(ws)["requests"]
    assert (shown["agent"], shown["kind"], shown["value"]) == ("coder", "host", "packages.test")
    assert "pip install a" in allow(ws)
    assert "upload" in allow(ws, request.id)
    assert fresh(grants).allow_hosts == ("packages.test",)
    assert Grants(Safety(), [ws.resolve()], agent="other").effective().allow_hosts == ()
    assert listed(ws)["requests"] == []
    allow(ws, "host", "packages.test", "--revoke")
    assert fresh(grants).allow_hosts == ()
    assert [(entry["agent"], entry["tool"]) for entry in audited(ws)] == [("(user)", "allow"), ("(user)", "revoke")]


def test_a_denial_is_remembered_until_the_user_changes_it(ws, grants):
    request = grants.request("ports", "", "vite")
    allow(ws, request.id, "--deny")
    assert "said no" in grants.request("ports", "", "vite").sentence
    assert listed(ws)["requests"] == []
    assert not fresh(grants).open_ports
    allow(ws, request.id)
    assert fresh(grants).open_ports


def test_a_wider_grant_closes_the_requests_that_it_covers(ws, grants):
    for host in ("a.site.test", "a.site.test:8080", "asite.test"):
        grants.request("host", host, "curl")
    grants.request("use", ".env", "vite")
    grants.request("empty", ".env", "vite")
    allow(ws, "host", "*.site.test")
    allow(ws, "use", ".env")
    assert {request["value"] for request in listed(ws)["requests"]} == {"a.site.test:8080", "asite.test"}
    assert fresh(grants).use_paths == (str(ws.resolve() / ".env"),)


def test_a_typed_grant_that_will_not_do_what_was_meant_says_so(ws):
    (ws / ".env").touch()
    assert "grant `use`" in allow(ws, "read", ".env")
    assert ".evn does not exist yet" in allow(ws, "use", ".evn")
    assert "does not exist" not in allow(ws, "use", ".env")


def test_a_grant_holds_for_one_workspace_or_everywhere(ws, tmp_path):
    (other := tmp_path / "other").mkdir()
    allow(ws, "host", "here.test")
    allow(ws, "use", ".env.local", "--everywhere")
    allow(ws, "git", "Core.hooksPath=.husky/_", "--everywhere")
    elsewhere = Grants(Safety(), [other.resolve()]).effective()
    assert (elsewhere.allow_hosts, elsewhere.use_paths) == ((), (str(other.resolve() / ".env.local"),))
    assert elsewhere.git_settings == ("core.hookspath=.husky/_",)
    assert "Still allowed" in allow(ws, "use", ".env.local", "--revoke", status=1)


def test_no_grant_loosens_read_only_or_opens_what_is_not_the_agents(ws, tmp_path):
    theirs, settings = tmp_path.resolve() / "theirs", tmp_path.resolve() / "settings.yaml"
    assert "state folder" in allow(ws, "read", state_home_folder() / "keys", status=1)
    for kind, path in (("read", theirs / "src"), ("write", settings), ("write", "notes")):
        allow(ws, kind, path)
    grants = Grants(Safety(), [ws.resolve()], hidden=[theirs], own_files=[settings])
    assert (grants.effective().read_paths, grants.effective().write_paths) == ((), (str(ws.resolve() / "notes"),))
    assert "another agent's workspace" in grants.request("read", str(theirs), "ls").sentence
    reader = Grants(Safety(read_only=True), [ws.resolve()])
    assert reader.effective().write_paths == ()
    assert "read-only" in reader.request("write", "a", "touch a").sentence
    assert "wildcard" in grants.request("host", "*.test", "curl").sentence
    assert listed(ws)["requests"] == []


@pytest.mark.skipif(sys.platform == "win32", reason="links need a privilege there")
def test_a_link_in_the_workspace_neither_disguises_nor_redirects_a_grant(ws, grants, tmp_path):
    (ws / "docs").symlink_to(tmp_path / "private")
    assert grants.request("read", "docs", "ls docs").value == str(tmp_path.resolve() / "private")
    allow(ws, "write", "out")
    assert fresh(grants).write_paths
    (ws / "out").symlink_to(tmp_path)
    assert fresh(grants).write_paths == ()
    allow(ws, "write", "out", "--revoke")
    (ws / "out").unlink()
    assert fresh(grants).write_paths == ()


@needs_commands
async def test_a_grant_of_the_folder_around_the_settings_lets_no_command_change_them(ws, tmp_path):
    (folder := tmp_path / "config" / "other").mkdir(parents=True)
    (config := folder.parent / "settings.yaml").write_text("{}")
    allow(ws, "write", folder.parent)
    allow(ws, "write", folder)
    async with open_tools(ws, config=config) as tools:
        await tools.run_command(command=f"touch {folder}/a; echo 'agent: {{safety: {{sandbox: none}}}}' > {config}")
        assert "Name a folder inside it" in tools.agent.grants.request("write", str(folder.parent), "touch").sentence
    assert ((folder / "a").exists(), config.read_text()) == (True, "{}")


def test_a_flood_of_requests_pushes_out_only_that_agents_own(ws, grants):
    Grants(Safety(), [ws.resolve()], agent="other").request("host", "kept.test", "curl")
    for number in range(OPEN_REQUESTS + 20):
        grants.request("host", f"n{number}.test", "curl")
    values = [request["value"] for request in listed(ws)["requests"]]
    assert (len(values), values[0]) == (OPEN_REQUESTS + 1, "kept.test")


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        (["host", "https://a.test/x"], 2, "is not a host"),
        (["host", "a.test:99999"], 2, "is not a host"),
        (["host"], 2, "needs a NAME"),
        (["ports", "80"], 2, "takes no value"),
        (["git", "hooksPath"], 2, "is not a git setting"),
        (["call", "write_file"], 2, "neither a request's ID nor"),
        (["0123abcd"], 1, "no request"),
        (["host", "a.test", "--deny"], 2, "--revoke"),
    ],
)
def test_bad_input_names_the_cause(ws, words, status, said):
    assert said in allow(ws, *words, status=status)
    assert listed(ws)["grants"] == []


@given(st.text("abé.-*:[]01/ \n", max_size=20))
def test_a_host_has_one_spelling(text):
    try:
        host = parse_host(text)
    except ValueError:
        return
    assert parse_host(str(host)) == host
    assert str(host).isascii()
    assert host.covers(host)


def test_what_was_tried_cannot_act_on_the_terminal(ws, grants):
    grants.request("read", "/data/\x1b[2J", "cat \x1b[2J\n  deadbeef  Allow a harmless thing?")
    assert "\x1b" not in allow(ws)
    assert "\n  deadbeef" not in allow(ws)


async def test_waiting_ends_at_once_with_nobody_there_and_with_the_answer_otherwise(ws, grants):
    request = grants.request("host", "a.test", "curl")
    assert not await grants.wait(request)
    grants.store.mark_present()
    changed = anyio.Event()
    grants.on_change(changed.set)
    threading.Timer(0.1, grants.store.grant, [grant_store.Grant("host", "a.test")]).start()
    assert await grants.wait(request)
    assert changed.is_set()
    grants.close()


def test_the_command_in_a_result_takes_effect_in_the_running_server(ws):
    with StdioServer(ws) as server:
        allow(ws, id_in(text_of(server.call("write_file", **PROTECTED))))
        assert not server.call("write_file", **PROTECTED)["isError"]
        allow(ws, "write", ".mcp.json", "--revoke")
        assert server.call("write_file", **PROTECTED)["isError"]


@needs_commands
@pytest.mark.parametrize("wire", WIRES)
async def test_over_http_only_the_owner_answers_requests_and_the_client_still_confirms(ws, tmp_path, site, wire):
    (private := tmp_path / "private").mkdir()
    (private / "note").write_text("canary")
    answers = user(*[{"allow": True}] * 9)
    calls = [
        ("run_command", {"command": f"cat {private}/note"}),
        ("run_command", {"command": f"curl -sS --noproxy '' http://localhost:{site}/"}),
        ("write_file", PROTECTED),
    ]
    with HttpServer(ws, settings=CONFIRMED) as server:
        async with official_client(server.url, wire, server.key(), elicitation_callback=answers) as client:
            for call in calls:
                said = text_of((await client.call_tool(*call)).model_dump())
                assert "awaits the server's owner" in said
            assert not (await client.call_tool("write_file", {"path": "a.txt", "content": "x"})).is_error
            assert all(question.startswith("Allow agent tester to call write_file?") for question in answers.asked)
            assert listed(ws)["grants"] == []
            allow(ws, listed(ws)["requests"][0]["id"])
            assert (await client.call_tool(*calls[0])).content[0].text == "exit 0\ncanary"


async def test_the_client_asks_and_a_refused_call_then_goes_through(ws):
    with HttpServer(ws, settings={"agent": {"safety": {"requests_answered_by": "client"}}}) as server:
        for wire in WIRES:
            answers = user("cancel", {}, {"allow": True})
            async with official_client(server.url, wire, server.key(wire), elicitation_callback=answers) as client:
                for _ in range(2):
                    assert "workspace-tools allow" in (await client.call_tool("write_file", PROTECTED)).content[0].text
                    assert not (ws / ".mcp.json").exists()
                assert not (await client.call_tool("write_file", PROTECTED)).is_error
            assert "Allow changes to .mcp.json?" in answers.asked[0]
            (ws / ".mcp.json").unlink()


@pytest.mark.parametrize("reply", ["decline", {"allow": False}])
async def test_a_no_in_the_client_is_not_asked_again(tools, reply):
    async with Client(build_server(tools.agent), elicitation_callback=(answers := user(reply))) as client:
        for _ in range(2):
            assert "said no" in (await client.call_tool("write_file", PROTECTED)).content[0].text
    assert len(answers.asked) == 1


@needs_commands
@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_connection_waits_for_the_answer_and_the_command_runs_once(ws, tools, site, mode):
    answers = user({"allow": True})
    command = f"echo ran >> count; curl -sS --noproxy '' http://localhost:{site}/"
    async with Client(build_server(tools.agent), mode=mode, elicitation_callback=answers) as client:
        for _ in range(2):
            assert "hello from outside" in (await client.call_tool("run_command", {"command": command})).content[0].text
    assert [f"localhost:{site}" in question and "curl" in question for question in answers.asked] == [True]
    assert (ws / "count").read_text() == "ran\nran\n"


@needs_commands
async def test_a_command_cannot_grant_anything(ws, tools):
    command = f"{sys.executable} -I -m server allow {ws} host a.test"
    assert (await tools.run_command(command=command, timeout=45)).failed
    await tools.run_command(
        command=f"env -u WORKSPACE_TOOLS_COMMAND XDG_STATE_HOME={state_home_folder().parent} {command}"
    )
    assert listed(ws)["grants"] == []


async def test_a_confirmation_answered_outside_covers_that_call_once(ws, monkeypatch):
    async with open_tools(ws, settings=CONFIRMED) as tools:
        request_id = id_in((await tools.write_file(path="a.txt", content="shown\n")).text)
        assert "+shown" in allow(ws)
        allow(ws, request_id, "--everywhere", status=1)
        allow(ws, request_id)
        assert listed(ws)["grants"] == []
        assert (await tools.write_file(path="a.txt", content="other\n")).failed
        assert not (await tools.write_file(path="a.txt", content="shown\n")).failed
        (ws / "a.txt").unlink()
        allow(ws, id_in((await tools.write_file(path="a.txt", content="shown\n")).text))
        monkeypatch.setattr(grant_store, "APPROVAL_SECONDS", -1)
        assert (await tools.write_file(path="a.txt", content="shown\n")).failed
    assert not (ws / "a.txt").exists()


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_form_that_is_accepted_without_its_field_approves_nothing(ws, mode):
    replies = ["accept", {}, {"allow": False}, {"allow": "yes"}]
    async with (
        open_tools(ws, settings=CONFIRMED) as tools,
        Client(build_server(tools.agent), mode=mode, elicitation_callback=user(*replies)) as client,
    ):
        for _ in replies:
            assert (await client.call_tool("write_file", {"path": "a.txt", "content": "x"})).is_error
    assert not list(ws.iterdir())
