"""Commands that outlive a call, and every way for one to end."""

import asyncio
import os
import signal
import sys
from pathlib import Path

import anyio
import pytest

from tests.support import StdioServer, open_tools, text_of
from tests.tools.shell.helpers import LINUX_ONLY, Sleepers, follow, needs, output_of, require, until
from tools.base import limits
from tools.base.errors import RefusedError, ToolError
from tools.base.state import state_home

pytestmark = [pytest.mark.anyio, LINUX_ONLY, needs("setsid")]


@pytest.fixture
def sleepers():
    canaries = Sleepers()
    yield canaries
    for pid in canaries.alive():
        os.kill(pid, signal.SIGKILL)


def ancestors(pid):
    while pid > 1:
        pid = int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])
        yield pid


def runner_above(pid):
    line = list(ancestors(pid))
    return line[line.index(os.getpid()) - 2]


async def test_a_job_takes_input_and_shows_each_piece_of_output_once(shell):
    result = await shell.run("printf 'name? '; read a; echo hello $a; cat; exit 4", background=True)
    assert result.text == "job 1 started\nname? "
    assert (await shell.manage("1", "you")).text == "job 1 running\nhello you\n"
    assert "last\n" in (await shell.manage("1", "last\n\x04")).text
    await follow(shell, "1", "job 1 exit 4")
    assert (await shell.manage("1")).failed
    assert "took no input" in (await shell.manage("1", "late")).notice
    with pytest.raises(ToolError, match="no job '7'"):
        await shell.manage("7")


async def test_what_a_command_leaves_running_becomes_a_job(shell, ws):
    result = await shell.run("(until [ -e go ]; do sleep .02; done; echo later) & echo started", timeout=0.5)
    assert result.text == "exit 0\nstarted\n"
    assert "job 1" in result.notice
    with pytest.raises(ToolError, match="input is closed"):
        await shell.manage("1", "text")
    await anyio.sleep(0.5)
    (ws / "go").touch()
    assert "later" in await follow(shell, "1", "exit 0")


async def test_a_command_that_outlives_the_wait_goes_on_until_its_timeout(shell, monkeypatch):
    await output_of(shell, "true")
    monkeypatch.setattr(limits, "CALL_SECONDS", 0.2)
    result = await shell.run("echo early; sleep 60", timeout=1)
    assert (result.text, result.failed) == ("job 1 running\nearly\n", False)
    await follow(shell, "1", "job 1 timed out after 1 s")


async def test_a_slow_command_with_no_timeout_becomes_a_job_for_a_bounded_time(
    shell, open_shell, mode, ws, monkeypatch
):
    monkeypatch.setattr("tools.shell.shell.DEFAULT_TIMEOUT", 0.2)
    assert (await shell.run("until [ -e go ]; do sleep .02; done; echo built")).text == "job 1 running"
    (ws / "go").touch()
    await follow(shell, "1", "built")
    monkeypatch.setattr("tools.shell.shell.SLOW_COMMAND_SECONDS", 0.6)
    if "job 2" in (ending := (await shell.run("sleep 60")).text):
        ending = await follow(shell, "2", "timed out")
    assert "timed out after 0.6 s" in ending
    assert (await shell.run("sleep 60", timeout=0.3)).text == "timed out after 0.3 s"
    assert (await open_shell(mode, jobs=False).run("sleep 60")).text == "timed out after 0.2 s"


async def test_a_block_typed_into_python_is_said_to_be_open(shell):
    await shell.run(f"{os.path.realpath(sys.executable)} -q", background=True)
    assert "still open" in (await shell.manage("1", "for x in range(3):\n    print(x * 111)")).notice
    result = await shell.manage("1", "\n")
    assert "222" in result.text
    assert "still open" not in result.notice


async def test_without_jobs_nothing_outlives_a_call(open_shell, mode, sleepers, monkeypatch):
    shell = open_shell(mode, jobs=False)
    result = await shell.run(sleepers.script + "echo started")
    assert result.text == "exit 0\nstarted\n"
    assert "was ended" in result.notice
    assert not sleepers.alive()
    monkeypatch.setattr(limits, "CALL_SECONDS", 0.2)
    result = await shell.run(sleepers.script + "wait", timeout=600)
    assert result.text.startswith("timed out after 0.2 s")
    assert "no jobs here" in result.notice
    assert not sleepers.alive()


