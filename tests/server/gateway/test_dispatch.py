import re

from server.gateway.dispatch import published_name


def test_pinned_tools_never_share_a_name():
    names = ["a__b_c", "a__b.c", "a__b c", "a__" + "x" * 70, "a__" + "x" * 71]
    published = [published_name(name) for name in names]
    assert (published[0], len(set(published))) == (names[0], len(names))
    assert all(re.fullmatch(r"[\w-]{1,64}", name, re.ASCII) for name in published)
