import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import COMMAND


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a program's arguments do not depend on the locale")
def test_an_accented_value_in_a_config_reaches_its_server_under_the_c_locale(tmp_path):
    (folder := tmp_path / "café").mkdir()
    server = {"command": COMMAND[0], "args": [*COMMAND[1:], "serve", str(folder)], "env": {"NAME": "é"}}
    (config := tmp_path / "config.json").write_text(json.dumps({"mcpServers": {"files": server}}))
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0"}
    program = Path(sys.executable).with_name("token-budget")
    done = subprocess.run([program, config], env=ascii_only, capture_output=True, check=False)
    assert done.returncode == 0, done
    assert b"read_file" in done.stdout
