"""Running one command: results, limits, and behaving as `bash -c`."""

import os
import shutil
import socket
import subprocess

import anyio
import pytest

from tests.support import StdioServer, open_tools, text_of
from tests.tools.shell.helpers import LINUX_ONLY, output_of, require
from tools.base.errors import RefusedError, ToolError
from tools.base.limits import RESULT_BYTES

pytestmark = [pytest.mark.anyio, LINUX_ONLY]


async def test_a_failure_keeps_its_status_and_both_streams(shell):
    result = await shell.run("echo out; echo err >&2; exit 3")
    assert (result.text, result.failed, result.notice) == ("exit 3\nout\nerr\n", True, "")


@pytest.mark.parametrize("command", ["cat", "read -p '[y/N] ' answer; echo $?", "seq 99 | $PAGER", "cat /dev/tty"])
async def test_nothing_waits_for_input(open_shell, command):
    assert (await open_shell("auto").run(command, timeout=10)).text.startswith("exit ")


SAME_AS_BASH = [
    *("false", "test -e nope || pwd", "printf %99999s | wc -c", "ls /dev/fd/", "sh -c 'echo >&3'", "exit 7"),
    *("echo hi", "echo 'a  b' \"c\" *.txt ~", "printf %s a; echo b", "false || echo x && exit 4", "missing-program a"),
    *("ls a.txt nope", "cat a.txt | wc -l", "./crash", "sh crash", "sh crash | cat", "cat < nope", "echo a > /nope/b"),
    *("echo $0 $# $- $SECONDS $LINENO $_", "echo $BASH_EXECUTION_STRING", "set -x; true", "if", "echo 'open", "return"),
    *("trap 'echo bye' EXIT; exit 2", "[[ a == a ]] && echo yes", "cat <<E\n$((1+1))\nE", "yes | head -1", "cd nope"),
    *("ls /proc/self/fd", "sh -c 'echo $SHLVL'", "sh -c 'test -c /dev/stdin'", "kill -9 $$", "echo é 图", "exit x"),
    *("echo a # b", "trap -p; grep SigBlk /proc/self/status", "echo to > /dev/stderr", "-x", "echo 2>", "a.txt"),
]


async def test_commands_behave_as_under_bash_c(shell, ws):
    (ws / "a.txt").write_text("a\n")
    (ws / "crash").write_text("#!/bin/sh\nkill -KILL $$\n")
    (ws / "crash").chmod(0o755)
    bash = os.path.realpath(shutil.which("bash"))
    environment = {name: os.environ[name] for name in ("PATH", "HOME")} | {"LANG": os.environ.get("LANG", "C.UTF-8")}
    for command in SAME_AS_BASH:
        real = subprocess.run(
            ["bash", "-c", "--", command],
            executable=bash,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            cwd=ws,
            env=environment,
            check=False,
        )
        code = real.returncode if real.returncode >= 0 else 128 - real.returncode
        assert (await shell.run(command)).text.strip() == f"exit {code}\n{real.stdout.decode()}".strip(), command


async def test_nothing_carries_over_to_the_next_command(shell, ws):
    await output_of(shell, "export A=1; mkdir gone; cd gone; rmdir ../gone; umask 777")
    assert await output_of(shell, "echo $A; pwd") == f"\n{ws}\n"


async def test_a_working_folder_that_was_replaced_or_removed(shell, ws):
    await output_of(shell, "true")
    ws.rename(ws.with_name("old"))
    with pytest.raises(ToolError, match="no longer exists"):
        await shell.run("true")
    ws.mkdir()
    (ws / "new").touch()
    assert await output_of(shell, "ls") == "new\n"


async def test_files_in_the_workspace_are_not_imported_by_the_runner(shell, ws):
    for name in ("socket.py", "sitecustomize.py", "tools.py", "bash"):
        (ws / name).write_text("raise SystemExit('imported')")
    assert await output_of(shell, "echo fine") == "fine\n"


async def test_commands_run_side_by_side(shell):
    results = {}

    async def run(number):
        results[number] = await output_of(
            shell, f"touch {number}; until [ -e 0 -a -e 39 ]; do sleep .05; done; echo {number}"
        )

    async with anyio.create_task_group() as group:
        for number in range(40):
            group.start_soon(run, number)
    assert results == {number: f"{number}\n" for number in range(40)}


