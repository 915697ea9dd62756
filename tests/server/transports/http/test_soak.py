import subprocess
import sys

import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="it measures through /proc")
def test_a_short_soak_ends_with_no_fault(pytestconfig):
    command = [sys.executable, "-m", "tests.benchmarks.soak", "--seconds=12", "--flood-seconds=1"]
    command += ["--agents=4", "--clients=60", "--pause=0.2"]
    result = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True, check=False)
    assert (result.returncode, result.stdout.endswith("No faults.\n")) == (0, True), result.stdout + result.stderr
