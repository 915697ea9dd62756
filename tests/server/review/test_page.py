"""The review page in a real browser, against real servers."""

import http.server
import json
import sys
import threading

import pytest

from tests.http_support import BEAT, HttpServer, audited, eventually, is_beating
from tests.server.review.conftest import event, press
from tests.support import StdioServer, text_of
from tools.base.grant_store import Grant, GrantStore

expect = pytest.importorskip("playwright.sync_api").expect
pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no sandbox for commands")

MARKUP = "<img src=x onerror=window.attacked=1>"


def user_actions(ws):
    return [entry["tool"] for entry in audited(ws) if entry["agent"] == "(user)"]


def test_requests_confirmations_and_grants_by_keyboard(ws, page):
    expect(page.get_by_text("No agent has worked here yet")).to_be_visible()
    (config := ws.parent / "settings.yaml").write_text("agent: {safety: {require_confirmation: [move_file]}}")
    protected = {"path": ".mcp.json", "content": "{}"}
    with StdioServer(ws, "--config", config) as server:
        eventually(GrantStore(ws.resolve()).user_is_present)
        server.start_call("write_file", **protected)
        expect(page.locator("#waiting")).to_contain_text("Allow changes to .mcp.json?")
        expect(page.locator(".request .primary")).to_be_enabled()
        for key in ("Tab", "Enter", "Tab", "Tab", "Enter"):
            page.keyboard.press(key)
        expect(page.locator("#grants")).to_contain_text("write .mcp.json")
        assert not server.receive()["result"]["isError"]
        press(page, "Revoke")
        expect(page.locator("#grants li")).to_have_count(0)
        server.start_call("write_file", **protected)
        press(page.locator(".request"), "Deny")
        assert server.receive()["result"]["isError"]
        expect(page.locator("#denied")).to_contain_text(".mcp.json")

        (ws / "a.txt").write_text("a")
        for name, answer, is_moved in (("b.txt", "Deny", False), ("c.txt", "Allow", True)):
            eventually(GrantStore(ws.resolve()).user_is_present)
            server.start_call("move_file", path="a.txt", to=name)
            press(page.locator(".request", has_text=name), answer)
            assert server.receive()["result"]["isError"] != is_moved
            assert (ws / name).exists() == is_moved
    assert user_actions(ws) == ["allow", "revoke", "deny", "deny", "allow"]


def test_a_job_shows_its_output_and_stops(ws, page):
    with HttpServer(ws) as server, server.client("new", server.key()) as client:
        command = f"until [ -e go ]; do sleep 0.05; done; echo went $((6 * 7)); {BEAT}"
        client.call("run_command", command=command, background=True)
        expect(page.locator("#running")).to_contain_text("job 1")
        (ws / "go").touch()
        expect(page.locator("#running pre")).to_have_text("went 42")
        press(page, "Stop")
        expect(event(page, "stopped")).to_be_visible()
        assert not is_beating(ws)
        assert "The user stopped this" in text_of(client.call("manage_job", id="1"))


def test_undo_of_a_change_a_file_an_agent_and_everything_since(ws, page):
    def files():
        return {path.name: path.read_text() for path in ws.iterdir()}

    with (
        StdioServer(ws, "--agent", "ann") as ann,
        HttpServer(ws) as server,
        server.client("old", server.key("bob")) as bob,
    ):
        ann.call("write_file", path="a.txt", content="one\n")
        ann.call("edit_file", path="a.txt", old="one", new="two")
        bob.call("run_command", command="echo b > b.txt; echo c > c.txt")
        ann.call("write_file", path="d.txt", content="d\n")
        bob.call("write_file", path="e.txt", content="e\n")
    expect(page.locator("#agents li", has_text="ann")).to_contain_text("3 calls")

    press(page, "By file")
    expect(page.locator("#pile .files > li", has_text="a.txt").locator(".plus, .minus")).to_have_text(["+two"])
    press(page, "Everything")

    press(event(page, "Created a.txt"), "Undo change")
    expect(page.get_by_role("dialog")).to_contain_text("would overwrite later work")
    page.keyboard.press("Escape")
    press(event(page, "Created e.txt"), "Undo change")
    expect(page.locator("#toast")).to_contain_text("removed e.txt")
    assert "e.txt" not in files()
    press(page.locator("#toast"), "Redo")
    eventually(lambda: "e.txt" in files())

    command = event(page, "echo b > b.txt")
    command.locator(".change summary").first.click()
    press(command, "Undo file c.txt")
    expect(page.locator("#toast")).to_contain_text("removed c.txt")
    assert sorted(files()) == ["a.txt", "b.txt", "d.txt", "e.txt"]

    press(command, "Undo everything since here")
    press(page.get_by_role("dialog"), "Undo")
    expect(page.locator("#toast")).to_contain_text("d.txt")
    assert files() == {"a.txt": "two\n"}

    press(page, "Undo all of ann")
    press(page.get_by_role("dialog"), "Undo")
    expect(page.locator("#toast")).to_contain_text("a.txt")
    assert files() == {}
    assert user_actions(ws) == ["undo"] * 5


