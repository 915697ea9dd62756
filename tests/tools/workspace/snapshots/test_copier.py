"""Saving the workspace's files in the background, for the first snapshot."""

import os
import threading

import pytest

from tests.tools.workspace.undo.support import (
    fill,
    history_of,
    open_tools,
    run,
    stored_bytes,
)
from tools.shell import recorder
from tools.workspace.snapshots import copier
from tools.workspace.snapshots.tracker import Tracker

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("feed")]


async def test_before_the_first_snapshot_a_removal_is_refused_and_any_other_loss_is_named(ws, monkeypatch):
    fill(ws, {"a": "one", "b": "one"})
    may_copy, copy, wait = threading.Event(), copier.copy_wanted, recorder._result
    monkeypatch.setattr(copier, "copy_wanted", lambda *arguments: may_copy.wait() and copy(*arguments))
    async with open_tools(ws) as tools:
        tracker = Tracker.share(tools.agent.workspace.state)
        # Only the wait for the copier is cut short.
        monkeypatch.setattr(
            recorder, "_result", lambda future, seconds: wait(future, 0 if future is tracker.copied else 60)
        )
        try:
            assert "Run it again" in (await tools.run_command(command="exec rm a")).text
            assert "Cannot be undone: b (not saved yet)" in (await run(tools, "echo two > b")).notice
        finally:
            may_copy.set()
            tracker.release()
        monkeypatch.setattr(recorder, "_result", wait)
        await run(tools, "exec rm a")
        await tools.undo()
    assert (ws / "a").read_text() == "one"


async def test_files_saved_in_bulk_survive_a_sweep_and_leave_with_a_purge(ws):
    files = {f"{folder}/{number}": os.urandom(100_000) for folder in ("keys", "work") for number in range(8)}
    fill(ws, files)
    async with open_tools(ws) as tools:
        await run(tools, "echo > c")
    with history_of(ws) as history:
        assert list(history.contents.folder.glob("*.pack"))
    async with open_tools(ws, settings={"agent": {"safety": {"deny_paths": ["keys/"]}}}) as tools:
        await run(tools, "for file in work/*; do : > $file; done")
        assert not (await tools.undo()).failed
        stored = stored_bytes(ws)
    assert {name for name, content in files.items() if content[:100] in stored} == {f"work/{n}" for n in range(8)}
    assert {name: (ws / name).read_bytes() for name in files} == files
