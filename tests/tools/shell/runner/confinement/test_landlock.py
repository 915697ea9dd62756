import os
import sys

import pytest

from tests import samples
from tests.tools.shell.helpers import LINUX_ONLY, lay, output_of, requests, require
from tests.tools.shell.runner.stand_ins import cli_on

pytestmark = [pytest.mark.anyio, LINUX_ONLY]


def test_commands_run_confined_where_the_kernel_refuses_scopes(mode, ws, home):
    script = f"echo made > a; cat a {lay(home / 'private')}; kill -0 {os.getpid()} || echo no signal"
    done = cli_on("rhel", "call", ws, "run_command", f"command={script}", "--sandbox", mode)
    assert done.stdout.startswith("exit 0\nmade\n"), done
    assert "no signal" in done.stdout
    assert "canary" not in done.stdout


def test_documents_are_read_where_the_kernel_refuses_scopes(ws):
    (ws / "a.pdf").write_bytes(samples.pdf("word"))
    assert "word" in cli_on("rhel", "call", ws, "read_file", "path=a.pdf").stdout


def test_running_out_of_descriptors_is_not_taken_for_a_kernel_without_landlock():
    import resource

    from tools.shell.runner.confinement import landlock

    require("landlock")
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
    try:
        with pytest.raises(OSError, match="Too many open files"):
            landlock.abi.__wrapped__()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


async def test_pytest_below_a_parents_settings_works_or_is_told_how_to(open_shell, mode, ws):
    parents = lay(ws.parent / "pyproject.toml", "[project]\n")
    lay(ws / "test_a.py", "def test_a(): pass\n")
    shell = open_shell(mode, read_paths=(sys.prefix,))
    command = f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {sys.executable} -m pytest -q"
    if mode == "landlock":
        assert "looks for settings in the folders above" in (await shell.run(command)).notice
        assert requests(shell) == [("read", str(parents))]
        lay(ws / "pytest.ini", "")
    assert "1 passed" in await output_of(shell, command)
