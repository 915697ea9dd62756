"""Commands on Windows with default settings and no Git Bash."""

import sys

import pytest

from server.agent.questions import Caller
from tests.support import UNDER_WINE, open_tools

pytestmark = [pytest.mark.anyio, pytest.mark.skipif(sys.platform != "win32", reason="needs Windows")]

PYTHON = f"& '{sys.executable}'"


@pytest.fixture
async def tools(ws, monkeypatch):
    from tools.shell.windows import shells

    found = [one for one in shells._candidates() if not one.is_bash and one.program.is_file()]
    if UNDER_WINE and found[0].name != "PowerShell 7":
        pytest.skip("Wine's own powershell.exe is a stub")
    monkeypatch.setattr(shells, "_candidates", lambda: found)
    async with open_tools(ws) as opened:
        yield opened


async def run(tools, command, answer="accepted", **more):
    async def user(question, further=()):
        assert further == ("hour", "always")
        return answer

    return await tools.agent.call("run_command", {"command": command, **more}, Caller(user))


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("""'é 图 %PATH% "a"  b+' # a comment""", 'exit 0\né 图 %PATH% "a"  b+\n'),
        (f"{PYTHON} -c \"print('图'); exit(3)\"", "exit 3\n图\n"),
        (f"{PYTHON} -c 'exit(3)'; 'went on'", "exit 0\nwent on\n"),
        ("exit 7", "exit 7"),
        (f"'{'y' * 90_000}'.Length", "exit 0\n90000\n"),
    ],
    ids=["text", "native", "last-statement", "exit", "long"],
)
async def test_a_command_runs_as_in_powershell(tools, command, expected):
    assert (await run(tools, command)).text == expected


async def test_errors_and_tables_are_shown(tools):
    for command in ("Get-Item nope", "nope", "if (", "throw 'x'", "Read-Host"):
        assert (await run(tools, command)).text.startswith("exit 1\n"), command
    assert "seen" in (await run(tools, "[pscustomobject]@{a='seen'}")).text


async def test_a_deleted_file_comes_back_and_a_denied_command_does_not_run(tools, ws):
    (path := ws / "it's" / "a.txt").parent.mkdir()
    path.write_text("kept")
    assert "Run PowerShell" in tools.agent.catalog.tools["run_command"].definition["description"]
    assert "said no" in (await run(tools, "del */a.txt", "declined")).text
    assert (await run(tools, "Remove-Item -Recurse -Force *")).text.startswith("Blocked")
    assert path.exists()
    # To bash this is one harmless `cd`, which would get no snapshot.
    assert not (await run(tools, "cd .\\; del a.txt", "hour", cwd="it's")).failed
    assert not path.exists()
    await tools.undo()
    assert path.read_text() == "kept"
    assert (await tools.run_command(command="1 + 1")).text == "exit 0\n2\n"


async def test_a_job_takes_input_and_a_timeout_ends_a_command(tools):
    await run(tools, "'ready'; 'got ' + [Console]::In.ReadLine()", "hour", background=True)
    assert "got it" in (await tools.manage_job(id="1", input="it", until="got it")).text
    assert (await tools.run_command(command="Start-Sleep 100", timeout=1)).text.startswith("timed out")
