"""Commands on Windows. They use only bash's own commands and Python, since under Wine there are no others."""

import os
import sys
from pathlib import Path

import anyio
import pytest

from tests.support import UNDER_WINE, StdioServer, open_tools
from tests.tools.shell.helpers import follow, until
from tools.base.errors import ToolError

pytestmark = [pytest.mark.anyio, pytest.mark.skipif(sys.platform != "win32", reason="needs Windows")]

PYTHON = f"'{Path(sys.executable).as_posix()}'"
# A process with no parent and no console. It holds a file open while it lives, which Windows lets others see.
CANARY = """
import subprocess, sys, time
if sys.argv[1] == "parent":
    subprocess.Popen([sys.executable, __file__, "held"], creationflags=subprocess.DETACHED_PROCESS)
    time.sleep(int(sys.argv[2]))
else:
    with open(sys.argv[1], "w"):
        time.sleep(120)
"""


@pytest.fixture
async def tools(ws):
    async with open_tools(ws, sandbox="none") as opened:
        yield opened


@pytest.fixture
def shell(tools):
    return tools.agent.shell


@pytest.fixture
def canaries(ws):
    (ws / "canary.py").write_text(CANARY)
    subshell = "(read pid </proc/self/winpid; echo $pid >subshell; while ((SECONDS < 120)); do :; done)"
    return lambda seconds: f"{subshell} & exec {PYTHON} canary.py parent {seconds}"


def is_held(path):
    try:
        path.rename(path.with_name("free")).rename(path)
    except PermissionError:
        return True
    return False


def is_running(pid):
    import _winapi

    try:
        process = _winapi.OpenProcess(_winapi.SYNCHRONIZE, False, pid)
    except OSError:
        return False
    try:
        return _winapi.WaitForSingleObject(process, 0) == _winapi.WAIT_TIMEOUT
    finally:
        _winapi.CloseHandle(process)


def living(ws):
    """How many of the two canaries."""
    held, subshell = ws / "held", ws / "subshell"
    pid = subshell.read_text() if subshell.exists() else ""
    return (held.exists() and is_held(held)) + bool(pid and is_running(int(pid)))


@pytest.mark.parametrize("safety", [{"unsandboxed": "never"}, {"read_only": True}, {"sandbox": "landlock"}])
async def test_commands_are_refused_where_nobody_may_approve_them(ws, safety):
    async with open_tools(ws, settings={"agent": {"safety": safety}}) as tools:
        result = await tools.run_command(command="echo > ran")
    assert result.failed
    assert "WSL" in result.text
    assert "--sandbox none" in result.text
    assert not os.listdir(ws)


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("echo out; echo err >&2; exit 3", "exit 3\nout\nerr\n"),
        ("read -p '[y/N] ' answer; echo $?", "exit 0\n1\n"),
        (r"""echo 'a  "b"' \\\\ '*' %PATH% é 图 $0 $#""", 'exit 0\na  "b" \\\\ * %PATH% é 图 bash 0\n'),
        pytest.param(
            "[[ a == a ]] && x=$(echo piped | (read y; echo $y))\necho $x",
            "exit 0\npiped\n",
            marks=pytest.mark.skipif(UNDER_WINE, reason="under Wine, a pipeline in bash hangs now and then"),
        ),
        (f"exec {PYTHON} -c \"print('图')\"", "exit 0\n图\n"),
        pytest.param(
            f"echo piped | {PYTHON} -c 'print(input())' | cat",
            "exit 0\npiped\n",
            marks=pytest.mark.skipif(UNDER_WINE, reason="under Wine, a fork of bash cannot start a program"),
        ),
        ("x=" + "y" * 99_000 + "; echo ${#x}", "exit 0\n99000\n"),
        ("kill -9 $$", "exit 137"),
    ],
    ids=["status", "prompt", "quoting", "forks", "native", "native-piped", "long", "signal"],
)
async def test_a_command_runs_as_in_bash(shell, command, expected):
    result = await shell.run(command)
    assert (result.text, result.notice) == (expected, "")


