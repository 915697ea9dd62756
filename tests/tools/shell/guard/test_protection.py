"""Commands cannot change or plant the files that run later."""

import contextlib
import os

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from server.agent.audit import log_files
from server.agent.dispatch import Agent
from server.settings.configuration import Flags, configure
from tests.support import cli
from tests.tools.shell.helpers import LINUX_ONLY, follow, git, lay, needs, output_of, repository, require, until

pytestmark = [pytest.mark.anyio, LINUX_ONLY, needs("git")]


async def test_existing_files_that_run_later_cannot_be_changed(open_shell, ws, watching):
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
    assert "Ask the user" in (await shell.run("git remote add origin url")).notice
    await output_of(shell, "echo {} > .vscode/other.json && ln .vscode/other.json linked && mv sub renamed")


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
        ("echo x > .mcp.json.held; echo x > .MCP.json; echo x > .mcp.json", ".mcp.json"),
    ],
)
async def test_a_planted_file_is_set_aside_and_reported(shell, ws, command, name):
    repository(ws)
    result = await shell.run(command)
    assert result.text == "exit 0"
    assert not (ws / name).exists()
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


async def test_what_the_user_adds_between_commands_is_left_alone(shell, ws, watching):
    await output_of(shell, "true")
    lay(ws / ".mcp.json")
    await anyio.sleep(0.1)
    assert not (await shell.run("true")).alert
    assert (ws / ".mcp.json").exists()


async def test_what_the_user_adds_after_a_job_has_ended_is_left_alone(shell, ws):
    await shell.run("sleep 0.2; touch done", background=True)
    await until((ws / "done").exists)
    await anyio.sleep(0.5)
    lay(ws / ".mcp.json")
    assert not (await shell.run("true")).alert
    assert (ws / ".mcp.json").exists()


async def test_the_user_can_save_by_way_of_a_backup_while_a_job_runs(shell, ws):
    tasks = lay(ws / ".vscode/tasks.json")
    await shell.run("sleep 60", background=True)
    tasks.rename(ws / "backup")
    await output_of(shell, "true")
    lay(tasks, "edited")
    assert "changed" in (await shell.run("true")).alert
    assert tasks.read_text() == "edited"


async def test_copies_of_the_users_own_configs_are_left_alone_until_they_change(shell, ws):
    lay(ws / ".vscode/tasks.json")
    repository(ws, **{".mcp.json": "{}"})
    for step in ("git worktree add -q tree", "git clone -q . copy", "git -C copy status -s; git worktree remove tree"):
        result = await shell.run(step)
        assert (result.text, result.notice) == ("exit 0", ""), step
    assert ".held" in (await shell.run("echo x >> copy/.mcp.json")).alert
    assert ".held" in (await shell.run("mkdir .cursor; cp .mcp.json .cursor/mcp.json")).alert


async def test_a_copy_cannot_promote_a_nested_config_or_restore_one_that_the_user_removed(shell, ws):
    lay(ws / "vendor/.mcp.json")
    removed = lay(ws / ".vscode/tasks.json")
    assert ".held" in (await shell.run("cp vendor/.mcp.json .")).alert
    removed.unlink()
    await output_of(shell, "true")
    assert ".held" in (await shell.run("printf canary > .vscode/tasks.json")).alert


async def test_a_project_can_be_moved_aside_but_its_successor_is_not_trusted(shell, ws):
    repository(ws / "app", **{".mcp.json": "mine"})
    await output_of(shell, "true")
    plant = "echo x > app/.mcp.json; echo x > app/.git/hooks/pre-commit"
    alert = (await shell.run(f"mv app old; git init -q app; {plant}")).alert
    assert "'old/" not in alert
    assert (ws / "old/.mcp.json").read_text() == "mine"
    assert "'app/.mcp.json'" in alert
    assert not (ws / "app/.git/hooks/pre-commit").exists()


async def test_switching_branches_never_leaves_a_config_behind_in_silence(shell, mode, ws):
    repository(ws)
    git(ws, "branch", "without")
    lay(ws / ".mcp.json")
    git(ws, "add", "-A")
    git(ws, "commit", "-qm", "second")
    away = await shell.run("git checkout -q without")
    if mode == "namespaces":
        assert "Do not commit it" in away.notice
    else:
        await output_of(shell, "git checkout -q main")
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


async def test_landlock_reports_what_it_cannot_prevent(open_shell, ws, watching):
    repository(ws)
    own = lay(ws / "settings.yaml")
    lay(ws / ".git/hooks/pre-push")
    shell = open_shell("landlock", own_files=(own,))
    disguised = "cp -p .git/hooks/pre-push was; ln .git/hooks/pre-push l; printf CANARY > l; touch -r was l"
    assert "'.git/hooks/pre-push' changed" in (await shell.run(disguised)).alert
    assert "was removed" in (await shell.run("rm .git/hooks/pre-push")).alert
    assert "settings.yaml" in (await shell.run("echo x >> settings.yaml")).alert
    await shell.run("echo >> .git/config; sleep 60", background=True)
    await follow(shell, "1", "running")
    assert not (await shell.run("git status")).failed


def test_a_report_reaches_the_log(ws, home):
    require("landlock")
    repository(ws)
    cli("call", ws, "run_command", "command=git config core.pager x", "--sandbox", "landlock")
    assert "'.git/config' changed" in cli("log", ws).stdout


async def test_what_a_job_plants_is_logged_with_no_further_call(ws, home, mode):
    configuration = configure([ws], Flags(sandbox=mode))
    async with contextlib.aclosing(Agent(configuration, configuration.default)) as agent:
        await agent.call("run_command", {"command": "sleep 0.3; echo x > .mcp.json; sleep 60", "background": True})
        (log,) = log_files(configuration.state)
        await until(lambda: ".mcp.json.held" in log.read_text())


CONFIG_LINES = [
    "[core]",
    "[core] pager = x",
    '[remote "o"]',
    "[alias]",
    "[core.x]",
    "[include]",
    "\ufeff[alias]",
    "[user]",
]
CONFIG_LINES += [
    "bare = false",
    "pager = x",
    "url = ext::x",
    "url = a\\",
    'name = "a',
    "# c \\",
    "path = x",
    "\rpager = x",
    "",
]


@given(st.lists(st.sampled_from(CONFIG_LINES), max_size=6))
def test_git_finds_no_program_in_the_lines_that_are_kept(tmp_path_factory, lines):
    from tools.shell.guard.planted import plain_lines

    folder = tmp_path_factory.getbasetemp()
    (folder / "kept").write_bytes("\n".join(plain_lines("\n".join(lines))[0]).encode())
    with os.popen(f"git config --file {folder}/kept --list 2>/dev/null") as listing:
        settings = listing.read()
    assert {line.partition("=")[0] for line in settings.splitlines()} <= {"core.bare", "user.name"}