@pytest.mark.parametrize("ending", ["timeout", "stop", "scope", "task", "close"])
async def test_nothing_survives(shell, sleepers, ending):
    bystander = Sleepers()
    await shell.run(f"sleep {bystander.seconds}", background=True)
    script = sleepers.script + "wait"

    def all_started():
        return len(sleepers.alive()) == sleepers.count

    if ending == "scope":
        async with anyio.create_task_group() as group:
            group.start_soon(shell.run, script)
            await until(all_started)
            group.cancel_scope.cancel()
    else:
        call = asyncio.create_task(shell.run(script, 1 if ending == "timeout" else None, ending == "stop"))
        await until(all_started)
        if ending == "stop":
            assert (await shell.manage("2", stop=True)).text.startswith("job 2 stopped")
        elif ending == "task":
            call.cancel()
        elif ending == "close":
            await shell.aclose()
        await asyncio.wait([call])
    assert not sleepers.alive()
    assert bool(bystander.alive()) == (ending != "close")


async def test_nothing_survives_the_server(ws, home, mode, sleepers):
    with StdioServer(ws, "--sandbox", mode) as server:
        server.call("run_command", command=sleepers.script + "kill -STOP $PPID; wait", background=True)
        await until(lambda: len(sleepers.alive()) == sleepers.count)
        server.process.kill()
        await until(lambda: not sleepers.alive())
    async with open_tools(ws, sandbox=mode) as tools:
        await tools.run_command(command="true")
    assert not list(state_home().glob("*/agents/*/shells/*")), "the next server sweeps up the temporary files"


async def test_a_client_gets_progress_and_can_cancel(ws, home, sleepers):
    require("namespaces")
    with StdioServer(ws) as server:
        call = {"name": "run_command", "arguments": {"command": sleepers.script + "wait"}}
        number = server.send("tools/call", **call, _meta={"progressToken": "p"})
        assert server.receive()["method"] == "notifications/progress"
        assert len(sleepers.alive()) == sleepers.count
        server.notify("notifications/cancelled", requestId=number)
        await until(lambda: not sleepers.alive())
        assert text_of(server.call("run_command", command="echo next")) == "exit 0\nnext\n"


async def test_a_process_that_keeps_changing_its_pid_is_ended(shell, ws):
    hop = "trap '' TERM; hop() { echo >> beat; ((SECONDS < 8)) && { hop & }; }; hop; sleep 60"
    assert (await shell.run(hop, timeout=0.2)).failed
    size = (ws / "beat").stat().st_size
    await anyio.sleep(0.1)
    assert (ws / "beat").stat().st_size == size > 1


async def test_a_zombie_in_one_job_does_not_keep_other_commands_alive(shell):
    await shell.run("sleep .01 & exec sleep 60", background=True)
    result = await shell.run("/bin/echo done")
    assert (result.text, result.notice) == ("exit 0\ndone\n", "")


async def test_a_stopped_command_may_clean_up_first(shell, ws):
    clean_up = "until [ -e go ]; do sleep .05; done; echo saved > state"
    await shell.run(f"trap '{clean_up}; exit' TERM; touch state; sleep 60", background=True)
    await until((ws / "state").exists)
    result = await shell.manage("1", stop=True)
    assert result.text.startswith("job 1 stopped")
    assert "still cleaning up" in result.notice
    (ws / "go").touch()
    await until(lambda: not shell.running())
    assert (ws / "state").read_text() == "saved\n"


async def test_a_runner_that_dies_takes_its_commands_along_and_is_replaced(shell, sleepers):
    await shell.run(sleepers.script + "wait", background=True)
    await until(lambda: len(sleepers.alive()) == sleepers.count)
    os.kill(runner_above(sleepers.alive()[0]), signal.SIGKILL)
    await until(lambda: not sleepers.alive())
    result = await shell.manage("1")
    assert (result.text, result.failed) == ("job 1 lost", True)
    assert await output_of(shell, "echo back") == "back\n"


