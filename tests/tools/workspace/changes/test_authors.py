"""Whose change it is: a command's, a job's, a file tool's or the user's."""

import os

import anyio
import pytest

from tests.tools.workspace.changes.support import (
    during,
    fill,
    history_of,
    linux,
    open_tools,
    posix,
    run,
    tree,
    unconfined,
    undo,
)
from tools.base.errors import ToolError
from tools.workspace.tree import inotify

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("feed")]


async def test_no_change_no_notice_and_the_users_edits_are_not_the_commands(tools, ws):
    fill(ws, {"a": "one", "b": "one"})
    assert (await run(tools, "exec touch a")).notice == ""
    fill(ws, {"a": "the user's", "new/c": "the user's"})
    result = await run(tools, "echo two > b")
    assert result.notice.startswith("Changed b. ")
    await tools.undo()
    assert [(ws / name).read_text() for name in ("a", "b", "new/c")] == ["the user's", "one", "the user's"]


async def test_later_work_stops_all_of_an_undo_unless_the_rest_is_asked_for(tools, ws):
    fill(ws, {"a": "one", "b": "one"})
    await run(tools, "echo two > a; echo two > b")
    fill(ws, {"a": "the user's"})
    before = tree(ws)
    refused = await tools.undo()
    assert (refused.failed, tree(ws)) == (True, before)
    assert "a has changed since" in refused.text
    assert "later work: a" in (await tools.undo(rest=True)).text
    assert [(ws / name).read_text() for name in "ab"] == ["the user's", "one"]


@posix
async def test_a_file_tool_beside_a_command_keeps_its_own_change(tools, ws):
    fill(ws, {"a": "0"})
    results = []

    async def command():
        results.append(await run(tools, "echo 1 > a; mkdir d; touch ready; until [ -e d/go ]; do sleep .01; done"))

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(command)
        while not (ws / "ready").exists():
            await anyio.sleep(0.01)
        edit = await tools.edit_file(path="a", old="1", new="2")
        await tools.write_file(path="d/go", content="")
    assert results[0].notice.startswith("Changed a; created d/, ready. ")
    await undo(ws, edit.undo_id)
    await undo(ws, results[0].undo_id)
    assert (sorted(tree(ws)), (ws / "a").read_text()) == (["a", "d", "d/go"], "0")


@posix
async def test_beside_a_job_a_command_keeps_its_change_and_the_user_theirs(tools, ws):
    fill(ws, {"a": "one", "b": "one"})
    await run(tools, "exec 3>> log; echo ready; while :; do echo line >&3; sleep .01; done", background=True)
    fill(ws, {"b": "the user's"})
    result = await run(tools, "sleep .1; echo two > a; echo two > b")
    assert result.notice.startswith("Changed a, b. ")
    assert not (await tools.undo()).failed
    assert [(ws / name).read_text() for name in "ab"] == ["one", "the user's"]
    await tools.manage_job(id="1", stop=True)
    assert "only by its id" in (await undo(ws, agent="default", rest=True)).summary
    assert (ws / "b").read_text() == "the user's"


@posix
async def test_a_conflict_names_the_change_that_is_in_the_way(tools, ws):
    await run(tools, "echo one > log; echo ready; exec sleep 100", background=True)
    fill(ws, {"log": "one\nmore\n"})
    await run(tools, "exec true")
    with history_of(ws) as history:
        (job,) = [change for change in history.changes() if change.kind == "job"]
    assert f"includes change {job.id}." in (await tools.undo()).text


@posix
async def test_two_agents_untraced_commands_at_once_are_shared(ws):
    async with unconfined(ws, agent="slow") as slow, unconfined(ws, agent="quick") as quick:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(run, slow, "touch started; until [ -e done ]; do sleep .01; done")
            while not (ws / "started").exists():
                await anyio.sleep(0.01)
            await quick.write_file(path="older", content="")
            shared = await run(quick, "echo x > a")
            refused = await quick.undo()
            assert "only by its id" in refused.text
            assert (refused.failed, shared.undo_id in refused.text, (ws / "older").exists()) == (True, True, True)
            await quick.write_file(path="done", content="")
        await undo(ws, since=0.0)
    assert tree(ws) == {}


def texts(ws):
    return {name: content.decode() for name, (_, content) in tree(ws).items() if content is not None}


@linux
@pytest.mark.parametrize("sandbox", ["auto", "landlock"])
async def test_what_the_user_saves_during_a_command_stays_theirs(ws, sandbox):
    fill(ws, dict.fromkeys(["a", "in-place", "renamed", "deleted", "d/e"], "old"))
    async with open_tools(ws, sandbox=sandbox) as tools:
        async with during(tools, ws, "echo new > a; mkdir out; mv d moved", "echo new > out/b") as results:
            fill(ws, dict.fromkeys(["in-place", "renamed.tmp", "new/file", "out/notes"], "mine"))
            os.replace(ws / "renamed.tmp", ws / "renamed")
            (ws / "deleted").unlink()
        assert results[0].notice.startswith("Changed a; created moved/ (1 file), out/ (1 file); deleted d/ (1 file). ")
        assert "cannot be told" not in (await undo(ws, dry_run=True, paths=["d"])).summary
        assert not (await tools.undo()).failed
        mine = dict.fromkeys(["in-place", "renamed", "new/file", "out/notes"], "mine")
        assert texts(ws) == {"a": "old", "d/e": "old", **mine}
        with pytest.raises(ToolError, match="no change left"):
            await undo(ws, since=0.0, agent="default")
        with history_of(ws) as history:
            (outside,) = [change for change in history.changes() if change.kind == "outside"]
        assert (await tools.undo(id=outside.id)).failed
        await undo(ws, outside.id)
    assert texts(ws) == dict.fromkeys(["a", "in-place", "renamed", "deleted", "d/e"], "old")


