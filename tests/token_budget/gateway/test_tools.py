import random
import re

from tests.token_budget.samples import tool
from token_budget.gateway import gateway_tools, pinned_tool, published_name


def listings(servers):
    return [definition["description"] for definition in gateway_tools(servers)[1:3]]


def test_pinned_tools_never_share_a_name():
    names = ["b_c", "b.c", "b c", "x" * 70, "x" * 71]
    published = [published_name("a", name) for name in names]
    assert (published[0], len(set(published))) == ("a__b_c", len(names))
    assert all(re.fullmatch(r"[\w-]{1,64}", name, re.ASCII) for name in published)


def test_a_pinned_tool_gets_the_cuts_that_keep_its_meaning():
    bloated = tool(title="read_fileArguments", **{"$defs": {"unused": {"type": "string"}}}) | {"outputSchema": {}}
    assert pinned_tool("a", bloated) == tool("a__read_file")


def test_each_tool_is_listed_with_its_arguments_under_the_tool_that_calls_it():
    rows = {"type": "array", "items": {"type": "object", "properties": {"id": {"type": "integer"}}, "required": ["id"]}}
    reader = tool("look") | {"annotations": {"readOnlyHint": True}}
    reading, writing = listings({"a": [reader, tool("add", properties={"rows": rows}, required=["rows"])]})
    assert reading.endswith("\na: look(path?)")
    assert writing.endswith("\na: add(rows:{id:integer}[])")


def test_the_list_fits_what_clients_send_and_accounts_for_every_tool():
    chance = random.Random(1)
    for _ in range(30):
        sizes = [chance.choice([1, 5, 60, 900]) for _ in range(chance.randint(1, 12))]
        servers = {f"s{n}": [tool(f"tool_{k}") for k in range(size)] for n, size in enumerate(sizes)}
        text = listings(servers)[1]
        assert len(text) <= 4096
        for size, line in zip(sizes, text.splitlines()[1:], strict=True):
            named, more = line.count("tool_"), re.search(r"\+(\d+) more", line)
            assert named >= min(size, 5)
            assert named + int(more[1] if more else 0) == size