async def test_a_path_that_bash_prints_is_one_that_the_file_tools_take(tmp_path):
    ws = tmp_path / "我的 项目"
    ws.mkdir()
    async with open_tools(ws, sandbox="none") as tools:
        printed = await tools.run_command(command="echo hi > 笔记.txt; pwd -W")
        path = printed.text.splitlines()[1] + "/笔记.txt"
        for spelling in (path, f"/{path[0].lower()}{path[2:]}"):
            assert (await tools.read_file(path=spelling)).text == "hi\n"


async def test_the_environment_is_scrubbed_and_the_blocklist_holds(ws, monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "secret")
    monkeypatch.setenv("WANTED", "passed")
    settings = {"agent": {"safety": {"pass_env": ["WANTED"], "blocked_commands": ["canary"]}}}
    async with open_tools(ws, sandbox="none", settings=settings) as tools:
        assert (await tools.run_command(command="echo $SOME_API_KEY $WANTED")).text == "exit 0\npassed\n"
        assert (await tools.run_command(command="CANARY.exe")).text.startswith("Blocked")


def test_no_other_bash_stands_in_for_gits(ws, monkeypatch):
    from tools.shell.windows.shells import find_shell

    system = ws.parent / "System32"
    for path in (system / "bash.exe", system / "git.exe", ws / "cmd/git.exe", ws / "usr/bin/bash.exe"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    (ws / "usr/bin/msys-2.0.dll").touch()
    monkeypatch.setenv("PATH", f"{system};{ws / 'cmd'}")
    for variable in ("PROGRAMFILES", "LOCALAPPDATA", "USERPROFILE", "SYSTEMDRIVE"):
        monkeypatch.setenv(variable, str(system))
    assert find_shell((ws.resolve(),)).name == "PowerShell 5.1"


async def test_a_missing_working_folder_is_named(shell, ws):
    ws.rmdir()
    with pytest.raises(ToolError, match="no longer exists"):
        await shell.run("true")


async def test_a_job_takes_input(shell):
    await shell.run("read a; echo hello $a; while read b; do echo $b; done; exit 4", background=True)
    seen = (await shell.manage("1", "you")).text + (await shell.manage("1", "last\n\x04")).text
    seen += await follow(shell, "1", "job 1 exit 4")
    assert "hello you\n" in seen
    assert "last\n" in seen


async def test_long_output_is_cut_and_can_be_paged(tools):
    # Not from bash itself, which writes line by line: under Wine that takes half a minute, whoever reads it.
    program = "import sys; sys.stdout.buffer.write(b''.join(b'%d\\n' % n for n in range(1, 200001)))"
    result = await tools.run_command(command=f'exec {PYTHON} -c "{program}"')
    assert "lines left out]" in result.text
    assert result.text.endswith("\n200000\n")
    (path,) = tools.agent.shell.output_folder.glob("*.txt")
    assert (await tools.read_file(path=str(path), offset=-100001, limit=1)).text == "100000\n"


async def test_endless_output_ends_at_the_timeout(shell):
    assert (await shell.run("while :; do echo y; done", timeout=1)).text.startswith("timed out after 1 s")


@pytest.mark.parametrize("ending", ["stop", "cancel", "close"])
async def test_nothing_survives(shell, ws, canaries, ending):
    async with anyio.create_task_group() as group:
        if ending == "cancel":
            group.start_soon(shell.run, canaries(120))
        else:
            assert "job 1" in (await shell.run(canaries(0))).notice
        await until(lambda: living(ws) == 2, 30)
        group.cancel_scope.cancel()
    if ending == "stop":
        assert (await shell.manage("1", stop=True)).text.startswith("job 1 stopped")
    elif ending == "close":
        await shell.aclose()
    await until(lambda: not living(ws), 5)


async def test_nothing_survives_the_server(ws, canaries):
    with StdioServer(ws, "--sandbox", "none") as server:
        # A second block names the canaries' files, if they are there before the call returns.
        result = server.call("run_command", command=canaries(120), background=True)
        assert result["content"][0]["text"] == "job 1 started"
        await until(lambda: living(ws) == 2, 30)
        server.process.kill()
        await until(lambda: not living(ws))
