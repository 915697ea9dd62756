"""The command line without a process of its own, for tests of what a command does and says.

`tests.support.cli` starts a real one. Use that for streams, signals, imports and commands that run side by side.
"""

import contextlib
import gc
import logging
import subprocess

from click.testing import CliRunner

from server.cli import main


def invoke(*arguments, input=None, cwd=".", env=None):
    """As `cli`, but `env` adds to the environment. An async test cannot invoke a command that runs an event loop."""
    words = list(map(str, arguments))
    try:
        with contextlib.chdir(cwd):
            result = CliRunner().invoke(main, words, input, env, catch_exceptions=False, prog_name="workspace-tools")
    finally:
        # Commands set these for the rest of their process.
        gc.unfreeze()
        logging.disable(logging.NOTSET)
    return subprocess.CompletedProcess(words, result.exit_code, result.stdout, result.stderr)
