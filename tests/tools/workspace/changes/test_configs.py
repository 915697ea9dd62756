"""When undo may change a file that programs outside the sandbox obey."""

import pytest

from tests.in_process import invoke
from tests.tools.workspace.changes.support import fill, git, open_tools, posix, run

pytestmark = pytest.mark.anyio


async def test_a_redo_needs_the_grant_that_the_write_needed(ws):
    fill(ws, {".mcp.json": "the user's"})
    invoke("allow", ws, "write", ".mcp.json")
    async with open_tools(ws) as tools:
        assert not (await tools.write_file(path=".mcp.json", content="{}")).failed
        undone = await tools.undo()
        invoke("allow", ws, "write", ".mcp.json", "--revoke")
        assert "protected" in (await tools.undo(id=undone.undo_id)).text
        assert (ws / ".mcp.json").read_text() == "the user's"
        invoke("allow", ws, "write", ".mcp.json")
        await tools.undo(id=undone.undo_id)
    assert (ws / ".mcp.json").read_text() == "{}"


@posix
@pytest.mark.parametrize("command", ["git remote rename origin up", "git remote add up ../other"])
async def test_plain_git_settings_go_back_and_forth(repository, tools, ws, command):
    git(ws, "remote", "add", "origin", "../origin")
    await run(tools, command)
    undone = await tools.undo()
    assert git(ws, "remote") == "origin", undone
    await tools.undo(id=undone.undo_id)
    assert "up" in git(ws, "remote")
    invoke("undo", ws)
    assert git(ws, "remote") == "origin"


@posix
async def test_a_git_setting_that_names_a_program_does_not_come_back(repository, ws):
    async with open_tools(ws, sandbox="none") as tools:
        await run(tools, "git config core.pager planted")
        await run(tools, "git config --unset core.pager")
        assert "--configs" in (await tools.undo()).notice
    assert "planted" not in (ws / ".git/config").read_text()


@posix
async def test_an_undone_clone_is_redone(repository, tools, ws):
    await run(tools, "git clone -q . sub")
    undone = await tools.undo()
    assert not (ws / "sub").exists()
    assert not (await tools.undo(id=undone.undo_id)).failed
    assert git(ws / "sub", "remote") == "origin"
