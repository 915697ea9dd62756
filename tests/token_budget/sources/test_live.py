import json
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
import uvicorn
from mcp.server import MCPServer
from starlette.responses import PlainTextResponse

from tests.token_budget.samples import by_name, entry
from token_budget import read_source
from token_budget.text import hide

SECRET = "sk-live/4f9a+77c2"
posix = pytest.mark.skipif(sys.platform == "win32", reason="uses process groups and our own stdio transport")
linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def wait_until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_running(pid):
    try:
        return ") Z " not in Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return False


@pytest.fixture(scope="module")
def url():
    """An SDK server that wants a key: Streamable HTTP at /mcp, and SSE at /sse and at /events."""
    mcp = MCPServer("remote", instructions="Add things.", log_level="CRITICAL")

    @mcp.tool()
    def add(a: int, b: int) -> int:
        return a + b

    streamable, sse = mcp.streamable_http_app(), mcp.sse_app()

    async def app(scope, receive, send):
        if scope["type"] == "lifespan":
            return await streamable(scope, receive, send)
        if (b"authorization", f"Bearer {SECRET}".encode()) not in scope["headers"]:
            return await PlainTextResponse("no", 401)(scope, receive, send)
        scope["path"] = scope["path"].replace("/events", "/sse")
        return await (streamable if scope["path"] == "/mcp" else sse)(scope, receive, send)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, log_level="critical", ws="none", loop="asyncio"))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        wait_until(lambda: server.started)
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        server.should_exit = True
        thread.join()


def test_a_command(measure, fake):
    (server,) = measure("--", *fake("plain", "--format", "--"))["servers"]
    assert server["name"] == "fake"
    assert set(by_name(server["tools"])) == {"first", "second"}
    assert server["instructions_tokens"] > 0


@pytest.mark.parametrize("mode", ["empty-cursor", "empty-cursor-ends"])
def test_an_empty_cursor_is_followed_unless_it_starts_the_list_again(measure, fake, mode):
    assert [tool["name"] for tool in measure("--", *fake(mode))["servers"][0]["tools"]] == ["page0", "page1"]


def test_pages_are_followed(measure, fake):
    assert set(by_name(measure("--", *fake("paged"))["servers"][0]["tools"])) == {"page0", "page1", "page2"}


def test_a_server_with_no_tools(measure, fake):
    (server,) = measure("--", *fake("toolless"))["servers"]
    assert (server["error"], server["tools"]) == (None, [])


def test_a_server_that_has_no_handshake(measure, fake):
    assert set(by_name(measure("--", *fake("modern"))["servers"][0]["tools"])) == {"first", "second"}


@pytest.mark.parametrize("path", ["/mcp", "/sse", "/events"])
def test_a_url(measure, url, path):
    (server,) = measure(url + path, "--header", f"Authorization: Bearer {SECRET}")["servers"]
    assert (server["name"], list(by_name(server["tools"]))) == ("remote", ["add"])
    assert "HTTP 401" in measure(url + path, status=1)["servers"][0]["error"]


def test_a_url_that_is_not_a_server(measure, url):
    report = measure(url + "/nothing", "--header", f"Authorization: Bearer {SECRET}", status=1)
    assert "HTTP 404" in report["servers"][0]["error"]


@posix
@pytest.mark.parametrize(
    ("mode", "reason"),
    [
        ("endless", "limit of 2,000 pages"),
        ("stuck", "same cursor twice"),
        ("crash", "exited with status 1 before listing its tools: cannot log in"),
        ("flood", "longer than the limit"),
        ("deep", "nested too deeply"),
        ("nameless", "not valid MCP"),
    ],
)
def test_a_broken_server_gives_its_reason(measure, fake, mode, reason):
    assert reason in measure("--timeout", 120, "--", *fake(mode), status=1)["servers"][0]["error"]


