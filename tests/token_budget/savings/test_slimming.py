import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator, validators

from tests.token_budget.samples import tool
from token_budget import analyze, count_tools, parse_server, slim

DRAFT_7 = "http://json-schema.org/draft-07/schema#"
DRAFT_2020 = "https://json-schema.org/draft/2020-12/schema"
# Some are keywords too, which a careless cut would mistake them for.
NAMES = st.sampled_from(["a", "title", "$schema", "$defs"])
DEFINED = ("A", "b/c", "title")

values = st.recursive(
    st.sampled_from([None, 0, 3, "Title", "A"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner, max_size=3),
    max_leaves=5,
)


def schemas(targets):
    plain = st.sampled_from([{"type": "string"}, {"type": "integer", "minimum": 1}, {"type": "object"}, {}])
    leaves = plain | st.fixed_dictionaries({"const": values})
    if targets:
        pointers = st.sampled_from([f"#/$defs/{name.replace('/', '~1')}" for name in targets])
        leaves |= st.fixed_dictionaries({"$ref": pointers}, optional={"type": st.just("string")})
    return st.recursive(
        leaves,
        lambda inner: st.builds(
            dict.__or__,
            st.fixed_dictionaries({}, optional={"title": st.sampled_from(["A", "Title", "Other"])}),
            inner
            | st.fixed_dictionaries({"properties": st.dictionaries(NAMES, inner, max_size=3)})
            | st.fixed_dictionaries({"anyOf": st.lists(inner, min_size=1, max_size=2)})
            | st.fixed_dictionaries({"prefixItems": st.lists(inner, min_size=1, max_size=1)})
            | st.dictionaries(st.sampled_from(["items", "not", "additionalProperties"]), inner, max_size=1)
            | st.fixed_dictionaries({"dependencies": st.just({"a": ["title"]})}),
        ),
        max_leaves=4,
    )


roots = st.fixed_dictionaries(
    {
        "properties": st.dictionaries(NAMES, schemas(DEFINED), min_size=1, max_size=3),
        "$defs": st.fixed_dictionaries({name: schemas(DEFINED[at + 1 :]) for at, name in enumerate(DEFINED)}),
    },
    optional={
        "$schema": st.sampled_from([DRAFT_7, DRAFT_2020]),
        "required": st.lists(NAMES, max_size=1),
        "dependencies": st.just({"a": ["title"]}),
    },
)


def slimmed(schema, name="f"):
    return slim(parse_server("x", {"name": name, "inputSchema": schema})).tools[0].schema


def accepts(schema, arguments):
    return validators.validator_for(schema, default=Draft202012Validator)(schema).is_valid(arguments)


@settings(max_examples=250)
@given(roots, st.lists(st.dictionaries(NAMES, values, min_size=1), min_size=6, max_size=6))
def test_slimmed_schemas_accept_and_reject_the_same_arguments(schema, calls):
    after = slimmed(schema)
    assert [accepts(after, call) for call in calls] == [accepts(schema, call) for call in calls]


def test_only_unreachable_definitions_go():
    definitions = {"a": {"items": {"$ref": "#/$defs/b"}}, "b": {}, "c": {"$ref": "#/$defs/c"}, "d": {}}
    schema = {"properties": {"x": {"$ref": "#/$defs/a/items"}}, "discriminator": {"mapping": {"d": "#/$defs/d"}}}
    assert list(slimmed(schema | {"$defs": definitions})["$defs"]) == ["a", "b", "d"]
    assert slimmed({"type": "object", "definitions": definitions}) == {"type": "object"}


@pytest.mark.parametrize("use", [{"$ref": "#name"}, {"$dynamicRef": "#name"}, {"$ref": "urn:x"}])
def test_definitions_stay_when_a_reference_does_not_name_its_target(use):
    schema = {"properties": {"x": use}, "$defs": {"a": {"$anchor": "name"}}}
    assert slimmed(schema) == schema


def test_only_titles_that_repeat_a_name_go():
    properties = {"user_id": {"title": "User Id"}, "q": {"title": "Search terms"}, "title": {"default": {"title": "x"}}}
    after = slimmed({"title": "find_userArguments", "properties": properties}, "find_user")
    assert after == {"properties": properties | {"user_id": {}}}


@pytest.mark.parametrize(
    ("schema", "kept"),
    [
        ({"$schema": DRAFT_7, "properties": {"a": {"type": "string"}}}, False),
        ({"$schema": DRAFT_2020, "prefixItems": [{}]}, False),
        ({"$schema": DRAFT_7, "properties": {"a": {"items": [{}]}}}, True),
        ({"$schema": DRAFT_7, "dependencies": {"a": ["b"]}}, True),
        ({"$schema": "http://json-schema.org/draft-04/schema#"}, True),
    ],
)
def test_the_dialect_stays_where_it_matters(schema, kept):
    assert ("$schema" in slimmed(schema)) == kept


def test_the_file_keeps_its_shape_and_saves_what_was_promised(measure, save):
    schema = {"$schema": DRAFT_7, "properties": {"a": {"title": "A"}}, "$defs": {"unused": {"type": "string"}}}
    function = {"name": "f", "description": "读 \ud800", "strict": True}
    before = measure(
        save("t.json", [{"type": "function", "function": function | {"parameters": schema}}]), "--slim", "s.json"
    )
    written = json.loads(Path("s.json").read_text(encoding="utf-8"))
    assert written == {
        "tools": [{"type": "function", "function": function | {"parameters": {"properties": {"a": {}}}}}]
    }
    assert len(before["advice"]) == 3
    assert before["total"] - sum(advice["saving"] for advice in before["advice"]) == measure("s.json")["total"]


def test_slim_refuses_to_overwrite_its_source_or_mix_servers(run, save):
    source = save("t.json", [tool()])
    assert "overwrite" in run(source, "--slim", "./t.json", status=2).stderr
    assert "one server" in run(source, source, "--slim", "s.json", status=2).stderr
    assert "cannot write" in run(source, "--slim", "missing/s.json", status=2).stderr
    assert json.loads(source.read_text()) == [tool()]


def test_slim_halves_the_notion_catalog(measure, shared_cases):
    before = measure(shared_cases / "catalogs" / "notion.json", "--slim", "s.json")
    assert measure("s.json")["total"] <= before["total"] / 2


LARGE = {"type": "object", "properties": {f"field_{letter}": {"type": "string"} for letter in "abcdefghij"}}
SENTENCE = "Never call this without asking the user for the name of the project first."


@pytest.mark.parametrize(
    ("kind", "tools"),
    [
        ("repeated-schemas", [tool("a", properties={"x": LARGE, "y": LARGE})]),
        ("shared-schemas", [tool("b", properties={"x": LARGE}), tool("a", properties={"y": LARGE})]),
        ("repeated-text", [tool(name, f"Does {name}. {SENTENCE}") for name in "abc"]),
        ("long-descriptions", [tool("a", "word " * 100)]),
        ("long-enums", [tool("a", properties={"x": {"enum": list(range(30))}})]),
    ],
)
def test_each_kind_of_advice(kind, tools):
    (advice,) = analyze([parse_server("x", [*tools, tool("lean")])]).models[0].advice
    assert (advice.kind, advice.automatic) == (kind, False)
    assert "a" in advice.tools
    assert "lean" not in advice.tools
    assert 0 < advice.saving < count_tools(tools).tokens


def test_near_duplicates_are_found_between_servers_only():
    text = "Read the complete contents of a file from the disk and return it as text"
    copy = tool("fs_read", text + " please")
    first = parse_server("first", [tool("read_file", text), tool("read_again", text)])
    second = parse_server("second", [copy, tool("weather", "Get the forecast", properties={})])
    (advice,) = analyze([first, second]).models[0].advice
    assert (advice.kind, advice.server, advice.tools) == ("near-duplicates", "second", ("fs_read",))
    assert advice.saving == count_tools([copy]).tokens
