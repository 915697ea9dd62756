import os
import subprocess
import sys

import pytest

_SHOW = """
import os
from server.cli import main
main(["--version"], standalone_mode=False)
print(os.environ["PATHEXT"], os.environ["WINDIR"], os.environ["OS"], sep="\\n")
"""


@pytest.mark.skipif(sys.platform != "win32", reason="needs Windows")
def test_variables_that_a_client_left_out_come_back_and_the_others_stay():
    bare = {name: value for name, value in os.environ.items() if name not in ("PATHEXT", "WINDIR")} | {"OS": "mine"}
    done = subprocess.run([sys.executable, "-I", "-c", _SHOW], env=bare, input="", capture_output=True, text=True)
    extensions, windows, system = done.stdout.splitlines()[-3:]
    assert ".EXE" in extensions.upper().split(";")
    assert os.path.samefile(windows, os.environ["SYSTEMROOT"])
    assert system == "mine"
