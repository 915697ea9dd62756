import contextlib
import json
import os
import signal
import sys
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcp import Client, StdioServerParameters

from server.transports.framing import Framer, Rejected
from tests.support import COMMAND, NEW_ERA, StdioServer, cli, text_of
from tools.base.limits import MESSAGE_BYTES

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals, terminals or a shell")


@pytest.fixture(scope="module", params=["old", "new"])
def running(tmp_path_factory, request):
    state, folder = tmp_path_factory.mktemp("state"), tmp_path_factory.mktemp("ws")
    (folder / "README.md").write_text("hello")
    with StdioServer(folder, era=request.param, cwd=folder.anchor, env={"XDG_STATE_HOME": str(state)}) as started:
        started.folder = folder
        yield started


@pytest.fixture
def server(running):
    yield running
    assert text_of(running.call("read_file", path="README.md")) == "hello"


def call_line(tool, request_id=7, **arguments):
    params = {"name": tool, "arguments": arguments, "_meta": NEW_ERA}
    return json.dumps({"jsonrpc": "2.0", "id": request_id, "method": "tools/call", "params": params}).encode() + b"\n"


@pytest.mark.anyio
@pytest.mark.parametrize(("mode", "version"), [("legacy", "2025-11-25"), ("auto", "2026-07-28")])
async def test_the_python_client_works_in_both_eras(ws, mode, version):
    parameters = StdioServerParameters(command=COMMAND[0], args=[*COMMAND[1:], "serve", str(ws)], env=dict(os.environ))
    async with Client(parameters, mode=mode) as client:
        assert client.protocol_version == version
        assert len((await client.list_tools()).tools) == 12
        await client.call_tool("write_file", {"path": "a", "content": "x\n" * 2001})
        result = await client.call_tool("read_file", {"path": "a"})
        assert (result.content[0].text, result.structured_content, result.is_error) == ("x\n" * 2000, None, False)
        assert "offset=2001" in result.content[1].text
        assert (await client.call_tool("read_file", {"path": "b"})).is_error
        (resource,) = (await client.list_resources()).resources
        assert json.loads((await client.read_resource(resource.uri)).contents[0].text)["models"][0]["total"] > 500


@pytest.mark.parametrize(
    ("line", "request_id", "said"),
    [
        (b"{not json", None, "Invalid JSON"),
        (b'{"jsonrpc":"2.0","id":5,"method":"tools/call","params":{"name":"\xff"}}', 5, "not valid UTF-8"),
        (b'{"method":"tools/call","params":{"id":1,"a":"\\ud800"},"jsonrpc":"2.0","id":"x"}', "x", "Invalid JSON"),
        (b'{"jsonrpc":"2.0","id":5,"method":"ping","params":' + b"[" * 100_000, 5, "recursion"),
        (b'{"jsonrpc":"2.0","id":5,"method":7}', 5, "method"),
        (b'{"jsonrpc":"2.0","id":1.5,"method":"ping"}', None, "id"),
        (b"[]", None, "one JSON-RPC message at a time"),
    ],
    ids=["malformed", "not-utf8", "surrogate", "deep", "bad-method", "bad-id", "batch"],
)
def test_a_bad_line_gets_an_answer_and_the_next_call_works(server, line, request_id, said):
    server.write(line + b"\n")
    answer = server.receive()
    assert answer["id"] == request_id
    assert said in answer["error"]["message"]


def test_malformed_params_and_the_other_era_get_an_error(server):
    assert not server.call("current_time")["isError"]
    assert server.request("tools/call", name="current_time", arguments=[])["error"]["code"] == -32602
    other_era = {} if server.request("server/discover").get("result") else NEW_ERA
    server.write(call_line("current_time").replace(json.dumps(NEW_ERA).encode(), json.dumps(other_era).encode()))
    assert "error" in server.receive()


def test_the_message_limit_just_under_and_just_over(ws):
    room = MESSAGE_BYTES - len(call_line("write_file", path="a", content="").rstrip())
    with StdioServer(ws, era="new") as server:
        server.write(call_line("write_file", path="a", content="x" * (room + 1)))
        answer = server.receive()
        assert (answer["id"], os.listdir(ws)) == (7, [])
        assert "limit of 16 MiB" in answer["error"]["message"]
        server.write(call_line("write_file", path="a", content="x" * room))
        assert not server.receive()["result"]["isError"]
    assert (ws / "a").stat().st_size == room


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_name_that_is_not_utf8_is_listed(server):
    (server.folder / os.fsdecode(b"caf\xe9.txt")).touch()
    assert "caf\\xe9.txt" in text_of(server.call("list_files"))


@posix
def test_a_slow_command_does_not_hold_up_a_read(ws):
    with StdioServer(ws, "--sandbox", "none") as server:
        slow = server.start_call("run_command", command="until [ -e go ]; do sleep 0.05; done")
        assert server.call("read_file", path="missing")["isError"]
        (ws / "go").touch()
        answer = server.receive()
        assert (answer["id"], text_of(answer["result"]).strip()) == (slow, "exit 0")


def test_a_client_that_stops_reading_loses_nothing(ws):
    (ws / "a").write_text("x" * 30_000)
    with StdioServer(ws, era="new") as server:
        lines = b"".join(call_line("read_file", number, path="a") for number in range(1000))
        sender = threading.Thread(target=server.write, args=(lines,))
        sender.start()
        sender.join(1.5)
        answers = [server.receive() for _ in range(1000)]
        sender.join()
    assert sorted(answer["id"] for answer in answers) == list(range(1000))
    assert {text_of(answer["result"]) for answer in answers} == {"x" * 30_000}


def test_requests_from_a_file_are_answered_before_exit(ws, tmp_path):
    (tmp_path / "requests").write_bytes(call_line("write_file", path="a", content="x").rstrip())
    with (tmp_path / "requests").open("rb") as requests:
        done = cli("serve", ws, stdin=requests)
    assert (done.returncode, done.stderr, text_of(json.loads(done.stdout)["result"])) == (0, "", "Created a (1 B).")


@posix
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_signal_stops_it_cleanly(ws, name):
    with StdioServer(ws) as server:
        server.process.send_signal(getattr(signal, name))
        assert server.process.wait(20) == 0


@posix
def test_a_person_at_a_terminal_is_told_what_is_served_and_what_to_paste(ws):
    keyboard, terminal = os.openpty()
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, keyboard)
        stack.callback(os.close, terminal)
        os.write(keyboard, b"\x04")
        done = cli("serve", ws, "--read-only", stdin=terminal)
    assert (done.returncode, done.stdout) == (0, "")
    assert f"Serving:  {ws.resolve()}" in done.stderr
    assert "Commands: " in done.stderr
    entry = json.loads(done.stderr[done.stderr.index("{") :])["mcpServers"]["workspace-tools"]
    assert [entry["command"], *entry["args"]] == [*COMMAND, "serve", str(ws.resolve()), "--read-only"]


LINES = st.lists(st.binary(max_size=400) | st.just(call_line("a")) | st.just(b'{"id":1,"method":"a"}\r\n'), max_size=8)


@given(LINES, st.integers(1, 500))
def test_framing_does_not_depend_on_how_bytes_arrive(lines, size):
    stream = b"".join(lines) + b"\n"
    whole, framer = list(Framer(limit=350).feed(stream)), Framer(limit=350)
    assert [item for at in range(0, len(stream), size) for item in framer.feed(stream[at : at + size])] == whole
    assert len(whole) == sum(bool(line.strip()) or len(line) > 350 for line in stream.split(b"\n"))
    assert all(item.reply.model_dump_json() for item in whole if isinstance(item, Rejected))
