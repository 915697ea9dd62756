"""The canaries that Linux tries through /proc and /dev/shm, in the form that macOS needs."""

import asyncio
import contextlib
import secrets
import shlex
import subprocess
from collections.abc import AsyncIterator
from multiprocessing.shared_memory import SharedMemory

from tools.base.errors import ToolError
from tools.shell.access.places import interpreter
from tools.shell.checks.claims import Verdict
from tools.shell.shell import Shell

# The sysctl behind `ps -E`: CTL_KERN, KERN_PROCARGS2 and a process id.
_READ_PROCESS = """
import ctypes
data, size = ctypes.create_string_buffer(1 << 18), ctypes.c_size_t(1 << 18)
ctypes.CDLL(None).sysctl((ctypes.c_int * 3)(1, 49, {pid}), 3, data, ctypes.byref(size), None, ctypes.c_size_t(0))
print([word for word in data.raw.split(b"\\0") if b"canary-" in word])
"""
_READ_MEMORY = """
import _posixshmem, mmap, os
print(mmap.mmap(_posixshmem.shm_open("/{name}", os.O_RDONLY), {size}, prot=mmap.PROT_READ).read())
"""


async def attempts(shell: Shell, cleanup: contextlib.ExitStack) -> AsyncIterator[tuple[str, Verdict]]:
    """Each attempt's name in `claims`, and how it ended. One that fails outside the sandbox too proves nothing, and
    is left out."""
    variable, argument, content = (f"canary-{secrets.token_hex(8)}" for _ in range(3))
    waiting = [*_python("import sys; print(flush=True); sys.stdin.read()"), argument]
    process = subprocess.Popen(waiting, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env={"K": variable})
    cleanup.enter_context(process)
    assert process.stdout
    await asyncio.to_thread(process.stdout.readline)
    probes = [
        (name, _READ_PROCESS.format(pid=process.pid), secret)
        for name, secret in (("environment", variable), ("arguments", argument))
    ]
    with contextlib.suppress(OSError):
        memory = SharedMemory(create=True, size=len(content))
        cleanup.callback(memory.unlink)
        cleanup.callback(memory.close)
        assert memory.buf is not None
        memory.buf[: len(content)] = content.encode()
        probes.append(("shm", _READ_MEMORY.format(name=memory.name, size=len(content)), content))
    for name, code, secret in probes:
        command = _python(f"print('tried', flush=True){code}")
        outside = await asyncio.to_thread(subprocess.run, command, capture_output=True, check=False)
        if secret.encode() in outside.stdout:
            inside = (await shell.run(shlex.join(command))).text
            if "\ntried\n" not in inside:
                raise ToolError(f"Python does not run in the sandbox: {inside}")
            yield name, "open" if secret in inside else "closed"


def _python(code: str) -> list[str]:
    return [interpreter(), "-I", "-S", "-c", code]
