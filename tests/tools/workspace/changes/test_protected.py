"""Denied files stay out of the history, and undo plants no config."""

import os
import sys

import pytest

from tests.in_process import invoke
from tests.tools.workspace.changes.support import (
    fill,
    open_tools,
    posix,
    run,
    stored_bytes,
    tree,
    unconfined,
    undo,
)

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("feed")]

SECRET = "canary-7f3a9c1e5b"


@posix
async def test_a_denied_file_is_never_stored_under_any_name(ws):
    fill(ws, {".env": f"A={SECRET}1", "config/real": f"B={SECRET}2", "a": "plain-content"})
    os.link(ws / ".env", ws / "twin")
    (ws / ".env.local").symlink_to("config/real")
    async with unconfined(ws) as tools:
        await run(tools, "mv .env moved")
        assert not (await tools.undo()).failed
        assert (ws / ".env").read_text() == f"A={SECRET}1"
        result = await run(tools, "rm .env twin config/real a")
        assert "Cannot be undone: .env, config/real, twin (denied" in result.notice
        assert "no copy: .env" in (await tools.undo()).text
        stored = stored_bytes(ws)
    assert (SECRET.encode() in stored, b"plain-content" in stored) == (False, True)
    assert (ws / "a").exists()


async def test_what_is_denied_later_is_purged(ws):
    # Random, so that it is stored as it is and not compressed.
    secret = os.urandom(200)
    fill(ws, {"keys/a": secret, "large.pem": secret * 6000, "b.pem": secret + b"b"})
    async with open_tools(ws) as tools:
        removal = await run(tools, "exec rm b.pem")
    assert secret in stored_bytes(ws)
    async with open_tools(ws, settings={"agent": {"safety": {"deny_paths": ["keys/", "*.pem"]}}}) as tools:
        await run(tools, "echo > c")
        assert secret not in stored_bytes(ws)
    assert "denied" in invoke("diff", ws, removal.undo_id).stdout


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
async def test_a_secret_that_a_program_copies_is_not_stored(ws):
    shared = "shared-password"
    fill(ws, {".env": f"API_KEY={SECRET}\nDB_PASSWORD={shared}\n", "compose.yml": shared, "notes": "old"})
    async with open_tools(ws) as tools:
        await run(tools, "exec true")
        assert invoke("allow", ws, "use", ".env").returncode == 0
        tools.agent.workspace.grants.catch_up()
        before = tree(ws)
        large = "{ head -c 1048570 /dev/zero; echo $API_KEY; } > large"
        copies = f". ./.env; cp .env copy; echo $API_KEY >> notes; {large}; echo >> compose.yml"
        await run(tools, copies)
        assert "holds a secret" in invoke("diff", ws).stdout
        assert not (await tools.undo()).failed
        # With no trail the user may have saved them, so they are not removed without a copy.
        assert tree(ws) == before or sys.platform != "linux"
        await run(tools, copies)
        fill(ws, {"by-the-user": f"key = {SECRET}"})
        result = await run(tools, "mv large moved; rm copy by-the-user compose.yml")
        assert "Cannot be undone: by-the-user, copy (it held a secret" in result.notice
        await tools.undo()
        stored = stored_bytes(ws)
    assert SECRET.encode() not in stored
    assert [(ws / name).exists() for name in ("compose.yml", "large")] == [True, True]
