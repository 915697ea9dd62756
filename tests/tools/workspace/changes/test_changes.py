"""Undoing what the file tools change."""

import os
import random
import sqlite3
import time

import pytest

from server.agent.dispatch import Caller
from tests.in_process import invoke
from tests.support import open_tools
from tests.tools.workspace.undo.support import fill, history_of, tree, undo
from tools.workspace.changes.history.quota import MAX_SECONDS
from tools.workspace.transaction import transaction

pytestmark = pytest.mark.anyio


async def test_the_command_walks_back_and_can_itself_be_undone(tools, ws):
    await tools.write_file(path="d/a", content="one")
    await tools.edit_file(path="d/a", old="one", new="two")
    redo_id = invoke("undo", ws).stdout.split()[-1]
    assert (ws / "d/a").read_text() == "one"
    assert invoke("undo", ws, redo_id).returncode == 0
    assert (ws / "d/a").read_text() == "two"
    assert [invoke("undo", ws).returncode for _ in range(3)] == [0, 0, 1]
    assert os.listdir(ws) == []


async def test_a_named_change_is_undone_alone_unless_its_file_has_changed(tools, ws):
    (ws / "a").write_text("old")
    first = await tools.write_file(path="a", content="new")
    await tools.write_file(path="b", content="b")
    assert invoke("undo", ws, first.undo_id).returncode == 0
    assert ((ws / "a").read_text(), (ws / "b").read_text()) == ("old", "b")
    (ws / "b").write_text("the user's")
    refused = invoke("undo", ws)
    assert (refused.returncode, (ws / "b").read_text()) == (1, "the user's")
    assert "b has changed since" in refused.stderr
    assert "no change" in invoke("undo", ws, "../../etc").stderr


async def test_a_change_of_letter_case_is_undone(tools, ws):
    (ws / "a").touch()
    await tools.move_file(path="a", to="A")
    assert (invoke("undo", ws).returncode, os.listdir(ws)) == (0, ["a"])


async def test_a_move_is_not_undone_over_a_new_file(tools, ws):
    (ws / "a").write_text("moved")
    await tools.move_file(path="a", to="b")
    (ws / "a").write_text("new")
    assert "exists again" in invoke("undo", ws).stderr
    assert ((ws / "a").read_text(), (ws / "b").read_text()) == ("new", "moved")


@pytest.mark.parametrize("seed", range(6))
async def test_undoing_any_run_of_changes_restores_the_tree(tools, ws, seed):
    chance = random.Random(seed)
    (ws / "empty").mkdir()
    (ws / "a").write_bytes(b"\xff\xfe" + "x\r\ny".encode("utf-16-le"))
    (ws / "b").write_bytes(b"-" * 70_000 + b"x" + b"-" * 70_000)
    (ws / "b").chmod(0o751)
    (ws / "c").write_bytes(b"\0" + chance.randbytes(300))
    names = ["a", "b", "c", "d", "d/e", "d/f/g", "empty", "empty/h", "i/a"]
    trees = [tree(ws)]
    for _ in range(40):
        path, text = chance.choice(names), chance.choice(["", "x", "y\nx", "é" * 30_000])
        calls = [
            ("write_file", {"content": text}),
            ("write_file", {"content": text, "append": True}),
            ("edit_file", {"old": "x", "new": text[:99], "replace_all": True}),
            ("move_file", {"to": chance.choice(names)}),
        ]
        name, arguments = chance.choice(calls)
        if (await tools.agent.call(name, {"path": path, **arguments})).failed:
            assert tree(ws) == trees[-1]
        else:
            trees.append(tree(ws))
    undo_ids = []
    for expected in reversed(trees[:-1]):
        undo_ids.append((await undo(ws)).undo_id)
        assert tree(ws) == expected
    for undo_id in reversed(undo_ids):
        await undo(ws, undo_id)
    assert tree(ws) == trees[-1]


async def test_small_edits_to_a_large_file_add_little(tools, ws):
    text = random.Random(0).randbytes(1_500_000).hex()
    (ws / "a").write_text(f"{text} 0 {text}")
    await tools.edit_file(path="a", old=" 0 ", new=" 1 ")
    with history_of(ws) as history:
        used = history.quota.used()
        for number in range(1, 6):
            await tools.edit_file(path="a", old=f" {number} ", new=f" {number + 1}  ")
        assert history.quota.used() - used < 200_000
    await undo(ws, agent="default")
    assert (ws / "a").read_text() == f"{text} 0 {text}"


