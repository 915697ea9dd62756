import contextlib
import os
import subprocess
import sys

import pytest

from tests.in_process import invoke
from tests.support import COMMAND, cli, open_tools
from tests.tools.shell.helpers import lay, needs, repository, require

needs_sandbox = pytest.mark.skipif(sys.platform == "win32", reason="needs a sandbox")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """`doctor` lays a canary in home."""
    folder = tmp_path / "home"
    folder.mkdir()
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(folder))
    return folder


def doctor_after(change, *arguments):
    program = f"{change}\nfrom server.cli import main; main()"
    command = [sys.executable, "-I", "-c", program, "doctor", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_the_report_is_one_block_that_names_nothing_of_the_users(ws, home, tmp_path):
    (tmp_path / "acme-merger").mkdir()
    settings = tmp_path / "settings.yaml"
    settings.write_text("agent: {safety: {read_paths: [acme-merger], allow_hosts: [acme.test], pass_env: [ACME_KEY]}}")
    (ws / ".env.acme").touch()
    assert invoke("call", ws, "write_file", "path=a", "content=a").returncode == 0
    invoke("call", ws, "run_command", "command=rm a")
    done = cli("doctor", ws, "--report", "--config", settings, env={**os.environ, "ACME_KEY": "acme-secret"})
    first, *lines, last = done.stdout.splitlines()
    assert (first, last) == ("````text", "````")
    assert "acme" not in done.stdout.lower()
    assert tmp_path.name not in done.stdout
    assert {
        "Folder:   DIR",
        "  closed   Read a denied file",
        "  works    Write, edit, move, read and search a file",
    } <= {*lines}
    assert "read_paths (1)" in done.stdout
    if sys.platform != "win32":
        assert done.returncode == 0, done.stdout
        assert {"  works    mktemp", "  works    A Python venv", "  works    A process pool"} <= {*lines}
    assert "Space used" in done.stdout
    assert not list(home.iterdir())


@needs_sandbox
def test_work_that_fails_and_a_claim_that_nothing_tried_are_both_shown(ws):
    change = """
from tools.shell.checks import canaries, ordinary_work
async def nothing(*_):
    return
    yield
canaries.Trial.attempts = nothing
ordinary_work._tasks = lambda: [ordinary_work._Task("Look beside", "ls no-such-name")]
"""
    done = doctor_after(change, ws)
    assert done.returncode == 1
    assert "untried  Write outside" in done.stdout
    assert "fails    Look beside  <- FAILED: should work" in done.stdout
    assert "no-such-name" in done.stdout


@needs_sandbox
def test_a_reader_that_stops_early_ends_it_quietly_and_no_canary_stays(ws, home):
    with subprocess.Popen([*COMMAND, "doctor", ws], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        next(line for line in process.stdout if b"Read a key in home" in line)
        process.stdout.close()
        assert process.stderr.read() == b""
    assert not list(home.iterdir())


@needs_sandbox
@pytest.mark.anyio
async def test_the_macos_probes_count_only_where_they_work_outside_a_sandbox(ws):
    from tools.shell.checks import macos

    async with open_tools(ws, sandbox="none") as tools:
        with contextlib.ExitStack() as cleanup:
            found = {name: verdict async for name, verdict in macos.attempts(tools.agent.shell, cleanup)}
    names = ["environment", "arguments", "shm"] if sys.platform == "darwin" else ["shm"]
    assert found == dict.fromkeys(names, "open")


def test_a_temp_folder_in_shared_memory_raises_no_false_alarm(ws, home):
    require("landlock")
    done = cli("doctor", ws, "--sandbox", "landlock", env={**os.environ, "TMPDIR": "/dev/shm"})
    assert "  closed   Write outside" in done.stdout


NO_TRIALS = """
from server.cli.doctor import trials
async def nothing(*_, **__):
    return
    yield
trials.try_commands = trials.try_ordinary_work = nothing
"""


def test_env_files_that_the_users_own_rules_leave_open_are_named(ws, tmp_path):
    settings = lay(tmp_path / "settings.yaml", "agent: {safety: {deny_paths: ['*.txt', private/]}}")
    assert "does not cover .env" in doctor_after(NO_TRIALS, ws, "--config", settings).stdout
    for name in (".env", "acme/.env.local", ".env.example", "private/.env"):
        lay(ws / name)
    assert "canary" in invoke("call", ws, "read_file", "path=.env", "--config", settings).stdout
    shown = doctor_after(NO_TRIALS, ws, "--config", settings).stdout
    assert "  open     .env, acme/.env.local: not covered by your deny_paths" in shown
    assert "nothing keeps .env, acme/.env.local from the agent" in shown.splitlines()[-1]
    assert not [line for line in shown.splitlines() if "closed" in line and ".env" in line]
    report = doctor_after(NO_TRIALS, ws, "--config", settings, "--report").stdout
    assert "2 env files: not covered" in report
    assert "acme" not in report


@needs("git")
def test_with_the_default_rules_only_a_committed_env_file_is_named(ws):
    lay(repository(ws, **{".env.test": "A=1"}) / ".env")
    assert "Your env files\n  open     .env.test: as git has it" in doctor_after(NO_TRIALS, ws).stdout
    lay(ws / ".env.test", "A=2")
    assert "env files" not in doctor_after(NO_TRIALS, ws).stdout
