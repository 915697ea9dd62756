"""What commands change is in the same history as the file tools' changes."""

import os
import sqlite3
import subprocess
import sys
import time

import pytest

from server.agent.questions import Caller
from tests.tools.workspace.undo.support import (
    fill,
    history_of,
    open_tools,
    posix,
    run,
    tree,
    unconfined,
    undo,
)
from tools import scheduling
from tools.base import blocking
from tools.workspace.changes.applying import Applier

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("feed")]


async def test_an_edit_and_then_a_bad_sed_are_undone_in_turn(tools, ws):
    fill(ws, {"a": "one\n"})
    await tools.edit_file(path="a", old="one", new="two")
    result = await run(tools, "exec sed -i s/t/X/ a")
    assert result.notice == f"Changed a. Undo id: {result.undo_id}."
    for expected in ("two\n", "one\n"):
        assert "reverted a" in (await tools.undo()).text
        assert (ws / "a").read_bytes().decode() == expected
    assert "no change left" in (await tools.undo()).text


@pytest.mark.parametrize("command", ["> data.db", "exec mv notes.txt ../moved.txt"])
async def test_an_ignored_file_and_one_moved_out_come_back(ws, command):
    fill(ws, {".gitignore": "*.db\n", "data.db": os.urandom(3_000_000), "notes.txt": "notes"})
    before = tree(ws)
    async with unconfined(ws) as tools:
        await run(tools, command)
        assert tree(ws) != before
        await tools.undo()
    assert tree(ws) == before


@posix
@pytest.mark.parametrize(
    "command",
    [
        "chmod 600 a; chmod 700 d; chmod +x d/b",
        "rm link; ln -s d/b link; ln -s nowhere dangling",
        "rmdir empty; mkdir -p x/y/z",
        "rm -r d; echo file > d; rm a; mkdir a; echo in > a/in",
        "mv d e; mv a e/a; mkdir d",
        "mv a t; mv d/b a; mv t d/b",
        "rm -r d; ln -s /etc d",
        "chmod -R a-w d",
        "echo more >> hard",
        "touch $'new\\nline' $'caf\\xe9'; rm 'with space'",
        "git init -q nested && cd nested && echo x > x && git add x",
    ],
)
async def test_every_kind_of_change_is_undone_and_redone(tools, ws, command):
    fill(ws, {"a": "a", "d/b": "b", "d/sub/c": "c", "with space": ""})
    (ws / "empty").mkdir()
    (ws / "link").symlink_to("a")
    os.link(ws / "d/sub/c", ws / "hard")
    before = tree(ws)
    await run(tools, command)
    after = tree(ws)
    undone = await undo(ws)
    assert tree(ws) == before
    await undo(ws, undone.undo_id)
    assert tree(ws) == after != before


async def test_a_change_of_case_by_a_command_is_undone(tools, ws):
    fill(ws, {"notes/a": "a"})
    before = tree(ws)
    await run(tools, "exec mv notes Notes")
    assert os.listdir(ws) == ["Notes"]
    await undo(ws)
    assert tree(ws) == before


async def test_a_deleted_file_gets_its_date_back(tools, ws):
    fill(ws, {"photo": "x"})
    os.utime(ws / "photo", (1e9, 1e9))
    await run(tools, "exec rm photo")
    await undo(ws)
    assert (ws / "photo").stat().st_mtime == 1e9


@posix
async def test_what_is_skipped_is_named_and_caches_are_not(tools, ws):
    fill(ws, {"node_modules/p/i.js": "x", "env/pyvenv.cfg": "", "target/CACHEDIR.TAG": "", "build/out": "kept"})
    assert (await run(tools, "mkdir __pycache__; touch __pycache__/a target/b node_modules/.cache")).notice == ""
    assert "undone: node_modules (snapshots" in (await run(tools, "mkdir node_modules/q")).notice
    result = await run(tools, "rm -r node_modules env target build")
    assert "Cannot be undone: env, node_modules (" in result.notice
    await tools.undo()
    assert (ws / "build/out").read_text() == "kept"


