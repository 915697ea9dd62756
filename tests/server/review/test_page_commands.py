"""In a browser: what the page says of commands agrees with the processes, and their results can be found."""

import contextlib
import http.server
import secrets
import signal
import subprocess
import sys
import threading

import pytest

from server.agent.audit import log_files
from tests.http_support import eventually
from tests.server.review.conftest import event, press
from tests.tools.shell.helpers import require
from tools.base.grant_store import Grant, GrantStore
from tools.base.state import state_folder

expect = pytest.importorskip("playwright.sync_api").expect
pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no sandbox for commands")


@contextlib.contextmanager
def suspended(process):
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


@pytest.fixture
def sleeper():
    """A command that no other test runs."""
    return f"sleep 100.{secrets.randbelow(10**9)}"


def in_process_table(command):
    return command in subprocess.check_output(["ps", "-A", "-o", "args="], text=True, errors="replace").splitlines()


@pytest.fixture
def users_port():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler) as app:
        threading.Thread(target=app.serve_forever, args=(0.02,), daemon=True).start()
        yield app.server_port
        app.shutdown()


def test_stop_says_so_when_the_server_is_suspended(page, serve, sleeper):
    agent = serve()
    agent.run(f"echo on; {sleeper}", background=True)
    expect(page.locator("#running pre")).to_have_text("on")
    with suspended(agent.process):
        press(page, "Stop")
        expect(page.locator("#toast")).to_contain_text("Could not stop it")
        expect(page.locator("#running").get_by_text("Its server does not answer")).to_be_visible()
        assert in_process_table(sleeper)
    expect(page.locator("#running")).to_be_hidden()
    assert not in_process_table(sleeper)


def test_a_killed_server_and_a_suspended_page_show_as_such(page, review, serve, sleeper):
    agent = serve()
    agent.run(f"echo on; {sleeper}", background=True)
    expect(page.locator("#running pre")).to_have_text("on")
    eventually(lambda: in_process_table(sleeper))
    agent.process.kill()
    expect(event(page, "its server was killed")).to_be_visible()
    expect(page.locator("#running")).to_be_hidden()
    eventually(lambda: not in_process_table(sleeper))
    with suspended(review[0]):
        expect(page.locator("#connection")).to_have_text("Not answering")
    expect(page.locator("#connection")).to_have_text("Live")


def test_a_late_dev_server_asks_and_its_link_reaches_it(ws, page, serve, users_port):
    require("namespaces")
    (ws / "index.html").write_text("the job's page")
    server = f"python3 -m http.server -b 127.0.0.1 {users_port}"
    (ws / "later").write_text(f"echo on; until [ -e go ]; do sleep 0.05; done; {server}")
    serve().run("sh later", background=True)
    (ws / "go").touch()
    expect(page.locator(".request")).to_contain_text("reach the ports that jobs listen on")
    expect(page.locator("#running a")).to_have_count(0)
    press(page, "Let my browser reach it")
    press(page.get_by_role("dialog"), "Allow")
    address = page.locator("#running a").get_attribute("href")
    expect(page.locator(".request")).to_have_count(0)
    assert str(users_port) not in address
    (other := page.context.new_page()).goto(address)
    expect(other.locator("body")).to_have_text("the job's page")


def test_a_job_that_is_refused_a_local_port_asks_at_once(ws, page, serve, users_port):
    require("namespaces")
    wait = "echo on; until [ -e go ]; do sleep 0.05; done"
    serve().run(f"{wait}; : </dev/tcp/127.0.0.1/{users_port}; sleep 100", background=True)
    (ws / "go").touch()
    expect(page.locator(".request h3")).to_contain_text(f"localhost:{users_port}")


def test_an_old_failure_is_found_with_its_output(ws, page, serve):
    (ws / ".env").write_text("TOKEN=canary-0123456789abcdef\n")
    GrantStore(ws.resolve()).grant(Grant("use", ".env"))
    agent = serve()
    agent.run("cat .env; echo Größe $((6 * 7))nd; exit 3")
    for _ in range(80):
        agent.run(f"true {'x' * 4000}")
    for _ in range(320):
        agent.call("list_files")
    press(page, "Failures")
    expect(page.locator("li.event .tag")).to_have_text(["exit 3"])
    press(page, "Everything")
    expect(page.locator("li.event")).to_have_count(50)
    page.get_by_role("searchbox").fill("ECHO GRÖSSE")
    expect(page.locator("li.event")).to_have_count(1)
    page.locator(".result summary").click()
    expect(page.locator(".result pre")).to_have_text("exit 3\nTOKEN=[secret]\nGröße 42nd")
    assert not [file for file in log_files(state_folder(ws.resolve())) if b"42nd" in file.read_bytes()]


def test_a_crashed_job_keeps_its_output(ws, page, serve):
    serve().run("echo on; until [ -e go ]; do sleep 0.05; done; echo boom $((6 * 7)); exit 9", background=True)
    (ws / "go").touch()
    (row := event(page, "exit 9 ·")).get_by_text("Last output").click()
    expect(row.locator("pre")).to_contain_text("boom 42")
    expect(row.locator(".tag")).to_have_text("failed")
