import json
import signal
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from server.agent.audit import log_files
from server.terminal import plain
from tests.in_process import invoke
from tests.support import COMMAND, cli
from tests.terminals import needs_terminal, on_terminal
from tools.base.limits import MESSAGE_BYTES
from tools.base.state import state_folder

HOSTILE = "a\x1b]0;title\x07\x1b[2J\x9b1m\rb\tc\r\nlast"
# What a command does is under test here, not what confines it.
UNCONFINED = ("--sandbox", "none")


@pytest.fixture
def confirming(ws):
    config = ws.parent / "settings.yaml"
    config.write_text("agent: {safety: {require_confirmation: [write_file]}}")
    return ("call", ws, "write_file", "path=a.txt", "--config", config)


def test_the_folder_alone_lists_one_line_a_tool_and_no_jobs(ws):
    done = invoke("call", ws)
    assert done.returncode == 0
    assert "read_file path= [offset=] [limit=] [outline=]  # Read" in done.stdout
    assert "run_command command= [timeout=]  #" in done.stdout
    assert "manage_job" not in done.stdout
    assert len(done.stdout.splitlines()) <= 11
    assert "write_file" not in invoke("call", ws, "--read-only").stdout


def test_piped_content_is_exact_and_the_notice_is_apart(ws):
    (ws / "a.txt").write_bytes(f"文件 {HOSTILE}".encode())
    whole = cli("call", ws, "read_file", "path=a.txt", encoding=None)
    assert (whole.returncode, whole.stdout, whole.stderr) == (0, (ws / "a.txt").read_bytes(), b"")
    (ws / "b.txt").write_bytes(b"1\n2\n3\n")
    part = invoke("call", ws, "read_file", "path=b.txt", "offset=2", "limit=1")
    assert part.stdout == "2\n"
    assert "offset=3" in part.stderr


@needs_terminal
def test_a_terminal_gets_no_escape_sequence(ws):
    (ws / "a.txt").write_bytes(HOSTILE.encode())
    with on_terminal("call", ws, "read_file", "path=a.txt") as terminal:
        assert terminal.finish() == 0
    assert terminal.screen == b"a\\x1b]0;title\\x07\\x1b[2J\\x9b1m\\x0db\tc\r\nlast\r\n"


@given(st.text(st.characters(max_codepoint=0xFF)))
def test_plain_text_holds_no_control_but_lines_and_tabs(text):
    assert all(char in "\n\t" or " " <= char < "\x7f" or char >= "\xa0" for char in plain(text))
    assert plain(text).count("\n") == text.count("\n")


def test_values_are_taken_as_typed(ws):
    assert invoke("call", ws, "write_file", "path=a b.txt", "content=-x=@y \\n").returncode == 0
    assert invoke("call", ws, "write_file", "path=a b.txt", "content=-", "append=true").returncode == 0
    assert (ws / "a b.txt").read_bytes() == b"-x=@y \\n-"


def test_long_content_comes_from_stdin_unchanged(ws):
    data = "行\r\n".encode() * 400_000
    assert cli("call", ws, "write_file", "path=a.txt", "--stdin", "content", input=data, encoding=None).returncode == 0
    assert (ws / "a.txt").read_bytes() == data


@pytest.mark.parametrize(("data", "cause"), [(b"ab\xff", "Byte 2"), (b"x" * (MESSAGE_BYTES + 1), "16 MiB")], ids=len)
def test_bad_stdin_is_refused(ws, data, cause):
    done = invoke("call", ws, "write_file", "path=a.txt", "--stdin", "content", input=data)
    assert done.returncode == 1
    assert cause in done.stderr
    assert not (ws / "a.txt").exists()


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        (["read_file", "path=../canary"], 1, "outside"),
        (["read_file", "file=a"], 1, "It takes path"),
        (["write_file", "path=a", "content=b", "--read-only"], 1, "the agent is read-only"),
        (["write_file", "path=a", "content=b", "--tools", "read_file"], 1, "The tools are read_file."),
        (["run_command", "command=sudo true"], 1, "Blocked"),
        (["run_command", "command=true", "background=true"], 1, "no argument 'background'"),
        (["manage_job", "id=1"], 2, "no jobs"),
        (["reed_file"], 2, "read_file"),
        (["read_file", "a.txt"], 2, "NAME=VALUE"),
        (["read_file", "path=a", "path=b"], 2, "twice"),
        (["read_file", "path=a", "--stdin", "path"], 2, "twice"),
        (["current_time", "--tools", "current_time,clock"], 2, "no tool 'clock'"),
    ],
)
def test_failures_go_to_stderr_with_their_status(ws, words, status, cause):
    (ws.parent / "canary").write_text("secret")
    done = invoke("call", ws, *words)
    assert (done.returncode, done.stdout) == (status, "")
    assert cause in done.stderr
    assert not list(ws.iterdir())


