import os
import time

import pytest

from tests.support import open_tools
from tests.tools.workspace.walking.trees import linux_only, names, plant, posix_only, size_of
from tools.base.limits import RESULT_BYTES
from tools.base.wording import temporary_name

pytestmark = pytest.mark.anyio


async def test_names_and_sizes_are_sorted_without_regard_to_case(tools, ws):
    plant(ws, {"b.txt": "12345", "C.txt": "", "a.bin": b"x" * 25_000, "Beta/inner.txt": "x"})
    result = await tools.list_files()
    assert (result.text, result.notice) == ("a.bin 25.0 KB\nb.txt 5 B\nBeta/\nC.txt 0 B", "")


async def test_recursive_listing_keeps_each_folder_with_its_content(tools, ws):
    plant(ws, ["src/a/x.py", "src/a-b.py", "src/B.py", "src/empty/", "top.txt"])
    assert names(await tools.list_files(path="src", recursive="true")) == ["a/", "a/x.py", "a-b.py", "B.py", "empty/"]


async def test_hidden_names_are_counted_and_shown_on_request(tools, ws):
    plant(ws, [".config/a", ".profile", "a.txt"])
    result = await tools.list_files()
    assert (names(result), result.notice) == (["a.txt"], "Left out: 2 hidden.")
    assert names(await tools.list_files(include_hidden=True)) == [".config/", ".profile", "a.txt"]
    assert names(await tools.list_files(path=".config")) == ["a"]


async def test_empty_result_says_what_was_left_out(tools, ws):
    result = await tools.list_files()
    assert (result.failed, result.notice) == (False, "The folder is empty.")
    plant(ws, {".gitignore": "build\n", "build/a": ""})
    notice = (await tools.list_files(recursive=True)).notice
    assert "1 hidden (.gitignore; set include_hidden)" in notice
    assert "1 in .gitignore (build/;" in notice


async def test_git_and_ignored_folders_do_not_flood(tools, ws):
    plant(ws, {".git/HEAD": "", ".gitignore": "node_modules/\n", "node_modules/pkg/index.js": "", "app.js": ""})
    assert names(await tools.list_files(recursive=True, include_hidden=True)) == [".gitignore", "app.js"]
    assert names(await tools.list_files(path="node_modules", recursive=True)) == ["pkg/", "pkg/index.js"]
    assert names(await tools.list_files(include_hidden=True)) == [".git/", ".gitignore", "app.js", "node_modules/"]


async def test_long_listing_is_cut_and_counts_the_rest(tools, ws):
    planted = [f"文件-{number:04}.txt" for number in range(4500)]
    plant(ws, planted)
    result = await tools.list_files()
    shown = names(result)
    assert shown == planted[: len(shown)]
    assert f"{4500 - len(shown)} more not shown" in result.notice
    assert RESULT_BYTES - 1000 < size_of(result) <= RESULT_BYTES


async def test_cut_recursive_listing_keeps_the_top_levels(tools, ws):
    plant(ws, [*(f"a/deep/file-{number}.txt" for number in range(900)), "z/last.txt"])
    assert names(await tools.list_files(recursive=True))[-2:] == ["z/", "z/last.txt"]


async def test_path_may_be_a_file(tools, ws):
    plant(ws, {"sub/.one": "abc"})
    assert (await tools.list_files(path="sub/.one")).text == ".one 3 B"


async def test_missing_folder_gets_a_suggestion(tools, ws):
    plant(ws, ["source/"])
    result = await tools.list_files(path="sorce")
    assert result.failed
    assert "Did you mean source?" in result.text


async def test_other_folders_are_named_when_there_is_no_path(ws, tmp_path):
    plant(tmp_path, ["notes/todo.md", "ws/sub/"])
    notes = (tmp_path / "notes").resolve().as_posix()
    async with open_tools(ws, tmp_path / "notes") as tools:
        assert notes in (await tools.list_files()).notice
        assert notes not in (await tools.list_files(path="sub")).notice
        assert names(await tools.list_files(path=notes)) == ["todo.md"]
        assert names(await tools.search_files(path=notes, pattern="*.md")) == [f"{notes}/todo.md"]


async def test_writes_in_progress_never_show(tools, ws):
    plant(ws, [temporary_name("1a2b"), "a.txt"])
    result = await tools.list_files(include_hidden=True)
    assert (names(result), result.notice) == (["a.txt"], "")
    assert (await tools.count_file_types()).text == ".txt 1\ntotal 1"
    assert (await tools.search_files(text="x", include_hidden=True)).text == "a.txt:1:x"


@posix_only
async def test_links_and_pipes_are_listed_but_not_entered(tools, ws, tmp_path):
    plant(tmp_path, ["outside/canary.txt"])
    for name, target in {"out": "../outside", "loop": "loop", "self": "."}.items():
        (ws / name).symlink_to(target)
    os.mkfifo(ws / "pipe")
    expected = ["loop -> loop", "out -> ../outside", "pipe (pipe, socket or device)", "self -> ."]
    assert names(await tools.list_files(recursive=True)) == expected


@linux_only
async def test_odd_names_are_listed_readably_and_can_be_used(tools, ws):
    plant(ws, {os.fsdecode(b"caf\xe9/a.txt"): "hit", "two\nlines": "hit"})
    assert names(await tools.list_files()) == ["caf\\xe9/", "two\\x0alines"]
    assert names(await tools.list_files(path="caf\\xe9")) == ["a.txt"]
    assert (await tools.search_files(text="hit")).text == "two\\x0alines:1:hit\ncaf\\xe9/a.txt:1:hit"


async def test_folder_is_found_under_another_normal_form(tools, ws):
    plant(ws, ["cafe\u0301/a.txt"])
    assert names(await tools.list_files(path="caf\u00e9")) == ["a.txt"]


async def test_by_date_gives_the_newest_first_however_many_there_are(tools, ws):
    plant(ws, [f"old/{number}.jpg" for number in range(500)] + ["old/zebra.jpg", "a.txt"])
    noon = time.mktime((2024, 3, 9, 12, 0, 0, 0, 0, -1))
    for path in ws.rglob("*"):
        os.utime(path, (0, noon + {"zebra.jpg": 120, "a.txt": 60}.get(path.name, 0)))
    result = await tools.list_files(recursive=True, by_date=True)
    first, second = (line.split()[:3] for line in result.text.splitlines()[:2])
    assert (first, second) == (["2024-03-09", "12:02", "old/zebra.jpg"], ["2024-03-09", "12:01", "a.txt"])
    assert result.notice == f"{503 - len(result.text.splitlines())} older ones are not shown."
