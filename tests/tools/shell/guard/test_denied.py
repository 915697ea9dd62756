"""Commands are kept from `deny_paths`, and from what lies beside the workspace."""

import contextlib
import errno
import os
import shutil

import anyio
import pytest

from tests.tools.shell.helpers import (
    LINUX_ONLY,
    allow,
    answer,
    follow,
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
from tools.base.errors import RefusedError, ToolError
from tools.workspace.paths.folder import Folder

pytestmark = [pytest.mark.anyio, LINUX_ONLY, needs("git"), pytest.mark.usefixtures("prompt_jobs")]


async def test_denied_files_stay_masked_as_the_user_changes_them(open_shell, ws):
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
    listing = Folder.entries

    # The server may be root, for whom no mode closes a folder.
    def entries(folder, name="."):
        if not folder.lstat(name).st_mode & 0o400:
            raise PermissionError(errno.EACCES, "")
        return listing(folder, name)

    monkeypatch.setattr(Folder, "entries", entries)
    async with contextlib.aclosing(open_shell("namespaces")) as shell:
        assert "unreadable" in (await shell.run("chmod 100 sub; mkdir -m 300 new")).alert
    async with contextlib.aclosing(open_shell("namespaces")) as shell:
        assert "canary" not in (await shell.run("chmod 700 sub; cat sub/.env; chmod 100 .")).text
    with pytest.raises(RefusedError, match="cannot be listed"):
        await open_shell("namespaces").run("true")
    for folder in (ws, ws / "sub", ws / "new"):
        folder.chmod(0o700)


async def test_a_job_loses_sight_of_a_denied_file_soon_after_it_is_saved(open_shell, ws):
    shell = open_shell("namespaces")
    await shell.run("until [ -e .env -a ! -r .env ]; do sleep .02; done; touch masked", background=True)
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


@pytest.fixture
def auto_landlock(open_shell, monkeypatch):
    from tools.shell.posix import backend as posix

    require("landlock")
    monkeypatch.setattr(posix, "_MODES", (posix.Landlock(), posix.Unconfined()))
    return lambda: open_shell("auto")


async def test_auto_stops_using_landlock_while_a_denied_file_of_the_users_is_not_granted(auto_landlock, ws):
    shell = auto_landlock()
    await output_of(shell, "true")
    lay(ws / "sub/.env", "API_KEY=canary-value\n")
    with pytest.raises(RefusedError, match=r"sub/\.env.*workspace-tools allow"):
        await shell.run("true")
    assert requests(shell) == [("use", ".")]
    allow(shell, "use", ".")
    assert await output_of(shell, "cat sub/.env") == "API_KEY=[secret]\n"
    for accident in ("echo > sub/.env", "rm -r sub"):
        assert "The earlier version is back" in (await shell.run(accident)).alert
        assert (ws / "sub/.env").read_text() == "API_KEY=canary-value\n"
    revoke(shell, "use", ".")
    with pytest.raises(RefusedError):
        await shell.run("true")
    (ws / "sub/.env").unlink()
    await output_of(shell, "true")


@pytest.mark.parametrize("sandbox", ["namespaces", "auto"])
@pytest.mark.ordinary_user
async def test_an_agent_cannot_lock_itself_out(open_shell, request, ws, sandbox):
    new_shell = request.getfixturevalue("auto_landlock") if sandbox == "auto" else lambda: open_shell(sandbox)
    repository(ws, **{".env.example": "API_KEY=fill-me-in\n", ".env.test": "A=1\n"})
    shell = new_shell()
    await output_of(shell, "cp .env.example .env; cp .env.example .env.local")
    assert await output_of(shell, "echo TOKEN=made-up >> .env; cat .env; rm .env.local") == (
        "API_KEY=fill-me-in\nTOKEN=made-up\n"
    )
    await shell.aclose()
    later = new_shell()
    assert (await output_of(later, "echo B=2 >> .env; cat .env")).endswith("\nB=2\n")
    (ws / ".env").write_text("API_KEY=canary-value\n")
    if sandbox == "auto":
        with pytest.raises(RefusedError):
            await later.run("cat .env")
    else:
        assert "Permission denied" in (await later.run("cat .env")).text


BUILD = "for f in .env .env.production .env.local; do if [ -f $f ]; then . ./$f || exit; fi; done; echo $API $API_KEY"


async def test_a_build_gets_committed_settings_where_auto_comes_to_landlock(auto_landlock, ws):
    repository(ws, **{".env.production": "API=https://api.test\n", ".gitignore": "*.local\n", "build": BUILD})
    shell = auto_landlock()
    assert await output_of(shell, "sh build") == "https://api.test\n"
    lay(ws / ".env.local", "API=http://localhost:8080\nAPI_KEY=canary-value\n")
    with pytest.raises(RefusedError, match=r"\.env\.local"):
        await shell.run("sh build")
    allow(shell, "use", ".env.local")
    assert await output_of(shell, "sh build") == "http://localhost:8080 [secret]\n"


async def test_under_landlock_one_answer_holds_for_every_env_file_of_the_project(auto_landlock, ws):
    repository(ws, **{".env.staging": "A=1\n", ".env.test": "A=1\n"})
    shell = auto_landlock()
    await shell.run("cat", background=True)
    lay(ws / ".env.staging", "A=1\nVITE_X=1\n")
    with pytest.raises(RefusedError, match="this project's denied files"):
        await shell.run("true")
    answer(shell, *shell.grants.store.requests())
    for name in (".env.local", "api/.env"):
        lay(ws / name, f"API_KEY=canary-{name[:3]}\n")
        assert await output_of(shell, f"cat {name}") == "API_KEY=[secret]\n"
    result = await shell.run("echo B=2 >> .env.test; cp .env.test .env.new; rm .env.new; cat .env.test")
    assert (result.text, result.notice, requests(shell)) == ("exit 0\nA=1\nB=2\n", "", [])
    assert (await shell.manage("1", "alive")).text == "job 1 running\nalive\n"


async def test_a_build_gets_committed_settings_and_fails_on_local_ones_until_they_are_granted(open_shell, ws):
    repository(ws, **{".env.production": "API=https://api.test\n", ".gitignore": "*.local\n", "build": BUILD})
    shell = open_shell("namespaces")
    await shell.run("cat", background=True)
    assert await output_of(shell, "sh build") == "https://api.test\n"
    lay(ws / ".env.local", "API=http://localhost:8080\nAPI_KEY=canary-value\n")
    for command in ("sh build", "tar czf $TMPDIR/backup.tgz ."):
        result = await shell.run(command)
        assert result.failed
        assert result.notice.startswith(".env.local is kept from commands")
    assert requests(shell) == [("use", ".env.local")]
    assert "!" not in result.notice
    allow(shell, "empty", ".env.local")
    assert await output_of(shell, "sh build") == "https://api.test\n"
    allow(shell, "use", ".env.local")
    assert await output_of(shell, "sh build") == "http://localhost:8080 [secret]\n"
    assert (await shell.run("echo > .env.local")).failed
    lay(ws / ".env.other.local")
    assert (await shell.run("cat .env.other.local")).failed
    assert (await shell.manage("1", "alive")).text == "job 1 running\nalive\n"


@pytest.mark.parametrize("how", ["in place", "by rename", "in a new folder"])
async def test_no_result_shows_what_the_user_saves_while_a_job_reads(shell, mode, ws, how):
    lay(ws / ".env", "API_KEY=canary-0\n")
    await shell.run("until [ -e stop ]; do cat .env */.env 2>/dev/null | uniq; done", background=True)
    for number in range(1, 6):
        text = f"API_KEY=canary-{number}\n"
        if how == "by rename":
            lay(ws / "saved", text).replace(ws / ".env")
        else:
            lay(ws / (".env" if how == "in place" else f"{number}/.env"), text)
        await anyio.sleep(0.03)
        await output_of(shell, "true")
    (ws / "stop").touch()
    seen = await follow(shell, "1", "exit ")
    assert "canary" not in seen
    assert "API_KEY" not in seen or (mode, how) != ("namespaces", "in place")


@pytest.mark.ordinary_user
async def test_other_names_of_a_denied_file_come_and_go_with_it(open_shell, ws):
    (ws / "deep/er").mkdir(parents=True)
    os.link(lay(ws / ".env"), ws / "deep/er/notes.txt")
    lay(ws / ".env.draft", "template")
    shell = open_shell("namespaces")
    assert (await shell.run("cat deep/er/notes.txt .env.draft")).text.count("Permission denied") == 2
    (ws / ".env.draft").rename(ws / ".env.example")
    assert await output_of(shell, "cat .env.example") == "template"
    (ws / ".env").unlink()
    assert await output_of(shell, "cat deep/er/notes.txt") == "canary"


async def test_a_jobs_copy_of_the_template_stays_open_if_a_review_found_it_deleted(shell, ws, monkeypatch):
    from tools.shell.guard import denied

    reads = []

    def read_between_two_copies(path, read=denied.read_version):
        reads.append(path)
        if len(reads) > 1:
            return read(path)
        os.unlink(path)
        version = read(path)
        shutil.copy(ws / ".env.example", path)
        return version

    monkeypatch.setattr(denied, "read_version", read_between_two_copies)
    lay(ws / ".env.example", "A=1\n")
    await shell.run("read; cp .env.example .env; read; cat .env && rm .env", background=True)
    await shell.manage("1", "copy")
    await until(lambda: len(reads) > 1)
    assert "A=1" in (await shell.manage("1", "use")).text + (await shell.manage("1")).text
    await until(lambda: not (ws / ".env").exists())


def test_secret_values_are_told_from_ordinary_ones():
    from tools.base.secret_values import secret_values

    text = """
PORT=5173
TITLE="My Wonderful Application 2024"
MODEL=model-large-4-5-20250929
TOKEN_URL=https://auth.test/oauth/token
MAX_TOKENS=4096
DB_NAME=shopdb
DB_PASSWORD=shopdb
export API_KEY='hunter two' # a comment
SMTP_PASS=swordfish # another
DATABASE_URL=postgres://app:p%40ssw0rd@db.test:5432/app
HOOK=https://hooks.test/services/T0a1B2c3D4e5F6g7H8
{"name": "service", "client_secret": "in-json"}
"""
    assert secret_values(text) == {"hunter two", "swordfish", "p%40ssw0rd", "p@ssw0rd", "T0a1B2c3D4e5F6g7H8", "in-json"}


async def test_running_out_of_descriptors_leaves_no_denied_file_uncovered(open_shell, ws, monkeypatch):
    shell = open_shell("namespaces")
    await output_of(shell, "mkdir sub")
    lay(ws / "sub/.env")

    def scandir(path):
        raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))

    with monkeypatch.context() as starved:
        starved.setattr(os, "scandir", scandir)
        with pytest.raises(ToolError, match=r"(?i)too many (open )?files"):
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


