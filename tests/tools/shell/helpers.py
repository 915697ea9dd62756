import functools
import os
import secrets
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import anyio
import pytest

from tests.benchmarks import peers
from tools.base.grant_store import Grant

REPOSITORY = Path(__file__).parents[3]
NOBODY = 65534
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


def revoke(shell, kind, value):
    shell.grants.store.revoke(Grant(kind, str(value)))
    shell.grants.refresh()


def as_nobody(command, home, *, uid=NOBODY):
    """Runs in a mount namespace of its own, where a passable folder stands in for each closed one on the way."""
    programs = {Path(found).parent for name in ("cargo", "uv") if (found := shutil.which(name))}
    rustup = [folder for folder in [os.environ.get("RUSTUP_HOME", "")] if os.path.isdir(folder)]
    places = (sys.base_prefix, sys.prefix, REPOSITORY, home.parent, *programs, *rustup, *peers.CACHE.glob("pnpm"))
    wanted = sorted({Path(path).resolve() for path in places})
    steps, covered = [], set()
    for number, path in enumerate(wanted, start=3):
        closed = [folder for folder in reversed(path.parents) if not folder.stat().st_mode & 0o001]
        if closed:
            steps.insert(0, f"exec {number}< {shlex.quote(str(path))}")
            if closed[0] not in covered:
                covered.add(closed[0])
                steps.append(shlex.join(["mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", str(closed[0])]))
            steps.append(shlex.join(["mkdir", "-p", str(path)]))
            steps.append(shlex.join(["mount", "--no-canonicalize", "--bind", f"/proc/self/fd/{number}", str(path)]))
            steps.append(f"exec {number}<&-")
    for path in (home.parent, *home.parent.rglob("*")):
        os.chown(path, uid, NOBODY)
    user = ["setpriv", f"--reuid={uid}", f"--regid={NOBODY}", "--clear-groups", *map(str, command)]
    script = "\n".join(["set -e", "umask 022", *steps, f"exec {shlex.join(user)}"])
    environment = {"PATH": ":".join(["/usr/sbin:/usr/bin:/sbin:/bin", *map(str, programs)]), "HOME": str(home)}
    environment["WORKSPACE_TOOLS_PEERS"] = str(peers.CACHE.resolve())
    environment |= {"RUSTUP_HOME": rustup[0]} if rustup else {}
    if subprocess.run(["unshare", "-m", "true"], capture_output=True, check=False).returncode:
        pytest.skip("root cannot make a mount namespace here")
    return subprocess.run(
        ["unshare", "-m", "bash", "-c", script], env=environment, cwd="/", capture_output=True, text=True, check=False
    )
