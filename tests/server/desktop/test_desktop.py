"""A real stdio server whose client cannot ask, with stand-ins for the dialog and the browser."""

import contextlib
import json
import os
import re
import subprocess
import sys

import pytest

from tests.http_support import HttpServer, audited
from tests.server.desktop.stand_in import call_page
from tests.support import COMMAND, StdioServer, text_of
from tools.base.grant_store import GrantStore

PROTECTED = {"path": ".mcp.json", "content": "{}"}


def result_of(server):
    return server.receive()["result"]


def settings(ws, content):
    (path := ws.parent / "settings.yaml").write_text(json.dumps(content))
    return "--config", path


def is_running(pid):
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, 0)
        return True
    return False


def test_a_yes_in_the_dialog_lets_the_call_through(ws, screen):
    with StdioServer(ws, env=screen.env) as server:
        server.call("write_file", path="plain.txt", content="x")
        assert not screen.dialogs
        server.start_call("write_file", **PROTECTED)
        shown = screen.answer("Allow")
        assert not result_of(server)["isError"]
    assert shown["default"] == "Deny"
    for part in ("changes to .mcp.json", "Agent default", str(ws), "your rights"):
        assert part.replace(" ", "") in "".join(shown["text"].split())
    assert [entry["via"] for entry in audited(ws) if entry["tool"] == "allow"] == ["dialog"]


def test_a_no_is_not_asked_again(ws, screen):
    with StdioServer(ws, env=screen.env) as server:
        server.start_call("write_file", **PROTECTED)
        screen.answer("Deny")
        assert "said no" in text_of(result_of(server))
        assert "said no" in text_of(server.call("write_file", **PROTECTED))
    assert (len(screen.dialogs), screen.pages) == (1, [])


def test_with_no_answer_the_request_stays_open_and_its_command_works_with_no_path(ws, screen, state_home):
    with StdioServer(ws, env=screen.env) as server:
        server.start_call("write_file", **PROTECTED)
        screen.answer("nothing")
        command = re.search(r"`(.*?)`", text_of(result_of(server)))[1]
        subprocess.run(["/bin/sh", "-c", command], env={"PATH": "", "XDG_STATE_HOME": state_home}, check=True)
        assert not server.call("write_file", **PROTECTED)["isError"]


def test_a_dialog_outlives_a_cancelled_call(ws, screen):
    with StdioServer(ws, env=screen.env) as server:
        call = server.start_call("write_file", **PROTECTED)
        screen.next_dialog()
        server.notify("notifications/cancelled", requestId=call)
        server.request("ping")
        screen.press("Allow")
        screen.until(GrantStore(ws.resolve()).standing)
        assert not (ws / ".mcp.json").exists()


def test_servers_take_turns_and_an_answer_elsewhere_closes_the_dialog(ws, screen, tmp_path):
    (other := tmp_path / "other").mkdir()
    with StdioServer(ws, env=screen.env) as one, StdioServer(other, env=screen.env) as two:
        one.start_call("write_file", **PROTECTED)
        first = screen.next_dialog()
        two.start_call("write_file", **PROTECTED)
        screen.until(GrantStore(other.resolve()).requests)
        for _ in range(200):
            two.request("ping")
        assert len(screen.dialogs) == 1
        store = GrantStore(ws.resolve())
        store.deny(store.requests()[0])
        second = screen.next_dialog()
        assert not is_running(first["pid"])
        assert "said no" in text_of(result_of(one))
        two.notify("notifications/cancelled", requestId=2)
    assert not is_running(second["pid"])


def test_after_three_refusals_the_page_opens_once_in_place_of_dialogs(ws, screen):
    with StdioServer(ws, env=screen.env) as server:
        for number in range(3):
            server.start_call("write_file", path=f"{number}/.mcp.json", content="{}")
            screen.answer("Deny")
            result_of(server)
        server.start_call("write_file", **PROTECTED)
        [url] = screen.until(lambda: screen.pages)
        call_page(url, "answer", id=call_page(url, "overview")["waiting"][0]["id"], allow=False)
        result_of(server)
        screen.until(lambda: not GrantStore(ws.resolve()).user_is_present())
        assert "show=true" in text_of(server.call("write_file", path="more/.mcp.json", content="{}"))
    assert (len(screen.dialogs), len(screen.pages)) == (3, 1)


