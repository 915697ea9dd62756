"""The programs of docs/frameworks.md, run as they are printed."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.benchmarks import peers
from tests.http_support import HttpServer, make_certificate
from tests.official_clients import FRAMEWORKS, framework_python
from tests.server.protocol.scripted_openai import scripted_model

PAGE = (Path(__file__).parents[3] / "docs/frameworks.md").read_text("utf-8")
PROGRAMS = dict(zip(FRAMEWORKS, re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL), strict=True))
# Each call, and what the model must be told of it.
CALLS = [
    ("run_command", {"command": "test -f nope"}, "exit 1"),
    ("run_command", {"command": "grep zzz nope"}, "exit 2"),
    ("read_file", {"path": "first.txt"}, "first.txt was not found"),
    ("read_file", {"path": "second.txt"}, "second.txt was not found"),
    ("run_command", {"command": "sleep 7; echo slept $((3 + 4))"}, "slept 7"),
]


@pytest.mark.skipif(sys.platform != "linux", reason="needs a sandbox")
@pytest.mark.parametrize("name", FRAMEWORKS)
def test_a_run_survives_failures_and_a_slow_command(ws, tmp_path, name):
    if not (python := framework_python(name)):
        pytest.skip(f"needs {name}: run `python -m tests.official_clients`")
    chain, private_key = make_certificate(tmp_path)
    with (
        HttpServer(ws, "--tls-cert", chain, "--tls-key", private_key) as server,
        scripted_model(CALLS) as (environment, requests),
    ):
        environment |= peers.scratch_environment(tmp_path / "home")
        environment |= {"WORKSPACE_URL": f"{server.url}/mcp", "WORKSPACE_KEY": server.key(), "SSL_CERT_FILE": chain}
        done = subprocess.run(
            [python, "-I", "-c", PROGRAMS[name], "go"], env=environment, capture_output=True, text=True
        )
    assert done.stdout == "done\n", done.stderr
    assert [said for *_, said in CALLS if said not in requests[-1]] == []
