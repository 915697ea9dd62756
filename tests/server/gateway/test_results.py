import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from server.gateway import results as results_module
from server.gateway.results import LIMIT_BYTES, Results, text_result
from tests.support import text_of
from tools.base.errors import ToolError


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


def test_a_match_comes_with_the_lines_around_it():
    results, text = Results(), "".join(f"line {number}.\n" for number in range(2000))
    result_id, _ = way_on(results.fit(text_result(text)))
    around = "\n".join(f"line {number}." for number in range(1498, 1503))
    assert text_of(results.search(result_id, 0, "NE 1500")) == f"offset {text.index('line 1498.')}: {around}"
    joined = text_of(results.search(result_id, 0, "line 150"))
    assert (joined.count("offset"), joined.count("line 1505.")) == (2, 1)
