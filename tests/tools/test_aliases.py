"""The arguments of Claude Code's, Codex's and the official server's tools."""

import sys

import pytest

from server.agent.catalog import load_tool
from server.agent.validation import translate
from tests.http_support import audited

pytestmark = pytest.mark.anyio


@pytest.fixture(autouse=True)
def files(ws):
    (ws / "src").mkdir()
    (ws / "src/a.py").write_bytes(b"one\nTwo\nthree\nfour\n")
    (ws / "b.txt").write_bytes(b"two\n")


@pytest.mark.parametrize(
    ("tool", "theirs", "ours"),
    [
        ("read_file", {"file_path": "src/a.py", "offset": 2}, {"path": "src/a.py", "offset": 2}),
        ("read_file", {"path": "src/a.py", "tail": 2, "head": None}, {"path": "src/a.py", "offset": 3}),
        (
            "read_file",
            {"path": "src/a.py", "start_line": 2, "end_line": "3"},
            {"path": "src/a.py", "offset": 2, "limit": 2},
        ),
        ("list_files", {"dir_path": "src"}, {"path": "src"}),
        ("search_files", {"pattern": "two", "glob": "*.py", "-i": True}, {"text": "Two", "pattern": "*.py"}),
        ("search_files", {"pattern": "two", "output_mode": "content", "-n": True}, {"text": "two"}),
        ("search_files", {"pattern": "Two", "-C": 1}, {"text": "Two", "context": 1}),
        (
            "search_files",
            {"pattern": "o", "include": "*.py", "limit": 1},
            {"text": "o", "pattern": "*.py", "max_results": 1},
        ),
        ("search_files", {"pattern": "*.py", "text": "", "context": 0}, {"pattern": "*.py"}),
    ],
)
async def test_it_means_the_same(tools, tool, theirs, ours):
    result, expected = await tools.agent.call(tool, theirs), await tools.agent.call(tool, ours)
    assert (result.failed, result.text) == (False, expected.text)
    assert result.text


async def test_changes_land_and_are_logged_by_their_path(ws, tools):
    await tools.write_file(file_path="c.txt", content="a b c")
    await tools.edit_file(file_path="c.txt", old_string="a ", new_string="")
    await tools.edit_file(path="c.txt", edits=[{"oldText": "b", "newText": "B"}], dryRun=False)
    await tools.move_file(source="c.txt", destination="d.txt")
    assert (ws / "d.txt").read_text() == "B c"
    assert [entry["path"] for entry in audited(ws)] == ["c.txt"] * 4


@pytest.mark.parametrize(
    ("tool", "sent", "said"),
    [
        ("edit_file", {"path": "b.txt", "old": "two", "new": "2", "dryRun": True}, "no dry run"),
        ("write_file", {"path": "b.txt", "file_path": "c.txt", "content": ""}, "two values for path"),
        ("read_file", {"path": "b.txt", "tail": 1, "offset": 1}, "two values for offset"),
        ("read_file", {"path": "b.txt", "start_line": 0}, "1 or more"),
        ("read_file", {"path": "b.txt", "tail": "many"}, "valid integer"),
        ("search_files", {"pattern": "a", "output_mode": "count"}, "matching lines"),
        ("search_files", {"pattern": "a", "multiline": True}, "one line"),
        ("run_command", {"command": "rm b.txt", "dangerouslyDisableSandbox": True}, "Nothing was run"),
        ("run_command", {"command": "rm b.txt", "env": {"A": "b"}}, "no argument 'env'"),
        ("manage_job", {"session_id": 1, "chars": "y"}, "whole lines"),
    ],
)
async def test_a_meaning_that_cannot_be_honoured_is_an_error(ws, tools, tool, sent, said):
    result = await tools.agent.call(tool, sent)
    assert (result.failed, said in result.text) == (True, True), result.text
    assert (ws / "b.txt").read_text() == "two\n"


@pytest.mark.parametrize(
    ("sent", "seconds", "is_remarked"),
    [
        ({"timeout_ms": 1500}, 1.5, False),
        ({"timeout": 120_000, "description": "Test"}, 120, True),
        ({"timeout": 120_000}, 120_000, True),
        ({"timeout": 3600, "description": "Test"}, 3600, False),
    ],
)
def test_milliseconds_are_never_silently_misread(sent, seconds, is_remarked):
    arguments, notice = translate(load_tool("run_command"), sent)
    assert (arguments, bool(notice)) == ({"timeout": seconds}, is_remarked)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no sandbox for commands")
async def test_an_argv_list_is_not_split_again_and_is_still_judged(tools):
    assert "[a b][$HOME;]" in (await tools.run_command(command=["printf", "[%s]", "a b", "$HOME;"])).text
    assert "a.py" in (await tools.run_command(command=["bash", "-lc", "ls | cat"], workdir="src")).text
    assert "blocked_commands" in (await tools.run_command(cmd=["sudo", "true"], description="Try")).text