@posix
async def test_an_environment_that_loses_its_marker_is_named(tools, ws):
    fill(ws, {"env/pyvenv.cfg": "", "env/bin/python": "program", "notes": "kept"})
    result = await run(tools, "rm env/pyvenv.cfg notes")
    assert "Cannot be undone: env (snapshots" in result.notice
    assert "the history has no copy: env." in (await tools.undo()).text
    assert [(ws / name).read_text() for name in ("notes", "env/bin/python")] == ["kept", "program"]


@posix
async def test_a_database_is_restored_with_its_log_or_not_at_all(tools, ws):
    script = "import sqlite3, os, sys; c = sqlite3.connect('data.db'); c.executescript(sys.argv[1]); os._exit(0)"
    setup = "PRAGMA journal_mode = WAL; CREATE TABLE t (x); INSERT INTO t VALUES (1)"
    subprocess.run([sys.executable, "-c", script, setup], cwd=ws, check=True)
    await run(tools, "rm data.db*")
    fill(ws, {"data.db": "the user's"})
    await undo(ws, rest=True, dry_run=True)
    removal = (await undo(ws, rest=True)).changes[0]
    assert os.listdir(ws) == ["data.db"]
    (ws / "data.db").unlink()
    await undo(ws, removal.id)
    connection = sqlite3.connect(ws / "data.db")
    assert connection.execute("SELECT x FROM t").fetchall() == [(1,)]
    connection.close()


async def test_undoing_one_path_again_goes_further_back(tools, ws):
    fill(ws, {"a": "0", "b": "0"})
    for number in (1, 2):
        await run(tools, f"printf {number} > a; printf {number} > b")
    for expected in "10":
        await undo(ws, paths=["a"])
        assert [(ws / name).read_text() for name in "ab"] == [expected, "2"]
    assert "no change left" in (await tools.undo(path="a")).text


@posix
async def test_source_beside_a_virtual_environment_is_covered(tools, ws):
    fill(ws, {"api/src/m.py": "source"})
    await run(tools, "cd api; mkdir -p bin lib/python3.11/site-packages/p; touch pyvenv.cfg")
    os.utime(ws / "api")
    await run(tools, "rm api/src/m.py")
    await tools.undo()
    assert (ws / "api/src/m.py").read_text() == "source"
    assert "undone: api/lib/python3.11/site-packages (snapshots" in (await run(tools, "rm -r api/lib")).notice


async def test_a_long_undo_reports_progress_and_is_not_taken_for_a_stall(tools, ws, monkeypatch):
    fill(ws, {f"d/{number}": "" for number in range(20)})
    await run(tools, "exec rm -r d")
    apply, messages = Applier.apply, []

    async def progress(seconds, message):
        messages.append(message)

    monkeypatch.setattr(Applier, "apply", lambda *step: time.sleep(0.15) or apply(*step))
    monkeypatch.setattr(blocking, "PROGRESS_SECONDS", 0)
    monkeypatch.setattr(scheduling, "STALL_SECONDS", 2.5)
    result = await tools.agent.call("undo", {}, Caller(progress=progress))
    assert "restored d/ (20 files)" in result.text
    assert "Changing files: 10 of 21" in messages


async def test_damage_to_a_pack_costs_only_the_files_in_that_place(ws, monkeypatch):
    files = {f"f{number}": os.urandom(4000) for number in range(300)}
    # The first snapshot is to store them all together, however slow the machine is.
    monkeypatch.setattr("tools.workspace.snapshots.copier._BATCH_SECONDS", 1000)
    fill(ws, files)
    async with open_tools(ws) as tools:
        await run(tools, "exec rm f*")
        with (
            history_of(ws) as history,
            max(history.contents.folder.glob("*.pack"), key=os.path.getsize).open("r+b") as pack,
        ):
            pack.seek(100_000)
            pack.write(bytes(50))
        assert "as the history has no copy: f" in (await tools.undo()).text
    back = {name: content for name, (_, content) in tree(ws).items()}
    assert len(back) in (298, 299)
    assert back.items() <= files.items()
