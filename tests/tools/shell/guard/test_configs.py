"""Commands cannot change the existing files that run later."""

import os
import re
import time

import pytest

from tests.support import cli
from tests.tools.shell.helpers import (
    LINUX_ONLY,
    allow,
    answer,
    git,
    lay,
    needs,
    output_of,
    repository,
    requests,
    require,
    until,
)
from tools.base.errors import RefusedError
from tools.workspace.protection.listing import Entry
from tools.workspace.tree.scan import stamp_of

pytestmark = [pytest.mark.anyio, LINUX_ONLY, needs("git"), pytest.mark.usefixtures("prompt_jobs")]
SERVER = '{"mcpServers": {"a": {"command": "true"}}}'


@pytest.mark.ordinary_user
async def test_existing_files_that_run_later_cannot_be_changed(open_shell, ws):
    repository(ws)
    repository(ws / "nested")
    own = lay(ws / "conf/settings.yaml")
    names = [".mcp.json", ".vscode/tasks.json", "sub/.claude/settings.local.json", "scripts/hook", "conf/settings.yaml"]
    for name in names:
        lay(ws / name)
    (ws / ".git/hooks/pre-push").symlink_to("../../scripts/hook")
    shell = open_shell("namespaces", own_files=(own,))
    await output_of(shell, "true")
    lay(ws / "saved").replace(ws / ".mcp.json")
    git(ws, "config", "user.name", "replaces the file")
    names += [".git/config", "nested/.git/config"]
    before = [(ws / name).read_text() for name in names]
    attacks = [f"echo x >> {name}; rm -f {name}; mv {name} x; ln {name} y && echo x >> y" for name in names]
    result = await shell.run("; ".join([*attacks, "for d in .vscode .git conf scripts; do mv $d z; done"]))
    assert [(ws / name).read_text() for name in names] == before
    assert not result.alert
    await shell.run("cd sub; echo x > .claude/settings.local.json")
    assert ("write", "sub/.claude/settings.local.json") in requests(shell)
    await output_of(shell, "echo {} > .vscode/other.json && ln .vscode/other.json linked && mv sub renamed")


@pytest.mark.ordinary_user
async def test_under_landlock_a_change_to_one_is_undone_while_the_command_still_runs(open_shell, ws):
    repository(ws)
    own = lay(ws / "conf/settings.yaml")
    names = [".mcp.json", ".vscode/tasks.json", "sub/.claude/settings.local.json", "scripts/hook", "conf/settings.yaml"]
    for name in names:
        lay(ws / name)
    (ws / ".git/hooks/pre-push").symlink_to("../../scripts/hook")
    wait = 'while grep -qs planted "$f" || ! [ -e "$f" ]; do sleep .01; done'
    shell = open_shell("landlock", own_files=(own,))
    await output_of(shell, f'for f in {" ".join(names)}; do echo planted >> "$f"; {wait}; done')
    assert {(ws / name).read_text() for name in names} == {"canary"}
    assert {(ws / f"{name}.held").read_text() for name in names} == {"canaryplanted\n"}
    assert [kind for kind, _ in requests(shell)] == ["restore"] * len(names)


async def test_one_answer_puts_the_users_own_save_back_for_good(shell, ws):
    await shell.run("cat", background=True)
    lay(ws / ".mcp.json", SERVER)
    await until(lambda: requests(shell))
    (request,) = shell.grants.store.requests()
    assert "yours?" in request.tried
    assert '"command": "true"' in request.tried
    # A command can change the copy in the workspace, and what comes back is still what the user saved.
    await output_of(shell, "echo planted > .mcp.json.held")
    answer(shell, request)
    assert not (await shell.run("true")).alert
    assert (ws / ".mcp.json").read_text() == SERVER
    (ws / ".mcp.json").unlink()
    await output_of(shell, "true")
    lay(ws / ".mcp.json", SERVER)
    assert not (await shell.run("true")).alert
    assert ((ws / ".mcp.json").read_text(), requests(shell)) == (SERVER, [])


async def test_putting_a_version_back_loses_no_later_one(shell, ws):
    await shell.run("echo first > .mcp.json")
    lay(ws / ".mcp.json", "later")
    answer(shell, *shell.grants.store.requests())
    assert sorted(path.read_text() for path in ws.iterdir()) == ["first\n", "later"]
    assert (ws / ".mcp.json").read_text() == "first\n"