@linux
@pytest.mark.parametrize("command", ["echo new > a", "sed -i s/old/new/ a"])
async def test_a_file_that_both_saved_is_not_taken_back_unawares(tools, ws, command):
    fill(ws, {"a": "old", "b": "old"})
    async with during(tools, ws, f"{command}; echo new > b"):
        # With no inotify, only the time of the save tells.
        await anyio.sleep(0 if inotify.share_of_watches() else 0.15)
        fill(ws, {"a": "mine"})
    result = await tools.undo()
    if inotify.share_of_watches():
        assert (result.failed, texts(ws)) == (True, {"a": "mine", "b": "new\n"})
        assert "a was also saved by the user" in result.text
        await undo(ws, force=True)
    else:
        assert "whether the user saved a" in result.text
    assert texts(ws) == {"a": "old", "b": "old"}


@linux
async def test_a_commands_own_ways_of_saving_are_not_taken_for_the_users(tools, ws):
    fill(ws, dict.fromkeys("abcde", "old"))
    before = tree(ws)
    ways = "echo 1 > a; echo 2 >> a; { echo 1; mv t b; echo 2; } > t; truncate -s 1 c; chmod 600 d; exec 3> log"
    async with during(tools, ws, ways, "echo late >&3; echo 1 > e; echo 3 >> /dev/fd/3") as results:
        edit = await tools.edit_file(path="e", old="old", new="edited")
        # This records the changes so far, and the log is written after it.
        await run(tools, "exec true")
    assert not (await tools.undo(id=results[0].undo_id)).failed
    assert not (await tools.undo(id=edit.undo_id)).failed
    assert tree(ws) == before


@linux
async def test_a_save_of_the_users_is_not_the_commands_when_a_file_tool_follows_it(tools, ws):
    fill(ws, {"a": "old"})
    async with during(tools, ws, "echo x > b"):
        fill(ws, {"a": "mine"})
        await tools.edit_file(path="a", old="mine", new="edited")
    await undo(ws, agent="default")
    assert texts(ws) == {"a": "mine"}


@linux
async def test_two_agents_traced_commands_at_once_each_keep_their_own(ws):
    async with open_tools(ws, agent="slow") as slow, open_tools(ws, agent="quick") as quick:
        async with during(slow, ws, "echo x > first", "echo x > last"):
            assert (await run(quick, "echo x > a")).notice.startswith("Created a. ")
        await slow.undo()
        assert list(texts(ws)) == ["a"]
        await quick.undo()
    assert tree(ws) == {}


async def test_with_no_trail_an_undo_says_that_it_may_have_taken_a_save_and_keeps_it(ws):
    fill(ws, {"a": "old", "b": "old"})
    async with unconfined(ws) as tools:
        async with during(tools, ws, "echo new > a"):
            fill(ws, {"b": "mine"})
        undone = await tools.undo()
        assert "whether the user saved a, b while the command ran" in undone.text
        assert not (await tools.undo(id=undone.undo_id, path="b")).failed
    assert texts(ws) == {"a": "old", "b": "mine"}


SLOW = "echo half > a; until [ -e __pycache__/go ]; do sleep .01; done; echo whole > a; echo new > b"


async def start_slow(tools, ws, monkeypatch):
    fill(ws, {"a": "old", "saved": "old", "__pycache__/a": ""})
    await run(tools, "exec true")
    with monkeypatch.context() as patch:
        patch.setattr("tools.base.limits.CALL_SECONDS", 0.2)
        assert (await run(tools, SLOW)).text == "job 1 running"
    while (ws / "a").read_text() != "half\n":
        await anyio.sleep(0.01)


async def finish_slow(tools, ws):
    (ws / "__pycache__/go").touch()
    result = await tools.manage_job(id="1")
    assert result.text == "job 1 exit 0"
    return result


@linux
async def test_a_command_that_outlasts_its_call_is_undone_as_a_whole(tools, ws, monkeypatch):
    await start_slow(tools, ws, monkeypatch)
    fill(ws, {"saved": "the user's"})
    await finish_slow(tools, ws)
    assert not (await tools.undo()).failed
    assert [(ws / "a").read_text(), (ws / "saved").read_text(), (ws / "b").exists()] == ["old", "the user's", False]


@linux
async def test_a_slow_command_gives_way_to_the_next(tools, ws, monkeypatch):
    await start_slow(tools, ws, monkeypatch)
    assert (await run(tools, "echo x > c")).notice.startswith("Created c. ")
    assert (await finish_slow(tools, ws)).notice.startswith("This job, or the user meanwhile, ")


@posix
async def test_an_untraced_slow_command_does_not_take_the_users_saves(ws, monkeypatch):
    async with unconfined(ws) as tools:
        await start_slow(tools, ws, monkeypatch)
        fill(ws, {"saved": "the user's"})
        await finish_slow(tools, ws)
        await undo(ws, agent="default", rest=True)
    assert (ws / "saved").read_text() == "the user's"
