import os
import shutil
import subprocess

import pytest

from tests.mounted_disks import mounted
from tests.tools.shell.helpers import LINUX_ONLY, lay, output_of
from tools.base.errors import RefusedError

pytestmark = [pytest.mark.anyio, LINUX_ONLY]


@pytest.fixture
def share(ws, tmp_path):
    lay(ws / "a.txt", "text")
    with mounted(["bindfs", ws], tmp_path / "share") as folder:
        yield folder


@pytest.mark.parametrize("lost", ["reading", "writing"])
async def test_a_workspace_that_landlocks_rules_do_not_match_is_refused(open_shell, share, monkeypatch, lost):
    """A rule that is left out of the keeper's plan stands in for one that the kernel fails to match."""
    from tools.shell.posix.connection import Connection

    def connect(self, code, plan, wrapper, real=Connection.__init__):
        places = {key: [path for path in plan[key] if path != str(share)] for key in ("readable", "writable")}
        places["readable"] += [str(share)] if lost == "writing" else []
        real(self, code, plan | places, wrapper)

    monkeypatch.setattr(Connection, "__init__", connect)
    with pytest.raises(RefusedError, match=f"cannot use {share}.*Docker Desktop"):
        await open_shell("landlock", roots=(share,), read_only=lost == "reading").run("true")


async def test_the_check_leaves_nothing_in_a_shared_folder(open_shell, mode, share):
    assert await output_of(open_shell(mode, roots=(share,)), "ls -A") == "a.txt\n"


async def test_the_check_writes_nothing_on_a_local_disk(shell, ws):
    os.utime(ws, (1, 1))
    await output_of(shell, "true")
    assert ws.stat().st_mtime == 1


async def test_a_files_own_mode_is_not_blamed_on_the_sandbox(open_shell, mode, share):
    (share / "a.txt").chmod(0)
    share.chmod(0o555)
    assert await output_of(open_shell(mode, roots=(share,)), "ls") == "a.txt\n"


async def test_a_state_disk_that_fills_at_any_step_of_the_start_is_named(open_shell, mode, tmp_path, monkeypatch):
    with mounted(["mount", "-t", "tmpfs", "tmpfs"], tmp_path / "small") as disk:
        monkeypatch.setenv("XDG_STATE_HOME", str(disk))
        for spare in range(100):
            shell = open_shell(mode)
            usage = os.statvfs(disk)
            inodes = usage.f_files - usage.f_ffree + spare
            subprocess.run(["mount", "-o", f"remount,nr_inodes={inodes}", disk], check=True)
            try:
                summary = await shell.enforcement()
            finally:
                subprocess.run(["mount", "-o", "remount,nr_inodes=1000", disk], check=True)
                await shell.aclose()
            if summary.startswith(f"{mode}:"):
                break
            assert "the disk is full. Free some space" in summary
            for made in disk.iterdir():
                shutil.rmtree(made)
        assert 0 < spare < 99
