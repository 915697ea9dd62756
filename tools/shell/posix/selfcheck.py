"""Before its first command, every sandbox must show that it works and that it holds."""

import asyncio
import contextlib
import itertools
import os
import secrets
import shlex
import socket
import sys
from pathlib import Path

from tools.base.errors import RefusedError
from tools.base.limits import RESULT_BYTES
from tools.base.switches import option
from tools.shell.jobs.job import Job
from tools.shell.modes.mode import Mode
from tools.shell.posix.connection import Connection, StartError, require_space
from tools.shell.runner.paths import within, within_any
from tools.shell.runner.wire import Plan
from tools.workspace.paths.disks import Disks

if sys.platform == "win32":
    raise ImportError("not for Windows")

_SECONDS = 20


class LeakError(Exception):
    """A canary got through. No other sandbox is tried."""


async def check(connection: Connection, mode: Mode, plan: Plan, private_folder: Path) -> None:
    canary = private_folder / "canary"
    # Both files stay empty, so that a full disk is not taken for a broken sandbox.
    canary.touch()
    quoted = shlex.quote(str(canary))
    attempts = {"read a private file": f"true < {quoted}", "write outside": f"true >> {quoted}"}
    # In a PID namespace the server's number may be that of a process inside.
    if not mode.has_namespaces:
        attempts["signal the server"] = f"kill -0 {os.getpid()}"
    with contextlib.ExitStack() as stack:
        # A machine with no loopback has nothing to reach there.
        with contextlib.suppress(OSError):
            if not plan["network"]:
                port = stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
                attempts["use the network"] = f": > /dev/tcp/127.0.0.1/{port}"
        if not mode.confines:
            attempts.clear()
        lines = [f'{{ {attempt}; }} 2>/dev/null && echo "leak: {name}"' for name, attempt in attempts.items()]
        if mode.uses_landlock:
            lines += await asyncio.to_thread(_workspace_trials, plan)
        lines.append('true > "$TMPDIR/.check$$" && rm "$TMPDIR/.check$$" && echo works')
        job = Job("\n".join(lines), private_folder).start(connection)
        await job.wait_until_gone(_SECONDS)
    said = (job.output.take(RESULT_BYTES).text + job.failure).splitlines()
    if leaks := [line.removeprefix("leak: ") for line in said if line.startswith("leak: ")]:
        raise LeakError(" and ".join(leaks))
    if said[-1:] != ["works"]:
        await asyncio.to_thread(require_space, plan["temp"])
        raise StartError(f"a trial command failed: {said[-1] if said else 'it printed nothing'}")
    for number, root in enumerate(plan["roots"]):
        if f"denied: {number}" in said:
            raise RefusedError(
                f"Commands are refused: the sandbox cannot use {root}, although the server can. Landlock's rules do "
                "not match files on some shared disks, such as the folders that Docker Desktop mounts from its host. "
                "The user can move the project to a Linux disk or a Docker volume, or accept unconfined commands with "
                f"{option('--sandbox none')}. The file tools still work."
            )


def _workspace_trials(plan: Plan) -> list[str]:
    """Shell lines that print `denied: N` if the sandbox keeps a command from using the workspace's folder N."""
    lines: list[str] = []
    with contextlib.closing(Disks(plan["roots"])) as disks:
        is_local = disks.mounts()
    for number, root in enumerate(plan["roots"]):
        # A folder that holds a hidden one is granted child by child, and is not open itself.
        if any(within(hole, root) for hole in (*plan["hidden"], *plan["secrets"])):
            continue
        # Under namespaces, Landlock allows all reading, and a file may be unreadable because a mount hides it.
        trials = [] if plan["has_namespaces"] else [f"true < {shlex.quote(path)}" for path in _readable_sample(root)]
        # Editors and dev servers notice a new file, so none is made on the local disks, where Landlock always works.
        if not is_local.get(root) and within_any(root, plan["writable"]) and _mode_allows(root, os.W_OK):
            new = shlex.quote(f"{root}/.sandbox-check-{secrets.token_hex(4)}")
            trials.append(f"true > {new} && true < {new}; rm -f {new}")
        # Any other error, such as a full disk, is no reason to refuse the commands that could mend it.
        lines += (
            f'[[ $(LC_ALL=C; {{ {trial}; }} 2>&1) == *"Permission denied"* ]] && echo "denied: {number}"'
            for trial in trials
        )
    return lines


def _readable_sample(folder: str) -> list[str]:
    """The folder, and one file in it."""
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        if _mode_allows(folder, os.R_OK):
            files = (entry.path for entry in entries if entry.is_file(follow_symlinks=False))
            return [folder, *itertools.islice((path for path in files if _mode_allows(path, os.R_OK)), 1)]
    return []


def _mode_allows(path: str, access: int) -> bool:
    """Commands have no capabilities, so even root's are bound by a file's mode, which `os.access` ignores for root."""
    info = os.stat(path)
    shift = 6 if info.st_uid == os.geteuid() else 3 if info.st_gid in (os.getegid(), *os.getgroups()) else 0
    return bool(info.st_mode >> shift & access) and os.access(path, access)
