import os
import subprocess
import sys

import pytest

from tests.token_budget.samples import tool

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="closes file descriptors as a POSIX shell does")
COMMAND = [sys.executable, "-I", "-c", "from token_budget.cli import main; main()", "--model", "gpt-4o"]


def test_closed_stdin_is_a_sentence():
    done = subprocess.run(["sh", "-c", '"$@" <&-', "sh", *COMMAND, "-"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (2, "Error: stdin: it is closed; pipe a tool list in, or name a file\n")


@pytest.mark.parametrize(("budget", "status", "messages"), [("1000", 0, 0), ("1", 1, 1)])
def test_a_reader_that_has_left_does_not_change_the_verdict(save, budget, status, messages):
    reader, writer = os.pipe()
    os.close(reader)
    command = [*COMMAND, save("t.json", [tool()]), "--budget", budget]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert (done.returncode, len(done.stderr.splitlines())) == (status, messages)