@pytest.mark.parametrize("attack", ["kill -KILL $PPID", "kill -STOP $PPID"])
async def test_a_command_cannot_escape_its_timeout_through_the_runner(shell, sleepers, attack, monkeypatch):
    monkeypatch.setattr("tools.shell.posix.connection.ACKNOWLEDGE_SECONDS", 0.8)
    assert (await shell.run(f"{sleepers.script}{attack}; wait", timeout=0.3)).failed
    await until(lambda: not sleepers.alive())
    assert await output_of(shell, "echo back") == "back\n"


async def test_an_idle_runner_expires_but_not_under_a_job(shell, sleepers, monkeypatch):
    monkeypatch.setattr("tools.shell.idle.IDLE_SECONDS", 0.1)
    await shell.run(f'echo kept > "$TMPDIR/note"; sleep {sleepers.seconds}', background=True)
    await until(sleepers.alive)
    await anyio.sleep(0.4)
    runner = Path(f"/proc/{runner_above(sleepers.alive()[0])}")
    await shell.manage("1", stop=True)
    await until(lambda: not runner.exists())
    assert await output_of(shell, 'cat "$TMPDIR/note"') == "kept\n"


async def test_a_command_runs_at_the_very_moment_when_an_idle_runner_has_gone(shell):
    await shell.run("true")
    backend = shell._backends.usual
    resting = asyncio.create_task(backend.rest())
    await asyncio.sleep(0)
    shutdown = backend._transition
    # Polling gets ahead of the callbacks of the task that has just ended.
    while not shutdown.done():
        await asyncio.sleep(0)
    assert await output_of(shell, "echo ran") == "ran\n"
    await resting


async def test_jobs_are_capped(open_shell):
    shell = open_shell("auto")
    results = await asyncio.gather(*(shell.run("sleep 60", background=True) for _ in range(33)), return_exceptions=True)
    assert [str(result) for result in results if isinstance(result, ToolError)] == [
        "32 jobs are running, which is the limit. Stop one with manage_job."
    ]
    assert "was ended" in (await shell.run("sleep 60 &")).notice
    await shell.manage("5", stop=True)
    assert (await shell.run("sleep 60", background=True)).text == "job 33 started"


@pytest.mark.parametrize("pieces", [["touch -a -c -m ran"], ["tou\\\n", "ch -acm ran"], ["touch -a \\", "-cm ran"]])
async def test_a_blocked_command_typed_into_a_shell_is_blocked(open_shell, pieces):
    shell = open_shell("auto", blocked_commands=("touch -acm",))
    await shell.run("bash -v", background=True)
    for piece in pieces[:-1]:
        await shell.manage("1", piece)
    with pytest.raises(RefusedError, match=r"^Blocked"):
        await shell.manage("1", pieces[-1])
    assert "ran" not in (await shell.manage("1", stop=True)).text


async def test_input_that_nobody_reads_is_bounded(open_shell):
    shell = open_shell("auto", blocked_commands=())
    await shell.run("sleep 60", background=True)
    for _ in range(10):
        await shell.manage("1", "x" * 99_000, timeout=0)
    with pytest.raises(ToolError, match="not reading its input"):
        await asyncio.gather(*(shell.manage("1", "x" * 99_000, timeout=0) for _ in range(2)))
    assert (await shell.manage("1", "\x03", until="never")).text == "job 1 exit 130"


async def test_commands_leak_no_descriptors(shell):
    await output_of(shell, "true")
    await anyio.sleep(0.05)
    before = len(os.listdir("/proc/self/fd"))
    for command in ("echo a", "echo $$", "seq 100000", "cat") * 5:
        await output_of(shell, command)
    await anyio.sleep(0.05)
    assert len(os.listdir("/proc/self/fd")) <= before


async def test_nothing_outlives_the_keeper(shell):
    sleepers = Sleepers()
    await shell.run(f"{sleepers.script} wait", background=True)
    await until(lambda: len(sleepers.alive()) == sleepers.count)
    shell._backends.usual._sandbox._connection._process.send_signal(signal.SIGKILL)
    await until(lambda: not sleepers.alive())
    await follow(shell, "1", "lost")
    await output_of(shell, "true")
