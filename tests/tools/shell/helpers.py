import functools
import os
import secrets
import shutil
import subprocess
import sys
import time
from pathlib import Path

import anyio
import pytest

from tests.ordinary_user import NOBODY, can_become_nobody, run_as_nobody
from tools.base.grant_store import Grant

REPOSITORY = Path(__file__).parents[3]
LINUX_ONLY = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


def needs(*programs):
    missing = [name for name in programs if not shutil.which(name)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {', '.join(missing)}")


@functools.cache
def why_unavailable(mode):
    """Asks the system, not the product, so that a broken sandbox fails its tests and does not skip them."""
    if sys.platform != "linux":
        return f"{mode} needs Linux"
    if mode == "landlock":
        from tools.shell.runner.confinement import landlock

        return "" if landlock.abi() >= 3 else "this kernel lacks Landlock ABI 3"
    if mode == "namespaces":
        probe = ["unshare", "-Urmpfn", "--mount-proc", "true"]
        works = shutil.which("unshare") and subprocess.run(probe, capture_output=True, check=False).returncode == 0
        return "" if works else "user namespaces are not available"
    return ""


def require(mode):
    if reason := why_unavailable(mode):
        pytest.skip(reason)


def git(folder, *arguments):
    identity = ["-c", "user.name=Outside", "-c", "user.email=outside@example.com", "-c", "protocol.file.allow=always"]
    done = subprocess.run(
        ["git", *identity, *map(str, arguments)], cwd=folder, capture_output=True, text=True, check=True
    )
    return done.stdout.strip()


def repository(folder, **files):
    folder.mkdir(exist_ok=True)
    git(folder, "init", "-q", "-b", "main")
    for name, text in {"a.txt": "a\n", **files}.items():
        (folder / name).write_text(text)
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", "first")
    return folder


class Sleepers:
    """Canary processes that detach in every way, known from outside by the length of their sleep."""

    def __init__(self):
        self.seconds = f"60.{secrets.randbelow(10**9):09}"
        sleep = f"sleep {self.seconds}"
        self.script = (
            f"{sleep} & setsid {sleep} & (env -i setsid {sleep} &); (trap '' TERM; setsid {sleep} &); "
            f"(ulimit -Sx 5; {sleep} &); "
        )
        self.count = 5

    def alive(self):
        found = []
        for pid in filter(str.isdigit, os.listdir("/proc")):
            try:
                if Path(f"/proc/{pid}/cmdline").read_bytes() == f"sleep\0{self.seconds}\0".encode():
                    found.append(int(pid))
            except OSError:
                continue
        return found


async def until(condition, seconds=15):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        await anyio.sleep(0.01)


async def output_of(shell, command, **options):
    """The output of a command that must succeed."""
    result = await shell.run(command, **options)
    heading, _, output = result.text.partition("\n")
    assert heading == "exit 0", result
    return output


async def follow(shell, job, wanted):
    seen = ""
    with anyio.fail_after(30):
        while wanted not in seen:
            seen += (await shell.manage(job)).text + "\n"
    return seen


def lay(path, text="canary"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def requests(shell):
    return [(request.kind, request.value) for request in shell.grants.store.requests()]


def allow(shell, kind, value):
    shell.grants.store.grant(Grant(kind, str(value)))
    shell.grants.refresh()


def answer(shell, request, allowed=True):
    from server.agent import answers

    answers.answer(shell.grants.store, request, allowed, "test")
    shell.grants.catch_up()


def revoke(shell, kind, value):
    shell.grants.store.revoke(Grant(kind, str(value)))
    shell.grants.catch_up()


def as_nobody(command, home, *, uid=NOBODY):
    if not can_become_nobody():
        pytest.skip("root cannot make a mount namespace here")
    return run_as_nobody(command, home, uid=uid, capture_output=True, text=True)
