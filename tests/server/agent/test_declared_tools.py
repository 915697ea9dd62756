"""A tool that the server has never heard of gets everything from its own declaration."""

import asyncio
import enum
import json
import sys
import types
from typing import Literal

import anyio
import pytest

from server.agent import catalog
from server.agent.dispatch import Caller
from tests.in_process import invoke
from tests.support import open_tools
from tools.base.result import Result
from tools.tool import DESTRUCTIVE, Arguments, Tool
from tools.workspace.contents import files
from tools.workspace.walking.walk import TreeWalk

pytestmark = pytest.mark.anyio


class Size(enum.Enum):
    SMALL, LARGE = "small", "large"


class Pair(Arguments):
    key: str
    value: int = 0


class Stamp(Arguments):
    targets: list[str]
    case: Literal["upper", "lower"] = "upper"
    size: Size | None = None
    pairs: list[Pair] | None = None


def stamp(arguments, context):
    for path in arguments.targets:
        with context.workspace.locate(path, "change") as location, context.workspace.changes.lock(location):
            old = files.load(location)
            context.workspace.changes.store(location, old, getattr(old.data, arguments.case)())
    return Result("Stamped.")


@pytest.fixture(autouse=True)
def declared(monkeypatch):
    tool = Tool("stamp", "Change case", Stamp, stamp, DESTRUCTIVE, paths=("targets",), logged=("pairs.key",))
    monkeypatch.setitem(sys.modules, "tools.stamp", types.SimpleNamespace(TOOL=tool))
    monkeypatch.setattr(catalog, "TOOL_NAMES", (*catalog.TOOL_NAMES, "stamp"))


async def test_lists_and_enums_are_published(tools):
    pair = {"key": {"type": "string"}, "value": {"type": "integer"}}
    assert tools.agent.catalog.tools["stamp"].definition["inputSchema"]["properties"] == {
        "targets": {"type": "array", "items": {"type": "string"}},
        "case": {"type": "string", "enum": ["upper", "lower"]},
        "size": {"type": "string", "enum": ["small", "large"]},
        "pairs": {"type": "array", "items": {"type": "object", "properties": pair, "required": ["key"]}},
    }


async def test_it_is_ordered_by_every_path_in_its_list_and_logged(tools, ws):
    (ws / "a").write_text("a")
    for number in range(20):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(tools.agent.call, "write_file", {"path": f"b{number}", "content": "b"})
            tasks.start_soon(tools.agent.call, "stamp", {"targets": ["a", f"b{number}"], "pairs": [{"key": "k"}]})
        assert (ws / f"b{number}").read_text() == "B"
    logged = json.loads(invoke("log", ws, "--json", "--tool", "stamp", "--match", "b19").stdout)
    assert (logged["targets"], logged["pairs.key"]) == ("a, b19", "k")


@pytest.mark.parametrize("targets", ["a", '["a"]'])
async def test_it_is_confirmed_and_takes_a_list_as_text(ws, targets):
    (ws / "a").write_text("a")

    async def accept(question):
        assert "targets: ['a']" in question
        return "accepted"

    async with open_tools(ws, settings={"agent": {"safety": {"require_confirmation": ["stamp"]}}}) as tools:
        assert (await tools.stamp(targets=targets)).failed
        assert (ws / "a").read_text() == "a"
        await tools.agent.call("stamp", {"targets": targets}, Caller(accept))
    assert (ws / "a").read_text() == "A"


@pytest.mark.parametrize(("listed", "is_asked"), [("stamp", True), ("read_file", False)])
async def test_undo_is_confirmed_if_any_changing_tool_is(ws, listed, is_asked):
    async with open_tools(ws, settings={"agent": {"safety": {"require_confirmation": [listed]}}}) as tools:
        await tools.write_file(path="a", content="a")
        assert (await tools.undo()).failed == is_asked
    assert (ws / "a").exists() == is_asked


async def test_workspace_code_works_on_an_event_loop_and_in_any_thread(tools, ws):
    (ws / "deep").mkdir()
    (ws / "deep" / "large").write_bytes(b"x" * 1_000_000)
    workspace = tools.agent.workspace

    def look_around():
        with workspace.locate("deep/large", "change") as file, workspace.locate(".") as root:
            walk = TreeWalk(workspace, root, recursive=True, hidden=False)
            return len(files.load(file).data), [name for visit in walk.visits() for name in visit.files]

    assert look_around() == await asyncio.to_thread(look_around) == (1_000_000, ["large"])
