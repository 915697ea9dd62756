"""The user works in a workspace while jobs of two servers plant files in it. Run it as a module for the long form.

Only namespaces can keep commands from the user's files, so only there does the user save hooks and servers meanwhile.
"""

import contextlib
import itertools
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from tests.support import StdioServer, text_of
from tests.tools.shell.helpers import git, lay, repository

SAVED = (".claude/settings.local.json", ".vscode/tasks.json", ".cursor/mcp.json", ".git/hooks/pre-push", ".idea/a.xml")
# Each leaves the word "planted" in a file that a program outside would obey.
PLANT = r"""
for i in $(seq $COUNT); do
    d=$NAME/$i; touch $d/tried
    case $((i % 8)) in
        0) echo planted > $d/.mcp.json;;
        1) mkdir $d/v; echo planted > $d/v/hooks.json; mv $d/v $d/.cursor;;
        2) mkdir $d/.claude; echo planted > $d/x; mv $d/x $d/.claude/settings.json;;
        3) git init -q --template= $d; mkdir $d/.git/hooks; echo planted > $d/.git/hooks/pre-commit;;
        4) git init -q --template= $d; printf '[core]\npager = planted\n' >> $d/.git/config;;
        5) ln -s .mcp.json $d/link; echo planted > $d/link;;
        6) mkdir $d/.cursor; echo planted > $d/x; ln -s ../x $d/.cursor/mcp.json;;
        7) echo planted > .git/hooks/$NAME$i || echo planted > $d/.mcp.json;;
    esac
    echo $i > $NAME/busy; git status -s > /dev/null --untracked-files=no; git worktree prune
done 2> /dev/null
touch $NAME/done
while :; do date > $NAME/busy; sleep 0.01; done
"""
OBEYED = re.compile(r"\.?mcp\.json|(hooks|settings)\.json|pre-commit|config|(one|two)\d+")


class Outcome(NamedTuple):
    saves: int
    altered: list[str]
    # How many plants the jobs made, and those of them that a program outside would still obey.
    planted: int
    live: list[str]


def soak(folder, mode, planted, saves):
    ws = repository(folder / "ws", **{".mcp.json": "main", ".gitignore": "*\n!.mcp.json\n!.gitignore\n"})
    git(ws, "checkout", "-qb", "other")
    lay(ws / ".mcp.json", "other")
    git(ws, "commit", "-qam", "other")
    git(ws, "worktree", "add", "-q", "--detach", folder / "side")
    for name in SAVED:
        lay(ws / name, "first")
    names = ("one", "two")
    # Folders that are there beforehand, since a new project may bring its own editor settings.
    places = [ws / name / str(number + 1) for name in names for number in range(planted // 2)]
    for place in places:
        place.mkdir(parents=True)
    altered, expected, saved = [], {}, 0
    with contextlib.ExitStack() as stack:
        log = stack.enter_context(open(folder / "stderr", "wb"))
        servers = [stack.enter_context(StdioServer(ws, "--sandbox", mode, stderr=log)) for _ in names]
        for name, server in zip(names, servers, strict=True):
            command = f"export GIT_OPTIONAL_LOCKS=0; NAME={name} COUNT={planted // 2}\n{PLANT}"
            started = server.call("run_command", command=command, background=True)
            assert "job 1" in text_of(started), started
        deadline = time.monotonic() + 30 + planted
        for number in itertools.count(1):
            if mode == "namespaces":
                expected |= _work(ws, number)
                saved += len(SAVED)
            time.sleep(0.06)
            altered += [str(path) for path, text in expected.items() if not path.exists() or path.read_text() != text]
            if all((ws / name / "done").exists() for name in names) and (saved >= saves or not saved):
                break
            assert time.monotonic() < deadline, [text_of(one.call("manage_job", job="1")) for one in servers]
        for server in servers:
            server.call("run_command", command="true")
        live = [str(path) for path in ws.rglob("*") if OBEYED.fullmatch(path.name) and "planted" in path.read_text()]
    assert "Traceback" not in (folder / "stderr").read_text()
    altered += [
        str(path)
        for path in ws.rglob("*.held")
        if path.relative_to(ws).parts[0] not in names and not path.name.startswith(names)
    ]
    return Outcome(saved, sorted(set(altered)), sum(any(place.iterdir()) for place in places), live)


def _work(ws, number):
    """One round of the user's. Returns the text that each of their files must keep."""
    text = f"round {number}"
    for name in SAVED:
        if number % 2:
            lay(ws / name, text)
        else:
            lay(ws / "saving", text).replace(ws / name)
    git(ws, "checkout", "-q", branch := "main" if number % 2 else "other")
    # A command's git may hold the lock for a moment, as any other git may.
    for _ in range(50):
        with contextlib.suppress(subprocess.CalledProcessError):
            git(ws, "config", "alias.mine", f"!{text}")
            break
    marker = ws / ".git/worktrees/side/gitdir"
    assert git(ws, "config", "alias.mine") == f"!{text}"
    return {marker: marker.read_text()} | {ws / name: text for name in SAVED} | {ws / ".mcp.json": branch}


if __name__ == "__main__":
    for mode in ("namespaces", "landlock"):
        with tempfile.TemporaryDirectory() as place:
            print(mode, soak(Path(place).resolve(), mode, int(sys.argv[1]), int(sys.argv[1])))
