"""Moves into and out of the folders that snapshots leave out."""

import os

import anyio
import pytest

from tests.tools.workspace.undo.support import fill, open_tools, posix, run, tree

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
async def test_what_was_moved_in_is_removed_and_a_redo_brings_it_back(before, tools, ws, source, name):
    await run(tools, f"mv {source} {name}")
    after = tree(ws)
    undone = await tools.undo()
    # A node_modules within the moved folder has no copy, so it stays.
    kept = {path: found for path, found in tree(ws).items() if "node_modules" not in path and path != "vendor"}
    assert kept.items() <= before.items()
    await tools.undo(id=undone.undo_id)
    assert tree(ws) == after


async def test_a_new_folder_that_gets_a_deleted_ones_inode_is_no_move(before, tools, ws):
    result = await run(tools, "rm -r node_modules; mkdir n1 n2 n3 n4 n5 n6")
    assert "Cannot be undone: node_modules" in result.notice
    await tools.undo()
    assert sorted(os.listdir(ws)) == ["a.js", "nm", "pkg", "target"]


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
