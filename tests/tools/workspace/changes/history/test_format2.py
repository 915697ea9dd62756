"""What releases stored in format 2, with their undos and redos, is carried on file by file."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.in_process import invoke
from tests.tools.workspace.undo.support import fill, posix, texts

pytestmark = posix

# It runs in a copy of the release, and uses only what every release has: its command line.
STORY = """
import re, subprocess, sys

def cli(*words):
    done = subprocess.run([sys.executable, "-m", "server", *words], capture_output=True, text=True, check=True)
    return re.findall(r"\\b[0-9a-f]{12}\\b", done.stdout + done.stderr)

ws = sys.argv[1]
for name in ("kept", "undone", "redone"):
    cli("call", ws, "edit_file", f"path={name}", "old=old", "new=new")
    if name != "kept":
        ids = cli("undo", ws)
cli("undo", ws, ids[-1])
cli("call", ws, "run_command", "command=sed -i s/old/new/ part rest; rm large")
cli("undo", ws, "--path", "part")
"""


@pytest.mark.parametrize("commit", ["e7cc2e3", "d13ccca"])
def test_what_stood_still_stands_and_merges(ws, tmp_path, commit):
    archive = subprocess.run(["git", "archive", commit], cwd=Path(__file__).parents[5], capture_output=True)
    if archive.returncode:
        pytest.skip("needs a clone with the project's history")
    (release := tmp_path / "release").mkdir()
    subprocess.run(["tar", "x"], input=archive.stdout, cwd=release, check=True)
    start = dict.fromkeys(["kept", "undone", "redone", "part", "rest"], "old\n") | {"large": "line\n" * 300_000}
    fill(ws, start)
    subprocess.run([sys.executable, "-c", STORY, ws], cwd=release, check=True)
    listed = invoke("diff", ws, "--since", "1h", "--stat").stdout.splitlines()[:-1]
    assert {line.split()[1] for line in listed} == {"kept", "redone", "rest", "large"}
    fill(ws, {"kept": "new\nmine\n"})
    for _ in range(3):
        assert invoke("undo", ws).returncode == 0
    assert texts(ws) == start | {"kept": "old\nmine\n"}
    assert "no change left" in invoke("undo", ws).stderr
