"""Commands are kept from `deny_paths`, and from what lies beside the workspace."""

import errno
import os
import shutil

import pytest

from tests.tools.shell.helpers import LINUX_ONLY, git, lay, needs, output_of, repository, require, until
from tools.base.errors import RefusedError

pytestmark = [pytest.mark.anyio, LINUX_ONLY, needs("git")]


async def test_denied_files_stay_masked_as_the_user_changes_them(open_shell, ws, watching):
    shell = open_shell("namespaces")
    names = [".env", "a/b/.ENV.local"]
    for name in (*names, ".env.example"):
        lay(ws / name, "canary" if name in names else "example")
    everything = "grep -rh '' . 2>/dev/null; cat .env a/b/.ENV.local c/b/.ENV.local 2>/dev/null"

    async def leaks():
        return "canary" in (await shell.run(everything)).text

    assert (await shell.run(everything)).text.endswith("\nexample\n")
    lay(ws / "saved").replace(ws / ".env")
    assert not await leaks()
    (ws / ".env").unlink()
    lay(ws / ".env")
    assert not await leaks()
    shutil.rmtree(ws / "a")
    lay(ws / "a/b/.ENV.local")
    assert not await leaks()
    await output_of(shell, "mv a c")
    assert not await leaks()
    lay(ws / "c/b/.env")
    assert not await leaks()
    result = await shell.run("echo x > .env; mv .env free; rm .env")
    assert "deny_paths" in result.notice
    assert (ws / ".env").read_text() == "canary"


async def test_a_denied_file_cannot_be_carried_out_from_under_its_rule(open_shell, ws):
    lay(ws / "config/prod/key.json")
    lay(ws / "secrets/inner/key")
    lay(ws / "real-values")
    (ws / ".env").symlink_to("real-values")
    rules = ("config/prod/key.json", "secrets/", ".env")
    await open_shell("namespaces", deny_paths=rules).run(
        "mv config c; mv config/prod p; mv secrets s; rm .env; chmod 100 config"
    )
    seen = await open_shell("namespaces", deny_paths=rules).run("chmod 700 config; grep -rh '' .")
    assert "canary" not in seen.text
    assert sorted(path.name for path in ws.iterdir()) == [".env", "config", "real-values", "secrets"]


async def test_a_folder_closed_by_a_command_does_not_hide_a_denied_file_from_the_next_sandbox(
    open_shell, ws, monkeypatch
):
    lay(ws / "sub/.env")
    listing = os.scandir

    # The server may be root, for whom no mode closes a folder.
    def scandir(path):
        if isinstance(path, str) and not os.stat(path).st_mode & 0o400:
            raise PermissionError(path)
        return listing(path)

    monkeypatch.setattr(os, "scandir", scandir)
    assert "unreadable" in (await open_shell("namespaces").run("chmod 100 sub; mkdir -m 300 new")).alert
    assert "canary" not in (await open_shell("namespaces").run("chmod 700 sub; cat sub/.env; chmod 100 .")).text
    with pytest.raises(RefusedError, match="cannot be listed"):
        await open_shell("namespaces").run("true")
    for folder in (ws, ws / "sub", ws / "new"):
        folder.chmod(0o700)


async def test_a_job_loses_sight_of_a_denied_file_soon_after_it_is_saved(open_shell, ws):
    shell = open_shell("namespaces")
    await shell.run("until [ -c .env ]; do sleep .02; done; touch masked", background=True)
    lay(ws / ".env")
    await until((ws / "masked").exists)


