"""Saving the workspace's files in the background, for the first snapshot."""

import os
import threading

import pytest

from tests.in_process import invoke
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


async def test_a_result_does_not_wait_for_the_copies_and_nothing_else_misses_them(tools, ws, monkeypatch):
    await run(tools, ": > first")
    may_copy, copy = threading.Event(), copier.copy_wanted
    monkeypatch.setattr(copier, "copy_wanted", lambda *arguments: may_copy.wait(20) and copy(*arguments))
    try:
        result = await run(tools, "for ((n = 100; n < 200; n++)); do echo old $n > f$n; done")
        assert result.notice.startswith("Created f100, f101, f102 and 97 more.")
        with history_of(ws) as history:
            assert not history.steps([history.find(result.undo_id)])[-1].after.digest
        assert "+old 199" in invoke("diff", ws).stdout
        await tools.edit_file(path="f199", old="old", new="new")
        await tools.undo()
    finally:
        may_copy.set()
    await run(tools, "exec rm f19?")
    for _ in range(2):
        await tools.undo()
    assert [path.name for path in ws.iterdir()] == ["first"]
