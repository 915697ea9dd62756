"""When undo may change a file that programs outside the sandbox obey."""

import pytest

from tests.in_process import invoke
from tests.tools.workspace.undo.support import during, fill, git, open_tools, posix, run, tree, unconfined, undo

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("feed")]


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


@posix
async def test_undo_never_brings_back_a_hook_that_a_command_wrote(repository, ws):
    hook = ws / ".git/hooks/pre-commit"
    async with unconfined(ws) as tools:
        await run(tools, "echo planted > .git/hooks/pre-commit")
        removal = await run(tools, "rm .git/hooks/pre-commit")
        assert "--configs" in (await tools.undo()).notice
        assert not hook.exists()
    await undo(ws, removal.undo_id, configs=True)
    assert hook.read_text() == "planted\n"


async def test_undoing_a_move_cannot_turn_a_file_into_a_config(tools, ws):
    (ws / ".cursor").mkdir()
    move = await tools.move_file(path=".cursor", to="plain")
    await tools.write_file(path="plain/mcp.json", content="{}")
    assert "protected" in (await tools.undo(id=move.undo_id)).text
    assert not (ws / ".cursor").exists()


@posix
async def test_a_scaffold_comes_back_with_its_editor_settings(ws):
    async with unconfined(ws) as tools:
        await run(tools, "mkdir -p app/.vscode; echo {} > app/.vscode/settings.json; echo {} > app/.mcp.json")
        await run(tools, "rm -r app")
        await tools.undo()
    assert sorted(tree(ws)) == ["app", "app/.vscode", "app/.vscode/settings.json"]


@posix
@pytest.mark.parametrize("is_seen_live", [False, True])
async def test_config_that_was_set_aside_stays_so_through_undo_and_redo(ws, is_seen_live):
    fill(ws, {".mcp.json": "the user's", "a": "old"})
    async with unconfined(ws) as tools:
        async with during(tools, ws, "echo planted > .mcp.json; echo new > a"):
            if is_seen_live:
                await run(tools, "exec true")
            # As the guard does.
            (ws / ".mcp.json").rename(ws / ".mcp.json.held")
            fill(ws, {".mcp.json": "the user's"})
        undone = await undo(ws, agent="default", force=True)
        assert [(ws / name).read_text() for name in (".mcp.json", "a")] == ["the user's", "old"]
        await undo(ws, undone.undo_id)
    assert [(ws / name).read_text() for name in (".mcp.json", ".mcp.json.held")] == ["the user's", "planted\n"]
