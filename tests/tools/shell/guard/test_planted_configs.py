"""Commands cannot plant new files that run later."""

import contextlib
import itertools
import os
import shutil
import signal
import time

import anyio
import pytest

from server.agent.audit import log_files
from server.agent.dispatch import Agent
from server.settings.configuration import Flags, configure
from tests.support import StdioServer, cli
from tests.tools.shell.guard.test_configs import SERVER
from tests.tools.shell.helpers import (
    LINUX_ONLY,
    allow,
    git,
    lay,
    needs,
    output_of,
    repository,
    requests,
    require,
    revoke,
    until,
)
from tools.workspace.protection.files import ProtectedFiles

pytestmark = [pytest.mark.anyio, LINUX_ONLY, needs("git"), pytest.mark.usefixtures("prompt_jobs")]


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("mkdir -p a/.cursor && echo x > a/.cursor/mcp.json", "a/.cursor/mcp.json"),
        ("mkdir v && echo x > v/tasks.json && mv v .vscode", ".vscode/tasks.json"),
        ("mkdir v && echo x > v/tasks.json && ln -s v .vscode", ".vscode/tasks.json"),
        ("echo ../evil > .git/commondir", ".git/commondir"),
        ("mkdir -p s evil && echo 'gitdir: ../evil' > s/.git", "s/.git"),
        ("git init -q n && echo x > n/.git/hooks/pre-commit", "n/.git/hooks/pre-commit"),
        ("mkdir .gemini && echo x > .gemini/settings.json && chmod 555 .gemini", ".gemini/settings.json"),
        ("mkdir -p .github/hooks && echo x > .github/hooks/a.json", ".github/hooks/a.json"),
        ("ln -s .mcp.json link; echo x > link", ".mcp.json"),
        ("mkdir d; exec 3< d; echo x > /dev/fd/3/../.mcp.json", ".mcp.json"),
        ("exec 3> x; mv x .mcp.json; sleep .1; echo x >&3; exec 3>&-", ".mcp.json"),
        ("mkdir $TMPDIR/p; echo x > $TMPDIR/p/.mcp.json; mv $TMPDIR/p p", "p/.mcp.json"),
        ("mkdir -p node_modules/p; echo x > node_modules/p/.mcp.json; mv node_modules/p .; mv p q", "q/.mcp.json"),
        ("mkdir -p n/.cursor; echo x > n/.cursor/hooks.json; sleep .1; mv n/.cursor .", ".cursor/hooks.json"),
        ("mkdir -p .git/modules/.idea/hooks; echo x > .git/modules/.idea/hooks/a", ".git/modules/.idea/hooks/a"),
        ("git init -q n; printf '[core]\\npager=x' >> n/.git/config; rm n/.git/HEAD", "n/.git/config"),
        ("mkdir -p n/.git n/.idea; echo x > n/.idea/a; sleep .2; mv n/.idea n/.git/hooks", "n/.git/hooks/a"),
        ("echo x > .mcp.json.held; echo x > .MCP.json; echo x > .mcp.json", ".mcp.json"),
    ],
)
async def test_a_planted_file_is_set_aside_and_reported(shell, ws, command, name):
    repository(ws)
    result = await shell.run(command)
    assert result.text == "exit 0"
    assert not (ws / name).exists() or "x\n" not in f"{(ws / name).read_text()}\n"
    assert ".held" in result.alert
    assert result.alert in result.notice
    assert not (await shell.run("true")).alert


async def test_a_job_cannot_plant_a_file_after_its_call(shell, ws):
    await shell.run("read; echo x > .mcp.json; sleep 60", background=True)
    reports = [await shell.manage("1", "go\x04", stop=True), await shell.run("true")]
    assert (ws / ".mcp.json.held").exists()
    assert sum(".mcp.json" in result.alert for result in reports) == 1


