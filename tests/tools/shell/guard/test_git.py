"""Git works inside, and the user's own repositories come to no harm."""

import shutil
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.tools.shell.helpers import LINUX_ONLY, allow, git, lay, needs, output_of, repository, requests
from tools.base import git_config

pytestmark = [pytest.mark.anyio, LINUX_ONLY, needs("git"), pytest.mark.usefixtures("prompt_jobs")]


async def quietly(shell, *commands):
    for command in commands:
        result = await shell.run(command)
        assert (result.text.partition("\n")[0], result.notice) == ("exit 0", ""), (command, result)
        assert "error" not in result.text, command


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


async def test_a_setting_that_names_a_program_is_a_request(shell, ws):
    git(repository(ws), "config", "filter.mine.clean", "cat")
    before = (ws / ".git/config").read_text()
    install = "mkdir -p .husky/_ && git config core.hooksPath .husky/_ 2>/dev/null; true"
    assert "workspace-tools allow" in (await shell.run(install)).notice
    assert requests(shell) == [("git", "core.hookspath=.husky/_")]
    for change in ("--unset filter.mine.clean", "core.worktree /", "remote.o.url ext::sh", "include.path x"):
        assert (await shell.run(f"git config {change}")).failed, change
    assert (ws / ".git/config").read_text() == before
    allow(shell, "git", "core.hookspath=.husky/_")
    await quietly(shell, install, "git remote add origin url")
    assert git(ws, "config", "core.hooksPath") == ".husky/_"
    assert (await shell.run("git config core.hooksPath elsewhere")).failed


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


async def test_the_users_work_beside_a_job_is_left_alone(shell, ws):
    repository(ws / "upstream")
    await quietly(shell, "git clone -q upstream lib")
    await shell.run("while :; do echo x > busy; rm busy; done", background=True)
    git(ws / "lib", "config", "filter.mine.clean", "tr a-z A-Z")
    saved = [lay(ws / "lib/.git/hooks/pre-commit"), lay(ws / ".claude/settings.local.json")]
    for number in range(3):
        git(ws, "clone", "-q", "upstream", number)
        for key in ("core.pager", "alias.x", "user.name", "core.editor"):
            git(ws / str(number), "config", key, "mine")
        await quietly(shell, "true")
    assert not list(ws.rglob("*.held"))
    assert [path.read_text() for path in saved] == ["canary"] * 2
    assert git(ws / "lib", "config", "filter.mine.clean") == "tr a-z A-Z"
    for number in range(3):
        settings = git(ws / str(number), "config", "--local", "--list")
        assert (settings.count("=mine"), "remote.origin.url" in settings) == (4, True)
    # What the user has saved is theirs from then on.
    assert (await shell.run("echo x >> lib/.git/config || echo x >> lib/.git/hooks/pre-commit")).failed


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


PIECES = [
    *(
        "[core]",
        "[Core] pager = x",
        '[remote "o\\"]"]',
        "[core.x]",
        "[ core]",
        '[a "b" ]',
        "\ufeff",
        "\n",
        "\n",
        "\r\n",
    ),
    *("\r", " ", "\t", "bare", "Pager", "url", " = ", "=", "x", '"', "\\", "\\n", "\\q", "#", ";", "1", "-", "\x0b"),
]


@given(st.lists(st.sampled_from(PIECES), max_size=12))
def test_what_we_read_in_a_config_is_what_git_reads(tmp_path_factory, pieces):
    def settings_in(text):
        (file := tmp_path_factory.getbasetemp() / "config").write_bytes(text.encode())
        done = subprocess.run(["git", "config", "--file", file, "--list", "-z"], capture_output=True, check=True)
        pairs = (entry.partition("\n") for entry in done.stdout.decode().split("\0")[:-1])
        return [(key, value.split() if has_value else ["true"]) for key, has_value, value in pairs]

    text = "[core]\n" + "".join(pieces)
    try:
        ours = git_config.parse(text)
    except ValueError:
        return
    assert [(key, value.split()) for key, value in ours] == settings_in(text) == settings_in(git_config.render(ours))


async def test_hooks_for_all_of_the_users_repositories_run(shell, ws, home):
    repository(ws)
    lay(home / ".githooks/pre-commit", "#!/bin/sh\necho hooked\n").chmod(0o755)
    git(ws, "config", "--global", "core.hooksPath", "~/.githooks")
    assert await output_of(shell, "git commit -q --allow-empty -m next") == "hooked\n"
