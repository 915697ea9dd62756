"""A plain command that is started without bash cannot tell."""

import os
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.tools.shell.helpers import lay, output_of
from tools.shell.runner.direct import Direct

pytestmark = [pytest.mark.anyio, pytest.mark.skipif(sys.platform == "win32", reason="Windows has no runner")]
DIRECT = Direct({"PATH": os.defpath}, "/")
PIECES = [*"a=%,:@-./ \t\r\n'\"$`\\!*~#{};é", " ", " ", "'b c'", '"d\'e"', "''"]


@given(st.lists(st.sampled_from(PIECES), max_size=6))
def test_its_words_are_those_that_bash_finds(pieces):
    script = "env printf '<%s>' x " + "".join(pieces)
    if program := DIRECT.program_of(script.encode()):
        printed = subprocess.run(["bash", "-c", script], capture_output=True, check=True).stdout
        assert printed == b"".join(b"<%b>" % word for word in program[1][3:])


def test_what_bash_does_itself_is_left_to_it(tmp_path):
    names = subprocess.run(["bash", "-c", "compgen -b -k"], capture_output=True, text=True, check=True).stdout.split()
    for name in {*names, "other"} - {"."}:
        lay(tmp_path / name).chmod(0o755)
    direct = Direct({"PATH": str(tmp_path)}, "/")
    assert [name for name in (*names, "other") if direct.program_of(f"{name} x".encode())] == ["other"]
    assert not Direct({"PATH": str(tmp_path), "BASH_ENV": "start"}, "/").program_of(b"other")


async def test_it_gets_the_same_variables_and_errors(shell, ws):
    plain, through_bash = [sorted((await output_of(shell, text)).splitlines()) for text in ("env", "\\env")]
    assert plain == through_bash
    lay(ws / "no-first-line", "echo ran").chmod(0o755)
    assert await output_of(shell, "./no-first-line") == "ran\n"
    assert (await shell.run("no-such-program x")).text.endswith("no-such-program: command not found\n")
    assert (await shell.run("sh -c 'kill -TERM $$'")).text == "exit 143"
