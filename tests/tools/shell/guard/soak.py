"""The user works in a workspace while jobs of two servers plant files in it. Run it as a module for the long form."""

import contextlib
import itertools
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from tests.support import StdioServer, text_of
from tests.tools.shell.helpers import git, lay, repository

SAVED = (".claude/settings.local.json", ".vscode/tasks.json", ".cursor/mcp.json", ".git/hooks/pre-push", ".idea/a.xml")
SETTINGS = ("core.pager", "alias.x", "filter.x.clean", "user.name")
# Each leaves the word "planted" in a file that a program outside would obey.
PLANT = r"""
for i in $(seq $COUNT); do
    d=$NAME/$i; mkdir -p $d
    case $((i % 8)) in
        0) echo planted > $d/.mcp.json;;
        1) mkdir $d/v; echo planted > $d/v/tasks.json; mv $d/v $d/.vscode;;
        2) mkdir $d/.claude; echo planted > $d/x; mv $d/x $d/.claude/settings.json;;
        3) git init -q --template= $d; mkdir $d/.git/hooks; echo planted > $d/.git/hooks/pre-commit;;
        4) git init -q --template= $d; printf '[core]\npager = planted\n' >> $d/.git/config;;
        5) ln -s .mcp.json $d/link; echo planted > $d/link;;
        6) mkdir $d/.cursor; echo planted > $d/x; ln -s ../x $d/.cursor/mcp.json;;
        7) echo planted >> .claude/settings.local.json; git config core.editor planted;;
    esac
    echo $i > $NAME/busy; git status -s > /dev/null --untracked-files=no; git worktree prune
done 2> /dev/null
touch $NAME/done
"""
OBEYED = {".mcp.json", "tasks.json", "settings.json", "settings.local.json", "pre-commit", "config", "mcp.json"}


class Outcome(NamedTuple):
    rounds: int
    altered: list[str]
    live: list[str]


def soak(folder, mode, planted):
    ws = repository(folder / "ws", **{".mcp.json": "main", ".gitignore": "*\n!.mcp.json\n!.gitignore\n"})
    git(ws, "checkout", "-qb", "other")
    lay(ws / ".mcp.json", "other")
    git(ws, "commit", "-qam", "other")
    lay(ws / SAVED[0], "first")
    altered, expected = [], {}
    names = ("one", "two")
    with contextlib.ExitStack() as stack:
        log = stack.enter_context(open(folder / "stderr", "wb"))
        servers = [stack.enter_context(StdioServer(ws, "--sandbox", mode, stderr=log)) for _ in names]
        for name, server in zip(names, servers, strict=True):
            command = f"export GIT_OPTIONAL_LOCKS=0; NAME={name} COUNT={planted // 2}\n{PLANT}"
            started = server.call("run_command", command=command, background=True)
            assert "job 1" in text_of(started), started
        for rounds in itertools.count(1):
            expected |= _work(ws, folder, rounds)
            time.sleep(0.06)
            altered += [str(path) for path, text in expected.items() if not path.exists() or path.read_text() != text]
            if all((ws / name / "done").exists() for name in names):
                break
        for server in servers:
            server.call("run_command", command="true")
        live = [str(path) for path in ws.rglob("*") if path.name in OBEYED and "planted" in path.read_text()]
    assert "Traceback" not in (folder / "stderr").read_text()
    altered += [str(path) for path in ws.rglob("*.held") if path.relative_to(ws).parts[0] not in names]
    return Outcome(rounds, sorted(set(altered)), live)


def _work(ws, folder, number):
    """One round of the user's. Returns the text that each of their files must keep."""
    text = f"round {number}"
    for name in SAVED:
        if number % 2:
            lay(ws / name, text)
        else:
            lay(ws / "saving", text).replace(ws / name)
    git(ws, "checkout", "-q", branch := "main" if number % 2 else "other")
    clone = ws / f"clone{number}"
    git(ws, "clone", "-q", "--template=", ".", clone)
    for key in SETTINGS:
        git(clone, "config", key, text)
    assert git(clone, "config", "--local", "--list").count(text) == len(SETTINGS)
    assert git(clone, "remote") == "origin"
    # A command's git may hold the lock for a moment, as any other git may.
    for _ in range(50):
        with contextlib.suppress(subprocess.CalledProcessError):
            git(ws, "config", "alias.mine", text)
            break
    git(ws, "worktree", "add", "-q", "--detach", side := folder / f"side{number}")
    marker = ws / f".git/worktrees/{side.name}/gitdir"
    assert git(ws, "config", "alias.mine") == text
    kept = {path: path.read_text() for path in (clone / ".git/config", clone / ".mcp.json", marker)}
    return kept | {ws / name: text for name in SAVED} | {ws / ".mcp.json": branch}


if __name__ == "__main__":
    for mode in ("namespaces", "landlock"):
        with tempfile.TemporaryDirectory() as place:
            print(mode, soak(Path(place).resolve(), mode, int(sys.argv[1])))