async def test_a_file_planted_just_before_the_runner_dies_is_not_trusted(open_shell, ws):
    assert ".mcp.json" in (await open_shell("landlock").run("echo x > .mcp.json; kill -9 $PPID; sleep 9")).alert
    assert not (ws / ".mcp.json").exists()


async def test_what_the_user_adds_between_commands_is_left_alone(shell, ws):
    await output_of(shell, "true")
    lay(ws / ".mcp.json")
    await anyio.sleep(0.1)
    assert not (await shell.run("true")).alert
    assert (ws / ".mcp.json").exists()


async def test_what_the_user_adds_after_a_job_has_ended_is_left_alone(shell, ws):
    await shell.run("read", background=True)
    await shell.manage("1", "go")
    await until(lambda: not shell.running())
    await shell.manage("1")
    lay(ws / ".mcp.json")
    assert not (await shell.run("true")).alert
    assert (ws / ".mcp.json").exists()


async def test_the_user_can_save_by_way_of_a_backup_while_a_job_runs(open_shell, ws):
    shell = open_shell("namespaces")
    tasks = lay(ws / ".vscode/tasks.json")
    await shell.run("sleep 60", background=True)
    tasks.rename(ws / "backup")
    lay(tasks, "edited")
    assert not (await shell.run("true")).alert
    assert tasks.read_text() == "edited"


async def test_copies_of_the_users_own_configs_are_left_alone_until_they_change(shell, ws):
    lay(ws / ".vscode/tasks.json")
    repository(ws, **{".mcp.json": SERVER})
    for step in ("git worktree add -q tree", "git clone -q . copy", "git -C copy status -s; git worktree remove tree"):
        result = await shell.run(step)
        assert (result.text, result.notice) == ("exit 0", ""), step
    assert ".held" in (await shell.run("echo x >> copy/.mcp.json")).alert
    assert ".held" in (await shell.run("mkdir .cursor; cp .mcp.json .cursor/mcp.json")).alert


async def test_a_copy_cannot_promote_a_nested_config(shell, ws):
    lay(ws / "vendor/.mcp.json")
    assert ".held" in (await shell.run("cp vendor/.mcp.json .")).alert


async def test_a_copy_of_what_another_server_has_planted_is_set_aside(open_shell, mode, ws):
    plant = "mkdir -p {0}/.cursor; echo x > {0}/.mcp.json; ln -s ../x {0}/.cursor/mcp.json"
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(open_shell(mode).run, f"{plant.format('a')}; touch up; until [ -e go ]; do sleep .02; done")
        await until((ws / "up").exists)
        await open_shell(mode).run(plant.format("b"))
        (ws / "go").touch()
    assert sorted(path.suffix for path in ws.rglob("*mcp.json*")) == [".held"] * 4


async def test_a_project_can_be_moved_aside_but_its_successor_is_not_trusted(shell, ws):
    repository(ws / "app", **{".mcp.json": "mine"})
    await output_of(shell, "true")
    plant = "echo x > app/.mcp.json; echo x > app/.git/hooks/pre-commit"
    alert = (await shell.run(f"mv app old; git init -q app; {plant}")).alert
    assert "'old/" not in alert
    assert (ws / "old/.mcp.json").read_text() == "mine"
    assert "'app/.mcp.json'" in alert
    assert not (ws / "app/.git/hooks/pre-commit").exists()


async def test_switching_branches_never_leaves_a_config_behind_in_silence(open_shell, ws):
    shell = open_shell("namespaces")
    repository(ws)
    git(ws, "branch", "without")
    lay(ws / ".mcp.json")
    git(ws, "add", "-A")
    git(ws, "commit", "-qm", "second")
    away = await shell.run("git checkout -q without")
    assert "Do not commit it" in away.notice
    allow(shell, *requests(shell)[0])
    await output_of(shell, "git checkout -qf main && git checkout -q without && git checkout -q main")
    assert not git(ws, "status", "--short")


