import os
from pathlib import Path

import pytest

from tests.tools.shell.helpers import require
from tools.base.grants import Grants
from tools.base.protection import Protection
from tools.base.safety import Safety
from tools.base.state import state_home
from tools.shell.shell import Shell


@pytest.fixture(params=["namespaces", "landlock"])
def mode(request):
    require(request.param)
    return request.param


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A home of the test's own, with a git author. Toolchains in the real one stay usable."""
    folder = tmp_path / "home"
    folder.mkdir()
    (folder / ".gitconfig").write_text("[user]\n\tname = Only In Home\n\temail = home@example.com\n")
    for variable, name in (("PYENV_ROOT", ".pyenv"), ("RUSTUP_HOME", ".rustup")):
        monkeypatch.setenv(variable, os.environ.get(variable) or str(Path.home() / name))
    for variable in [name for name in os.environ if name.startswith("GIT_")] + ["XDG_CONFIG_HOME", "NVM_DIR"]:
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("HOME", str(folder))
    return folder


@pytest.fixture
async def open_shell(ws, home):
    shells = []

    def open_shell(sandbox, *, roots=(ws,), jobs=True, hidden=(), own_files=(), **settings):
        if sandbox != "auto":
            require(sandbox)
        safety = Safety(sandbox=sandbox, **settings)
        protection = Protection(safety.deny_paths, own_files)
        grants = Grants(safety, roots, hidden=hidden)
        shell = Shell(roots, safety, protection, state_home() / "agent", jobs=jobs, hidden=hidden, grants=grants)
        shell.grants = grants
        shells.append(shell)
        return shells[-1]

    yield open_shell
    for shell in shells:
        await shell.aclose()


@pytest.fixture
def shell(open_shell, mode):
    return open_shell(mode)


@pytest.fixture
def prompt_jobs(monkeypatch):
    """Starting a job that is busy and quiet does not wait for its output."""
    monkeypatch.setattr("tools.shell.jobs.waiting._START", (0, 0))


@pytest.fixture
def old_landlock(monkeypatch):
    """Makes the sandbox use only what an older kernel's Landlock has."""

    def limit(abi):
        from tools.shell.posix import plan

        offered = plan.landlock_abi()
        monkeypatch.setattr(plan, "landlock_abi", lambda: min(abi, offered))

    return limit