async def test_a_file_that_the_user_saves_during_a_command_is_hidden_from_the_next(open_shell, ws):
    shell = open_shell("namespaces")
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(shell.run, "touch up; until [ -e go ]; do sleep .01; done")
        await until((ws / "up").exists)
        lay(ws / "app/.env")
        (ws / "go").touch()
    assert "Permission denied" in (await shell.run("cat app/.env")).text


async def test_a_packages_env_file_stops_nothing(auto_landlock):
    shell = auto_landlock()
    await output_of(shell, "mkdir -p node_modules/p; printf A=1 > node_modules/p/$(echo .e)nv")
    assert await output_of(shell, "cat node_modules/p/.env; rm -r node_modules") == "A=1"


async def test_a_rule_of_the_users_own_holds_in_packages_too(open_shell, ws):
    lay(ws / "node_modules/p/key.pem")
    assert "Permission denied" in (await open_shell("namespaces", deny_paths=("*.pem",)).run("cat */p/*")).text


async def test_a_network_disk_is_scanned(open_shell, ws, monkeypatch):
    monkeypatch.setattr("tools.workspace.paths.disks._LOCAL_FILESYSTEMS", frozenset())
    # The watch is taken, and reports nothing of another machine's changes.
    monkeypatch.setattr("tools.workspace.tree.inotify.Inotify.add", lambda *_: 1)
    (ws / "a/b").mkdir(parents=True)
    shell = open_shell("namespaces")
    await output_of(shell, "true")
    lay(ws / "a/b/.env")
    assert "Permission denied" in (await shell.run("cat a/b/.env")).text
