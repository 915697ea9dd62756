"""Every tool follows one rule for env files, and blanking never corrupts a file."""

import pytest

from server.agent import answers
from tests.support import open_tools
from tests.tools.shell.helpers import LINUX_ONLY, git, lay, needs, repository, require
from tools.base.state import state_home

pytestmark = [pytest.mark.anyio, needs("git")]


@pytest.mark.parametrize("layout", ["plain", "index 4", "sha256", "crlf", "worktree"])
async def test_a_tracked_file_is_ordinary_until_the_user_changes_it(tmp_path, monkeypatch, layout):
    monkeypatch.setenv("GIT_DEFAULT_HASH", "sha256" if layout == "sha256" else "sha1")
    (tmp_path / "main/app").mkdir(parents=True)
    ws = repository(tmp_path / "main", **{"app/.env.development": "PORT=1\n"})
    if layout == "index 4":
        git(ws, "update-index", "--index-version", "4")
    elif layout == "worktree":
        git(ws, "worktree", "add", "-q", ws := tmp_path / "linked")
    elif layout == "crlf":
        (ws / "app/.env.development").write_bytes(b"PORT=1\r\n")
    lay(ws / "app/.env.local", "PORT=canary\n")
    async with open_tools(ws) as tools:
        tools.agent.workspace.remember_folders()
        assert "PORT=1" in (await tools.read_file(path="app/.env.development")).text
        assert (await tools.list_files(path="app", include_hidden=True)).text.split()[::3] == [".env.development"]
        assert (await tools.search_files(text="PORT", include_hidden=True)).text == "app/.env.development:1:PORT=1"
        (ws / "app/.env.development").write_text("PORT=canary\n")
        assert (await tools.search_files(text="PORT", include_hidden=True)).text == ""
        for name in ("app/.env.development", "app/.env.local"):
            assert "off limits" in (await tools.read_file(path=name)).text
            assert "off limits" in (await tools.write_file(path=name, content="")).text
            assert "off limits" in (await tools.move_file(path=name, to="free")).text


async def test_a_rule_of_the_users_own_binds_a_tracked_file(ws):
    (ws / "keys").mkdir()
    repository(ws, **{".env.prod": "canary", "keys/.env": "canary"})
    rules = [".env", ".env.*", "*.prod", "keys/"]
    async with open_tools(ws, settings={"agent": {"safety": {"deny_paths": rules}}}) as tools:
        for name in (".env.prod", "keys/.env", "new.prod"):
            assert "off limits" in (await tools.read_file(path=name)).text
            assert "off limits" in (await tools.write_file(path=name, content="A=1", append=True)).text
        assert tools.agent.grants.store.requests() == []


@LINUX_ONLY
async def test_file_tools_and_commands_agree(ws):
    require("namespaces")
    repository(ws, **{".env.development": "A=1\n"})
    async with open_tools(ws, sandbox="namespaces") as tools:
        await tools.run_command(command="echo C=1 > .env.made")
        for result in (
            await tools.write_file(path=".env.template", content="T=1\n"),
            await tools.write_file(path=".env.local.example", content="E=1\n"),
            await tools.write_file(path=".env", content="N=1\n"),
            await tools.edit_file(path=".env.development", old="A=1", new="A=2"),
            await tools.edit_file(path=".env.made", old="C=1", new="C=2"),
        ):
            assert not result.failed, result
        seen = await tools.run_command(command="cat .env .env.*")
        assert (seen.text, seen.notice) == ("exit 0\nN=1\nA=2\nE=1\nC=2\nT=1\n", "")
        await tools.edit_file(path=".env", old="N=1", new="N=2")
        assert not (undone := await tools.undo()).failed, undone
        assert "N=1" in (await tools.read_file(path=".env")).text
        lay(ws / "fetch", "echo API_KEY=$(echo eulav-yranac | rev) > $1")
        assert "[secret]" in (await tools.run_command(command="sh fetch .env.pulled; cat .env.pulled")).text
        assert (await tools.read_file(path=".env.pulled")).failed
        lay(ws / ".env", "N=canary\n")
        assert (await tools.read_file(path=".env")).failed
        assert (await tools.run_command(command="cat .env")).failed


async def test_a_key_is_added_unread_after_a_request(tools, ws):
    (ws / ".env").write_bytes(b"API_KEY=canary-value\r\nA=1")
    assert "append" in (await tools.edit_file(path=".env", old="A", new="B")).text
    assert "workspace-tools allow" in (await tools.write_file(path=".env", content="B=2\n", append=True)).text
    store = tools.agent.grants.store
    answers.answer(store, *store.requests(), True, "test")
    assert "cannot be undone" in (await tools.write_file(path=".env", content="B=2\n", append=True)).text
    assert (await tools.read_file(path=".env")).failed
    assert (await tools.write_file(path=".env", content="B=2\n")).failed
    assert (ws / ".env").read_bytes() == b"API_KEY=canary-value\r\nA=1\r\nB=2\r\n"
    assert not [path for path in state_home().rglob("*") if path.is_file() and b"canary-value" in path.read_bytes()]


@LINUX_ONLY
@pytest.mark.parametrize("sandbox", ["namespaces", "landlock"])
async def test_a_value_that_is_in_the_project_is_not_blanked(ws, sandbox):
    require(sandbox)
    lay(ws / ".env", "DB_PASSWORD=myshop\nSMTP_PASSWORD=mailer\n")
    lay(ws / "myshop/app.py", "import myshop.db, mailer\n")
    async with open_tools(ws, sandbox=sandbox) as tools:
        result = await tools.run_command(command="ls; cat myshop/app.py")
        assert (result.text, result.notice) == ("exit 0\nmyshop\nimport myshop.db, mailer\n", "")


@LINUX_ONLY
async def test_a_blank_is_named_and_is_not_written_to_a_file(ws):
    require("landlock")
    lay(ws / ".env", "API_KEY=canary-value\n")
    async with open_tools(ws, sandbox="landlock") as tools:
        assert not (await tools.write_file(path="usage", content="login [secret]\n")).failed
        result = await tools.run_command(command="cat .env")
        assert (result.text, "not the real text" in result.notice) == ("exit 0\nAPI_KEY=[secret]\n", True)
        for refused in (
            await tools.write_file(path="app.py", content="KEY = '[secret]'"),
            await tools.write_file(path="usage", content="[secret]", append=True),
            await tools.edit_file(path="usage", old="login", new="[secret]"),
        ):
            assert "Nothing was written" in refused.text
        assert not (await tools.write_file(path="usage", content="logout [secret]\n")).failed