@pytest.mark.parametrize("why", ["too long", "no display"])
def test_what_no_dialog_can_show_goes_to_the_page(ws, screen, why):
    config = settings(ws, {"agent": {"safety": {"require_confirmation": ["write_file"]}}})
    with StdioServer(ws, *config, env=screen.env) as server:
        server.start_call("write_file", path="a.txt", content="line\n" * (30 if why == "too long" else 1))
        if why == "no display":
            screen.answer("no display")
        [url] = screen.until(lambda: screen.pages)
        call_page(url, "answer", id=call_page(url, "overview", visible=True)["waiting"][0]["id"], allow=True)
        assert not result_of(server)["isError"]
    assert len(screen.dialogs) == (why == "no display")


def test_a_page_on_the_screen_comes_before_a_dialog_and_its_address_stays_secret(ws, screen):
    with StdioServer(ws, env=screen.env) as server:
        said = text_of(server.call("list_changes", show=True))
        [url] = screen.pages
        assert "now open" in said
        assert not any(part in said for part in ("127.0.0.1", url.partition("#")[2]))
        call_page(url, "overview", visible=True)
        assert "already" in text_of(server.call("list_changes", show=True))
        server.start_call("write_file", **PROTECTED)
        [request] = screen.until(lambda: call_page(url, "overview", visible=True)["waiting"])
        call_page(url, "answer", id=request["id"], allow=True)
        assert not result_of(server)["isError"]
    assert not screen.dialogs


def test_the_screen_is_left_alone_over_http_and_with_dialogs_off(ws, screen, monkeypatch):
    for name, value in screen.env.items():
        monkeypatch.setenv(name, value)
    with (
        StdioServer(ws, *settings(ws, {"dialogs": False})) as quiet,
        HttpServer(ws) as http,
        http.client("new", http.key()) as remote,
    ):
        for client in (quiet, remote):
            assert client.call("write_file", **PROTECTED)["isError"]
            assert "was not opened" in text_of(client.call("list_changes", show=True))
    assert (screen.dialogs, screen.pages) == ([], [])


def test_a_dialog_program_in_the_workspace_is_never_run(ws, screen):
    for name in ("zenity", "osascript"):
        (ws / name).write_text("#!/bin/sh\necho Allow\n")
        (ws / name).chmod(0o755)
    with StdioServer(ws, env=screen.env | {"PATH": f"{ws}:{screen.env['PATH']}"}) as server:
        server.start_call("write_file", **PROTECTED)
        screen.answer("Deny")
        assert result_of(server)["isError"]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux shows a process's environment")
def test_a_server_with_a_bare_environment_finds_its_clients_screen(ws, screen):
    # The shell stands for the client. It must stay, as the server's parent, so a second command follows.
    client = ["/bin/sh", "-c", 'env -u DISPLAY -u WAYLAND_DISPLAY "$@"; exit', "sh", *COMMAND]
    with StdioServer(ws, command=client, env=screen.env) as server:
        server.start_call("write_file", **PROTECTED)
        screen.answer("Allow")
        assert not result_of(server)["isError"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs the guard's verdict on a new file")
def test_a_file_that_was_set_aside_is_put_back_from_the_dialog(ws, screen):
    (ws / "servers.txt").write_text('{"mcpServers": {"a": {"command": "canary"}}}')
    with StdioServer(ws, env=screen.env) as server:
        server.start_call("run_command", command="cp servers.txt .mcp.json")
        assert "set aside" in screen.answer("Allow")["text"].replace("\n", " ")
        assert "has now allowed" in text_of(result_of(server))
        assert "canary" in (ws / ".mcp.json").read_text()


def test_the_dialog_shows_the_whole_command_and_a_yes_runs_it_once(ws, screen, tmp_path):
    command = f"echo {'x' * 100} >> {tmp_path / 'canary'}"
    with StdioServer(ws, env=screen.env) as server:
        for button in ("Allow once", "Deny"):
            server.start_call("run_command", command=command, unsandboxed=True)
            assert command.replace(" ", "") in "".join(screen.answer(button)["text"].split())
            assert result_of(server)["isError"] == (button == "Deny")
    assert (tmp_path / "canary").read_text() == f"{'x' * 100}\n"
