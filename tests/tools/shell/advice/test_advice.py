"""What a masked file looks like from inside, and what the result says of it."""

import pytest

from tests.tools.shell.helpers import LINUX_ONLY, git, needs, output_of, repository
from tools.base.safety import Safety

pytestmark = [pytest.mark.anyio, LINUX_ONLY]
TRACKED = ".env.development"

WATCH = """
const fs = require('fs'), seen = [];
for (const name of ['.env', 'plain']) fs.watch(name, () => {
    seen.push(name);
    if (name == 'plain') { console.log(seen.join()); process.exit(); }
});
fs.writeFileSync('/dev/null', 'x');
for (const change of [() => fs.writeFileSync('.env', 'x'), () => fs.utimesSync('.env', 1, 1)]) try { change() } catch {}
fs.appendFileSync('plain', 'x');
"""


@needs("node")
async def test_nothing_wakes_the_watcher_of_a_masked_file(open_shell, ws):
    for name, text in {".env": "A=1", "plain": "", "watch.js": WATCH}.items():
        (ws / name).write_text(text)
    shell = open_shell("namespaces")
    assert await output_of(shell, "node watch.js") == "plain\n"
    # Vite and python-dotenv load only files and FIFOs.
    await output_of(shell, "[[ ! -f .env && ! -p .env ]] && ! cat .env")


@pytest.fixture
def diverged(ws):
    repository(ws, **{TRACKED: "A=1\n", ".gitignore": ".env\n", ".env": "canary"})
    for branch in ("side", "main"):
        git(ws, "checkout", "-qB", branch, "main")
        (ws / branch).touch()
        git(ws, "add", branch)
        git(ws, "commit", "-qm", branch)
    return ws


@needs("git")
async def test_each_git_failure_over_a_tracked_denied_file_names_the_cure(open_shell, diverged):
    shell = open_shell("namespaces")
    assert f"'!{TRACKED}' to deny_paths" in (await shell.run("git status")).notice
    for command in ("status", "checkout missing", "log"):
        assert (await shell.run(f"git {command}")).notice == "", command
    failing = ("diff", "merge side", "rebase side", "rebase side 2>&1 | tail", "pull -r . side", "stash", "add -A")
    for command in (*failing, "commit -am next", "reset --hard"):
        notice = (await shell.run(f"git {command}")).notice
        assert f"Git tracks {TRACKED}, which" in notice, command
        assert f"'!{TRACKED}' to deny_paths" in notice, command
    assert (diverged / TRACKED).read_text() == "A=1\n"
    assert git(diverged, "status", "--short") == ""


@needs("git")
@pytest.mark.parametrize("cure", ["allow", "skip"])
async def test_the_cures_work_and_real_changes_are_not_blamed_on_the_mask(open_shell, diverged, cure):
    if cure == "skip":
        git(diverged, "update-index", "--skip-worktree", TRACKED)
    shell = open_shell("namespaces", deny_paths=(*Safety().deny_paths, *[f"!{TRACKED}"] * (cure == "allow")))
    result = await shell.run("echo b > a.txt; git rebase side")
    assert (result.failed, result.notice) == (True, "")
    await output_of(shell, "git diff && git reset --hard && git merge side && git rebase side")


@needs("git")
async def test_a_tracked_denied_file_is_found_in_a_nested_repository(open_shell, ws):
    repository(ws / "it's here", **{TRACKED: "A=1\n"})
    assert f"it's here/{TRACKED}" in (await open_shell("namespaces").run("cd it*; git rebase main")).notice


async def test_a_failure_that_names_a_denied_file_says_so(open_shell, ws):
    (ws / "app").mkdir()
    (ws / "app/.env").write_text("canary")
    (ws / "start").write_text("echo 'node: ./.env: not found'; exit 9")
    shell = open_shell("namespaces")
    for command in ("cd app; false --env-file=.env", "bash start", f"test -f {ws}/app/.env"):
        assert "app/.env is kept from commands by '.env'" in (await shell.run(command)).notice, command
    for command in ("echo .env", "false process.env .env.example", "cat .env.local", "cat other/.env"):
        assert (await shell.run(command)).notice == "", command


@needs("git")
async def test_only_git_config_gets_the_advice_on_git_c(open_shell, ws):
    (repository(ws) / ".vscode").mkdir()
    (ws / ".vscode/tasks.json").write_text("{}")
    shell = open_shell("namespaces")
    notice = (await shell.run("echo > .vscode/tasks.json")).notice
    assert "is read-only" in notice
    assert "git -c" not in notice
    assert "git -c" in (await shell.run("git config a.b c")).notice
