import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from server.gateway.search import ToolIndex
from tests.server.gateway.helpers import tool_definition


@pytest.fixture(scope="module")
def index():
    tools = {
        "notes__API-post-search": tool_definition("By title"),
        "web__takeSnapshot": tool_definition("Of the page"),
        "disk__delete_directory": tool_definition("With all that is in it"),
        "地图__route": tool_definition("规划驾车路线"),
        "hub__get": tool_definition("One thing", method={"enum": ["workflow_run"]}),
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
