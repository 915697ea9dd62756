import json
import sys

import anyio
import mcp_types as types
import pytest
from mcp import Client, StdioServerParameters

from server.agent import answers, questions
from server.protocol.adapter import build_server
from tests.http_support import WIRES, HttpServer, audited, eventually, next_event, official_client
from tests.support import COMMAND, open_tools, text_of
from tools.base.grant_store import GrantStore, shell_word

pytestmark = pytest.mark.anyio

SETTINGS = {"agent": {"safety": {"require_confirmation": ["write_file", "edit_file", "run_command"]}}}
YES = {"action": "accept", "content": {"allow": True}}
WRITE = {"path": "a.txt", "content": "new words\n"}


class User:
    """Gives its answers in order, and keeps the questions."""

    def __init__(self, *actions, meanwhile=lambda: None):
        self._actions, self._meanwhile, self.questions = iter(actions), meanwhile, []

    async def __call__(self, context, params):
        assert params.requested_schema["required"] == ["allow"]
        self.questions.append(params.message)
        self._meanwhile()
        action = next(self._actions)
        if action == "error":
            return types.ErrorData(code=-32603, message="no")
        if isinstance(action, dict):
            return types.ElicitResult(action="accept", content=action)
        return types.ElicitResult(action=action, content={"allow": True} if action == "accept" else None)


@pytest.fixture
def server(ws):
    with HttpServer(ws, settings=SETTINGS) as running:
        yield running


async def writes_on_accept_only(client, user, ws):
    for word in ("declined", "cancelled"):
        result = await client.call_tool("write_file", WRITE)
        assert result.is_error
        assert word in result.content[0].text
        assert not (ws / "a.txt").exists()
    assert not (await client.call_tool("write_file", WRITE)).is_error
    assert (ws / "a.txt").read_text() == "new words\n"
    assert ["Create a.txt" in question and "+new words" in question for question in user.questions] == [True] * 3
    (ws / "a.txt").unlink()


async def test_a_write_happens_on_accept_only_with_a_users_own_settings(ws, shared_cases):
    with HttpServer(ws, "--config", shared_cases / "agent_config.yaml") as server:
        for wire in WIRES:
            user = User("decline", "cancel", "accept")
            async with official_client(server.url, wire, server.key(), elicitation_callback=user) as client:
                await writes_on_accept_only(client, user, ws)
    outcomes = ["asked", "refused", "asked", "refused", "asked", "ok"]
    assert [entry["outcome"] for entry in audited(ws)] == outcomes * len(WIRES)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_write_happens_on_accept_only_over_stdio(ws, state_home, mode):
    config, user = ws.parent / "settings.yaml", User("decline", "cancel", "accept")
    config.write_text(json.dumps(SETTINGS))
    arguments = [*COMMAND[1:], "serve", str(ws), "--config", str(config)]
    launch = StdioServerParameters(command=COMMAND[0], args=arguments, env={"XDG_STATE_HOME": str(state_home)})
    async with Client(launch, mode=mode, elicitation_callback=user) as client:
        await writes_on_accept_only(client, user, ws)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no sandbox for commands")
async def test_the_question_shows_the_exact_command(server, ws):
    for wire in WIRES:
        user, command = User("decline", "accept"), f"echo 'a  b' >> {wire}.txt\ntrue"
        async with official_client(server.url, wire, server.key(), elicitation_callback=user) as client:
            for _ in range(2):
                await client.call_tool("run_command", {"command": command})
        assert command in user.questions[0]
        assert (ws / f"{wire}.txt").read_text() == "a  b\n"


async def test_with_nobody_to_ask_nothing_happens(server, ws):
    links_only = types.ElicitationCapability(url=types.UrlElicitationCapability())
    unable = [{}, {"elicitation_callback": User(), "elicitation_capabilities": links_only}]
    cases = [(wire, options) for wire in WIRES for options in unable] + [
        ("old", {"elicitation_callback": User("error")})
    ]
    for wire, options in cases:
        async with official_client(server.url, wire, server.key(), **options) as client:
            result = await client.call_tool("write_file", WRITE)
        assert result.is_error
        assert "no way to ask" in result.content[0].text
    assert not list(ws.iterdir())


async def test_a_file_that_changes_meanwhile_is_asked_about_again(server, ws):
    for wire in WIRES:
        (ws / "a.txt").write_text("as shown\n")
        user = User("accept", "decline", meanwhile=lambda: (ws / "a.txt").write_text("a colleague's work\n"))
        async with official_client(server.url, wire, server.key(), elicitation_callback=user) as client:
            assert (await client.call_tool("write_file", WRITE)).is_error
        assert "-a colleague's work" in user.questions[1]
        assert (ws / "a.txt").read_text() == "a colleague's work\n"


def approve(client, ticket, tool, arguments):
    answer = {"requestState": ticket, "inputResponses": {"confirm": YES}}
    return client.request("tools/call", name=tool, arguments=arguments, **answer)["result"]


