"""Moves into and out of the folders that snapshots leave out."""

import os
import tempfile
from pathlib import Path

import anyio
import pytest

from tests.tools.workspace.changes.support import fill, linux, open_tools, posix, run, tree, undo

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("feed"), posix]


@pytest.fixture
async def before(ws):
    names = "node_modules/foo/i.js node_modules/foo/lib/j.js node_modules/foo/node_modules/k.js nm/foo/i.js a.js"
    fill(ws, {name: name for name in [*names.split(), "target/CACHEDIR.TAG", "target/app", "pkg/p"]})
    os.link(ws / "node_modules/foo/i.js", ws / "node_modules/linked.js")
    # File times must show that these are older than the command.
    await anyio.sleep(0.05)
    return tree(ws)


@pytest.mark.parametrize(
    "command",
    [
        "mv node_modules old",
        "mv node_modules z; echo new > z/new",
        "mv nm pkg/node_modules",
        "rm nm/foo/i.js; mv nm __pycache__x; mv __pycache__x pkg/node_modules",
    ],
)
async def test_a_folder_renamed_across_the_edge_is_renamed_back(before, tools, ws, command):
    result = await run(tools, command)
    assert "moved" in result.notice.lower()
    assert "Cannot" not in result.notice
    after = tree(ws)
    undone = await tools.undo()
    assert tree(ws) == before, undone
    assert (await run(tools, "true")).notice == ""
    await tools.undo(id=undone.undo_id)
    assert tree(ws) == after


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("node_modules/foo", "vendor"),
        ("node_modules/foo/lib", "lib"),
        ("node_modules/foo/lib/j.js", "a.js"),
        ("target/app", "app"),
    ],
)
async def test_the_only_copy_is_never_removed(before, tools, ws, source, name):
    await run(tools, f"mv {source} {name}; echo x > made")
    after = tree(ws)
    assert f"lose files: {name} was moved here" in (await tools.undo()).text
    assert tree(ws) == after
    assert f"only copy: {name}." in (await tools.undo(rest=True)).text
    del after["made"]
    assert tree(ws) == after


@pytest.mark.parametrize("command", ["cp -r node_modules/foo/lib v", "ln target/app v", "mv a.js v; mv nm pkg/nm"])
async def test_copies_and_covered_moves_are_still_undone(before, tools, ws, command):
    await run(tools, command)
    assert not (await tools.undo()).failed
    assert tree(ws) == before


async def test_a_moved_folder_that_holds_a_denied_file_is_not_said_to_be_beyond_undo(ws):
    fill(ws, {"dir/.env": "A=1", "dir/node_modules/i.js": "i"})
    before = tree(ws)
    async with open_tools(ws, sandbox="none") as tools:
        assert "Cannot" not in (await run(tools, "mv dir dir2")).notice
        await tools.undo()
    assert tree(ws) == before


@pytest.fixture
def other_disk(ws):
    if not os.path.isdir("/dev/shm") or os.stat("/dev/shm").st_dev == ws.stat().st_dev:
        pytest.skip("needs a second disk")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        fill(Path(folder), {"photo": "the only one", "album/b": "another"})
        for name in ("photo", "album/b"):
            os.utime(Path(folder, name), (1e9, 1e9))
        yield folder


@pytest.mark.parametrize("sandbox", ["landlock", "none"])
async def test_a_move_from_another_disk_is_not_taken_for_a_new_file(ws, other_disk, sandbox):
    fill(ws, {"replaced": "old"})
    async with open_tools(ws, sandbox=sandbox, settings={"agent": {"safety": {"write_paths": [other_disk]}}}) as tools:
        await run(tools, f"cp -pR {other_disk} copied")
        assert not (await tools.undo()).failed
        assert os.listdir(ws) == ["replaced"]
        fill(Path(other_disk), {"photo": "never copied", "album/b": "nor this"})
        await anyio.sleep(0.03)
        await run(tools, f"mv {other_disk}/album .; mv {other_disk}/photo replaced; echo x > made")
        assert "lose files: album/b was moved here" in (await tools.undo()).text
        assert "only copy: album/b, replaced." in (await undo(ws, rest=True, dry_run=True)).summary
        await undo(ws, force=True)
    assert (os.listdir(ws), (ws / "replaced").read_text()) == (["replaced"], "old")


@linux
@pytest.mark.parametrize(
    ("command", "is_only_copy"),
    [
        ("mv $TMPDIR/earlier got", True),
        ("cp $TMPDIR/earlier .; rm $TMPDIR/earlier", True),
        ("cp -p $TMPDIR/earlier got; true", False),
        ("echo new > $TMPDIR/t; mv $TMPDIR/t got", False),
        ("cp -p a got; rm a", False),
    ],
)
async def test_the_trail_tells_a_move_between_mounts_from_a_copy(tools, ws, command, is_only_copy):
    fill(ws, {"a": "a"})
    await run(tools, "echo x > $TMPDIR/earlier; touch -d 2001-01-01 $TMPDIR/earlier a")
    await run(tools, command)
    after = tree(ws)
    assert (await tools.undo()).failed == is_only_copy
    assert (tree(ws) == after) if is_only_copy else (os.listdir(ws) == ["a"])