def test_undo_of_a_job_asks_before_it_takes_what_the_user_may_have_saved(ws, page):
    for name in ("saved", "gone"):
        (ws / name).write_text("old")
    with StdioServer(ws) as server:
        server.call("run_command", command="rm gone; echo ready; sleep 100", background=True)
        eventually(lambda: not (ws / "gone").exists())
        (ws / "saved").write_text("mine")
        server.call("manage_job", id="1", stop=True)
    press(page, "Undo change")
    expect(page.get_by_role("dialog")).to_contain_text("while the command ran: changed saved.")
    assert [(ws / name).read_text() for name in ("saved", "gone")] == ["mine", "old"]
    press(page.get_by_role("dialog"), "Undo them too")
    expect(page.locator("#toast")).to_contain_text("reverted saved")
    press(page.locator("#toast"), "Redo")
    eventually(lambda: not (ws / "gone").exists())
    assert (ws / "saved").read_text() == "mine"


def test_markup_stays_text_and_denied_files_stay_hidden(ws, page):
    (ws / ".env").write_text("TOKEN=canary-0123456789abcdef\n")
    GrantStore(ws.resolve()).grant(Grant("use", ".env"))
    with StdioServer(ws) as server:
        server.call("write_file", path=MARKUP, content=f"{MARKUP}\u202e\n")
        server.call("run_command", command=f"echo '{MARKUP}'; cat .env; sleep 100", background=True)
        expect(page.locator("#running pre")).to_contain_text(f"{MARKUP}\nTOKEN=[secret]")
        (ws / ".env").write_text("TOKEN=canary-fedcba9876543210\n")
        server.call("manage_job", id="1", stop=True)
    press(page, "By file")
    expect(page.locator("#pile .plus")).to_have_text(f"+{MARKUP}\\u202e")
    expect(page.locator("#pile .name", has_text=MARKUP)).to_be_visible()
    assert (page.locator("img").count(), page.evaluate("window.attacked")) == (0, None)
    assert "canary" not in page.content()


def test_a_page_of_another_origin_gets_nothing_even_with_the_secret(ws, page, url):
    class Other(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(f'<iframe src="{url}"></iframe>'.encode())

    store = GrantStore(ws.resolve())
    store.grant(Grant("ports", ""))
    base, secret = url.split("#")
    attempt = """([address, secret, body]) => Promise.all(["cors", "no-cors"].map((mode) =>
        fetch(address, {method: "POST", mode, body, headers: {Authorization: `Bearer ${secret}`}})
        .then((reply) => reply.text(), () => "")))"""
    arguments = [f"{base}api/revoke", secret, json.dumps({"id": store.grants()[0].name})]
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Other) as site:
        threading.Thread(target=site.serve_forever, args=(0.02,), daemon=True).start()
        other = page.context.new_page()
        other.goto(f"http://127.0.0.1:{site.server_port}/")
        assert other.evaluate(attempt, arguments) == ["", ""]
        assert other.frame_locator("iframe").locator("#grants").count() == 0
        site.shutdown()
    assert store.grants()
    page.evaluate(attempt, arguments)
    assert not store.grants()
