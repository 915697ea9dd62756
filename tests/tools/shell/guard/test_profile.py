"""The profile follows the workspace. Commands run unconfined here, and a model judges their profile."""

import subprocess
import sys

import pytest

if sys.platform == "win32":
    pytest.skip("needs POSIX", allow_module_level=True)

from tests.support import open_tools
from tests.tools.shell.modes.seatbelt_model import Profile
from tools.shell.access import environment
from tools.shell.modes import seatbelt
from tools.shell.posix import connection, selfcheck
from tools.workspace.tree import inotify

pytestmark = pytest.mark.anyio


class Mac:
    def __init__(self, tools, folder):
        self.tools, self._file = tools, folder / "profile"

    async def run(self, command="true", **options):
        result = await self.tools.run_command(command=command, **options)
        assert not result.failed, result
        return result

    async def profile(self):
        """The one that the next command gets."""
        await self.run()
        return Profile(self._file.read_text())


@pytest.fixture
async def mac(ws, tmp_path, monkeypatch):
    def wrapper(_, *arguments):
        script = 'printf %s "$1" > "$0"; shift; exec "$@"'
        return ["/bin/sh", "-c", script, str(tmp_path / "profile"), seatbelt.profile(*arguments)]

    async def passes(*_):
        pass

    monkeypatch.setattr(seatbelt.Seatbelt, "platforms", (sys.platform,))
    monkeypatch.setattr(seatbelt.Seatbelt, "wrapper", wrapper)
    # The runner takes its macOS branches, and so imports none of the modules for Linux.
    monkeypatch.setattr(connection, "_LOADER", f"import sys; sys.platform = 'darwin'{connection._LOADER}")
    monkeypatch.setattr(selfcheck, "check", passes)
    monkeypatch.setattr(inotify, "share_of_watches", lambda: 0)
    async with open_tools(ws, sandbox="seatbelt") as tools:
        yield Mac(tools, tmp_path)


def git(folder, *words):
    subprocess.run(["git", "-C", folder, *words], check=True, capture_output=True)


async def test_a_job_has_a_terminal_and_stops(mac):
    await mac.run("read -r line; test -t 0 && echo got $line; sleep 60", background=True)
    (job,) = mac.tools.agent.shell.running()
    assert "got it" in (await mac.tools.manage_job(id=job.id, input="it", until="got")).text
    await mac.tools.manage_job(id=job.id, stop=True)
    await job.wait_until_gone(60)
    assert not mac.tools.agent.shell.running()


async def test_homebrew_comes_first_and_toolchains_in_library_are_read(mac, tmp_path, monkeypatch):
    home, homebrew = tmp_path / "home", tmp_path / "homebrew/bin"
    toolchains = ["Python", "Java/JavaVirtualMachines", "Application Support/fnm"]
    for folder in (homebrew, *(home / "Library" / name for name in (*toolchains, "Keychains"))):
        folder.mkdir(parents=True)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    monkeypatch.setattr(environment, "_LOCAL_PROGRAMS", (str(homebrew),))
    search_path = (await mac.run("echo $PATH")).text.splitlines()[-1].split(":")
    assert search_path.index(str(homebrew)) < search_path.index("/usr/bin")
    profile = await mac.profile()
    assert [name for name in (*toolchains, "Keychains") if profile.reads(f"{home}/Library/{name}/a")] == toolchains


async def test_a_denied_file_cannot_be_overwritten_or_carried_off_in_its_folder(mac, ws):
    assert (await mac.profile()).creates(f"{ws}/api/v1/.env")
    (ws / "api/v1").mkdir(parents=True)
    (ws / "api/v1/.env").write_text("API_KEY=sk-0123456789abcdefghij\n")
    (ws / "other-name").hardlink_to(ws / "api/v1/.env")
    profile = await mac.profile()
    assert not (profile.writes(f"{ws}/api/v1/.env"))
    assert not (profile.reads(f"{ws}/other-name"))
    assert [profile.removes(f"{ws}/{name}", is_folder=True) for name in ("api", "api/v1", "web")] == [
        False,
        False,
        True,
    ]
    assert "sk-0123" not in (await mac.run("cat api/v1/.env")).text


