import os
import signal
import sys
from pathlib import Path

import pytest

from tests.tools.shell.helpers import LINUX_ONLY, require, until
from tests.tools.shell.runner.stand_ins import cli_on

pytestmark = [pytest.mark.anyio, LINUX_ONLY]

PYTHON = os.path.realpath(sys.executable)
CONNECT = f"command={PYTHON} -c 'import socket; socket.create_server((\"127.0.0.1\", 0))'"
FILE_CALLS = """
import ctypes, fcntl, os, socket, time
open("waiting", "w").close()
while not os.path.exists("go"):
    time.sleep(0.01)
os.mkdir("d")
with open("d/a", "w+") as file:
    file.write("text")
    file.truncate(1)
    os.fchmod(file.fileno(), 0o600)
    os.posix_fallocate(file.fileno(), 0, 10)
    fcntl.lockf(file, fcntl.LOCK_EX)
    os.fsync(file.fileno())
    file.isatty()
os.truncate("d/a", 0)
os.chmod("d/a", 0o644)
os.chown("d/a", -1, -1)
os.utime("d/a")
ctypes.CDLL(None).setxattr(b"d/a", b"user.a", b"b", 1, 0)
os.link("d/a", "d/b")
os.symlink("a", "d/c")
os.mkfifo("d/d")
os.rename("d", "e")
for name in os.listdir("e"):
    os.unlink(f"e/{name}")
os.rmdir("e")
open("done", "w").close()
socket.socket()
open("has a socket", "w").close()
"""


def keeper_of(ws):
    """The process, started by this one, whose child is the runner in `ws`."""

    def children(pid):
        return [child for path in Path(f"/proc/{pid}/task").glob("*/children") for child in path.read_text().split()]

    [keeper] = (
        pid for pid in children("self") if any(os.path.samefile(f"/proc/{child}/cwd", ws) for child in children(pid))
    )
    return int(keeper)


@pytest.mark.parametrize("abi", [3, 99])
async def test_no_file_call_raises_a_notification(open_shell, mode, ws, old_landlock, prompt_jobs, abi):
    """Only the keeper answers notifications. While it is suspended, a call that raises one cannot return."""
    old_landlock(abi)
    (ws / "calls.py").write_text(FILE_CALLS)
    await open_shell(mode).run(f"{PYTHON} -I calls.py", background=True)
    await until((ws / "waiting").exists)
    keeper = keeper_of(ws)
    os.kill(keeper, signal.SIGSTOP)
    try:
        await until(lambda: "\nState:\tT" in Path(f"/proc/{keeper}/status").read_text())
        (ws / "go").touch()
        await until((ws / "done").exists)
        if mode == "landlock":
            with pytest.raises(AssertionError, match="never happened"):
                await until((ws / "has a socket").exists, seconds=0.3)
    finally:
        os.kill(keeper, signal.SIGCONT)
    await until((ws / "has a socket").exists)


def test_namespaces_need_no_listener(ws, home):
    require("namespaces")
    assert cli_on("mirrored", "call", ws, "run_command", CONNECT).stdout.strip() == "exit 0"


def test_the_broker_works_where_the_kernel_refuses_killable_waits(ws, home):
    require("landlock")
    assert cli_on("rhel", "call", ws, "run_command", CONNECT, "--sandbox", "landlock").stdout.strip() == "exit 0"


def test_landlock_says_what_it_lacks_when_the_listener_is_taken(ws, home):
    from tools.shell.runner.confinement import landlock

    if landlock.abi() < landlock.SCOPES_ABI:
        pytest.skip("needs Landlock's scopes")
    done = cli_on("mirrored", "call", ws, "run_command", CONNECT, "--sandbox", "landlock")
    assert "PermissionError" in done.stdout + done.stderr
    assert "no TCP" in done.stdout + done.stderr
    assert "networkingMode=mirrored" in done.stdout + done.stderr
    doctor = cli_on("mirrored", "doctor", ws, "--sandbox", "landlock").stdout
    assert "networkingMode=mirrored" in doctor.partition("Commands: landlock")[2].splitlines()[0]


def test_landlock_is_refused_with_neither_a_listener_nor_scopes(ws, home):
    require("landlock")
    done = cli_on("rhel,mirrored", "call", ws, "run_command", "command=touch ran", "--sandbox", "landlock")
    assert "networkingMode=mirrored" in done.stderr
    assert not (ws / "ran").exists()
