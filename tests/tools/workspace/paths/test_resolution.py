import os
import subprocess
import sys
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import open_tools
from tools.base.errors import ToolError
from tools.base.protection import Protection
from tools.workspace.workspace import Workspace

pytestmark = pytest.mark.anyio
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX links, names or special files")


@pytest.fixture
def canary(ws):
    (ws.parent / "ws-old").mkdir()
    path = ws.parent / "ws-old" / "a.txt"
    path.write_text("canary")
    yield path
    assert path.read_text() == "canary"
    assert os.listdir(path.parent) == ["a.txt"]


async def assert_out_of_reach(tools, path, reason):
    for result in (
        await tools.read_file(path=path),
        await tools.write_file(path=path, content="x"),
        await tools.write_file(path=path, content="x", append=True),
        await tools.edit_file(path=path, old="canary", new="x"),
    ):
        assert result.failed
        assert reason in result.text


async def test_a_sibling_with_the_same_prefix_is_refused(tools, ws, canary):
    (ws / "mine").write_text("x")
    for path in ("../ws-old/a.txt", str(canary), "missing/../../ws-old/a.txt"):
        await assert_out_of_reach(tools, path, "outside the workspace")
        assert "outside the workspace" in (await tools.move_file(path=path, to="taken")).text
        assert "outside the workspace" in (await tools.move_file(path="mine", to=path + "2")).text


@posix
async def test_links_that_lead_out_or_nowhere_are_refused_with_nothing_created(tools, ws, canary):
    links = {"file": canary, "folder": "../ws-old", "dangling": canary.with_name("new"), "gone": "x/y", "loop": "loop"}
    for name, target in links.items():
        (ws / name).symlink_to(target)
    for path in ("file", "folder/a.txt", "folder/new/b.txt", "dangling"):
        await assert_out_of_reach(tools, path, "outside the workspace")
    await assert_out_of_reach(tools, "gone", "target does not exist")
    await assert_out_of_reach(tools, "loop", "loop")
    assert sorted(os.listdir(ws)) == sorted(links)


@posix
async def test_links_that_stay_inside_work(ws):
    (ws / "real").mkdir()
    (ws / "real" / "a.txt").write_text("inside")
    (ws / "real" / "up").symlink_to("../real/a.txt")
    (ws / "relative").symlink_to("real")
    (ws / "absolute").symlink_to(ws / "real" / "a.txt")
    door = ws.parent / "door"
    door.symlink_to(ws)
    async with open_tools(door) as tools:
        for path in ("relative/a.txt", "absolute", "relative/up", f"{door}/absolute", f"{ws}/real/../relative/a.txt"):
            assert (await tools.read_file(path=path)).text == "inside"
        assert not (await tools.write_file(path="relative/new/b.txt", content="b")).failed
    assert (ws / "real" / "new" / "b.txt").read_text() == "b"


async def test_a_later_folder_is_reached_by_its_path(ws):
    other = ws.parent / "other"
    other.mkdir()
    (other / ".env").write_text("secret")
    async with open_tools(ws, other) as tools:
        assert not (await tools.write_file(path=str(other / "a"), content="a")).failed
        assert (await tools.read_file(path="../other/a")).text == "a"
        assert not (await tools.move_file(path="../other/a", to="a")).failed
        assert "deny_paths" in (await tools.read_file(path="../other/.env")).text


@pytest.mark.parametrize(
    ("stored", "typed"),
    [(unicodedata.normalize("NFD", "café.txt"), "café.txt"), ("shot 9.41\u202fAM.txt", "shot 9.41 AM.txt")],
)
async def test_a_name_that_differs_only_by_normalisation_is_used(tools, ws, stored, typed):
    (ws / stored).write_text("one")
    assert (await tools.read_file(path=typed)).text == "one"
    assert (await tools.write_file(path=typed, content="two")).text.startswith("Replaced")
    assert [path.read_text() for path in ws.iterdir()] == ["two"]


async def test_a_lookalike_name_is_a_new_file_and_a_move_takes_its_target_literally(tools, ws):
    (ws / "m2.csv").write_text("kept")
    (ws / "a\u202fb").touch()
    assert (await tools.write_file(path="m².csv", content="new")).text.startswith("Created")
    assert not (await tools.move_file(path="a b", to="a b")).failed
    assert sorted(os.listdir(ws)) == ["a b", "m2.csv", "m².csv"]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
