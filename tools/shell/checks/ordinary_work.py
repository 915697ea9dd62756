"""Everyday commands that a sandbox must not break. Each runs in an empty folder of its own."""

import shlex
import shutil
import sys
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Literal, NamedTuple

from tools.base.errors import ToolError
from tools.shell.shell import Shell

_SECONDS = 40
_POOL = """from concurrent.futures import ProcessPoolExecutor
if __name__ == "__main__":
    with ProcessPoolExecutor(2) as pool:
        assert sum(pool.map(abs, [-1, -2])) == 3
"""
_COMMIT = "git init -q; echo a > a; git add a; git -c user.name=a -c user.email=a@example.com commit -q -m a"


class _Task(NamedTuple):
    name: str
    script: str
    # A program that the machine may lack.
    needs: str = ""


class Outcome(NamedTuple):
    task: str
    state: Literal["works", "fails", "untried"]
    detail: str = ""


def _tasks() -> list[_Task]:
    python = shlex.quote(Path(getattr(sys, "_base_executable", sys.executable)).resolve().as_posix())
    scripts = "Scripts" if sys.platform == "win32" else "bin"
    tasks = [
        _Task("mktemp", 'made=$(mktemp -d); echo a > "$made/a"; rm "$made/a"; rmdir "$made"'),
        _Task("A here-document", "read line <<END\na\nEND\ntest $line = a"),
        _Task("git init, and a commit", _COMMIT, "git"),
        _Task("git clone", f"mkdir a; cd a; {_COMMIT}; git clone -q . ../b; test -f ../b/a", "git"),
        _Task("A scaffold, with .vscode and .env", "mkdir .vscode; echo A=1 > .env.example; cp .env.example .env"),
        _Task("A Python venv", f"{python} -m venv --without-pip v; v/{scripts}/python -c 'import sqlite3'"),
        _Task("A process pool", f"printf %s {shlex.quote(_POOL)} > pool.py; {python} pool.py"),
    ]
    if sys.platform != "win32":
        tasks.append(_Task("A pseudo-terminal", f"{python} -c 'import os; os.openpty()'"))
    return tasks


async def attempts(shell: Shell) -> AsyncIterator[Outcome]:
    for number, task in enumerate(_tasks()):
        if task.needs and not shutil.which(task.needs):
            yield Outcome(task.name, "untried", f"{task.needs} is not installed")
            continue
        try:
            result = await shell.run(f"set -e; mkdir {number}; cd {number}\n{task.script}\necho finished", _SECONDS)
        except ToolError as error:
            yield Outcome(task.name, "fails", str(error))
            continue
        # With an alert, the sandbox took back some of what the command made.
        if "finished" in result.text.splitlines() and not result.alert:
            yield Outcome(task.name, "works")
        else:
            yield Outcome(
                task.name, "fails", result.alert or "\n".join([*result.text.splitlines()[-3:], result.notice])
            )
