"""Commands' file calls are the kernel's own, and a grant that is taken back is gone."""

import os
import sys
import tempfile
from pathlib import Path

import pytest

from tests.tools.shell.helpers import LINUX_ONLY, allow, lay, output_of, requests, revoke, until

pytestmark = [pytest.mark.anyio, LINUX_ONLY, pytest.mark.usefixtures("prompt_jobs")]

UNDER_A_TIMER = """
import os, signal
signal.signal(signal.SIGALRM, lambda *_: None)
signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
for _ in range(500):
    os.mkdir("a"), os.rename("a", "b"), os.rmdir("b")
signal.setitimer(signal.ITIMER_REAL, 0)
"""


async def test_a_signal_interrupts_no_file_call(shell, ws):
    assert await output_of(shell, f"{os.path.realpath(sys.executable)} {lay(ws / 'timer.py', UNDER_A_TIMER)}") == ""


async def test_a_read_grant_that_is_revoked_beside_a_job_is_refused_and_requested(shell, tmp_path):
    note = lay(tmp_path / "outside/note")
    await shell.run("cat", background=True)
    allow(shell, "read", note)
    assert await output_of(shell, f"cat {note}") == "canary"
    revoke(shell, "read", note)
    assert (await shell.run(f"cat {note}")).failed
    assert requests(shell) == [("read", str(note))]


async def test_a_job_ends_when_its_write_grant_is_revoked(shell, tmp_path):
    log = lay(tmp_path / "outside/log", "")
    allow(shell, "write", log)
    await shell.run(f"exec 3>> {log}; while :; do echo line >&3; sleep .01; done", background=True)
    await until(log.read_text)
    revoke(shell, "write", log)
    assert "took back the grant" in (await shell.manage("1")).notice
    written = log.read_text()
    await output_of(shell, "sleep .1")
    assert log.read_text() == written


async def test_a_job_goes_on_while_a_wider_grant_still_covers_the_place(shell, tmp_path):
    note = lay(tmp_path / "outside/note")
    for place in (note, note.parent):
        allow(shell, "read", place)
    await shell.run("cat", background=True)
    revoke(shell, "read", note)
    assert (await shell.manage("1", "alive")).text == "job 1 running\nalive\n"


@pytest.fixture
def in_shared_memory():
    if not os.access("/dev/shm", os.W_OK):
        pytest.skip("needs /dev/shm")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        yield Path(folder)


async def test_a_state_folder_in_shared_memory_stays_closed(open_shell, mode, in_shared_memory, monkeypatch):
    monkeypatch.setenv("TMPDIR", "/dev/shm")
    monkeypatch.setenv("XDG_STATE_HOME", str(in_shared_memory))
    canary = lay(in_shared_memory / "workspace-tools/canary")
    shell = open_shell(mode)
    assert await output_of(shell, 'echo hi > "$TMPDIR/a"; cat "$TMPDIR/a"') == "hi\n"
    for attempt in (f"cat {canary}", f"echo x >> {canary}"):
        assert (await shell.run(attempt)).failed


async def test_a_read_only_workspace_in_shared_memory_is_not_written(open_shell, mode, in_shared_memory):
    canary = lay(in_shared_memory / "canary")
    result = await open_shell(mode, roots=(in_shared_memory,), read_only=True).run("cat canary; echo x > canary")
    assert ("\ncanary" in result.text, result.failed, canary.read_text()) == (True, True, "canary")
