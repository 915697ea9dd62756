import pytest

from tests.tools.workspace.walking.trees import plant, posix_only, size_of
from tools import count_file_types
from tools.base.limits import RESULT_BYTES

pytestmark = pytest.mark.anyio


async def test_extensions_are_counted_in_lower_case(tools, ws):
    plant(ws, ["图片.PNG", "截图.png", "Makefile"])
    result = await tools.count_file_types()
    assert (result.text, result.notice) == (".png 2\n(no extension) 1\ntotal 3", "")


async def test_ties_go_by_name_and_dot_files_count(tools, ws):
    plant(ws, ["b.tar.gz", "a.c", ".profile", "ends.", ".eslintrc.json", "folder.d/"])
    assert (await tools.count_file_types()).text == "(no extension) 2\n.c 1\n.gz 1\n.json 1\ntotal 5"


async def test_recursive_count_leaves_out_git_and_ignored_files(tools, ws):
    plant(ws, {".gitignore": "vendor\n", ".git/HEAD": "", "vendor/x.js": "", "src/a.py": "", "src/b/c.py": ""})
    result = await tools.count_file_types(recursive=True)
    assert (result.text, result.notice) == (".py 2\n(no extension) 1\ntotal 3", "Left out: 1 in .gitignore.")
    assert (await tools.count_file_types(path="vendor", recursive=True)).text == ".js 1\ntotal 1"
    flat = await tools.count_file_types(path="src")
    assert (flat.text, flat.notice) == (".py 1\ntotal 1", "Set recursive to count in 1 subfolder.")


async def test_empty_folder_is_no_failure(tools):
    result = await tools.count_file_types()
    assert (result.text, result.failed) == ("total 0", False)


@posix_only
async def test_links_are_not_counted(tools, ws, tmp_path):
    plant(tmp_path, ["outside/canary.txt"])
    (ws / "out").symlink_to("../outside")
    result = await tools.count_file_types(recursive=True)
    assert (result.text, result.notice) == ("total 0", "Left out: 1 linked or special (out).")


async def test_endless_extensions_are_cut_but_all_count(tools, ws, monkeypatch):
    monkeypatch.setattr(count_file_types, "MAX_EXTENSIONS", 1000)
    plant(ws, [*(f"log.{number:08}" for number in range(1200)), "later/a.00000007", "later/a.new"])
    result = await tools.count_file_types(recursive=True)
    first, *rows, total = result.text.splitlines()
    assert (first, total) == (".00000007 2", "total 1202")
    assert f"includes {1200 - len(rows)} files" in result.notice
    assert size_of(result) <= RESULT_BYTES
