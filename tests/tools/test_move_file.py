import os
import sys

import pytest

pytestmark = pytest.mark.anyio


async def test_files_and_folders_move_and_parents_are_made(tools, ws):
    await tools.write_file(path="src/a.txt", content="a")
    assert (await tools.move_file(path="src/a.txt", to="src/A.txt")).text == "Moved src/a.txt to src/A.txt."
    assert not (await tools.move_file(path="src", to="lib/core")).failed
    assert (os.listdir(ws), os.listdir(ws / "lib" / "core")) == (["lib"], ["A.txt"])


@pytest.mark.parametrize(
    ("path", "to", "said"),
    [
        ("a", "b", "already exists"),
        ("a", "a", "already exists"),
        ("full", "empty", "already exists"),
        ("a", "empty/", "Try empty/a"),
        ("full", "full/deeper/still", "into itself"),
        (".", "elsewhere", "served folder"),
        ("missing", "new/c", "not found"),
    ],
)
async def test_a_refused_move_changes_nothing(tools, ws, path, to, said):
    (ws / "empty").mkdir()
    for name in ("a", "b", "full/c"):
        await tools.write_file(path=name, content=name)
    before = sorted(ws.rglob("*"))
    result = await tools.move_file(path=path, to=to)
    assert result.failed
    assert said in result.text
    assert (sorted(ws.rglob("*")), (ws / "b").read_text()) == (before, "b")


@pytest.mark.skipif(sys.platform == "win32", reason="needs symbolic links")
async def test_a_link_moves_and_its_target_stays(tools, ws):
    (ws / "a").write_text("a")
    (ws / "link").symlink_to("a")
    assert not (await tools.move_file(path="link", to="other")).failed
    assert (os.readlink(ws / "other"), (ws / "a").read_text()) == ("a", "a")