def test_an_approval_covers_one_call_of_one_agent_once(server, ws):
    # The question shows only the start of this, so the arguments themselves must be bound.
    write = {"path": "a.txt", "content": "line\n" * 100}
    with (
        server.client("new", server.key("one"), capabilities={"elicitation": {}}) as one,
        server.client("new", server.key("two"), capabilities={"elicitation": {}}) as two,
    ):

        def ticket():
            return one.call("write_file", **write)["requestState"]

        misuses = [
            (one, "made-up", "write_file", write),
            (one, None, "write_file", write),
            (two, ticket(), "write_file", write),
            (one, ticket(), "write_file", {**write, "path": "b.txt"}),
            (one, ticket(), "write_file", {**write, "content": write["content"] + "and more\n"}),
            (one, ticket(), "run_command", {"command": "touch a.txt"}),
        ]
        for misuse in misuses:
            assert approve(*misuse)["resultType"] == "input_required"
        assert not list(ws.iterdir())

        good = ticket()
        assert text_of(approve(one, good, "write_file", write)).startswith("Created")
        (ws / "a.txt").unlink()
        assert approve(one, good, "write_file", write)["resultType"] == "input_required"
        assert not list(ws.iterdir())


def test_an_answer_in_a_session_cannot_be_replayed_or_given_by_another_agent(server, ws):
    other = {"Authorization": f"Bearer {server.key('two')}"}
    for wire in ("old", "sse"):
        with server.client(wire, server.key("one"), capabilities={"elicitation": {}}) as client:
            first = client.messages("tools/call", name="write_file", arguments=WRITE)
            yes = {"id": next(first)["id"], "result": YES}
            assert client.post(yes, other).status == 404
            client.post(yes)
            assert not next(first)["result"]["isError"]
            (ws / "a.txt").unlink()

            second = client.messages("tools/call", name="write_file", arguments=WRITE)
            question = next(second)
            client.post(yes)
            client.post({"id": question["id"], "result": {"action": "decline"}})
            assert "declined" in text_of(next(second)["result"])
            assert not list(ws.iterdir())


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_late_approval_counts_for_nothing(ws, monkeypatch, mode):
    monkeypatch.setattr(questions, "ANSWER_SECONDS", 0.05)
    user = User("accept")

    async def slow_user(context, params):
        await anyio.sleep(0.5)
        return await user(context, params)

    async with (
        open_tools(ws, settings=SETTINGS) as tools,
        Client(build_server(tools.agent), mode=mode, elicitation_callback=slow_user) as client,
    ):
        assert "did not answer" in (await client.call_tool("write_file", WRITE)).content[0].text
    assert not list(ws.iterdir())


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no sandbox for commands")
def test_nobody_is_asked_about_a_command_that_is_blocked(server):
    with server.client("new", server.key(), capabilities={"elicitation": {}}) as client:
        assert "blocked_commands" in text_of(client.call("run_command", command="sudo id"))
        asked = client.call("run_command", command="id", timeout=5, background=True)["inputRequests"]["confirm"]
        assert asked["params"]["message"].endswith("Run in the background for up to 5 s:\nid")


def test_a_question_past_the_cap_lapses_the_oldest(server):
    with server.client("new", server.key(), capabilities={"elicitation": {}}) as client:
        tickets = [client.call("write_file", **WRITE)["requestState"] for _ in range(257)]
        assert approve(client, tickets[1], "write_file", WRITE)["resultType"] == "complete"
        (server.folder / "a.txt").unlink()
        assert approve(client, tickets[0], "write_file", WRITE)["resultType"] == "input_required"


def test_a_question_past_the_cap_is_refused_in_a_session(server):
    with server.client("sse", server.key(), capabilities={"elicitation": {}}) as client:
        asked = [next(client.messages("tools/call", name="write_file", arguments=WRITE)) for _ in range(256)]
        assert {question["method"] for question in asked} == {"elicitation/create"}
        assert "limit of 256 calls waiting" in text_of(client.call("write_file", **WRITE))
        client.post({"id": asked[0]["id"], "result": {"action": "decline"}})
        assert "declined" in next_event(client.stream)
        assert next(client.messages("tools/call", name="write_file", arguments=WRITE))["method"] == "elicitation/create"


@pytest.mark.parametrize("wire", ["new", "old"])
@pytest.mark.parametrize("where", ["client", "outside"])
async def test_a_question_that_hides_lines_says_so_and_can_be_read_whole_outside(ws, server, wire, where):
    store, content = GrantStore(ws.resolve()), "".join(f"line {number}\n" for number in range(100))
    seen = []

    async def user(context, params):
        (request,) = store.requests()
        seen.extend([params.message, request.tried])
        if where == "outside":
            answers.answer(store, request, True, "test")
            await anyio.to_thread.run_sync(eventually, (ws / "a").exists)
        return types.ElicitResult(**YES)

    async with official_client(server.url, wire, server.key(), elicitation_callback=user) as client:
        assert not (await client.call_tool("write_file", {"path": "a", "content": content})).is_error
    question, whole = seen
    for part in ("hides 42 of 102 lines", f"review {shell_word(str(ws.resolve()))}", "+line 57\n[cut]"):
        assert part in question
    assert whole.endswith("+line 99")
    assert ((ws / "a").read_text(), store.requests(), store.grants()) == (content, [], [])