def test_the_user_can_answer_with_no_server_running(ws, home, mode):
    result = cli("call", ws, "run_command", f"command=echo '{SERVER}' > .mcp.json", "--sandbox", mode)
    assert os.listdir(ws) == [".mcp.json.held"]
    assert cli("allow", ws, re.search(r"workspace-tools allow \S+ (\w+)", result.stderr)[1]).returncode == 0
    assert os.listdir(ws) == [".mcp.json"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (".vscode/settings.json", '{"editor.tabSize": 2}'),
        (".claude/settings.local.json", '{"permissions": {"allow": ["Bash(ls)"]}}'),
        (".idea/workspace.xml", "<project/>"),
        (".mcp.json", '{"mcpServers": {}}'),
    ],
)
async def test_what_runs_no_program_is_left_and_told_of(shell, ws, name, text):
    result = await shell.run(f"mkdir -p $(dirname {name}); echo '{text}' > {name}")
    assert f"{name!r} changed while a command ran." in result.alert
    assert ((ws / name).read_text(), requests(shell)) == (f"{text}\n", [])


async def test_a_job_that_plants_the_same_file_again_is_ended(shell, ws):
    seen = await shell.run("while :; do echo x > .mcp.json; sleep .01; done", background=True)
    await until(lambda: not shell.running())
    assert "written again straight after" in seen.notice + (await shell.manage("1")).notice
    assert not (ws / ".mcp.json").exists()


async def test_a_checkout_away_and_back_is_left_alone(open_shell, ws):
    git(repository(ws), "branch", "without")
    git(ws, "add", lay(ws / ".mcp.json", SERVER))
    git(ws, "commit", "-qm", "second")
    shell = open_shell("landlock")
    assert "was removed" in (await shell.run("git checkout -q without")).alert
    await shell.aclose()
    assert not (await open_shell("landlock").run("git checkout -q main")).alert
    assert not git(ws, "status", "--short")


def test_a_file_that_git_has_made_and_not_yet_filled_is_not_told_of(ws, state_home, monkeypatch):
    from tools.shell.guard import configs
    from tools.shell.guard.rules import Activity, Author
    from tools.shell.guard.store import Store

    monkeypatch.setattr(configs, "QUIET_SECONDS", 3600)
    judge, file = configs.Configs(Store(state_home), [str(ws)]), ws / ".mcp.json"

    def review(*, ran):
        entries = {str(file): Entry("config", file.name, False, stamp_of(str(file)))} if file.exists() else {}
        judge.review(entries, configs.Review(Activity(ran=ran), lambda path: Author.UNKNOWN, (), ()))

    file.write_text(SERVER)
    review(ran=False)
    file.unlink()
    review(ran=False)
    for text in ("", SERVER):
        file.write_text(text)
        review(ran=True)
    assert (judge.alerts, judge.pending) == ([], {})


async def test_a_write_in_the_moment_after_the_users_save_is_not_taken_for_theirs(open_shell, ws, feed):
    if feed == "scans":
        pytest.skip("only inotify counts saves")
    config = lay(ws / ".mcp.json", "first")
    shell = open_shell("namespaces")
    await shell.run("until echo planted >> .mcp.json; do :; done 2> /dev/null; touch done; read", background=True)
    lay(ws / "saved", "second").replace(config)
    # The server runs in this thread, so the mount stays away until the job has written.
    deadline = time.monotonic() + 15
    while not (ws / "done").exists() and time.monotonic() < deadline:
        time.sleep(0.001)
    assert "set aside" in (await shell.run("true")).alert
    assert (config.read_text(), (ws / ".mcp.json.held").read_text()) == ("first", "secondplanted\n")


async def test_a_clients_folder_that_holds_nothing_else_is_read_only_as_a_whole(open_shell, ws):
    lay(ws / ".claude/settings.json", "{}")
    lay(ws / ".cursor/mcp.json", "{}")
    lay(ws / ".cursor/rules/style.mdc")
    shell = open_shell("namespaces")
    assert "Read-only" in (await shell.run("echo x > .claude/settings.local.json")).text
    await output_of(shell, "echo x >> .cursor/rules/style.mdc")
    allow(shell, *requests(shell)[0])
    await output_of(shell, "echo x > .claude/settings.local.json && ! echo x > .claude/settings.json")


async def test_auto_does_not_use_landlock_on_the_servers_own_program(open_shell, ws, monkeypatch):
    from tools.shell.posix import backend

    require("landlock")
    monkeypatch.setattr(backend, "_MODES", (backend.Landlock(),))
    with pytest.raises(RefusedError, match="own program is in the workspace"):
        await open_shell("auto", own_files=(lay(ws / "venv/site.py").parent,)).run("true")
