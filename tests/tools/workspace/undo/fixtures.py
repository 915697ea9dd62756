"""The fixtures that the tests of changes, snapshots and undo share."""

import math
import shutil
import sys

import pytest

from tests.tools.workspace.undo.support import fill, git, open_tools
from tools.shell.jobs import waiting
from tools.workspace.changes.history import attribution
from tools.workspace.tree import inotify


@pytest.fixture(params=["inotify", "scans"] if sys.platform == "linux" else ["scans"])
def feed(request, monkeypatch):
    """Ask for it before `tools`."""
    if request.param == "scans":
        monkeypatch.setattr(inotify, "share_of_watches", lambda: 0)
    return request.param


@pytest.fixture(autouse=True)
def steady_timing(monkeypatch):
    """Jobs start at once, and no command counts as slow merely because the machine is loaded."""
    monkeypatch.setattr(attribution, "SLOW_SECONDS", math.inf)
    monkeypatch.setattr(waiting, "_START", (0.05, 0.2))


@pytest.fixture
async def tools(ws):
    async with open_tools(ws) as opened:
        yield opened


@pytest.fixture
def repository(ws):
    if not shutil.which("git"):
        pytest.skip("needs git")
    fill(ws, {"a.py": "one\n", "src/b.py": "two\n", ".gitignore": "*.db\n"})
    for arguments in (("init", "-q", "-b", "main"), ("add", "-A"), ("commit", "-qm", "first")):
        git(ws, *arguments)
    for key, value in (("user.name", "T"), ("user.email", "t@example.test")):
        git(ws, "config", key, value)
    return ws