def test_a_failed_command_keeps_its_output_on_stdout(ws):
    done = invoke("call", ws, "run_command", "command=echo out; exit 3", *UNCONFINED)
    assert (done.returncode, done.stdout) == (1, "exit 3\nout\n")


@needs_terminal
def test_an_interrupted_call_is_no_success(ws, confirming):
    with on_terminal(*confirming, "content=x") as terminal:
        terminal.wait_for("[y/N]")
        terminal.process.send_signal(signal.SIGINT)
        assert terminal.finish() == 130
    assert not (ws / "a.txt").exists()


def test_calls_are_audited_and_can_be_undone(ws):
    invoke("call", ws, "write_file", "path=a.txt", "content=x", "--agent", "script")
    records = [json.loads(line) for line in log_files(state_folder(ws))[0].read_bytes().splitlines()]
    assert [(record["agent"], record["tool"]) for record in records] == [("script", "write_file")]
    assert invoke("undo", ws).returncode == 0
    assert not (ws / "a.txt").exists()


def test_only_the_one_tool_is_imported(ws):
    (ws / "a.txt").write_text("x")
    program = (
        "import atexit, sys; atexit.register(lambda: print('', *sys.modules)); from server.cli import main; main()"
    )
    command = [sys.executable, "-I", "-c", program, "call", ws, "read_file", "path=a.txt"]
    modules = set(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split())
    assert "tools.read_file" in modules
    assert not modules & {"mcp", "mcp_types", "httpx2", "rich", "yaml", "tools.edit_file", "tools.search_web"}


def test_piped_stdin_is_never_an_approval(ws, confirming):
    done = cli(*confirming, "content=x", input="y\n")
    assert done.returncode == 1
    assert "no terminal" in done.stderr
    assert not (ws / "a.txt").exists()


@needs_terminal
@pytest.mark.parametrize(("answer", "allowed"), [("y\n", True), ("YES\n", True), ("\n", False), ("\x04", False)])
def test_the_terminal_decides_and_only_after_the_question(ws, confirming, answer, allowed):
    with on_terminal(*confirming, "content=\x1b[2Jx", typed_ahead="n\n" if allowed else "y\n") as terminal:
        terminal.wait_for("[y/N]")
        terminal.type(answer)
        assert terminal.finish() == (0 if allowed else 1)
    assert (ws / "a.txt").exists() == allowed
    assert b"Create a.txt" in terminal.screen
    assert b"\x1b" not in terminal.screen


@needs_terminal
@pytest.mark.parametrize("streams", [{"stdin": subprocess.DEVNULL}, {"stderr": subprocess.DEVNULL}])
def test_the_question_is_seen_when_one_stream_is_redirected(ws, confirming, streams):
    with on_terminal(*confirming, "content=x", **streams) as terminal:
        terminal.wait_for("[y/N]")
        terminal.type("y\n")
        assert terminal.finish() == 0
    assert (ws / "a.txt").read_text() == "x"


def test_arguments_arrive_as_typed_and_the_log_is_utf8(ws):
    (ws / "content=x.py").touch()
    for content in ("*.py", "$PATH %PATH%"):
        assert cli("call", ws, "write_file", "path=图.txt", f"content={content}", cwd=ws).returncode == 0
        assert (ws / "图.txt").read_text() == content
    assert "图.txt" in cli("log", ws).stdout


@pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX shell")
@pytest.mark.parametrize(("words", "closing", "status"), [(["serve"], "<&-", 2), (["allow"], ">&-", 0)])
def test_a_closed_stream_causes_no_traceback(ws, words, closing, status):
    command = ["sh", "-c", f'exec "$@" {closing}', "sh", *COMMAND, *words, ws]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, "Traceback" in done.stderr) == (status, False)
