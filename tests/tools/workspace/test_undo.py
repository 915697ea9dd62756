import json
import os
import random
import stat
import time

import anyio.to_thread
import pytest

from tests.support import cli
from tools.workspace.changes.history import MAX_SECONDS, Change, History
from tools.workspace.undo import undo

pytestmark = pytest.mark.anyio


def tree(ws):
    return {path: path.is_file() and (path.read_bytes(), stat.S_IMODE(path.stat().st_mode)) for path in ws.rglob("*")}


async def test_the_command_walks_back_and_can_itself_be_undone(tools, ws):
    await tools.write_file(path="d/a", content="one")
    await tools.edit_file(path="d/a", old="one", new="two")
    redo_id = cli("undo", ws).stdout.split()[-1]
    assert (ws / "d/a").read_text() == "one"
    assert cli("undo", ws, redo_id).returncode == 0
    assert (ws / "d/a").read_text() == "two"
    assert [cli("undo", ws).returncode for _ in range(3)] == [0, 0, 1]
    assert os.listdir(ws) == []


async def test_a_named_change_is_undone_alone_unless_its_file_has_changed(tools, ws):
    (ws / "a").write_text("old")
    first = await tools.write_file(path="a", content="new")
    await tools.write_file(path="b", content="b")
    assert cli("undo", ws, first.undo_id).returncode == 0
    assert ((ws / "a").read_text(), (ws / "b").read_text()) == ("old", "b")
    (ws / "b").write_text("the user's")
    refused = cli("undo", ws)
    assert (refused.returncode, (ws / "b").read_text()) == (1, "the user's")
    assert "b has changed since" in refused.stderr
    assert "no change" in cli("undo", ws, "../../etc").stderr


async def test_a_change_of_letter_case_is_undone(tools, ws):
    (ws / "a").touch()
    await tools.move_file(path="a", to="A")
    assert (cli("undo", ws).returncode, os.listdir(ws)) == (0, ["a"])


async def test_a_move_is_not_undone_over_a_new_file(tools, ws):
    (ws / "a").write_text("moved")
    await tools.move_file(path="a", to="b")
    (ws / "a").write_text("new")
    assert "exists again" in cli("undo", ws).stderr
    assert ((ws / "a").read_text(), (ws / "b").read_text()) == ("new", "moved")


@pytest.mark.parametrize("seed", range(12))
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
    state, undo_ids = tools.agent.workspace.state, []
    for expected in reversed(trees[:-1]):
        undo_ids.append((await anyio.to_thread.run_sync(undo, state)).undo_id)
        assert tree(ws) == expected
    for undo_id in reversed(undo_ids):
        await anyio.to_thread.run_sync(undo, state, undo_id)
    assert tree(ws) == trees[-1]


async def test_a_small_edit_to_a_large_file_saves_little(tools, ws):
    (ws / "a").write_text("-" * 3_000_000 + "x" + "-" * 3_000_000)
    await tools.edit_file(path="a", old="x", new="y")
    assert 0 < size_of_history(tools.agent.workspace.state) < 40_000


def size_of_history(state):
    return sum(file.stat().st_size for file in (state / "history").iterdir())


def record(history, size):
    with history.recording(Change(["/"], "/a"), bytes(size)) as change_id:
        return change_id


def test_the_oldest_entries_go_first_when_the_history_is_full(tmp_path):
    processes, made = [History(tmp_path, max_bytes=400_000) for _ in range(2)], []
    for number in range(120):
        made.append(record(processes[number % 2], [30_000, 900, 0][number % 3]))
        assert size_of_history(tmp_path) <= 401_000
    kept = [saved.id for saved in processes[0].changes()]
    assert kept == made[::-1][: len(kept)]
    assert size_of_history(tmp_path) > 350_000


@pytest.mark.parametrize(("age", "kept"), [(MAX_SECONDS - 3600, 2), (MAX_SECONDS + 3600, 1)])
def test_entries_go_after_thirty_days(tmp_path, monkeypatch, age, kept):
    history, later = History(tmp_path), time.time() + age
    record(history, 1)
    monkeypatch.setattr(time, "time", lambda: later)
    record(history, 1)
    assert len(list(history.changes())) == kept


def test_format_1_still_opens(ws, tmp_path):
    (ws / "a").write_bytes(b"new")
    header = {
        "format": 1,
        "id": "0123456789ab",
        "start": 2,
        "size": 3,
        "roots": [str(ws.resolve())],
        "path": str(ws.resolve() / "a"),
        "to": None,
        "before": "cba06b5736faf67e54b07b561eae9439",
        "after": "11507a0e2f5e69d5dfa40a62a1bd7b6e",
        "head": 0,
        "tail": 0,
        "mode": 420,
        "made": 0,
        "undoes": None,
    }
    (tmp_path / "history").mkdir()
    (tmp_path / "history" / "20270101T000000-000000.index").write_text(f'\n+{json.dumps(header)}\n?{{"torn')
    (tmp_path / "history" / "20270101T000000-000000.bytes").write_bytes(b"..old..")
    undo(tmp_path)
    assert (ws / "a").read_bytes() == b"old"


async def test_a_damaged_entry_is_never_restored(tools, ws):
    (ws / "a").write_text("old")
    await tools.write_file(path="a", content="new")
    (entry,) = (tools.agent.workspace.state / "history").glob("*.bytes")
    entry.write_bytes(entry.read_bytes()[:-1])
    assert "damaged" in cli("undo", ws).stderr
    assert (ws / "a").read_text() == "new"
