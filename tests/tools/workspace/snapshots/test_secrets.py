"""Denied files stay out of the history."""

import os

import pytest

from tests.in_process import invoke
from tests.tools.shell.helpers import repository
from tests.tools.workspace.undo.support import (
    fill,
    open_tools,
    posix,
    run,
    stored_bytes,
    unconfined,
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
        assert "Cannot be undone: .env, config/real, twin (no copy is kept" in result.notice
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
async def test_a_secret_that_a_program_copies_is_not_stored(ws):
    shared = "shared-password"
    fill(ws, {".env": f"API_KEY={SECRET}\nDB_PASSWORD={shared}\n", "compose.yml": shared, "notes": "old"})
    async with open_tools(ws) as tools:
        await run(tools, "exec true")
        assert invoke("allow", ws, "use", ".env").returncode == 0
        tools.agent.workspace.grants.catch_up()
        large = "{ head -c 1048570 /dev/zero; echo $API_KEY; } > large"
        copies = f". ./.env; cp .env copy; echo $API_KEY >> notes; {large}; echo >> compose.yml"
        await run(tools, copies)
        assert "holds a secret" in invoke("diff", ws).stdout
        # An undo must be redoable, so it removes nothing of which it may keep no copy.
        assert "no copy: copy, large, notes." in (await tools.undo()).text
        assert (ws / "compose.yml").read_text() == shared
        for name in ("copy", "large"):
            (ws / name).unlink()
        fill(ws, {"notes": "old"})
        await run(tools, copies)
        fill(ws, {"by-the-user": f"key = {SECRET}"})
        result = await run(tools, "mv large moved; rm copy by-the-user compose.yml")
        assert "Cannot be undone: by-the-user, copy (it held a secret" in result.notice
        await tools.undo()
        stored = stored_bytes(ws)
    assert SECRET.encode() not in stored
    assert [(ws / name).exists() for name in ("compose.yml", "large")] == [True, True]


@posix
async def test_a_commands_change_to_a_tracked_env_file_is_said_to_be_beyond_undo(ws):
    repository(ws, **{".env": "MODE=dev\n"})
    async with open_tools(ws) as tools:
        result = await run(tools, "echo MODE=test > .env")
        assert "Cannot be undone: .env (no copy is kept of a name in deny_paths, even if git tracks" in result.notice
        undone = await tools.undo()
    assert "no copy: .env" in undone.text
    assert ("redo" in undone.notice, (ws / ".env").read_text()) == (False, "MODE=test\n")