@pytest.mark.parametrize(("age", "kept"), [(MAX_SECONDS - 3600, 2), (MAX_SECONDS + 3600, 1)])
async def test_entries_go_after_thirty_days(tools, ws, monkeypatch, age, kept):
    await tools.write_file(path="a", content="one")
    later = time.time() + age
    monkeypatch.setattr(time, "time", lambda: later)
    await tools.write_file(path="a", content="two")
    with history_of(ws) as history:
        assert len(history.changes()) == kept


async def test_a_damaged_copy_is_never_restored_and_costs_only_its_file(tools, ws):
    fill(ws, {"a": "old a", "b": "old b"})
    await tools.edit_file(edits=[{"path": name, "old": "old", "new": "new"} for name in "ab"])
    with history_of(ws) as history, history.database.writing() as sql:
        damaged = (history.contents.stage(b"other").data, history.contents.stage(b"old b").digest)
        sql.execute("UPDATE contents SET data = ? WHERE digest = ?", damaged)
    assert "reverted a. Left as it is, as the history has no copy: b." in (await tools.undo()).text
    assert [(ws / name).read_text() for name in "ab"] == ["old a", "new b"]


async def test_a_damaged_database_is_set_aside_and_a_newer_one_left_alone(ws):
    with history_of(ws) as history:
        file = history.database.folder / "history.sqlite"
    fill(file.parent, {file.name: b"not a database" * 100})
    async with open_tools(ws) as tools:
        assert not (await tools.write_file(path="a", content="one")).failed
    connection = sqlite3.connect(file)
    connection.execute("PRAGMA user_version = 99")
    connection.close()
    assert "newer release" in invoke("undo", ws).stderr


async def test_undo_by_agent_by_time_and_by_path(ws):
    async with open_tools(ws, agent="x") as x, open_tools(ws, agent="y") as y:
        await x.write_file(path="a", content="1")
        point = await y.write_file(path="b", content="1")
        await x.edit_file(path="a", old="1", new="2")
        await x.write_file(path="c", content="1")
        await x.edit_file(edits=[{"path": "a", "old": "2", "new": "3"}, {"path": "c", "old": "1", "new": "2"}])
    end = tree(ws)
    for options, expected in (
        (["--agent", "x"], {"b": b"1"}),
        (["--since", point.undo_id], {"a": b"1"}),
        (["--since", "1h"], {}),
        (["--path", "c"], {"a": b"3", "b": b"1", "c": b"1"}),
    ):
        redo_id = invoke("undo", ws, *options).stdout.split()[-1]
        assert {name: content for name, (_, content) in tree(ws).items()} == expected
        await undo(ws, redo_id)
        assert tree(ws) == end


async def test_the_tool_is_confirmed_wherever_a_changing_tool_is(ws):
    questions = []

    async def decline(question):
        questions.append(question)
        return "declined"

    async with open_tools(ws, settings={"agent": {"safety": {"require_confirmation": ["move_file"]}}}) as tools:
        await tools.write_file(path="a", content="1")
        assert (await tools.agent.call("undo", {}, Caller(decline))).failed
    assert "remove a" in questions[0]
    assert (ws / "a").exists()


async def test_a_transaction_can_make_and_change_files_as_one_entry(tools, ws):
    fill(ws, {"a": "b\na\n", "same": "x"})
    before = tree(ws)
    with transaction(tools.agent.workspace, ["a", "./a", "same", "new/one", "new/two"], create=True) as change:
        for file in change.files:
            file.data = b"".join(sorted(file.data.splitlines(keepends=True)))
        change["new/two"].data = change["./a"].data
    assert [(ws / name).read_bytes() for name in ("a", "new/one", "new/two")] == [b"a\nb\n", b"", b"a\nb\n"]
    await undo(ws, change.undo_id)
    assert tree(ws) == before


async def test_an_append_that_is_undone_does_not_cut_another_version_of_the_file(tools, ws):
    fill(ws, {"a": "old\n", "other": ""})
    await tools.write_file(path="a", content="replaced\n")
    await tools.move_file(path="other", to="moved")
    await tools.write_file(path="a", content="more\n", append=True)
    await undo(ws, agent="default")
    assert (ws / "a").read_text() == "old\n"