def test_servers_are_named_and_then_asked_side_by_side(run, save, fake, tmp_path):
    (meeting := tmp_path / "meeting").mkdir()
    servers = {name: entry(fake("meet", meeting)) for name in ("one", "two")} | {"gone": {"command": "./no-such"}}
    result = run(save("c.json", {"mcpServers": servers}), "--format", "json")
    assert "one, two, gone" in result.stderr
    rows = by_name(json.loads(result.stdout)["models"][0]["servers"])
    assert rows["one"]["tokens"] == rows["two"]["tokens"] > 0
    assert "could not be started" in rows["gone"]["error"]


@pytest.mark.parametrize("format", ["table", "json", "markdown", "html"])
def test_secrets_are_never_shown(run, save, fake, url, format):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        servers = {
            mode: entry(fake(mode, "--token=arg-4f9a"), env={"API_KEY": SECRET}) for mode in ("crash", "refuse", "echo")
        }
        servers["denied"] = {"url": f"{url}/mcp?key=query-4f9a", "headers": {"X-Key": SECRET}}
        servers["events"] = {"type": "sse", "url": f"{url}/path-4f9a/sse"}
        servers["down"] = {"url": f"http://me:pass-4f9a@127.0.0.1:{closed.getsockname()[1]}/mcp"}
        servers["header"] = {"url": f"{url}/mcp", "headers": {"X-Key": "line\nbreak-4f9a"}}
        servers["scheme"] = {"url": "htp://[key-4f9a"}
        source = save("c.json", {"mcpServers": servers})
        if format == "table":
            # Only a process shows what libraries log, which is the same for every format.
            command = [sys.executable, "-c", "from token_budget.cli import main; main()", source]
            done = subprocess.run(command, capture_output=True, encoding="utf-8", check=True)
        else:
            done = run(source, "--format", format)
    assert "bad key" in done.stdout
    assert "HTTP 401" in done.stdout
    assert "4f9a" not in done.stdout
    assert done.stderr.splitlines() == [f"Starting or contacting 8 servers: {', '.join(servers)}"]


def test_a_urls_secrets_are_hidden_as_a_server_would_repeat_them():
    (endpoint,) = read_source("http://me:p%40ss@127.0.0.1:1/mcp?key=a%2Bb+4f9a")
    assert hide("bad key a+b 4f9a, Basic bWU6cEBzcw==", endpoint.secrets()) == "bad key ***, Basic ***"


@pytest.mark.parametrize(
    ("source", "status"),
    [("127.0.0.1:1/mcp?key=4f9a", 2), ("ws://me:4f9a@127.0.0.1:1", 2), ("http://127.0.0.1:1&key=4f9a", 1)],
)
def test_a_mistyped_url_is_not_repeated(run, source, status):
    result = run(source, status=status)
    assert "URL" in result.output
    assert "4f9a" not in result.output


@linux
@pytest.mark.parametrize(("mode", "status", "timeout"), [("hang", 1, 2), ("parent", 0, 30)])
def test_no_process_is_left(measure, fake, mode, status, timeout):
    report = measure("--timeout", timeout, "--", *fake(mode, "pids"), status=status)
    assert report["servers"][0]["error"] == ("timed out: no answer in 2 s (--timeout)" if status else None)
    wait_until(lambda: not any(map(is_running, Path("pids").read_text().split())))


@linux
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_no_process_is_left_after_a_signal(fake, name):
    code = "import signal; signal.signal(2, signal.default_int_handler); from token_budget.cli import main; main()"
    pids = Path("pids")
    with subprocess.Popen([sys.executable, "-c", code, "--", *fake("hang", pids)], stderr=subprocess.PIPE) as analyzer:
        wait_until(lambda: pids.exists() and pids.read_text().endswith("\n"))
        analyzer.send_signal(getattr(signal, name))
        assert analyzer.communicate()[1].strip() == b"Aborted!"
    wait_until(lambda: not any(map(is_running, pids.read_text().split())))