async def test_bad_commands_are_refused_with_the_cause(open_shell, ws):
    shell = open_shell("auto", blocked_commands=("canary",))
    with pytest.raises(RefusedError, match=r"^Blocked"):
        await shell.run("touch ran; " + "true; " * 200 + "canary")
    with pytest.raises(ToolError, match="100 KB"):
        await shell.run("touch ran #" + "é" * 50_000)
    with pytest.raises(ToolError, match="NUL"):
        await shell.run("touch ran\0")
    with pytest.raises(ToolError, match="not UTF-8"):
        await shell.run("touch ran caf\udce9")
    assert not (ws / "ran").exists()
    assert await output_of(shell, "echo " + "x" * 99_980 + " | wc -c") == "99981\n"


async def test_commands_recover_when_the_caches_or_the_state_folder_are_deleted(shell):
    cache = await output_of(shell, 'touch "$TMPDIR/kept"; printf %s "$XDG_STATE_HOME"')
    shutil.rmtree(cache.removesuffix("/state"))
    await output_of(shell, 'mkdir "$XDG_STATE_HOME" "$XDG_CACHE_HOME/pip" && test -e "$TMPDIR/kept"')
    shutil.rmtree(shell.output_folder.parent)
    assert "The whole output is in" in (await shell.run("mktemp && seq 100000")).notice


async def test_a_second_folder_can_be_replaced(open_shell, mode, ws, tmp_path):
    second = tmp_path / "second"
    second.mkdir()
    shell = open_shell(mode, roots=(ws, second))
    await output_of(shell, "true")
    second.rmdir()
    with pytest.raises(ToolError, match="second no longer exists"):
        await shell.run("true")
    second.mkdir()
    await output_of(shell, f"touch {second}/a")


async def test_long_output_is_cut_and_can_be_paged(ws, home, mode):
    async with open_tools(ws, sandbox=mode) as tools:
        result = await tools.run_command(command="seq 2000000")
        assert len((result.text + result.notice).encode()) <= RESULT_BYTES
        head, _, tail = result.text.removeprefix("exit 0\n").partition(" lines left out]\n")
        *shown, count = head.replace("[", "").split()
        assert (shown[0], tail.split()[-1]) == ("1", "2000000")
        assert int(shown[-1]) + int(count) + 1 == int(tail.split()[0])
        (path,) = tools.agent.shell.output_folder.glob("*.txt")
        assert f"{path} " in result.notice
        assert f"offset={int(shown[-1]) + 1}." in result.notice
        assert (await tools.read_file(path=str(path), offset=1234567, limit=1)).text.strip() == "1234567"
        assert (await tools.run_command(command=f"wc -l < {path}")).text == "exit 0\n2000000\n"
        assert (await tools.run_command(command=f"echo > {path} || rm -f {path}")).failed


async def test_endless_output_ends_at_the_timeout(shell):
    result = await shell.run("yes", timeout=0.3)
    assert result.failed
    assert result.text.startswith("timed out after 0.3 s\ny\n")
    assert "lines left out]" in result.text


def test_the_server_stays_small_while_a_command_prints_a_gigabyte(ws, home):
    require("namespaces")
    with StdioServer(ws) as server:
        result = server.call("run_command", command="yes $(printf %099d 0) | head -c 1G", timeout=50)
        with open(f"/proc/{server.process.pid}/status") as status:
            peak = next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
    assert text_of(result).startswith("exit 0\n")
    assert "The first 64 MiB" in text_of(result)
    assert peak < 150 * 1024


async def test_colours_and_redrawn_lines_come_out_plain(shell):
    bar = r"printf '\e[1;31mred\e[0m\n'; for i in $(seq 2000); do printf '\r\e[K%-80s' $i%; done; printf '\r\e[Kdone\n'"
    assert await output_of(shell, bar) == "red\ndone\n"


@pytest.mark.parametrize(
    ("command", "advice"),
    [
        ("cat ../outside", "allow the agent to read"),
        ("echo >> ../outside", "To allow changes to"),
        ("echo > /dev/tcp/127.0.0.1/{port}", "To allow commands to reach localhost:"),
    ],
)
async def test_a_failure_that_the_sandbox_caused_names_the_grant(shell, ws, command, advice):
    (ws.parent / "outside").touch()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert advice in (await shell.run(command.format(port=listener.getsockname()[1]))).notice


async def test_an_ordinary_failure_is_not_blamed_on_the_sandbox(shell):
    for command in (
        "cat missing",
        "no-such-program",
        'cat "$TMPDIR/a/missing"',
        "/bin/ls /usr/missing",
        "touch f; ./f",
    ):
        result = await shell.run(command)
        assert (result.failed, result.notice) == (True, ""), command
