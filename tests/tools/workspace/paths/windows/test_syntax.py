"""Windows' path syntax, which can be tested anywhere."""

import ntpath

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tools.base.errors import RefusedError
from tools.workspace.paths.windows.syntax import may_stat, split_path

ROOT = r"G:\project"


@pytest.mark.parametrize(
    ("path", "anchor", "steps"),
    [
        ("a/b\\.\\c", "", ["a", "b", "c"]),
        (r"g:\x", "g:\\", ["x"]),
        ("G:/我的 项目//a", "G:\\", ["我的 项目", "a"]),
        (r"\x\..", "G:\\", ["x", ".."]),
        ("/c/Users", "c:\\", ["Users"]),
        (r"\\?\C:\x", "C:\\", ["x"]),
        (r"\\host\share\x", "\\\\host\\share\\", ["x"]),
        ("//host/c$", "\\\\host\\c$\\", []),
        (r"\\?\unc\host\share\x", "\\\\host\\share\\", ["x"]),
        ("console/null.txt/com10/.nul", "", ["console", "null.txt", "com10", ".nul"]),
    ],
)
def test_a_path_is_split(path, anchor, steps):
    assert split_path(path, ROOT) == (anchor, steps)


@pytest.mark.parametrize(
    ("paths", "cause"),
    [
        (["NUL", "a/con.txt", "Aux .tar.gz", "COM1", "lpt²", "CONOUT$", "nul/a"], "name of a device"),
        (["a.txt:stream", ".env::$DATA", "C:a", "C:", ".git::$INDEX_ALLOCATION/config"], "colon"),
        ([".env.", ".env ", ".git./config", "...", ".. /a", r"\\?\C:\a."], "ends in a dot or a space"),
        (["a*", "a?", "<", '"', "a|b", "a\nb", r"\??\C\x"], "no name can hold"),
        ([r"\\.\pipe\x", r"\\.\C:\x", r"\\?\GLOBALROOT\Device\x", r"\\?\Volume{1}\x", r"\\host"], "outside"),
    ],
)
def test_what_windows_would_take_for_something_else_is_refused(paths, cause):
    for path in paths:
        with pytest.raises(RefusedError, match=cause):
            split_path(path, ROOT)


def test_only_a_served_share_may_be_looked_at():
    assert may_stat(r"Y:\x", r"\\host\share\x")
    assert may_stat(r"\\HOST\Share\y", r"\\host\share\x")
    assert not may_stat(r"\\other\share\x", r"\\host\share\x")
    assert not may_stat("\\\\host\\share\\", ROOT)


@given(st.lists(st.sampled_from(["\\", "/", ".", "..", " ", ":", "?", "c", "C:", "UNC", "nul", "a"])).map("".join))
def test_an_accepted_step_means_only_itself(path):
    try:
        _, steps = split_path(path, ROOT)
    except RefusedError:
        return
    for step in set(steps) - {".."}:
        assert ntpath.split(ntpath.normpath(ntpath.join(ROOT, step))) == (ROOT, step)
        assert step == step.rstrip(". ")
