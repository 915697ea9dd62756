import shutil
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tools.base import git_config
from tools.base.git_config import Setting

PIECES = [
    *(
        "[core]",
        "[Core] pager = x",
        '[remote "o\\"]"]',
        "[core.x]",
        "[ core]",
        '[a "b" ]',
        "\ufeff",
        "\n",
        "\n",
        "\r\n",
    ),
    *("\r", " ", "\t", "bare", "Pager", "url", " = ", "=", "x", '"', "\\", "\\n", "\\q", "#", ";", "1", "-", "\x0b"),
]


@pytest.mark.skipif(not shutil.which("git"), reason="compares with git")
@given(st.lists(st.sampled_from(PIECES), max_size=12))
def test_what_we_read_in_a_config_is_what_git_reads(tmp_path_factory, pieces):
    def settings_in(text):
        (file := tmp_path_factory.getbasetemp() / "config").write_bytes(text.encode())
        done = subprocess.run(["git", "config", "--file", file, "--list", "-z"], capture_output=True, check=True)
        pairs = (entry.partition("\n") for entry in done.stdout.decode().split("\0")[:-1])
        return [(key, value.split() if has_value else ["true"]) for key, has_value, value in pairs]

    text = "[core]\n" + "".join(pieces)
    try:
        ours = git_config.parse(text)
    except ValueError:
        return
    assert [(key, value.split()) for key, value in ours] == settings_in(text) == settings_in(git_config.render(ours))


SETTINGS = st.lists(st.builds(Setting, st.sampled_from(["a.b", "a.c", 'a.x"y.b']), st.sampled_from(["1", "2 #", "\\"])))


@given(st.lists(st.sampled_from(PIECES), max_size=8), SETTINGS, SETTINGS, SETTINGS)
def test_a_merge_makes_the_one_change_and_keeps_the_rest(pieces, ours, old, new):
    text = git_config.render(ours) + "[core]\n" + "".join(pieces)
    try:
        before = set(git_config.parse(text))
    except ValueError:
        return
    merged = git_config.merge(text, old, new)
    assert set(git_config.parse(merged)) == before - (set(old) - set(new)) | (set(new) - set(old))
