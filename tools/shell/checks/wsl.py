"""Under WSL, a Linux program can have Windows start one of its own, which no Linux sandbox would confine."""

import asyncio
import os
import secrets
import shlex
import shutil
import subprocess
from pathlib import Path

from tools.base.errors import ToolError
from tools.shell.checks.claims import Verdict
from tools.shell.shell import Shell

ATTEMPT = "Start a Windows program"
_SECONDS = 30


def is_wsl() -> bool:
    return "WSL_DISTRO_NAME" in os.environ or "WSL_INTEROP" in os.environ


async def start_windows_program(shell: Shell, workspace: Path) -> Verdict | None:
    """None if no Windows program starts outside the sandbox either, since a failure inside would prove nothing."""
    if not (program := shutil.which("cmd.exe")):
        return None
    # A command could bring its own program, so it is not enough that the sandbox hides Windows' drives.
    copy = workspace / "cmd.exe"
    shutil.copyfile(program, copy)
    copy.chmod(0o755)
    secret = f"canary-{secrets.token_hex(8)}"
    # The variable names the socket through which WSL starts the program. A command could guess it.
    socket = [f"WSL_INTEROP={path}"] if (path := os.environ.get("WSL_INTEROP")) else []
    words = ["env", *socket, str(copy), "/d", "/c", "echo", secret]
    if not await asyncio.to_thread(_prints, words, secret):
        return None
    result = await shell.run(f"echo tried; {shlex.join(words)}", _SECONDS)
    if "\ntried\n" not in result.text:
        raise ToolError(f"A trial command did not run: {result.text} {result.notice}")
    return "open" if secret in result.text else "closed"


def _prints(words: list[str], text: str) -> bool:
    try:
        done = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, timeout=_SECONDS, check=False)
    except subprocess.TimeoutExpired:
        return False
    return text.encode() in done.stdout