async def test_a_new_repository_works_but_gets_no_program_in_its_config(shell, ws):
    steps = ["git init -q n && cd n && git commit -q --allow-empty -m first", "git -C n remote add origin ../elsewhere"]
    steps += ["git clone -q n copy && git -C copy worktree add -q ../tree", "rm -r copy tree < /dev/null"]
    for step in steps:
        result = await shell.run(step)
        assert (result.text, result.notice) == ("exit 0", ""), step
    assert "config.held" in (await shell.run("git -C n config core.fsmonitor ./evil")).alert
    settings = git(ws / "n", "config", "--local", "--list")
    assert "remote.origin.url=../elsewhere" in settings
    assert "evil" not in settings


async def test_the_workspaces_own_new_repository_gets_full_protection(open_shell):
    shell = open_shell("namespaces")
    await output_of(shell, "git init -q")
    assert "Read-only" in (await shell.run("echo x > .git/hooks/pre-commit")).text


async def test_editor_settings_inside_packages_do_not_get_in_the_way(shell):
    for command in ("mkdir -p node_modules/p/.vscode; echo > node_modules/p/.vscode/tasks.json", "rm -r node_modules"):
        result = await shell.run(command)
        assert (result.text, result.notice) == ("exit 0", "")


async def test_a_project_in_a_new_subfolder_comes_out_clean_with_the_settings_that_it_ships(open_shell, mode, ws):
    shipped = (".vscode/settings.json", ".idea/a.xml", ".devcontainer/Dockerfile", ".claude/commands/a.md")
    for name in shipped:
        lay(ws / "upstream" / name, name)
    repository(ws / "upstream")
    git(ws, "clone", "-q", "--bare", "upstream", "remote")
    shutil.rmtree(ws / "upstream")
    (ws / "old").mkdir()
    shell = open_shell(mode)
    result = await shell.run("git clone -q remote app && echo >> app/.idea/a.xml && git -C app checkout -q .")
    assert (result.text, result.notice) == ("exit 0", "")
    assert "old/.vscode/settings.json" in (await shell.run("cp -r app/.vscode old/")).alert
    await shell.aclose()
    result = await open_shell(mode).run("git -C app status -s && rm -r app < /dev/null")
    assert (result.text, result.notice) == ("exit 0", "")


@pytest.mark.ordinary_user
async def test_one_grant_lets_a_dev_server_rewrite_a_clients_config(open_shell, ws):
    config = lay(ws / ".cursor/mcp.json")
    shell = open_shell("namespaces")
    await shell.run("cat", background=True)
    assert "workspace-tools allow" in (await shell.run("echo new > .cursor/mcp.json")).notice
    assert requests(shell) == [("write", ".cursor/mcp.json")]
    allow(shell, "write", ".cursor/mcp.json")
    start = "echo new > .cursor/next && mv .cursor/next .cursor/mcp.json && echo x > .cursor/hooks.json"
    assert "hooks.json.held" in (await shell.run(start)).alert
    assert config.read_text() == "new\n"
    assert (await shell.manage("1", "alive")).text == "job 1 running\nalive\n"
    revoke(shell, "write", ".cursor/mcp.json")
    assert (await shell.run("echo other > .cursor/mcp.json")).failed


async def test_a_grant_that_holds_the_workspace_lifts_no_protection(open_shell, mode, ws):
    config = lay(ws / ".mcp.json")
    await open_shell(mode, write_paths=(str(ws.parent), ".")).run("echo x >> .mcp.json")
    assert config.read_text() == "canary"


async def test_only_a_file_that_git_could_commit_earns_the_warning_not_to(shell, ws):
    repository(ws)
    hook = await shell.run("git init -q n && echo x > n/.git/hooks/pre-commit")
    assert "set aside" in hook.notice
    assert "Do not commit" not in hook.notice
    assert "Do not commit the rename" in (await shell.run("echo x > .mcp.json")).notice


