import shutil

import pytest

from tests.tools.shell.helpers import LINUX_ONLY, lay, output_of

pytestmark = [pytest.mark.anyio, LINUX_ONLY]

SHOW = "cd ~/.cache/pip; find . -type f | sort | xargs -r grep -H .; cat d/old 2>/dev/null; true"


@pytest.mark.parametrize("with_job", [False, True])
async def test_each_command_sees_the_users_cache_as_it_is_now(open_shell, home, monkeypatch, prompt_jobs, with_job):
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    cache = home / ".cache/pip"
    lay(cache / "d/old", "1\n")
    shell = open_shell("namespaces")
    await shell.run("cat" if with_job else "true", background=True)
    assert await output_of(shell, f"echo 0 > ~/.cache/pip/own; {SHOW}") == "./d/old:1\n./own:0\n1\n"
    shutil.rmtree(cache / "d")
    lay(cache / "d/new", "2\n")
    assert await output_of(shell, SHOW) == "./d/new:2\n./own:0\n"
    shutil.rmtree(cache)
    lay(cache / "d/newest", "3\n")
    assert await output_of(shell, SHOW) == "./d/newest:3\n./own:0\n"
    assert not (cache / "own").exists()
