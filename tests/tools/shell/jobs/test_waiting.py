"""Jobs that wait properly, and real interactive programs with no flags."""

import asyncio
import hashlib
import re

import pytest

from tests.support import StdioServer, text_of
from tests.tools.shell.helpers import LINUX_ONLY, needs, require, until
from tools.base import limits
from tools.base.errors import ToolError
from tools.shell.jobs import waiting

pytestmark = [pytest.mark.anyio, LINUX_ONLY]


@pytest.fixture
def auto(open_shell):
    return open_shell("auto")


async def reply(shell, text, **options):
    return (await shell.manage("1", text, **options)).text.partition("\n")[2]


def test_python_answers_through_a_real_server(ws, home):
    require("namespaces")
    with StdioServer(ws) as server:
        assert text_of(server.call("run_command", command="python3 -q", background=True)) == "job 1 started\n>>> "
        assert text_of(server.call("manage_job", id="1", input="print(6*7)")) == "job 1 running\n42\n>>> "


async def test_a_reply_waits_for_the_next_prompt_and_ctrl_c_interrupts(shell):
    await shell.run("python3 -q", background=True)
    assert await reply(shell, "import time; print('a'); time.sleep(1); print('b')") == "a\nb\n>>> "
    await reply(shell, "print('looping'); time.sleep(600)", until="looping")
    assert (await reply(shell, "\x03")).endswith("KeyboardInterrupt\n>>> ")


@needs("node")
async def test_node(auto):
    await auto.run("node", background=True)
    assert await reply(auto, "6*7") == "6*7\n42\n> "
    assert await reply(auto, "7") == "7\n7\n> "
    assert (await reply(auto, "await new Promise(done => setTimeout(done, 700, 'late'))")).endswith("'late'\n> ")


async def test_pdb(auto, ws):
    (ws / "p.py").write_text("x = 6 * 7\nprint(x)\n")
    assert (await auto.run("python3 -m pdb p.py", background=True)).text.endswith("(Pdb) ")
    assert (await reply(auto, "n")).endswith("-> print(x)\n(Pdb) ")
    assert await reply(auto, "p x") == "42\n(Pdb) "


async def test_input_with_the_start_waits_for_the_program_that_prompts(auto, ws):
    (ws / "p.py").write_text("x = 6 * 7\nprint(x)\n")
    # `read -t 0` succeeds if a line has been typed ahead.
    result = await auto.run("sleep 0.5; read -t 0 && echo early; python3 -m pdb p.py", text="n\np x + 1")
    assert result.text.startswith("job 1 started\n> ")
    assert result.text.endswith("(Pdb) 43\n(Pdb) ")
    assert (await auto.manage("1", "q")).text == "job 1 exit 0"


async def test_input_with_the_start_ends_for_a_program_that_shows_no_prompt(auto):
    assert (await auto.run("sort; echo done", text="b\na")).text == "job 1 exit 0\na\nb\ndone\n"
    assert (await auto.run("cat", text="b", background=True)).text == "job 2 started\nb\n"
    assert (await auto.run("exit 3", text="unread")).text == "job 3 exit 3"


async def test_blocked_input_keeps_the_command_from_starting(open_shell, ws):
    with pytest.raises(ToolError, match="touch"):
        await open_shell("auto", blocked_commands=("touch",)).run("> started; bash", text="touch canary")
    with pytest.raises(ToolError, match="Pipe the input"):
        await open_shell("auto", jobs=False).run("> started", text="y")
    assert not list(ws.iterdir())


@needs("less", "gdb")
async def test_no_pager_holds_output_back(auto):
    await auto.run("gdb -q -nx", background=True)
    assert "is unlimited" in await reply(auto, "show height")
    assert re.fullmatch(r"job 2 exit 0\n1\n.*\n3000\n", (await auto.run("seq 3000 | less", background=True)).text, re.S)


async def test_a_job_has_a_terminal_and_can_name_it(shell):
    command = "test -t 0 -a -t 1 && echo a > /dev/stderr && echo b > /dev/tty && echo c > $(tty); read -p '? '"
    assert (await shell.run(command, background=True)).text == "job 1 started\na\nb\nc\n? "


@pytest.mark.parametrize("text", ["é" * 45_000, "x" * 3999, "x" * 4000, "a line\x7f\x15\x13\n" * 5000 + "y" * 9000])
async def test_long_input_arrives_whole(auto, text):
    await auto.run("sha256sum", background=True)
    assert hashlib.sha256(f"{text}\n".encode()).hexdigest() in await reply(auto, f"{text}\x04")


