"""Git works on a repository that tracks denied files, and damages none."""

import pytest

from tests.tools.shell.helpers import (
    LINUX_ONLY,
    git,
    lay,
    needs,
    output_of,
    repository,
)

pytestmark = [pytest.mark.anyio, LINUX_ONLY, needs("git"), pytest.mark.usefixtures("prompt_jobs")]


@pytest.mark.parametrize("local_change", [False, True])
@pytest.mark.ordinary_user
async def test_git_works_with_committed_denied_files(open_shell, mode, ws, local_change):
    names = (".env", ".env.development", ".env.production", ".env.test")
    repository(ws, **dict.fromkeys(names, "A=1\n"))
    git(ws, "checkout", "-qb", "side")
    lay(ws / ".env.test", "A=2\n")
    git(ws, "commit", "-qam", "side")
    git(ws, "checkout", "-q", "main")
    shell = open_shell(mode)
    await output_of(shell, "true")
    if local_change:
        (ws / ".env").write_text("A=1\nAPI_KEY=canary-value\n")
    if local_change and mode == "landlock":
        assert "canary" not in await output_of(shell, "git diff")
        return
    steps = (
        "git diff; echo b >> a.txt; git stash -q; git stash pop -q; git add -A; git commit -qm b; git rebase -q side"
    )
    result = await shell.run(f"set -e; {steps}; git reset -q --hard; git status -s; cat .env .env.test")
    assert (result.text, result.notice) == ("exit 0\nA=1\nA=2\n", "")
    assert git(ws, "status", "-s") == ("M .env" if local_change else "")
    assert ("canary" in (ws / ".env").read_text()) == local_change
    assert await output_of(shell, "git checkout -q HEAD~2; cat .env.test") == "A=1\n"


async def test_a_rule_of_the_users_own_binds_a_tracked_file_too(open_shell, ws):
    repository(ws, **{"key.pem": "canary"})
    lay(ws / ".env")
    git(ws, "add", "-N", ".env")
    shell = open_shell("namespaces", deny_paths=("*.pem", ".env"))
    assert (await shell.run("cat key.pem .env")).text.count("Permission denied") == 2


@pytest.mark.parametrize("kind", ["absent", "ignored", "tracked"])
async def test_git_never_damages_a_denied_file(open_shell, mode, ws, kind):
    files = {"absent": {}, "ignored": {".gitignore": ".env\n", ".env": "KEY=1\n"}, "tracked": {".env": "KEY=1\n"}}[kind]
    repository(ws, **files)
    shell = open_shell(mode)
    for command in ("git add -A", "git commit -qam next", "git stash", "git stash pop"):
        result = await shell.run(f"echo more >> {'a.txt' if 'pop' not in command else '/dev/null'}; {command}")
        assert not result.failed, result
        if kind != "absent":
            assert (ws / ".env").read_text() == "KEY=1\n"
        assert not git(ws, "diff", "--cached", "--", ".env")
        assert git(ws, "log", "--all", "--format=%s", "--", ".env") == ("first" if kind == "tracked" else "")


async def test_git_does_not_record_a_denied_folder_as_deleted(open_shell, ws):
    (ws / "secrets").mkdir()
    repository(ws, **{"secrets/key": "1"})
    await open_shell("namespaces", deny_paths=("secrets/",)).run("echo b > a.txt; git add -A; git commit -am next")
    assert git(ws, "show", "HEAD:secrets/key") == "1"