async def test_a_committed_env_file_is_open_until_it_is_changed(mac, ws):
    (ws / "web").mkdir()
    committed, local = ws / "web/.env.production", ws / "web/.env.local"
    for path in (committed, local):
        path.write_text("VITE_API=/api\n")
    git(ws, "init")
    git(ws, "add", committed)
    profile = await mac.profile()
    assert (profile.reads(str(committed)), profile.removes(str(committed))) == (True, True)
    assert not profile.reads(str(local))
    committed.write_text("VITE_API=/secret\n")
    assert not (await mac.profile()).reads(str(committed))


async def test_the_users_repositories_are_protected_and_a_commands_clone_stays_its_own(mac, ws):
    await mac.run()
    git(ws, "init", "theirs")
    made = await mac.run("git init -q; git init -q clone; mkdir clone/.vscode; echo {} > clone/.vscode/settings.json")
    assert not made.alert
    profile = await mac.profile()
    for project, is_open in ((ws, False), (ws / "theirs", False), (ws / "clone", True)):
        assert profile.writes(f"{project}/.git/config") == is_open
        assert profile.creates(f"{project}/.git/config.worktree") == is_open
        assert not profile.creates(f"{project}/.git/commondir")
        assert profile.removes(f"{project}/.git", is_folder=True) == is_open


async def test_config_that_gets_past_the_profile_is_set_aside(mac, ws):
    moved = await mac.run('git init -q "$TMPDIR/a"; echo true > "$TMPDIR/a/.git/hooks/pre-commit"; mv "$TMPDIR/a" .')
    assert "a/.git/hooks/pre-commit" in moved.alert
    assert [path.name for path in (ws / "a/.git/hooks").glob("pre-commit*held")] == ["pre-commit.held"]
    assert not (ws / "a/.git/hooks/pre-commit").exists()
    assert not (await mac.run("git -C a remote add origin ../b")).alert
    assert "a/.git/config" in (await mac.run("git -C a config core.pager less")).alert
    assert "less" not in (ws / "a/.git/config").read_text()


async def test_what_only_the_user_can_have_saved_is_not_reported(mac, ws):
    git(ws, "init")
    await mac.run("sleep 60", background=True)
    git(ws, "config", "core.pager", "less")
    (ws / ".mcp.json").write_text('{"mcpServers": {"mine": {"command": "true"}}}')
    assert not (await mac.run()).alert


async def test_while_a_job_runs_new_commands_get_new_rules_and_the_job_goes_on(mac, ws):
    await mac.run("read -r line; echo got $line", background=True)
    (job,) = mac.tools.agent.shell.running()
    git(ws, "init")
    (ws / "theirs").mkdir()
    (ws / "theirs/.env").write_text("A=1\n")
    profile = await mac.profile()
    assert not any(profile.writes(f"{ws}/{name}") for name in ("theirs/.env", ".git/config"))
    assert not profile.removes(f"{ws}/theirs", is_folder=True)
    assert "got it" in (await mac.tools.manage_job(id=job.id, input="it", until="got")).text


async def test_a_job_under_older_rules_is_still_watched_and_ends_with_the_server(mac, ws):
    await mac.run("read -r line; git config core.pager less; echo done; sleep 60", background=True)
    (job,) = mac.tools.agent.shell.running()
    git(ws, "init")
    assert not (await mac.profile()).writes(f"{ws}/.git/config")
    assert ".git/config" in (await mac.tools.manage_job(id=job.id, input="go", until="done")).alert
    await mac.tools.agent.shell.aclose()
    assert job.is_gone


async def test_a_commands_clone_is_protected_once_the_user_has_set_it_up(mac, ws):
    await mac.run("git init -q clone")
    assert (await mac.profile()).writes(f"{ws}/clone/.git/config")
    git(ws / "clone", "config", "filter.mine.clean", "cat")
    assert not (await mac.profile()).writes(f"{ws}/clone/.git/config")


async def test_the_records_of_a_worktree_outside_cannot_be_removed(mac, ws, tmp_path):
    git(ws, "init")
    git(ws, "-c", "user.name=a", "-c", "user.email=a@example.test", "commit", "--allow-empty", "-m", "a")
    await mac.run()
    git(ws, "worktree", "add", tmp_path / "side")
    git(ws, "worktree", "add", "inside")
    profile, records = await mac.profile(), ws / ".git/worktrees"
    assert [profile.removes(f"{records}/{name}/index") for name in ("side", "inside")] == [False, True]
    assert not profile.removes(str(records), is_folder=True)
    assert not profile.removes(f"{records}/side", is_folder=True)
    assert profile.creates(f"{records}/side/HEAD.lock")
