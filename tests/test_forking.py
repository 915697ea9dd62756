import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests import forking
from tests.support import COMMAND, StdioServer, cli

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="elsewhere every start is a cold one")


@pytest.mark.parametrize("arguments", [["call", ".", "read_file", "path=图"], ["log", "missing"]])
def test_a_fork_says_what_a_cold_start_says(ws, arguments):
    (ws / "图").write_text("é", encoding="utf-8")
    cold = cli(*arguments, cwd=ws)
    with forking.start([*COMMAND, *arguments], stdout=subprocess.PIPE, stderr=subprocess.PIPE, cwd=ws) as fork:
        said = [data.decode() for data in fork.communicate()]
    assert (fork.returncode, *said) == (cold.returncode, cold.stdout, cold.stderr)


def test_a_server_is_a_fork_and_the_tests_own_child(ws):
    with StdioServer(ws) as server:
        process = Path("/proc", str(server.process.pid))
        assert b"forking.py" in (process / "cmdline").read_bytes()
        assert f"PPid:\t{os.getpid()}\n" in (process / "status").read_text()
        server.process.kill()
        assert server.process.wait() == -9
