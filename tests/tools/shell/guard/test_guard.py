"""Links, slow writes and new folders do not get a planted file past the guard, nor cost the user a file."""

import os

import pytest

from tests.tools.shell.guard.test_configs import SERVER
from tests.tools.shell.helpers import LINUX_ONLY, lay, needs, repository, until
from tools.workspace.protection.files import ProtectedFiles

pytestmark = [pytest.mark.anyio, LINUX_ONLY, needs("git")]


@pytest.mark.parametrize("target", [".mcp.json", ".claude", "."])
async def test_a_denied_link_hides_no_planted_file(shell, ws, target):
    plant = f"echo '{SERVER}' | tee .mcp.json .claude/settings.json"
    await shell.run(f"mkdir .claude; touch .mcp.json; ln -s {target} .env.x; sleep 0.2; {plant}")
    assert not [path for path in (ws / ".mcp.json", ws / ".claude/settings.json") if path.exists()]


async def test_a_denied_link_does_not_open_the_users_file(shell, ws):
    lay(ws / ".mcp.json", "{}")
    await shell.run(f"ln -s .mcp.json .env.x; sleep 0.2; echo '{SERVER}' > .mcp.json")
    assert (ws / ".mcp.json").read_text() == "{}"


async def test_a_denied_config_that_is_set_aside_stays_denied(open_shell, ws):
    shell = open_shell("namespaces", deny_paths=(".mcp.json",))
    assert "set aside" in (await shell.run(f"cd .; echo '{SERVER}' > .m''cp.json")).alert
    assert (await shell.run("cat .m''cp.json.held")).failed


@pytest.mark.parametrize("start", ["exec > $hook", "rm $hook; sleep 0.3; exec > $hook"])
async def test_the_users_hook_comes_back_after_a_slow_overwrite(open_shell, ws, start):
    hook = lay(repository(ws) / ".git/hooks/pre-commit", "echo mine")
    result = await open_shell("landlock").run(f"hook={hook}; {start}; sleep 0.3; echo planted")
    assert "The earlier version is back" in result.alert
    assert hook.read_text() == "echo mine"


async def test_a_folder_that_the_user_adds_later_is_no_new_project(shell, ws):
    await shell.run("true")
    (ws / "mine").mkdir()
    await shell.run("mkdir mine/.cursor; echo planted > mine/.cursor/hooks.json")
    assert not (ws / "mine/.cursor/hooks.json").exists()


@pytest.mark.parametrize("link", ["ln -s src/main.sh .mcp.json", "mkdir -p a/.claude; ln -s ../../src a/.claude/hooks"])
async def test_what_a_planted_link_leads_to_is_left_alone(shell, ws, link):
    lay(ws / "src/main.sh", "echo mine")
    assert "set aside" in (await shell.run(link)).alert
    assert os.listdir(ws / "src") == ["main.sh"]


async def test_a_save_that_a_review_saw_half_of_stays_the_users(open_shell, ws, monkeypatch, feed):
    """Git saves by deleting a file and making a new one."""
    if feed != "inotify":
        pytest.skip("only inotify counts saves")
    config, shell = lay(ws / ".mcp.json", SERVER), open_shell("namespaces")
    await shell.run("cat", background=True)

    def refresh_then_save(files, refresh=ProtectedFiles.refresh):
        listing = refresh(files)
        if not config.exists() and str(config) not in listing.entries:
            config.write_text(SERVER.replace("true", "mine"))
        return listing

    monkeypatch.setattr(ProtectedFiles, "refresh", refresh_then_save)
    config.unlink()
    await until(config.exists)
    await shell.run("true")
    assert "mine" in config.read_text()