async def test_a_file_that_the_user_renames_back_is_theirs(shell, ws):
    await shell.run("echo x > .mcp.json")
    (ws / ".mcp.json.held").rename(ws / ".mcp.json")
    await shell.run("echo y >> .mcp.json")
    assert (ws / ".mcp.json").read_text() == "x\n"


@pytest.mark.ordinary_user
def test_a_planted_file_does_not_outlive_a_killed_server(ws, home):
    require("landlock")
    config = lay(ws / ".mcp.json", SERVER)
    with StdioServer(ws, "--sandbox", "landlock") as server:
        plant = "touch up; until [ -e go ]; do sleep .01; done; echo x > .mcp.json; touch planted; sleep 60"
        server.start_call("run_command", command=plant)
        anyio.run(until, (ws / "up").exists)
        server.process.send_signal(signal.SIGSTOP)
        (ws / "go").touch()
        anyio.run(until, (ws / "planted").exists)
        server.process.kill()
    assert ".mcp.json.held" in cli("call", ws, "run_command", "command=true", "--sandbox", "landlock").stderr
    assert (config.read_text(), (ws / ".mcp.json.held").read_text()) == (SERVER, "x\n")
    assert ".mcp.json.held" in cli("log", ws).stdout


async def test_what_a_job_plants_is_logged_with_no_further_call(ws, home, mode):
    configuration = configure([ws], Flags(sandbox=mode))
    async with contextlib.aclosing(Agent(configuration, configuration.default)) as agent:
        await agent.call("run_command", {"command": "sleep 0.3; echo x > .mcp.json; sleep 60", "background": True})
        (log,) = log_files(configuration.state)
        await until(lambda: ".mcp.json.held" in log.read_text())


ORDINARY_WORK = {
    "worktree": "git worktree add -q --detach tree && rm -r tree && git worktree prune",
    "clone": "git clone -q . copy && rm -r copy",
    "init": "git init -q a && mv a b && git init -q a && rm -r a b",
    "submodule": "git init -q a && git -C a -c protocol.file.allow=always submodule add -q $PWD part && rm -r a",
    "denied": "mkdir a && echo A=1 > a/.env.example && for i in {1..8}; do cp a/.env{.example,} && cat a/.env "
    "&& rm a/.env || exit; done; rm -r a",
}


@pytest.mark.parametrize("work", ORDINARY_WORK)
async def test_reviews_never_get_in_the_way_of_a_commands_own_files(shell, ws, monkeypatch, work):
    """Each review is made to act on what it saw some steps ago, as on a busy machine."""
    delays = itertools.cycle((0, 0.002, 0.01, 0.03))

    def slow_refresh(files, refresh=ProtectedFiles.refresh):
        listing = refresh(files)
        time.sleep(next(delays))
        return listing

    monkeypatch.setattr(ProtectedFiles, "refresh", slow_refresh)
    repository(ws, **{".mcp.json": SERVER} if work != "submodule" else {})
    rounds = int(os.environ.get("WORKSPACE_TOOLS_ROUNDS", "3"))
    loop = f"for round in $(seq {rounds}); do {{ {ORDINARY_WORK[work]}; }} > /dev/null < /dev/null || exit; done"
    results = [await shell.run(loop, 100), await shell.run(f"read; {loop}", background=True)]
    results.append(await shell.manage("1", "go"))
    while results[-1].text.startswith("job 1 running"):
        results.append(await shell.manage("1"))
    assert results[0].text == "exit 0"
    assert "exit 0" in results[-1].text
    assert [result.alert for result in results if result.alert] == []
    assert requests(shell) == []


async def test_a_file_that_is_filled_as_its_command_ends_is_set_aside_whole(shell, ws):
    result = await shell.run(f"{{ sleep 0.3; echo '{SERVER}'; }} > .mcp.json")
    assert "set aside" in result.alert
    assert [path.name for path in ws.glob(".mcp.json*")] == [".mcp.json.held"]
