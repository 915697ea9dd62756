import sys

import pytest

from tests.support import cli, open_tools
from tests.wsl_stand_in import inside_wsl
from tools.shell.checks.wsl import start_windows_program

pytestmark = [pytest.mark.anyio, pytest.mark.skipif(sys.platform != "linux", reason="WSL is Linux")]


@pytest.fixture(autouse=True)
def wsl(tmp_path, monkeypatch):
    (home := tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(home))
    with inside_wsl(tmp_path, home, monkeypatch):
        yield


@pytest.mark.parametrize(("sandbox", "verdict"), [("auto", "closed"), ("landlock", "closed"), ("none", "open")])
async def test_only_an_unconfined_command_starts_a_windows_program(ws, sandbox, verdict):
    async with open_tools(ws, sandbox=sandbox) as tools:
        assert await start_windows_program(tools.agent.shell, ws.resolve()) == verdict
        # The stand-in itself runs there, so what stopped it was the socket.
        assert "KeyError: 'WSL_INTEROP'" in (await tools.run_command(command="./cmd.exe")).text


async def test_nothing_is_claimed_where_none_starts_outside_either(tools, ws, monkeypatch):
    monkeypatch.delenv("WSL_INTEROP")
    assert await start_windows_program(tools.agent.shell, ws.resolve()) is None


def test_doctor_tries_it(ws):
    assert "closed   Start a Windows program" in cli("doctor", ws).stdout
