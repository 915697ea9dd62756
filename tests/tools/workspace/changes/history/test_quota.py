"""The history stays within its limits, and work goes on when it is full or broken."""

import os
import shutil

import pytest

from tests.tools.workspace.undo.support import (
    fill,
    history_of,
    open_tools,
    posix,
    run,
)
from tools.workspace.changes.history import quota
from tools.workspace.snapshots.tracker import Tracker

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("feed")]


@posix
async def test_a_job_that_logs_for_ever_adds_nothing_to_the_history(tools, ws):
    await run(tools, "exec sleep 100", background=True)
    with history_of(ws) as history:
        sizes = []
        for _ in range(8):
            with (ws / "log").open("ab") as log:
                log.write(os.urandom(400_000))
            await run(tools, "exec true")
            sizes.append((history.database.value("SELECT count(*) FROM steps"), history.contents.folder.exists()))
        assert set(sizes) == {(1, False)}
        with history.quota.paused():
            history.quota.sweep()
        assert history.quota.used() < 300_000


async def test_a_file_too_large_to_keep_is_named_and_never_removed_by_undo(ws):
    fill(ws, {"big": os.urandom(1_500_000), "small": "s"})
    async with open_tools(ws, settings={"history": {"max_size": "2MB"}}) as tools:
        assert "Cannot" not in (await run(tools, "exec mv big moved")).notice
        await tools.undo()
        await run(tools, "exec cp big copy")
        assert "no copy: copy" in (await tools.undo()).text
        result = await run(tools, "exec rm big small")
        assert "Cannot be undone: big (" in result.notice
        assert "history.max_size" in result.notice
        await tools.undo()
    assert sorted(os.listdir(ws)) == ["copy", "small"]


@posix
async def test_a_full_history_drops_its_oldest_changes_and_work_goes_on(ws):
    async with open_tools(ws, settings={"history": {"max_size": "1MB"}}) as tools:
        made = [(await run(tools, "head -c 100000 /dev/urandom > a")).undo_id for _ in range(20)]
        await run(tools, "exec true")
        # The cap is enforced in the background, once the tracker has nothing else to do.
        tracker = Tracker.share(tools.agent.workspace.state)
        tracker.copied.result()
        await run(tools, "exec true")
        tracker.submit(lambda: None).result()
        tracker.release()
        with history_of(ws) as history:
            kept = [change.id for change in history.changes()]
            assert history.quota.used() <= 1_000_000
        assert 3 < len(kept) < 10
        assert kept == made[::-1][: len(kept)]
        assert not (await tools.undo()).failed


async def test_a_size_of_zero_turns_it_off(ws):
    async with open_tools(ws, settings={"history": {"max_size": 0}}) as tools:
        assert (await run(tools, "echo x > a")).notice == ""
        with history_of(ws) as history:
            assert not history.exists()


@posix
async def test_commands_go_on_when_the_history_fails_and_it_starts_again(tools, ws, state_home):
    await run(tools, "echo 1 > a")
    folder = tools.agent.workspace.changes.history.database.folder
    shutil.rmtree(folder)
    folder.touch()
    assert "may be beyond undo: the state folder" in (await run(tools, "echo 2 > a")).notice
    folder.unlink()
    await run(tools, "echo 3 > a")
    await tools.undo()
    assert (ws / "a").read_text() == "2\n"


async def test_snapshots_stop_at_the_floor_of_free_space(tools, ws, monkeypatch):
    usage = shutil.disk_usage(ws)._replace(total=10**12, free=quota.FREE_BYTES + 500)
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: usage)
    fill(ws, {"fits": "x" * 400, "does-not": "x" * 600})
    result = await run(tools, "exec rm fits does-not")
    assert "Cannot be undone: does-not (" in result.notice
    assert "nearly full" in result.notice


async def test_the_search_index_counts_toward_the_cap(ws):
    async with open_tools(ws, settings={"history": {"max_size": "10MB"}}) as tools:
        history = tools.agent.workspace.changes.history
        assert history.quota.index_room() == 1_000_000
        used = history.quota.used()
        fill(history.database.state, {"index/extra": bytes(500_000)})
        assert history.quota.used() >= used + 500_000
