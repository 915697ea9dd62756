import contextlib
import json
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from server.agent.audit import FILES_KEPT, AuditLog, log_files
from server.agent.audit_reader import AuditReader
from server.cli.log import _as_text
from tests.http_support import audited, mint
from tests.in_process import invoke
from tests.support import COMMAND, UNDER_WINE
from tools.base.state import state_folder

WRITER = """
import sys, pathlib
from server.agent.audit import AuditLog
log = AuditLog(pathlib.Path(sys.argv[1]), file_bytes=100_000)
for number in range(500):
    log.record(sys.argv[2], "read_file", "ok", 0, path=f"{number}:" + "x" * 300)
"""


@pytest.fixture
def state(ws):
    return state_folder(ws.resolve())


@pytest.fixture
def log(state):
    with contextlib.closing(AuditLog(state)) as opened:
        yield opened


@pytest.mark.anyio
async def test_each_call_is_one_line_without_contents_or_keys(ws, tools):
    key = mint("coder", ws)
    await tools.write_file(path="a.txt", content="private words")
    await tools.edit_file(path="a.txt", old="private", new="hidden")
    await tools.read_file(path="a.txt")
    await tools.read_file(path="absent.txt")
    await tools.search_files(text="hidden words")
    await tools.run_command(command=f"sudo echo {key}")
    entries = audited(ws)
    assert [(entry["tool"], entry["outcome"], "undo" in entry) for entry in entries] == [
        ("write_file", "ok", True),
        ("edit_file", "ok", True),
        ("read_file", "ok", False),
        ("read_file", "failed", False),
        ("search_files", "ok", False),
        ("run_command", "refused", False),
    ]
    assert entries[-1]["command"] == "sudo echo [key]"
    assert not any(word in json.dumps(entries) for word in ("private", "hidden", "words"))


@pytest.mark.anyio
async def test_the_id_that_log_shows_undoes_the_change(ws, tools):
    (ws / "a.txt").write_text("before")
    await tools.edit_file(path="a.txt", old="before", new="after")
    words = invoke("log", ws).stdout.split()
    assert invoke("undo", ws, words[words.index("undo") + 1]).returncode == 0
    assert (ws / "a.txt").read_text() == "before"


@pytest.mark.anyio
async def test_the_id_of_a_change_is_not_shown_as_that_of_a_job(ws, tools):
    await tools.write_file(path="a.txt", content="text")
    await tools.undo(id=(change := audited(ws)[0]["undo"]))
    assert invoke("log", ws).stdout.split()[-3:] == ["undo", "id", change]


@pytest.mark.skipif(UNDER_WINE, reason="Wine's appends are not atomic, as those of Windows are")
def test_processes_writing_across_rotations_lose_nothing(ws, state):
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, state, name]) for name in "abcd"]
    reader, followed = AuditReader(state), []
    while any(writer.poll() is None for writer in writers):
        followed += reader.new_entries()
    followed += reader.new_entries()
    assert len(log_files(state)) > 5
    assert len({(entry["agent"], entry["path"]) for entry in followed}) == len(followed) == 2000
    assert reader.skipped == 0


def test_the_oldest_files_are_dropped(ws, state):
    with contextlib.closing(AuditLog(state, file_bytes=1)) as log:
        for number in range(40):
            log.record("a", "read_file", "ok", 0, path=str(number))
    assert [int(entry["path"]) for entry in audited(ws)] == list(range(40 - FILES_KEPT, 40))


def test_one_agents_flood_drops_no_other_agents_lines(ws, state):
    with contextlib.closing(AuditLog(state, file_bytes=1)) as log:
        for agent in ["quiet", *["noisy"] * 3 * FILES_KEPT, "quiet"]:
            log.record(agent, "read_file", "ok", 0)
    assert [entry["agent"] for entry in audited(ws)] == ["quiet", *["noisy"] * FILES_KEPT, "quiet"]


def test_the_shared_files_of_the_first_release_are_read_and_kept(ws, state):
    line = '{"format":1,"time":"2026-05-01T09:00:01.466Z","agent":"old","tool":"read_file","outcome":"ok","ms":1.0}\n'
    (state / "audit").mkdir(parents=True)
    (state / "audit/00000001.jsonl").write_text(line)
    with contextlib.closing(AuditLog(state, file_bytes=1)) as log:
        for _ in range(2 * FILES_KEPT):
            log.record("new", "read_file", "ok", 0)
    assert audited(ws)[0] == json.loads(line)


def test_a_line_torn_anywhere_costs_no_other(ws, state, log):
    log.record("a", "read_file", "ok", 0, path='é {"format": 1}')
    [file] = log_files(state)
    line = file.read_bytes()
    for cut in range(1, len(line)):
        file.write_bytes(line + line[:cut])
        log.record("a", "edit_file", "ok", 0)
        assert [entry["tool"] for entry in audited(ws)] == ["read_file", "edit_file"]
    shown = invoke("log", ws)
    assert (shown.returncode, len(shown.stdout.splitlines()), shown.stderr) == (0, 2, "Skipped 1 damaged line.\n")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--agent", "coder", "--outcome", "ok"], [0]),
        (["--tool", "run_command", "--tool", "edit_file"], [1, 2]),
        (["--match", "readme"], [0, 2]),
        (["--since", "1h", "-n", "1"], [2]),
        (["--since", "2999-01-01"], []),
    ],
)
def test_filters(ws, log, options, expected):
    log.record("coder", "read_file", "ok", 0, path="README.md")
    log.record("coder", "edit_file", "failed", 0, path="a.txt")
    log.record("tester", "run_command", "ok", 0, command="cat ReadMe.md")
    result = invoke("log", ws, "--json", *options)
    assert list(map(json.loads, result.stdout.splitlines())) == [audited(ws)[index] for index in expected]
    assert ("No such calls" in result.stderr) == (not expected)


def test_follow_prints_calls_as_they_end(ws, log):
    log.record("first", "read_file", "ok", 0)
    with subprocess.Popen([*COMMAND, "log", ws, "--follow"], stdout=subprocess.PIPE) as process:
        try:
            assert b"first" in process.stdout.readline()
            log.record("second", "read_file", "ok", 0)
            assert b"second" in process.stdout.readline()
        finally:
            process.kill()


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_escapes_never_reach_the_terminal(ws, log, options):
    log.record("a", "run_command", "ok", 0, command="echo \x1b[2J\x9b\r\nforged \u202e")
    shown = invoke("log", ws, *options).stdout.removesuffix("\n")
    assert shown.isascii()
    assert shown.isprintable()
    assert "forged" in shown


@given(st.text(), st.text())
def test_any_text_stays_on_its_line(tool, path):
    line = _as_text({"time": "t", "agent": "a", "outcome": "ok", "ms": 1, "tool": tool, "path": path})
    assert line.splitlines() == [line]
    assert not {"\x1b", "\x9b", "\x07", "\x08"} & set(line)


def test_the_log_outlives_its_folder(ws, log):
    log.record("coder", "run_command", "ok", 0, command="make clean")
    ws.rmdir()
    assert "make clean" in invoke("log", ws).stdout


@pytest.mark.anyio
async def test_a_key_is_blanked_where_the_log_cuts_it(ws, tools):
    await tools.read_file(path=mint("coder", ws).rjust(4097, "x"))
    assert audited(ws)[0]["path"].endswith("x[key] [cut]")
