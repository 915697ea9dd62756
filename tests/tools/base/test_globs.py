import fnmatch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tools.base.errors import ToolError
from tools.base.globs import any_of, globs_of, name_regex, parse_glob
from tools.base.protection import Protection
from tools.workspace.walking.pattern import parse_pattern

TOKENS = ["a", "b", ".", "+", "*", "?", "[ab]", "[!a]", "[a-c]", "[]]", "é"]


@given(
    st.lists(st.lists(st.sampled_from(TOKENS), max_size=6).map("".join), max_size=3), st.text("abc.+]é\n", min_size=1)
)
def test_names_match_as_in_fnmatch(globs, name):
    ours = any_of(map(name_regex, globs), ignore_case=False).fullmatch(name)
    assert bool(ours) == any(fnmatch.fnmatchcase(name, glob) for glob in globs)


@given(st.text("a/*?[]!^-\\{},.:&|~\0", min_size=1, max_size=30))
def test_any_pattern_parses_or_is_refused_in_words(text):
    try:
        globs = parse_pattern(text, ["."]).globs
    except ToolError:
        return
    assert globs.below("a").verdict("a", False) in (True, None)


@pytest.mark.timeout(20)
def test_many_stars_do_not_backtrack():
    assert globs_of((parse_glob("*a" * 50 + "*b"),), True).verdict("a" * 255, False) is None
    globs = globs_of((parse_glob("**/a/" * 30 + "b"),), True)
    for _ in range(200):
        globs = globs.below("a")
    assert (globs.verdict("b", False), globs.verdict("c", False)) == (True, None)


def test_a_star_at_the_start_of_a_rule_does_not_cross_folders():
    protection = Protection(["*.pem", "!*-test/*.pem"])
    assert protection.denying_rule("unit-test/a.pem") is None
    assert protection.denying_rule("live/unit-test/a.pem") == "*.pem"