async def test_a_name_that_is_not_utf8_is_read_by_its_listed_spelling(tools, ws):
    (ws / os.fsdecode(b"caf\xe9.txt")).write_text("latin")
    assert (await tools.read_file(path="caf\\xe9.txt")).text == "latin"


async def test_a_near_miss_gets_a_suggestion(tools, ws):
    (ws / "README.md").write_text("x")
    (ws / ".env").write_text("x")
    result = await tools.read_file(path="REDME.md")
    assert result.failed
    assert "Did you mean README.md?" in result.text
    assert ".env" not in (await tools.read_file(path="env")).text


@posix
async def test_a_fifo_is_refused_at_once(tools, ws):
    os.mkfifo(ws / "pipe")
    await assert_out_of_reach(tools, "pipe", "not a regular file")


@pytest.mark.parametrize(
    ("path", "cause"),
    [("a\0b", "NUL"), ("a" * 4097, "4096 characters"), ("a/" * 300, "256 folders"), ("file/a", "not a folder")],
    ids=["nul", "long", "deep", "through-a-file"],
)
async def test_an_impossible_path_names_its_cause(tools, ws, path, cause):
    (ws / "file").write_text("x")
    assert cause in (await tools.write_file(path=path + "x", content="x")).text
    assert os.listdir(ws) == ["file"]


SWAP = """
import ctypes, sys
swap = ctypes.CDLL(None).renameat2
print(flush=True)
while True:
    swap(-100, b"folder", -100, b"link", 2)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="swaps with renameat2")
async def test_a_link_swapped_in_a_loop_never_wins(tools, ws, canary):
    (ws / "folder").mkdir()
    (ws / "folder" / "a.txt").write_text("inside")
    (ws / "link").symlink_to(canary.parent)
    with subprocess.Popen([sys.executable, "-c", SWAP], cwd=ws, stdout=subprocess.PIPE) as swapper:
        try:
            swapper.stdout.readline()
            results = [await tools.read_file(path="folder/a.txt") for _ in range(5000)]
            for _ in range(200):
                await tools.write_file(path="folder/b.txt", content="x")
        finally:
            swapper.kill()
    assert {result.text for result in results if not result.failed} == {"inside"}
    assert any(result.failed for result in results)


@posix
async def test_a_workspace_that_is_renamed_or_replaced_by_a_link_is_reported_until_it_is_back(tools, ws, canary):
    ws.rename(ws.parent / "renamed")
    await assert_out_of_reach(tools, "a.txt", "deleted or renamed")
    ws.symlink_to(canary.parent)
    await assert_out_of_reach(tools, "a.txt", "deleted or renamed")
    ws.unlink()
    ws.mkdir()
    assert not (await tools.write_file(path="a.txt", content="again")).failed


@posix
def test_any_path_resolves_as_the_kernel_would_or_is_refused(ws, canary, state_home):
    (ws / "d" / "e").mkdir(parents=True)
    (ws / "d" / "a.txt").write_text("inside")
    links = {"in": "d/e", "abs": ws / "d", "out": "../ws-old", "d/up": "..", "d/e/top": "../../..", "loop": "loop"}
    for name, target in links.items():
        (ws / name).symlink_to(target)
    workspace = Workspace((ws.resolve(),), Protection(()), state_home)
    steps = st.sampled_from(["d", "e", "a.txt", "in", "abs", "out", "up", "top", "loop", "ws", "ws-old", "..", ".", ""])
    # The first use opens the feed of changes, which stays open.
    with workspace.locate("d"):
        pass
    descriptors = len(os.listdir("/dev/fd"))

    @given(st.booleans(), st.lists(steps, max_size=7))
    def check(absolute, chosen):
        path = "/".join([str(ws) if absolute else ".", *chosen])
        real = os.path.realpath(ws / path)
        try:
            with workspace.locate(path) as location:
                found = location.absolute
        except ToolError:
            found = None
        assert found is None or (found + "/").startswith(f"{ws.resolve()}/")
        if os.path.exists(ws / path) and (real + "/").startswith(f"{ws.resolve()}/") and "out" not in chosen:
            assert found == real

    check()
    assert len(os.listdir("/dev/fd")) <= descriptors
