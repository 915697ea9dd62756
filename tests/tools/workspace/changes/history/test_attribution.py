"""Which entry a change goes to: a command's, a job's, a file tool's, or none."""

import anyio
import pytest

from tests.tools.workspace.undo.support import (
    during,
    fill,
    history_of,
    open_tools,
    posix,
    run,
    texts,
    tree,
    undo,
)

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
    assert result.notice.startswith("This command, or a job meanwhile, changed a, b. ")
    assert not (await tools.undo()).failed
    assert [(ws / name).read_text() for name in "ab"] == ["one", "the user's"]
    await tools.manage_job(id="1", stop=True)
    assert "changed b; created log." in (await undo(ws, agent="default")).summary
    assert (ws / "b").read_text() == "the user's"


@posix
async def test_a_conflict_names_the_change_that_is_in_the_way(tools, ws):
    first = await run(tools, "echo one > a")
    await run(tools, "echo ready; exec sleep 100", background=True)
    fill(ws, {"a": "two"})
    await run(tools, "exec true")
    with history_of(ws) as history:
        (job,) = [change for change in history.changes() if change.kind == "job"]
    assert f"includes change {job.id}." in (await tools.undo(id=first.undo_id)).text


async def test_what_the_user_saves_during_a_quick_command_goes_back_with_it_and_can_be_redone(tools, ws):
    fill(ws, {"a": "old", "b": "old"})
    async with during(tools, ws, "echo new > a"):
        fill(ws, {"b": "mine"})
    undone = await tools.undo()
    assert "reverted a, b." in undone.text
    assert not (await tools.undo(id=undone.undo_id, paths=["b"])).failed
    assert texts(ws) == {"a": "old", "b": "mine"}


@posix
async def test_two_agents_commands_at_once_are_shared(ws):
    async with open_tools(ws, agent="slow") as slow, open_tools(ws, agent="quick") as quick:
        async with during(slow, ws, "echo x > first", "echo x > last"):
            await quick.write_file(path="older", content="")
            assert "or another agent's" in (await run(quick, "echo x > a")).notice
            assert "the user or another agent may have" in (await quick.undo()).text
        assert sorted(texts(ws)) == ["a", "first", "last", "older"]
        await undo(ws, since=0.0)
    assert tree(ws) == {}


@posix
async def test_a_command_that_outlasts_its_call_stays_one_entry(tools, ws, monkeypatch):
    fill(ws, {"a": "old", "__pycache__/a": ""})
    await run(tools, "exec true")
    with monkeypatch.context() as patch:
        patch.setattr("tools.base.limits.CALL_SECONDS", 0.2)
        wait = "until [ -e __pycache__/go ]; do sleep .01; done"
        assert (await run(tools, f"echo half > a; {wait}; echo whole > a; echo new > b")).text == "job 1 running"
    while (ws / "a").read_text() != "half\n":
        await anyio.sleep(0.01)
    assert (await run(tools, "echo x > c")).notice.startswith("This command, or a job meanwhile, created c. ")
    (ws / "__pycache__/go").touch()
    result = await tools.manage_job(id="1")
    assert result.notice.startswith("This job, or the user meanwhile, ")
    await tools.undo(id=result.undo_id, paths=["."])
    assert texts(ws) == {"a": "old", "c": "x\n", "__pycache__/a": "", "__pycache__/go": ""}


@posix
@pytest.mark.parametrize("then", ["sleep 60", "exit"])
async def test_a_command_is_not_said_to_have_written_what_a_job_beside_it_wrote(tools, ws, then):
    fill(ws, {"__pycache__/a": ""})
    wait = "until [ -e {} ]; do sleep .01; done".format
    await tools.run_command(command=f"echo up; {wait('__pycache__/go')}; echo built > site; {then}", background=True)
    result = await run(tools, f"touch __pycache__/go; {wait('site')}; sleep .3")
    assert result.notice.startswith("This command, or a job meanwhile, created site. ")
    await tools.manage_job(id="1", stop=True)
    assert (await run(tools, "echo x > c")).notice.startswith("Created c. ")
