"""Git works inside, and the user's own repositories come to no harm."""

import os
import shutil

import pytest

from tests.tools.shell.helpers import LINUX_ONLY, answer, git, lay, needs, output_of, repository

pytestmark = [pytest.mark.anyio, LINUX_ONLY, needs("git"), pytest.mark.usefixtures("prompt_jobs")]


async def quietly(shell, *commands):
    for command in commands:
        result = await shell.run(command)
        assert (result.text.partition("\n")[0], result.notice) == ("exit 0", ""), (command, result)
        assert "error" not in result.text, command


@pytest.mark.ordinary_user
async def test_remotes_tracking_renames_sparse_checkout_and_submodules(shell, ws, tmp_path):
    git(tmp_path, "clone", "-q", repository(tmp_path / "upstream"), ws)
    git(ws, "clone", "-q", "--bare", ".", ".git/mirror")
    git(ws, "config", "filter.mine.clean", 'sed "s/a/b/" # theirs')
    local = "git -c protocol.file.allow=always"
    await quietly(
        shell,
        "git checkout -qb x origin/main && git branch -m x y && git checkout -qb z origin/main && git checkout -q y",
        "git branch -D z && git remote add mirror .git/mirror && git push -qu mirror y && git remote rename mirror m",
        "git sparse-checkout set docs && git sparse-checkout disable",
        f"{local} submodule add -q {ws}/.git/mirror part && git commit -qm part && git submodule sync",
        f"git submodule deinit -q -f part && {local} submodule update -q --init",
    )
    assert git(ws, "config", "branch.y.remote") == "m"
    assert git(ws, "config", "filter.mine.clean") == 'sed "s/a/b/" # theirs'
    assert git(ws, "branch", "--format=%(refname:short)") == "main\ny"
    assert "branch.z" not in git(ws, "config", "--list")
    assert (
        await output_of(shell, "cp -a .git $TMPDIR/backup && cat $TMPDIR/backup/config")
        == (ws / ".git/config").read_text()
    )


@pytest.mark.ordinary_user
async def test_a_setting_that_names_a_program_is_a_request(shell, mode, ws):
    git(repository(ws), "config", "filter.mine.clean", "cat")
    before = (ws / ".git/config").read_text()
    install = "mkdir -p .husky/_ && git config core.hooksPath .husky/_ 2>/dev/null; true"
    assert "workspace-tools allow" in (await shell.run(install)).notice
    (request,) = shell.grants.store.requests()
    assert "core.hookspath=.husky/_" in request.value + request.tried
    assert (ws / ".git/config").read_text() == before
    answer(shell, request)
    await quietly(shell, install, "git remote add origin url")
    assert git(ws, "config", "core.hooksPath") == ".husky/_"
    before = (ws / ".git/config").read_text()
    for change in ("core.worktree /", "remote.o.url ext::sh", "include.path x", "core.hooksPath elsewhere"):
        assert "workspace-tools allow" in (await shell.run(f"git config {change}")).notice, change
        assert (ws / ".git/config").read_text() == before
        assert await output_of(shell, "cat .git/config") == before


async def test_plain_settings_are_kept_beside_one_that_is_not(shell, ws):
    lay(repository(ws) / ".git/config", (ws / ".git/config").read_text() + "# The user's note\n")
    await shell.run("git remote add origin url; git config core.pager planted; git config user.name Agent")
    text = (ws / ".git/config").read_text()
    assert ("planted" in text, "# The user's note" in text) == (False, True)
    assert (git(ws, "remote"), git(ws, "config", "--file", ".git/config", "user.name")) == ("origin", "Agent")


async def test_the_users_settings_and_a_jobs_both_reach_the_config(shell, ws):
    repository(ws)
    await shell.run("read; git remote add theirs url; git config branch.main.remote; read", background=True)
    git(ws, "config", "branch.main.remote", "mine")
    await output_of(shell, "true")
    assert "mine" in (await shell.manage("1", "go", until="mine")).text
    assert (git(ws, "remote"), git(ws, "config", "branch.main.remote")) == ("theirs", "mine")


async def test_the_sandbox_leaves_no_trace_in_a_repository_or_its_copies(shell, ws):
    app = repository(ws / "app")
    before = (sorted(os.listdir(app / ".git")), (app / ".git/config").read_text())
    await quietly(shell, "git init -q app", "cp -a app copy", "git -C copy remote add origin url")
    assert (git(ws / "copy", "remote"), (ws / "copy/.git/config").is_symlink()) == ("origin", False)
    await quietly(shell, "rm -r copy < /dev/null", "git init -q p && cp -al p q")
    await shell.aclose()
    assert (sorted(os.listdir(app / ".git")), (app / ".git/config").read_text()) == before


