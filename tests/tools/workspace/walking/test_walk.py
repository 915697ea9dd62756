import os
import re
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import anyio
import pytest

from tests import samples
from tests.support import open_tools
from tests.tools.workspace.walking.trees import file_names, hit_paths, linux_only, names, plant, posix_only
from tools.workspace.paths.folder import Folder
from tools.workspace.search import matcher, reader, text_search
from tools.workspace.walking import walk

pytestmark = pytest.mark.anyio

CALLS = [
    ("list_files", {"recursive": True}),
    ("count_file_types", {"recursive": True}),
    ("search_files", {"pattern": "*"}),
    ("search_files", {"text": "."}),
]


def before_opening(monkeypatch, effect):
    real = Folder.open

    def open_after_effect(folder, name, *rest):
        effect(name)
        return real(folder, name, *rest)

    monkeypatch.setattr(Folder, "open", open_after_effect)


@pytest.fixture
def wait(monkeypatch):
    """Moves on the clock of walks and searches, with no real wait."""
    waited = []
    clock = SimpleNamespace(time=time.time, monotonic=lambda: time.monotonic() + sum(waited))
    for module in (walk, text_search, reader, matcher):
        monkeypatch.setattr(module, "time", clock)
    return waited.append


def ripgreps():
    children = [pid for task in Path("/proc/self/task").glob("*/children") for pid in task.read_text().split()]
    return [pid for pid in children if Path(f"/proc/{pid}/comm").read_text() == "rg\n"]


@posix_only
@pytest.mark.parametrize(("tool", "arguments"), CALLS)
async def test_paths_that_lead_out_are_refused(tools, ws, tmp_path, tool, arguments):
    plant(tmp_path, ["ws-old/canary.txt"])
    for name, target in {"out": "../ws-old", "dangling": "nowhere", "loop": "loop"}.items():
        (ws / name).symlink_to(target)
    for path in ("../ws-old", str(tmp_path / "ws-old"), "..", "out", "dangling", "loop"):
        result = await tools.agent.call(tool, {**arguments, "path": path})
        assert result.failed
        assert "canary" not in result.text


@posix_only
async def test_links_that_stay_inside_work_as_path(ws, tmp_path):
    plant(ws, ["real/a.txt"])
    (ws / "relative").symlink_to("real")
    (ws / "absolute").symlink_to(ws / "real")
    (tmp_path / "door").symlink_to(ws)
    async with open_tools(tmp_path / "door") as tools:
        for path in ("relative", "absolute", str(tmp_path / "door/real")):
            assert names(await tools.list_files(path=path)) == ["a.txt"]
            assert (await tools.search_files(text="x", path=path)).text == "real/a.txt:1:x"


@posix_only
async def test_swapped_link_never_leads_a_walk_out(tools, ws, tmp_path):
    plant(tmp_path, {"outside/a.canary": "", "outside/same.txt": "canary", "ws/sub/same.txt": "in", "ws/file": "in"})
    done = threading.Event()

    def swap():
        while not done.is_set():
            for name, target in (("sub", "../outside"), ("file", "../outside/same.txt")):
                os.rename(ws / name, tmp_path / "aside")
                os.symlink(target, ws / name)
                os.unlink(ws / name)
                os.rename(tmp_path / "aside", ws / name)

    swapper = threading.Thread(target=swap)
    swapper.start()
    try:
        seen = "".join([(await tools.agent.call(*call)).text + "\n" for call in CALLS * 150])
    finally:
        done.set()
        swapper.join()
    assert "sub/same.txt" in seen
    assert "canary" not in seen
    assert "6 B" not in seen


@posix_only
async def test_file_that_turns_into_a_link_is_not_read(tools, ws, tmp_path, monkeypatch):
    plant(tmp_path, {"outside.txt": "canary", "ws/a.txt": "x"})
    (tmp_path / "link").symlink_to(tmp_path / "outside.txt")
    before_opening(monkeypatch, lambda name: os.replace(tmp_path / "link", ws / name))
    result = await tools.search_files(text="canary")
    assert result.text == ""
    assert "1 unreadable (a.txt)" in result.notice


async def test_huge_folder_is_taken_in_parts(tools, ws, monkeypatch):
    monkeypatch.setattr("tools.workspace.paths.folder_names.BATCH_NAMES", 7)
    planted = [f"sub/{number:03}.txt" for number in range(100)]
    plant(ws, [*planted, *(f"sub/{number}.log" for number in range(20))])
    plant(ws, {"sub/.gitignore": "*.log"})
    assert names(await tools.search_files(pattern="*.*", max_results=5)) == planted[:5]
    assert sorted(hit_paths(await tools.search_files(text="x", max_results=200))) == planted


