import random
import re
import unicodedata

import pytest

from tools.workspace.search.needle import needles_of


def needle_of(text):
    """The one word that every match holds as it stands, or else empty."""
    needles = needles_of(text)
    return needles.words[0].encode() if needles and len(needles.words) == 1 and not needles.ignore_case else b""


@pytest.mark.parametrize(
    ("text", "needle"),
    [
        (r"^def \w+\(self", b"def "),
        ("colou?r", b"colo"),
        ("call_tool(", b"call_tool"),
        ("(optional)?ab", b"ab"),
        ("one|other", b""),
        ("(?i)todo", b""),
        (r"\x41BC", b""),
        ("[[:alpha:]abc]", b""),
        (unicodedata.normalize("NFD", "café"), b"caf"),
    ],
)
def test_the_run_that_every_match_holds(text, needle):
    assert needle_of(text) == needle


PARTS = [*"aaabbb.?*+()|^$]", "[ab]", "[^a]", "{0}", "{0,2}", "{,1}", r"\w", r"\(", r"\x61", "(?i)", "(?!a)", "(?:"]


def test_no_line_that_matches_lacks_the_needle():
    chance = random.Random(1)
    for _ in range(3000):
        lines = ["".join(chance.choices("abA(", k=chance.randint(0, 5))) for _ in range(12)]
        check_needles("".join(chance.choices(PARTS, k=chance.randint(0, 6))), lines)


def check_needles(text, lines):
    needle = needle_of(text).decode()
    words, ignore_case, runs = needles_of(text) or ([""], False, [[]])
    assert all(word in text for word in (needle, *words))
    try:
        regex = re.compile(text)
    except re.error:
        return
    for line in filter(regex.search, lines):
        assert needle in line
        assert not needles_of(text) or needles_of(text).are_in(line.encode())
        assert any(word in (line.lower() if ignore_case else line) for word in words)
        assert any(all(run in line.lower() for run in together) for together in runs)


def test_alternatives_give_a_word_each():
    assert needles_of(r"(?i)one|(?:a|b)\s+other") == (["one", "other"], True, [["one"], ["other"]])
    assert needles_of(r"one|\d") is None