@pytest.mark.ordinary_user
async def test_a_nested_repositorys_worktree_outside_survives(shell, ws, tmp_path):
    git(repository(ws / "app"), "worktree", "add", "-q", side := tmp_path / "side")
    git(side, "add", lay(side / "staged"))
    assert await output_of(shell, "git -C app worktree prune -v && git -C app gc -q --prune=now") == ""
    await shell.run("rm -r app/.git/worktrees")
    assert git(side, "status", "--short") == "A  staged"


@pytest.mark.parametrize("with_job", [False, True])
async def test_a_worktree_outside_survives(shell, ws, tmp_path, with_job):
    repository(ws)
    await shell.run("cat" if with_job else "true", background=True)
    side = tmp_path / "side"
    git(ws, "worktree", "add", "-q", side)
    git(side, "add", lay(side / "staged"))
    assert await output_of(shell, "git worktree prune -v && git gc -q --prune=now") == ""
    await shell.run(f"git worktree remove --force {side}; git worktree move {side} here; rm -r .git/worktrees")
    assert git(side, "status", "--short") == "A  staged"
    assert git(side, "show", ":staged") == "canary"
    await quietly(shell, "git worktree add -q inside && rm -r inside && git worktree prune")
    assert [path.name for path in (ws / ".git/worktrees").iterdir()] == ["side"]


async def test_a_worktree_is_seen_once_it_is_whole_and_after_a_move(shell, ws, tmp_path):
    git(repository(ws), "worktree", "add", "-q", tmp_path / "side")
    # Git writes these last, so this is what a command finds that starts during `git worktree add`.
    last = {path: path.read_text() for path in (tmp_path / "side/.git", ws / ".git/worktrees/side/commondir")}
    for path in last:
        path.unlink()
    await output_of(shell, "true")
    for path, text in last.items():
        lay(path, text)
    assert await output_of(shell, "git worktree prune -v") == ""
    git(ws, "worktree", "move", tmp_path / "side", tmp_path / "moved")
    assert await output_of(shell, "git worktree prune -v") == ""


async def test_a_worktree_that_is_added_while_a_command_runs_survives_that_command(shell, ws, tmp_path):
    repository(ws)
    await shell.run("read; git worktree prune", background=True)
    git(ws, "worktree", "add", "-q", tmp_path / "side")
    git(tmp_path / "side", "add", lay(tmp_path / "side/staged"))
    await shell.run("true")
    await shell.manage("1", "go")
    assert git(tmp_path / "side", "status", "--short") == "A  staged"


async def test_the_users_clones_beside_a_job_are_left_alone(shell, ws):
    repository(ws / "upstream")
    await shell.run("while :; do echo x > busy; rm busy; sleep .01; done", background=True)
    for number in range(3):
        git(ws, "clone", "-q", "upstream", number)
        git(ws / str(number), "config", "user.name", "mine")
        await quietly(shell, "true")
    assert not list(ws.rglob("*.held"))
    for number in range(3):
        assert {"user.name=mine", f"remote.origin.url={ws}/upstream"} <= set(
            git(ws / str(number), "config", "-l").split()
        )


@pytest.mark.parametrize("form", ["openpgp", "ssh"])
async def test_a_commit_is_unsigned_and_that_is_said_once(shell, ws, home, form):
    repository(ws)
    lay(ws / ".git/hooks/pre-commit", "#!/bin/sh\necho hooked\n").chmod(0o755)
    with open(home / ".gitconfig", "a") as settings:
        settings.write(f"[commit]\ngpgSign\n[gpg]\nformat = {form}\n[user]\nsigningkey = ~/.ssh/id\n")
    first, second = [await shell.run("git commit -q --allow-empty -m next") for _ in range(2)]
    assert (first.text, second.text, second.notice) == ("exit 0\nhooked\n", "exit 0\nhooked\n", "")
    assert "not signed" in first.notice
    assert "gpgsig" not in git(ws, "cat-file", "commit", "HEAD")


@needs("git-lfs")
@pytest.mark.ordinary_user
async def test_lfs(open_shell, mode, ws):
    git(repository(ws), "lfs", "install")
    git(ws, "lfs", "track", "*.bin")
    git(ws, "add", ".gitattributes", lay(ws / "a.bin"))
    git(ws, "commit", "-qm", "large")
    (ws / "a.bin").touch()
    shutil.rmtree(ws / ".git/lfs/tmp")
    assert await output_of(open_shell(mode, read_only=True), "git status -s") == ""
    await quietly(open_shell(mode), "echo b > b.bin && git add b.bin && git commit -qm b && git clone -q . copy")
    assert "git-lfs" in git(ws, "show", "HEAD:b.bin")
    assert (ws / "copy/b.bin").read_text() == "b\n"


async def test_hooks_for_all_of_the_users_repositories_run(shell, ws, home):
    repository(ws)
    lay(home / ".githooks/pre-commit", "#!/bin/sh\necho hooked\n").chmod(0o755)
    git(ws, "config", "--global", "core.hooksPath", "~/.githooks")
    assert await output_of(shell, "git commit -q --allow-empty -m next") == "hooked\n"
