"""Commands on Windows. They use only bash's own commands and Python, since under Wine there are no others."""

import ctypes
import os
import re
import sys
from pathlib import Path

import anyio
import pytest

from tests.support import StdioServer, open_tools, text_of
from tests.tools.shell.helpers import follow, until
from tools.errors import RefusedError, ToolError

pytestmark = [pytest.mark.anyio, pytest.mark.skipif(sys.platform != "win32", reason="needs Windows")]

PYTHON = f"'{Path(sys.executable).as_posix()}'"
UNDER_WINE = sys.platform == "win32" and hasattr(ctypes.WinDLL("ntdll"), "wine_get_version")
# Under Wine, bash can start a Windows program only if none of its streams is a pipe.
NO_PIPES = "</dev/null &>/dev/null"
# Holds a file open for as long as it lives, which Windows lets others see. Its child has no parent and no console.
CANARY = """
import subprocess, sys, time
if sys.argv[1] == "parent":
    subprocess.Popen([sys.executable, __file__, "held"], creationflags=subprocess.DETACHED_PROCESS)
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
    return f"{PYTHON} canary.py parent {NO_PIPES}; {PYTHON} canary.py second {NO_PIPES} & "


def plain(result):
    """Without the warning that bash prints when it finds itself under Wine."""
    return re.sub(r"(?s)\nCygwin WARNING:.*?problems.html\n(\n$)?", "", result.text) if UNDER_WINE else result.text


def have_started(ws):
    return (ws / "held").exists() and (ws / "second").exists()


def have_ended(ws):
    try:
        for name in ("held", "second"):
            (ws / name).unlink(missing_ok=True)
    except PermissionError:
        return False
    return True


@pytest.mark.parametrize("sandbox", [None, "landlock"])
async def test_commands_are_refused_until_none_is_named(ws, sandbox):
    async with open_tools(ws, sandbox=sandbox) as tools:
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
        ("[[ a == a ]] && x=$(echo piped | (read y; echo $y))\necho $x", "exit 0\npiped\n"),
        (f"{PYTHON} -c \"print('图')\" {NO_PIPES} >out; read x <out; echo $x", "exit 0\n图\n"),
        pytest.param(
            f"{PYTHON} -c 'print(input())' <<<piped",
            "exit 0\npiped\n",
            marks=pytest.mark.skipif(UNDER_WINE, reason="under Wine, bash cannot give a Windows program a pipe"),
        ),
        ("x=" + "y" * 99_000 + "; echo ${#x}", "exit 0\n99000\n"),
        ("kill -9 $$", "exit 137"),
    ],
    ids=["status", "prompt", "quoting", "forks", "native", "native-piped", "long", "signal"],
)
async def test_a_command_runs_as_in_bash(shell, command, expected):
    result = await shell.run(command)
    assert (plain(result), result.notice) == (expected, "")


async def test_a_path_that_bash_prints_is_one_that_the_file_tools_take(tmp_path):
    ws = tmp_path / "我的 项目"
    ws.mkdir()
    async with open_tools(ws, sandbox="none") as tools:
        printed = await tools.run_command(command='echo hi > 笔记.txt; cygpath -m "$PWD/笔记.txt"')
        path = plain(printed).splitlines()[1]
        for spelling in (path, f"/{path[0].lower()}{path[2:]}"):
            assert (await tools.read_file(path=spelling)).text == "hi\n"


async def test_the_environment_is_scrubbed_and_the_blocklist_holds(ws, monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "secret")
    monkeypatch.setenv("WANTED", "passed")
    settings = {"agent": {"safety": {"pass_env": ["WANTED"], "blocked_commands": ["canary"]}}}
    async with open_tools(ws, sandbox="none", settings=settings) as tools:
        assert plain(await tools.run_command(command="echo $SOME_API_KEY $WANTED")) == "exit 0\npassed\n"
        assert (await tools.run_command(command="CANARY.exe")).text.startswith("Blocked")


async def test_no_other_bash_stands_in_for_gits(shell, ws, monkeypatch):
    system = ws.parent / "System32"
    for path in (system / "bash.exe", system / "git.exe", ws / "cmd/git.exe", ws / "usr/bin/bash.exe"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    (ws / "usr/bin/msys-2.0.dll").touch()
    monkeypatch.setenv("PATH", f"{system};{ws / 'cmd'}")
    for variable in ("PROGRAMFILES", "LOCALAPPDATA", "USERPROFILE", "SYSTEMDRIVE"):
        monkeypatch.setenv(variable, str(system))
    with pytest.raises(RefusedError, match="Git for Windows"):
        await shell.run("true")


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
    result = await tools.run_command(command="printf -v all '%s\\n' {1..200000}; echo -n \"$all\"")
    assert "lines left out]" in result.text
    assert result.text.endswith("\n200000\n")
    (path,) = tools.agent.shell.output_folder.iterdir()
    assert (await tools.read_file(path=str(path), offset=-100001, limit=1)).text == "100000\n"


async def test_endless_output_ends_at_the_timeout(shell):
    assert (await shell.run("while :; do echo y; done", timeout=1)).text.startswith("timed out after 1 s")


@pytest.mark.parametrize("ending", ["stop", "cancel", "close"])
async def test_nothing_survives(shell, ws, canaries, ending):
    async with anyio.create_task_group() as group:
        if ending == "cancel":
            group.start_soon(shell.run, canaries + "wait")
        else:
            assert "job 1" in (await shell.run(canaries + "echo started")).notice
        await until(lambda: have_started(ws), 60)
        assert not have_ended(ws)
        group.cancel_scope.cancel()
    if ending == "stop":
        assert (await shell.manage("1", stop=True)).text.startswith("job 1 stopped")
    elif ending == "close":
        await shell.aclose()
    await until(lambda: have_ended(ws), 5)


async def test_nothing_survives_the_server(ws, canaries):
    with StdioServer(ws, "--sandbox", "none") as server:
        assert text_of(server.call("run_command", command=canaries + "wait", background=True)) == "job 1 started"
        await until(lambda: have_started(ws), 60)
        assert not have_ended(ws)
        server.process.kill()
        await until(lambda: have_ended(ws))
