import os
import sys

import pytest

from tests.mounted_disks import NTFS_DRIVERS, mounted, ntfs_project
from tests.support import open_tools
from tools.workspace.paths.spellings import has_other_spellings

pytestmark = [pytest.mark.anyio, pytest.mark.skipif(sys.platform != "linux", reason="mounts Linux's disks")]


@pytest.fixture(params=NTFS_DRIVERS)
def project(request, tmp_path):
    with ntfs_project(tmp_path, request.param) as folder:
        yield folder


async def test_file_tools_judge_a_short_name_by_the_stored_name(project):
    (project / "link").symlink_to("ENV~1")
    async with open_tools(project) as tools:
        for path in ("ENV~1", "GIT~1/../ENV~1", "link"):
            assert ".env is off limits" in (await tools.read_file(path=path)).text
        planted = await tools.write_file(path="GIT~1/hooks/pre-commit", content="x")
        assert ".git/hooks/pre-commit is protected" in planted.text
        assert (await tools.move_file(path="ENV~1", to="open.txt")).failed
        assert (await tools.move_file(path="long notes.txt", to="GIT~1/hooks/pre-commit")).failed
        assert (await tools.move_file(path="GIT~1", to="open")).failed
        for path in ("env~1", ".ENV"):
            assert (await tools.read_file(path=path)).failed
        assert "plain" in (await tools.read_file(path="LONGNO~1.TXT")).text
    assert not os.listdir(project / ".git/hooks")


async def test_a_name_that_only_looks_short_is_an_ordinary_name(tools, ws):
    (ws / ".git").mkdir()
    for path in ("GIT~1/hooks/pre-commit", "a:b", "notes."):
        assert not (await tools.write_file(path=path, content="text")).failed
        assert "text" in (await tools.read_file(path=path)).text


@pytest.mark.parametrize("path", [".mcp.json.", ".git. /hooks/pre-commit"])
async def test_a_new_name_is_also_judged_without_the_ending_that_fat_drops(tools, ws, path):
    assert "is protected" in (await tools.write_file(path=path, content="x")).text
    assert not os.listdir(ws)


def test_ntfs_has_other_spellings(project):
    assert all(map(has_other_spellings, map(str, (project, project / ".env", project / "missing"))))


def test_other_spellings_are_found_on_a_disk_that_does_not_say_it_is_ntfs(project, tmp_path):
    with mounted(["bindfs", "--xattr-none", project], tmp_path / "share") as share:
        assert has_other_spellings(str(share))
        assert has_other_spellings(str(share / ".env"))


def test_disks_with_exact_names_have_no_other_spellings(ws, tmp_path):
    for name in (".env", ".ENV", "ENV~1"):
        (ws / name).touch()
    assert not has_other_spellings(str(ws))
    with mounted(["bindfs", ws], tmp_path / "share") as share:
        assert not has_other_spellings(str(share))
        assert not has_other_spellings(str(share / ".env"))
