"""What other parts of the server see of a command's life."""

import asyncio
from pathlib import Path

import pytest

from tests.tools.shell.helpers import LINUX_ONLY, until
from tools.base.errors import ToolError
from tools.shell.hooks import Hook, Remark

pytestmark = [pytest.mark.anyio, LINUX_ONLY]


class Recorder(Hook):
    def __init__(self):
        self.events = []

    async def before_start(self, command):
        self.events.append("start")
        if command.command == "touch refused":
            raise ToolError("No.")

    async def after_end(self, command):
        await asyncio.sleep(0.01)
        self.events.append(str(command.status))

    async def remark(self, command, failed):
        self.events.append("result")
        return Remark("A remark.", "u1")

    def secrets(self):
        return ["hunter2-hunter2"]


@pytest.fixture
def hooked(open_shell):
    shell, recorder = open_shell("auto"), Recorder()
    shell.hooks.append(recorder)
    return shell, recorder.events


async def test_hooks_run_in_order_and_add_to_the_result(hooked):
    shell, events = hooked
    result = await shell.run("exit 3")
    assert (events, result.notice, result.undo_id) == (["start", "exit 3", "result"], "A remark.", "u1")


async def test_a_refused_command_never_starts_but_still_ends(hooked, ws):
    shell, events = hooked
    with pytest.raises(ToolError, match="No"):
        await shell.run("touch refused")
    await until(lambda: events == ["start", "stopped"])
    assert not (ws / "refused").exists()


async def test_the_end_is_heard_with_no_call_waiting(hooked, ws):
    shell, events = hooked
    await shell.run("(until [ -e go ]; do sleep .02; done) &")
    (ws / "go").touch()
    await until(lambda: events[-1] == "exit 0")
    assert not shell.running()


async def test_the_user_can_watch_and_stop_a_command(hooked):
    shell, _ = hooked
    call = asyncio.create_task(shell.run("echo is hunter2-hunter2; sleep 60"))
    await until(lambda: [command.recent_output() for command in shell.running()] == ["is [secret]\n"])
    shell.running()[0].stop()
    result = await call
    assert result.text == "stopped\nis [secret]\n"
    assert "The user stopped it" in result.notice


async def test_secrets_are_blanked_in_the_stored_file(hooked):
    shell, _ = hooked
    await shell.run("yes hunter2-hunter2 | head -50000")
    (path,) = Path(shell.output_folder).iterdir()
    assert path.read_text() == "[secret]\n" * 50000


async def test_a_command_can_start_in_another_folder(hooked, ws):
    shell, _ = hooked
    (ws / "it's -here").mkdir()
    assert (await shell.run("pwd", cwd="it's -here")).text == f"exit 0\n{ws}/it's -here\n"
    assert "missing: No such file" in (await shell.run("touch ran", cwd="missing")).text
    assert not (ws / "ran").exists()