async def test_answers_sent_together_survive_prompts_that_discard_typing_ahead(auto):
    await auto.run("python3 -c 'from getpass import getpass as g; print(g(), g(), g())'", background=True)
    assert (await reply(auto, "one\ntwo\nthree")).endswith("one two three\n")


async def test_inputs_sent_together_arrive_in_order(auto):
    await auto.run("cut -c1 | tr -d '\\n'", background=True)
    await asyncio.gather(*(auto.manage("1", text, timeout=0) for text in ("a " * 20_000, "b", "c " * 300, "d")))
    assert await reply(auto, "\x04", until="d") == "abcd"


async def test_a_key_that_answers_one_question_does_not_answer_the_next(auto):
    await auto.run("read -n1 -p 'ok? ' a; echo; read -p 'name: ' b; read -p 'more: ' c; echo $a,$b,$c", background=True)
    assert await reply(auto, "y") == "\nname: "
    assert await reply(auto, "n") == "more: "
    assert await reply(auto, "") == "y,n,\n"


async def test_ctrl_c_reaches_a_command_that_became_a_job(auto, monkeypatch):
    await auto.run("true")
    with monkeypatch.context() as patch:
        patch.setattr(limits, "CALL_SECONDS", 0.3)
        await auto.run("sleep 60", timeout=600)
    assert (await auto.manage("1", "^C", until="never")).text == "job 1 exit 130"


async def test_a_quiet_job_takes_one_call(auto, ws, monkeypatch):
    monkeypatch.setattr(waiting, "_WAITING_JOB", 0)
    monkeypatch.setattr(waiting, "_START", (0, 0))
    await auto.run("sleep 2.5; echo done", background=True)
    assert (await auto.manage("1", timeout=0.1)).text == "job 1 running"
    assert (await auto.manage("1")).text == "job 1 exit 0\ndone\n"


async def test_until_finds_a_line_deep_in_unread_output(auto, ws):
    await auto.run("read -p ?; seq 200000; echo READY now; seq 30000; touch printed; sleep 600", background=True)
    await auto.manage("1", "go", timeout=0)
    await until((ws / "printed").exists)
    assert "until matched 'READY now'" in (await auto.manage("1", until="^READY")).notice
    assert "did not match" in (await auto.manage("1", until="^READY", timeout=0.1)).notice


async def test_until_also_knows_what_the_start_showed(auto):
    await auto.run("echo ready; read -p ?", background=True)
    assert "at its start: 'ready'" in (await auto.manage("1", until="rea+dy")).notice


async def test_until_waits_for_a_watchers_next_build_although_its_first_one_matches(auto, ws):
    await auto.run(
        "echo built 1; read -t 1; until [ -e edited ]; do read -t 1; done; echo built 2; sleep 600", background=True
    )
    (ws / "edited").touch()
    result = await auto.manage("1", until=r"built \d")
    assert "built 2" in result.text
    assert "at its start" not in result.notice


@pytest.mark.parametrize("pattern", ["(", "(a|aa)+$(?<=b)c", "((a{999}){999}){999}"])
async def test_a_bad_until_is_an_error_and_loses_nothing(auto, pattern, monkeypatch):
    monkeypatch.setattr(waiting, "_SEARCH", 0.2)
    await auto.run(f"read -p ?; echo {'a' * 80}bc; sleep 600", background=True)
    with pytest.raises(ToolError, match="until"):
        await auto.manage("1", "go", until=pattern)
    assert "a" * 80 in await reply(auto, "go", until="bc")


def test_a_redirection_to_a_device_is_no_sign_of_a_dev_server():
    assert not waiting.is_likely_server("make 2>/dev/null")
    assert waiting.is_likely_server("bin/dev >/dev/null")


async def test_starting_a_server_returns_its_address_or_its_failure(open_shell, mode):
    shell = open_shell(mode, allow_network=mode == "landlock")
    result = await shell.run("sleep 1; python3 -m http.server 0 --bind 127.0.0.1", background=True)
    (port,) = shell.running()[0].ports
    assert f"Listening on localhost:{port}." in result.notice
    result = await shell.run(f"python3 -m http.server {port} --bind 127.0.0.1", background=True)
    assert result.text.startswith("job 2 exit 1")
    assert "Address already in use" in result.text
