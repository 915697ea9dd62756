"""Disks that come, go and stall inside a workspace, and workspaces with many repositories."""

import os
import signal
import subprocess

import anyio
import pytest

from tests.tools.shell.helpers import LINUX_ONLY, git, lay, needs, output_of, repository, until

pytestmark = [pytest.mark.anyio, LINUX_ONLY, needs("git", "mount")]


def mount(*arguments):
    if subprocess.run(["mount", *arguments], capture_output=True, check=False).returncode:
        pytest.skip("this user cannot mount")


@pytest.mark.parametrize("with_job", [False, True])
async def test_commands_never_write_beneath_a_disk_that_is_mounted_later(shell, mode, ws, with_job):
    (disk := ws / "disk").mkdir()
    await shell.run("cat" if with_job else "true", background=True)
    mount("--bind", lay(ws.parent / "other-disk/.mcp.json").parent, disk)
    try:
        if with_job and mode == "namespaces":
            assert "Stop all jobs" in (await shell.run("touch disk/made")).notice
            await shell.manage("1", stop=True)
        await output_of(shell, "touch disk/made; echo x >> disk/.mcp.json; true")
        assert ((disk / "made").exists(), (disk / ".mcp.json").read_text()) == (True, "canary")
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)
    assert not os.listdir(disk)
    await output_of(shell, "touch disk/beneath")
    assert os.listdir(disk) == ["beneath"]


@needs("bindfs")
async def test_a_disk_that_stalls_or_dies_fails_only_the_commands_that_touch_it(open_shell, ws, tmp_path):
    shell = open_shell("namespaces")
    if os.geteuid() or not os.path.exists("/dev/fuse"):
        pytest.skip("needs root and FUSE")
    (share := ws / "share").mkdir()
    behind = repository(tmp_path / "behind", **{".mcp.json": "mine"})
    with subprocess.Popen(["bindfs", "-f", behind, share]) as daemon:
        try:
            await until((share / "a.txt").exists)
            await shell.run("cat", background=True)
            for stop in (signal.SIGSTOP, signal.SIGKILL):
                await output_of(shell, "cat share/a.txt && ! echo >> share/.mcp.json")
                daemon.send_signal(stop)
                assert await output_of(shell, "touch x && echo fine") == "fine\n"
                assert "does not answer" in (await shell.run("echo > share/x")).notice
                if stop == signal.SIGSTOP:
                    daemon.send_signal(signal.SIGCONT)
                    with anyio.fail_after(30):
                        while (await shell.run("touch share/x")).failed:
                            await anyio.sleep(0.05)
            assert (await shell.manage("1", "alive")).text == "job 1 running\nalive\n"
        finally:
            daemon.kill()
            subprocess.run(["umount", "--lazy", share], check=False)
    assert git(behind, "status", "--short") == "?? x"


async def test_an_ordinary_change_costs_no_mount_for_each_nested_repository(open_shell, ws, monkeypatch):
    from tools.shell.posix.connection import Connection

    for number in range(50):
        lay(ws / f"{number}/.git/config", "[core]\n")
    shell = open_shell("namespaces")
    await output_of(shell, "true")
    calls = []
    monkeypatch.setattr(Connection, "ask_keeper", lambda *_, real=Connection.ask_keeper: calls.append(1) or real(*_))
    await output_of(shell, "touch x; mkdir y; touch 7/z")
    assert not calls
    lay(ws / "y/.git/config", "[core]\n")
    await output_of(shell, "true")
    assert calls
