import sys

import anyio
import pytest

import token_budget
from server.agent.dispatch import Caller
from server.protocol.adapter import build_server
from tests.support import open_tools
from tools.base.limits import CALLS_IN_FLIGHT, RESULT_BYTES

pytestmark = pytest.mark.anyio

CONTRACT = {
    "read_file": "path offset? limit? outline?",
    "write_file": "path content append?",
    "edit_file": "path? old? new? replace_all? edits? cells?",
    "move_file": "path to",
    "list_files": "path? recursive? include_hidden? by_date?",
    "search_files": "pattern? text? path? max_results? include_hidden? context?",
    "count_file_types": "path? recursive?",
    "current_time": "timezone?",
    "run_command": "command timeout? background? input?",
    "manage_job": "id input? stop? until? timeout?",
    "undo": "id? paths?",
    "list_changes": "id? show?",
}


async def test_the_default_tools_have_flat_schemas_and_all_four_hints(tools):
    signatures = {}
    for definition in tools.agent.catalog.definitions:
        schema = definition["inputSchema"]
        assert set(definition) == {"name", "description", "inputSchema", "annotations"}
        assert set(schema) <= {"type", "properties", "required"}
        assert len(definition["annotations"]) == 4
        for value in schema["properties"].values():
            assert isinstance(value["type"], str)
            assert set(value) <= {"type", "description", "items"}
        assert not any(word in str(schema) for word in ("anyOf", "$ref", "title"))
        names = (name + "?" * (name not in schema.get("required", ())) for name in schema["properties"])
        signatures[definition["name"]] = " ".join(names)
    assert signatures == CONTRACT


async def test_the_default_tools_cost_at_most_1100_tokens(tools):
    instructions, folder = build_server(tools.agent).instructions, str(tools.agent.settings.roots[0])
    assert folder in instructions
    # The length of a temporary folder's path varies from one machine to the next.
    instructions = instructions.replace(folder, "/home/someone/projects/my-project")
    cost = token_budget.count_tools(tools.agent.catalog.definitions, "claude-sonnet-4-6", instructions=instructions)
    assert len(cost.servers[0].tools) == len(CONTRACT)
    assert cost.tokens <= 1100


@pytest.mark.skipif(sys.platform == "win32", reason="Commands on Windows have no $TMPDIR.")
async def test_the_instructions_name_a_temp_folder_that_commands_and_file_tools_share(tools):
    assert "Use $TMPDIR, not /tmp." in build_server(tools.agent).instructions
    assert not (await tools.write_file(path="$TMPDIR/a", content="shared")).failed
    assert "shared" in (await tools.run_command(command='cat "$TMPDIR/a"')).text


@pytest.mark.parametrize(
    ("name", "arguments", "said"),
    [
        ("read_file", {"file": "a"}, "no argument 'file'. It takes path, offset (optional), limit (optional),"),
        ("read_file", {"path": None}, "needs the argument 'path'"),
        ("read_file", {"path": "a", "limit": "many"}, "'limit' for read_file: Input should be a valid integer"),
        ("read_file", {"path": "a", "limit": -1}, "'limit'"),
        ("write_file", {"path": "a"}, "needs the argument 'content'"),
        ("delete_file", {}, "The tools are read_file"),
    ],
)
async def test_a_bad_call_is_told_what_is_right(tools, name, arguments, said):
    result = await tools.agent.call(name, arguments)
    assert result.failed
    assert said in result.text


async def test_a_failure_is_bounded_and_sendable(tools):
    result = await tools.read_file(path="../" + "汉" * 4000 + "\udcff")
    assert result.failed
    assert len(result.text.encode()) <= RESULT_BYTES


async def test_a_read_only_agent_cannot_call_what_it_is_not_shown(ws):
    async with open_tools(ws, read_only=True) as tools:
        assert "no tool 'write_file'" in (await tools.write_file(path="a", content="x")).text
    assert not (ws / "a").exists()


async def test_calls_in_flight_just_under_and_just_over(ws):
    go, waiting, results = anyio.Event(), [], []

    async def confirm(question):
        waiting.append(question)
        await go.wait()
        return "accepted"

    async def call():
        results.append(await tools.agent.call("current_time", {}, Caller(confirm)))

    async with (
        open_tools(ws, settings={"agent": {"safety": {"require_confirmation": ["current_time"]}}}) as tools,
        anyio.create_task_group() as tasks,
    ):
        for _ in range(CALLS_IN_FLIGHT + 1):
            tasks.start_soon(call)
        await anyio.wait_all_tasks_blocked()
        assert len(waiting) == CALLS_IN_FLIGHT
        assert f"limit of {CALLS_IN_FLIGHT} calls" in results.pop().text
        go.set()
    assert [result.failed for result in results] == [False] * CALLS_IN_FLIGHT
