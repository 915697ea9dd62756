import json
import os
import shlex
import sys
import time
from pathlib import Path

import pytest


class Screen:
    """The user's side of the stand-ins."""

    def __init__(self, folder):
        self.folder = folder
        for name in ("zenity", "osascript", "browser"):
            words = [sys.executable, "-I", str(Path(__file__).with_name("stand_in.py")), name, str(folder)]
            (folder / name).write_text(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
            (folder / name).chmod(0o755)
        self.env = {
            "PATH": f"{folder}{os.pathsep}{os.environ['PATH']}",
            "BROWSER": str(folder / "browser"),
            "DISPLAY": "stand-in",
            "WORKSPACE_TOOLS_NO_DIALOGS": "",
        }
        self._seen = 0

    @property
    def dialogs(self):
        return sorted(self.folder.glob("*.shown"))

    @property
    def pages(self):
        return (self.folder / "opened").read_text().split() if (self.folder / "opened").exists() else []

    def until(self, condition):
        deadline = time.monotonic() + 25
        while not (found := condition()):
            assert time.monotonic() < deadline
            time.sleep(0.02)
        return found

    def next_dialog(self):
        self._current = self.until(lambda: self.dialogs[self._seen :])[0]
        self._seen += 1
        return json.loads(self._current.read_text())

    def press(self, button):
        self._current.with_suffix(".press").write_text(button)

    def answer(self, button):
        shown = self.next_dialog()
        self.press(button)
        return shown


@pytest.fixture
def screen(tmp_path):
    if sys.platform == "win32":
        pytest.skip("the stand-ins are started by sh")
    (tmp_path / "screen").mkdir()
    return Screen(tmp_path / "screen")
