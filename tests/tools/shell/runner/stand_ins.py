"""Runs a command under a real seccomp filter that makes this kernel behave as other systems' kernels do.

Usage: python -m tests.tools.shell.runner.stand_ins SYSTEM[,SYSTEM] COMMAND...
"""

import errno
import subprocess
import sys

from tests.support import COMMAND
from tests.tools.shell.helpers import REPOSITORY


def cli_on(systems, *arguments):
    command = [sys.executable, "-m", __name__, systems, *COMMAND, *map(str, arguments)]
    return subprocess.run(command, cwd=REPOSITORY, input="", capture_output=True, text=True, check=False)


def imitate(system):
    from tools.shell.runner.confinement.seccomp import _ALLOW, _answer, _argument, _fail, _install, _switch

    allow, invalid = _answer(_ALLOW), _fail(errno.EINVAL)
    if system == "rhel":
        # Landlock reports a new ABI, and refuses a ruleset of 24 bytes, whose last field holds the scopes. Seccomp
        # refuses NEW_LISTENER with WAIT_KILLABLE_RECV.
        rulesets, filters = _switch(_argument(1), {24: invalid}, allow), _switch(_argument(1), {8 | 32: invalid}, allow)
        _install({"landlock_create_ruleset": rulesets, "seccomp": filters}, 0)
    elif system == "mirrored":
        # WSL's init keeps a listener open.
        _install({}, 8)
    else:
        raise ValueError(system)


if __name__ == "__main__":
    from tools.shell.runner import kernel

    kernel.forbid_new_privileges()
    for name in sys.argv[1].split(","):
        imitate(name)
    sys.exit(subprocess.call(sys.argv[2:]))
