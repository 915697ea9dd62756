import contextlib
import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from server.gateway import results as results_module
from server.gateway.arguments import problems
from server.gateway.dispatch import published_name
from server.gateway.results import LIMIT_BYTES, Results, text_result
from server.gateway.search import ToolIndex
from server.gateway.signatures import definition, signatures
from tests.support import text_of
from tools.base.errors import ToolError


def tool(description="", required=(), **properties):
    schema = {"type": "object", "properties": properties, "required": list(required)}
    return {"description": description, "inputSchema": schema}


def way_on(result):
    found = re.search(r"id=(\w+) offset=(\d+)", result["content"][-1]["text"]) if len(result["content"]) > 1 else None
    return found and (found[1], int(found[2]))


@settings(max_examples=30)
@given(st.text(min_size=1, max_size=9), st.integers(1, 9000))
def test_pages_are_within_the_limit_and_add_up_to_the_result(piece, times):
    results, text = Results(), piece * times
    pages = [results.fit(text_result(text))]
    while place := way_on(pages[-1]):
        pages.append(results.page(*place))
    assert "".join(page["content"][0]["text"] for page in pages) == text
    assert max(len(text_of(page).encode()) for page in pages) <= LIMIT_BYTES


def test_a_search_reaches_every_match_of_one_long_line():
    results = Results()
    place = way_on(results.fit(text_result(json.dumps([{"id": f"Key.{n}!", "pad": "x" * n} for n in range(300)]))))
    place, seen = (place[0], 0), set()
    while place:
        found = results.search(*place, "key.")
        assert len(text_of(found).encode()) <= LIMIT_BYTES
        seen.update(re.findall(r"Key\.(\d+)", text_of(found)))
        place = way_on(found)
    assert seen == set(map(str, range(300)))


def test_structured_content_cannot_get_around_the_cut():
    results, rows = Results(), {"rows": ["row"] * 3000 + ["last"]}
    image = {"type": "image", "data": "QUJD", "mimeType": "image/png"}
    for text in ("3001 rows", json.dumps(rows, indent=1)):
        cut = results.fit(
            {"content": [*text_result(text)["content"], image], "structuredContent": rows, "isError": True}
        )
        assert ("structuredContent" in cut, cut["isError"], image in cut["content"]) == (False, True, True)
        assert text_of(results.search(way_on(cut)[0], 0, "last")).count("last") == 1


def test_the_oldest_result_makes_room(monkeypatch):
    monkeypatch.setattr(results_module, "_KEPT_CHARACTERS", 25_000)
    results = Results()
    first, second, _ = (way_on(results.fit(text_result("x" * 10_000))) for _ in range(3))
    assert text_of(results.page(*second)) == "x" * 2200
    with pytest.raises(ToolError, match="No result is kept"):
        results.page(*first)
    with pytest.raises(ToolError, match="from 0 to 9999"):
        results.page(second[0], -1)


@pytest.fixture(scope="module")
def index():
    tools = {
        "notes__API-post-search": tool("By title"),
        "web__takeSnapshot": tool("Of the page"),
        "disk__delete_directory": tool("With all that is in it"),
        "地图__route": tool("规划驾车路线"),
        "hub__get": tool("One thing", method={"enum": ["workflow_run"]}),
    }
    with contextlib.closing(ToolIndex(tools)) as built:
        yield built


@pytest.mark.parametrize(
    ("query", "best"),
    [
        ("searching", "notes__API-post-search"),
        ("the snapshots", "web__takeSnapshot"),
        ("remove a folder", "disk__delete_directory"),
        ("驾车", "地图__route"),
        ("workflow", "hub__get"),
    ],
)
def test_search_splits_names_and_stems_words(index, query, best):
    assert index.search(query)[0] == best


@given(st.lists(st.sampled_from(['"', "*", "NEAR(", "NOT", "name:", "^", "-", "\0", "²", "'"])))
def test_a_query_is_never_read_as_search_syntax(index, noise):
    assert index.search(" ".join([*noise, "snapshot"]))[0] == "web__takeSnapshot"


def test_signatures_always_show_what_is_required():
    many = {f"option_{number}": {"type": "boolean"} for number in range(200)}
    row = {"type": "array", "items": {"$ref": "#/$defs/row"}}
    nested = tool("Adds rows. And more.", ["rows"], rows=row, mode={"enum": ["a", 1]}, n={"type": ["integer", "null"]})
    nested["inputSchema"]["$defs"] = {"row": tool("", ["id"], id={"type": "string"})["inputSchema"], "unused": {}}
    assert signatures({"s__big": tool("Big.", ["id"], id={"type": "string"}, **many), "s__add": nested}).split(
        "\n"
    ) == [
        "s__big(id, …) Big.",
        's__add(rows: {id}[], mode?: "a"|1, n?: integer|null) Adds rows.',
    ]
    assert ['"row"' in definition("s__add", nested), "unused" in definition("s__add", nested)] == [True, False]


@pytest.mark.parametrize(
    "schema",
    [
        {"$ref": "#/nowhere"},
        {"$ref": "#/properties/a"},
        {"type": "text"},
        {"pattern": r"^\p{L}+$"},
        {"oneOf": [{}, {}]},
    ],
)
def test_a_schema_that_cannot_be_followed_blocks_no_call(schema):
    assert problems(tool(a=schema)["inputSchema"], {"a": "x"}) == []
    assert signatures({"s__t": tool(a=schema)}).startswith("s__t(a?")


def test_pinned_tools_never_share_a_name():
    names = ["a__b_c", "a__b.c", "a__b c", "a__" + "x" * 70, "a__" + "x" * 71]
    published = [published_name(name) for name in names]
    assert (published[0], len(set(published))) == (names[0], len(names))
    assert all(re.fullmatch(r"[\w-]{1,64}", name, re.ASCII) for name in published)
