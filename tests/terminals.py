"""The command line on a real pseudo-terminal."""

import contextlib
import os
import select
import subprocess
import sys

import pytest

from tests.support import COMMAND

needs_terminal = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no pseudo-terminals")


class Terminal:
    def __init__(self, process, keyboard):
        self.process, self._keyboard = process, keyboard
        self.screen, self._matched = b"", 0

    def type(self, text):
        os.write(self._keyboard, text.encode())

    def wait_for(self, text):
        while (position := self.screen.find(text.encode(), self._matched)) < 0:
            assert self._read(), f"{text!r} never came: {self.screen}"
        self._matched = position + len(text.encode())

    def finish(self):
        while self._read():
            pass
        return self.process.wait(30)

    def _read(self):
        assert select.select([self._keyboard], [], [], 60)[0], f"stuck after: {self.screen}"
        try:
            data = os.read(self._keyboard, 4096)
        except OSError:
            return False
        self.screen += data
        return bool(data)


@contextlib.contextmanager
def on_terminal(*arguments, typed_ahead="", **streams):
    keyboard, device = os.openpty()
    os.write(keyboard, typed_ahead.encode())
    streams = {"stdin": device, "stdout": device, "stderr": device, **streams}
    environment = {**os.environ, "TERM": "dumb"}
    with subprocess.Popen([*COMMAND, *map(str, arguments)], env=environment, **streams) as process:
        os.close(device)
        try:
            yield Terminal(process, keyboard)
        finally:
            process.kill()
            os.close(keyboard)
