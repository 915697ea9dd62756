import contextlib
import os
import shlex
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import anyio.to_thread
import pytest

from tests import support
from tests.tools.workspace.undo import utilities
from tools.base.state import state_folder
from tools.workspace.changes.history.history import History
from tools.workspace.undo import undo as undoing
from tools.workspace.undo.selection import Selection

posix = pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX modes, links or signals")


def open_tools(*folders, **options):
    """Windows has no sandbox, and runs commands only when told to do without."""
    return support.open_tools(*folders, **{"sandbox": "none" if sys.platform == "win32" else None, **options})


def unconfined(ws, **options):
    return open_tools(ws, sandbox="none", **options)


def tree(folder):
    """Every name with its kind, mode and content."""
    found = {}
    for parent, folders, files in os.walk(folder):
        for name in (*folders, *files):
            path = os.path.join(parent, name)
            mode, content = os.lstat(path).st_mode, None
            if stat.S_ISLNK(mode):
                content = os.readlink(path)
            elif stat.S_ISREG(mode):
                with open(path, "rb") as file:
                    content = file.read()
            found[os.path.relpath(path, folder).replace(os.sep, "/")] = (oct(mode), content)
    return found


def texts(folder):
    return {name: content.decode() for name, (_, content) in tree(folder).items() if isinstance(content, bytes)}


def fill(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)


def history_of(ws):
    return History(state_folder(ws.resolve()))


def undo_now(ws, change_id=None, *, agent=None, since=None, paths=(), **options):
    """As the user, without the cost of starting Python."""
    with history_of(ws) as history:
        return undoing.undo(history, Selection(change_id, agent, since, paths=paths), **options)


async def undo(ws, change_id=None, **options):
    return await anyio.to_thread.run_sync(lambda: undo_now(ws, change_id, **options))


def stored_bytes(ws):
    """All that the history's files hold, with each compressed content unpacked."""
    with history_of(ws) as history:
        digests = history.database.rows("SELECT digest FROM contents")
        unpacked = [history.contents.read(digest) for (digest,) in digests]
        folder = history.database.folder
    # Another process reads them: closing a file drops this process's locks on it.
    script = "import sys; [sys.stdout.buffer.write(open(name, 'rb').read()) for name in sys.argv[1:]]"
    files = [str(file) for file in (*folder.glob("*.sqlite"), *folder.glob("*-wal"), *folder.glob("large/*"))]
    return (
        b"".join(unpacked)
        + subprocess.run([sys.executable, "-I", "-S", "-c", script, *files], capture_output=True, check=True).stdout
    )


def git(folder, *arguments):
    identity = ["-c", "user.name=T", "-c", "user.email=t@example.test", "-c", "core.autocrlf=false"]
    done = subprocess.run(["git", *identity, *arguments], cwd=folder, capture_output=True, text=True, check=True)
    return done.stdout.strip()


def portable(command):
    """A command that is to work under Wine starts with `exec`, since a fork of bash cannot start a program there."""
    words = command.split(" ", 2)
    if support.UNDER_WINE and words[0] == "exec" and words[1] in utilities.PROGRAMS:
        program = (Path(file).as_posix() for file in (sys.executable, utilities.__file__))
        return f"exec {shlex.join(program)} {words[1]} {words[2]}"
    return ":" if support.UNDER_WINE and command == "exec true" else command


async def run(tools, command, **arguments):
    result = await tools.run_command(command=portable(command), **arguments)
    assert not result.failed, result
    return result


@contextlib.asynccontextmanager
async def during(tools, ws, command, then=":"):
    """The block runs after `command` and before `then`, while the call still waits. It is given the result later."""
    results, signals = [], ws / "__pycache__"
    signals.mkdir()

    async def call():
        wait = ": > __pycache__/ready; until [ -e __pycache__/go ]; do :; done"
        results.append(await run(tools, f"{command}; {wait}; {then}"))

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(call)
        while not (signals / "ready").exists():
            await anyio.sleep(0.005)
        try:
            yield results
        finally:
            (signals / "go").touch()
    shutil.rmtree(signals)