@pytest.mark.parametrize(("tool", "arguments"), CALLS)
async def test_walk_stops_at_its_deadline_with_what_it_found(alone, ws, monkeypatch, wait, tool, arguments):
    plant(ws, ["first.txt", "slow/a.late"])
    real = walk.TreeWalk.folder
    monkeypatch.setattr(walk.TreeWalk, "folder", lambda one, path: wait(20 * path.endswith("slow")) or real(one, path))
    result = await alone.agent.call(tool, arguments)
    assert ".txt" in result.text
    assert ".late" not in result.text
    assert "Stopped at the limit of 20 s" in result.notice


async def test_search_counts_the_files_it_had_no_time_for(alone, ws, monkeypatch, wait):
    plant(ws, {"a.txt": "hit", "b.pdf": samples.pdf("hit"), "c.bin": b"\0", "d.txt": "hit", "sub/e.txt": "hit"})
    before_opening(monkeypatch, lambda name: wait(16 * (name == "c.bin")))
    result = await alone.search_files(text="hit")
    assert result.text == "a.txt:1:hit"
    assert "with no time for 3 files" in result.notice


@pytest.fixture
async def alone(ws):
    """Read-only tools take no snapshots, which would open files of their own in the background."""
    async with open_tools(ws, read_only=True) as tools:
        yield tools


@linux_only
async def test_gigabytes_end_at_the_deadline_and_leave_nothing_behind(alone, ws, monkeypatch):
    tools = alone
    plant(ws, {"a.txt": "hit", "sub/huge.log": "text\n" * 10_000})
    os.truncate(ws / "sub/huge.log", 500 * 10**9)
    await tools.search_files(text="hit", path="a.txt")
    descriptors = len(os.listdir("/proc/self/fd"))
    monkeypatch.setattr(walk, "DEADLINE_SECONDS", 1)
    result = await tools.search_files(text="hit")
    assert result.text == "a.txt:1:hit"
    assert "no time for 1 file." in result.notice
    assert len(hit_paths(await tools.search_files(text="text"))) == 50
    assert not ripgreps()
    assert len(os.listdir("/proc/self/fd")) <= descriptors


@linux_only
async def test_slow_regex_is_stopped(tools, ws, monkeypatch):
    plant(ws, {"a.txt": "hit\n" + ("a" * 19 + "!c\n") * 100_000})
    monkeypatch.setattr(walk, "DEADLINE_SECONDS", 1)
    result = await tools.search_files(text=r"hit|^(?=a)(a+)+\1c")
    assert result.text == "a.txt:1:hit"
    assert "no time for 1 file." in result.notice
    assert ripgreps() == []


async def test_cancelled_search_stops_reading(alone, ws, monkeypatch):
    plant(ws, [f"{number}/a.txt" for number in range(100)])
    opened = []
    before_opening(monkeypatch, lambda name: opened.append(time.sleep(0.05)))
    with anyio.move_on_after(0.2):
        await alone.search_files(text="absent")
    count = len(opened)
    await anyio.sleep(0.5)
    assert len(opened) <= count + 1


@pytest.mark.parametrize("marks", [{"st_flags": 0x40000000}, {"st_file_attributes": 0x400020}])
async def test_cloud_only_file_is_listed_but_not_opened(tools, ws, monkeypatch, marks):
    plant(ws, ["cloud.txt", "local.txt"])
    real, opened = Folder.lstat, []
    marked = SimpleNamespace(**{"st_mode": 0o100644, "st_size": 2, "st_file_attributes": 0, **marks})
    monkeypatch.setattr(walk, "HAS_CLOUD_FILES", True)
    monkeypatch.setattr(Folder, "lstat", lambda folder, name: marked if name == "cloud.txt" else real(folder, name))
    before_opening(monkeypatch, opened.append)
    result = await tools.search_files(text="x")
    assert (result.text, result.notice) == ("local.txt:1:x", "Left out: 1 cloud-only (cloud.txt).")
    assert names(await tools.list_files()) == ["cloud.txt", "local.txt"]
    assert [name for name in opened if (ws / name).exists()] == ["local.txt"]


async def test_unreadable_folder_does_not_stop_the_walk(tools, ws, monkeypatch):
    plant(ws, ["locked/a.txt", "open/b.txt"])
    real = Folder.child

    def child(folder, name):
        if name == "locked":
            raise PermissionError
        return real(folder, name)

    monkeypatch.setattr(Folder, "child", child)
    result = await tools.search_files(pattern="*.txt")
    assert (file_names(result), result.notice) == (["open/b.txt"], "Left out: 1 unreadable (locked/).")


@linux_only
async def test_walk_goes_no_deeper_than_a_path_can(tools, ws):
    plant(ws, ["d/" * 255 + "near.txt", "d/" * 256 + "far.txt"])
    result = await tools.search_files(pattern="*.txt")
    assert file_names(result) == ["d/" * 255 + "near.txt"]
    assert re.fullmatch(r"Left out: 1 unreadable \(…[d/]+\)\.", result.notice)
