"""Before its first command, every sandbox must show that it works and that it holds."""

import contextlib
import os
import shlex
import socket
from pathlib import Path

from tools.base.limits import RESULT_BYTES
from tools.shell.jobs.job import Job
from tools.shell.modes.mode import Mode
from tools.shell.posix.connection import Connection, StartError
from tools.shell.runner.wire import Plan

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
        lines.append('true > "$TMPDIR/.check$$" && rm "$TMPDIR/.check$$" && echo works')
        job = Job("\n".join(lines), private_folder).start(connection)
        await job.wait_until_gone(_SECONDS)
    said = (job.output.take(RESULT_BYTES).text + job.failure).splitlines()
    if leaks := [line.removeprefix("leak: ") for line in said if line.startswith("leak: ")]:
        raise LeakError(" and ".join(leaks))
    if said[-1:] != ["works"]:
        raise StartError(f"a trial command failed: {said[-1] if said else 'it printed nothing'}")