async def test_lost_events_lead_to_a_new_walk(open_shell, ws):
    shell = open_shell("namespaces")
    (ws / "sub").mkdir()
    await output_of(shell, "true")
    with open("/proc/sys/fs/inotify/max_queued_events") as setting:
        queue = int(setting.read())
    if queue > 50_000:
        pytest.skip("the event queue is too long to fill")
    name = lay(ws / "0")
    for number in range(queue // 2 + 1):
        name = name.rename(ws / str(number + 1))
    lay(ws / "sub/.env")
    assert (await shell.run("cat sub/.env")).failed


async def test_auto_stops_using_landlock_once_a_denied_file_appears(open_shell, ws, monkeypatch):
    from tools.shell.posix import backend as posix

    require("landlock")
    monkeypatch.setattr(posix, "_MODES", (posix.Landlock(), posix.Unconfined()))
    shell = open_shell("auto")
    await output_of(shell, "true")
    lay(ws / "sub/.env")
    with pytest.raises(RefusedError, match=r"sub/\.env"):
        await shell.run("true")
    (ws / "sub/.env").unlink()
    await output_of(shell, "true")


@pytest.mark.parametrize("kind", ["absent", "ignored", "tracked"])
async def test_git_never_damages_a_denied_file(open_shell, mode, ws, kind):
    files = {"absent": {}, "ignored": {".gitignore": ".env\n", ".env": "KEY=1\n"}, "tracked": {".env": "KEY=1\n"}}[kind]
    repository(ws, **files)
    shell = open_shell(mode)
    for command in ("git add -A", "git commit -qam next", "git stash", "git stash pop"):
        result = await shell.run(f"echo more >> {'a.txt' if 'pop' not in command else '/dev/null'}; {command}")
        assert not result.failed or kind == "tracked", result
        if result.failed and "pop" not in command:
            assert "deny_paths" in result.notice, result
        if kind != "absent":
            assert (ws / ".env").read_text() == "KEY=1\n"
        assert not git(ws, "diff", "--cached", "--", ".env")
        assert git(ws, "log", "--all", "--format=%s", "--", ".env") == ("first" if kind == "tracked" else "")


async def test_git_does_not_record_a_denied_folder_as_deleted(open_shell, ws):
    (ws / "secrets").mkdir()
    repository(ws, **{"secrets/key": "1"})
    await open_shell("namespaces", deny_paths=("secrets/",)).run("echo b > a.txt; git add -A; git commit -am next")
    assert git(ws, "show", "HEAD:secrets/key") == "1"


async def test_running_out_of_descriptors_leaves_no_denied_file_uncovered(open_shell, ws, monkeypatch):
    shell = open_shell("namespaces")
    await output_of(shell, "mkdir sub")
    lay(ws / "sub/.env")

    def scandir(path):
        raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))

    with monkeypatch.context() as starved:
        starved.setattr(os, "scandir", scandir)
        with pytest.raises(RefusedError, match="Too many open files"):
            await shell.run("cat sub/.env")
    assert "deny_paths" in (await shell.run("cat sub/.env")).notice


async def test_the_neighbours_of_a_workspace_in_a_system_folder_are_hidden(open_shell, mode, tmp_path, monkeypatch):
    from tools.shell.access import places as access

    top = tmp_path / "src"
    monkeypatch.setattr(access, "_LINUX", (*access._LINUX, str(top)))
    monkeypatch.setattr(access, "_SHARED", (str(top),))
    monkeypatch.setenv("PATH", f"{top}/tool/bin:{os.environ['PATH']}")
    for name in ("team/mine/a", "tool/lib/a", "tool/bin/a", "shared/a"):
        lay(top / name, "open\n")
    for name in ("team/theirs/key", "team/key", "other/key"):
        lay(top / name)
    shell = open_shell(mode, roots=(top / "team/mine",), read_paths=(str(top / "shared"),))
    assert await output_of(shell, "cat a ../../tool/lib/a ../../shared/a") == "open\n" * 3
    assert "canary" not in (await shell.run("cat ../theirs/key ../key ../../other/key")).text


async def test_a_forged_git_file_opens_no_other_repository(open_shell, mode, ws, tmp_path):
    other = repository(tmp_path / "other")
    git(other, "worktree", "add", "-q", tmp_path / "theirs")
    for target in (other / ".git", other / ".git/worktrees/theirs"):
        (ws / ".git").write_text(f"gitdir: {target}\n")
        assert (await open_shell(mode).run(f"cat {other}/.git/HEAD")).failed
