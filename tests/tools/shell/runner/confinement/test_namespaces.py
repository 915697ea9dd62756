import os
from pathlib import Path

import pytest

from tests.tools.shell.helpers import LINUX_ONLY, output_of

pytestmark = [pytest.mark.anyio, LINUX_ONLY]


async def test_only_the_sandboxs_own_pid_max_is_lowered(open_shell):
    setting = Path("/proc/sys/kernel/pid_max")
    before = setting.read_text()
    inside = await output_of(open_shell("namespaces"), f"cat {setting}")
    assert setting.read_text() == before
    if not os.geteuid() and tuple(map(int, os.uname().release.split(".")[:2])) >= (6, 14):
        assert inside == "2049\n"


async def test_commands_inherit_no_descriptor_of_the_keepers(open_shell, home):
    (home / ".cache/pip").mkdir(parents=True)
    assert await output_of(open_shell("namespaces"), "ls /proc/$$/fd; true") == "0\n1\n2\n"
