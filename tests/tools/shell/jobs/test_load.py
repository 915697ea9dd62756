"""One storm, stall or greedy command takes nothing else with it."""

import asyncio
import signal

import pytest

from tests.support import StdioServer, text_of
from tests.tools.shell.helpers import LINUX_ONLY, output_of, require, until

pytestmark = [pytest.mark.anyio, LINUX_ONLY]


async def test_a_storm_of_timeouts_leaves_a_job_alive(open_shell):
    shell = open_shell("auto")
    await shell.run("cat", background=True)
    results = await asyncio.gather(*(shell.run("sleep 40 | cat", timeout=3) for _ in range(250)))
    assert {result.text for result in results} == {"timed out after 3 s"}
    await until(lambda: len(shell.running()) == 1)
    assert (await shell.manage("1", "alive")).text == "job 1 running\nalive\n"


@pytest.mark.parametrize("lines", [1, 100_000])
async def test_a_suspended_server_gives_the_true_result(ws, home, lines):
    require("namespaces")
    with StdioServer(ws) as server:
        command = f"touch began; until [ -e go ]; do sleep .02; done; seq {lines}"
        server.start_call("run_command", command=command, timeout=2)
        await until((ws / "began").exists)
        server.process.send_signal(signal.SIGSTOP)
        try:
            (ws / "go").touch()
            await asyncio.sleep(3.5)
        finally:
            server.process.send_signal(signal.SIGCONT)
        assert text_of(server.receive()["result"]).startswith("exit 0\n1\n")


async def test_a_jobs_timeout_covers_what_its_shell_left_running(shell):
    await shell.run("sleep 60 &", timeout=1, background=True)
    assert (await shell.manage("1")).text == "job 1 timed out after 1 s"
    assert not shell.running()


async def test_what_a_jobs_shell_leaves_running_is_not_hung_up_on(shell):
    await shell.run("(sleep .8; echo survived > /dev/stderr) &", background=True)
    await shell.manage("1", until="never")
    assert not shell.running()
    assert shell._jobs.find("1").recent_output() == "survived\n"


async def test_the_command_that_keeps_allocating_is_ended_and_no_other(open_shell, mode):
    shell = open_shell(mode, memory_limit_mb=150)
    await shell.run("cat", background=True)
    greedy = "import time\nheld = []\nfor _ in range(60): held.append(b'x' * 10**7); time.sleep(.03)\ntime.sleep(20)"
    result = await shell.run(f'python3 -c "{greedy}"')
    assert (result.text.splitlines()[0], result.failed) == ("out of memory", True)
    assert "150 MiB" in result.notice
    assert "memory_limit_mb" in result.notice
    assert (await shell.manage("1", "alive")).text == "job 1 running\nalive\n"


async def test_memory_that_is_shared_or_only_reserved_does_not_count_twice(open_shell):
    script = (
        "import mmap, os, time; a = b'x' * 6 * 10**7; b = mmap.mmap(-1, 2**30); os.fork(); os.fork(); time.sleep(1)"
    )
    await output_of(open_shell("auto", memory_limit_mb=150), f'python3 -c "{script}"')


async def test_a_held_deadline_does_not_run(open_shell):
    shell = open_shell("auto")
    call = asyncio.create_task(shell.run("touch began; sleep 60", timeout=1))
    await until(lambda: shell.running() and shell.running()[0]._deadline)
    with shell.running()[0].hold_deadline():
        await asyncio.sleep(1.3)
        assert not call.done()
    assert (await call).text == "timed out after 1 s"
