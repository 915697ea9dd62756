import os
import random
import shutil

import pytest

from tests.in_process import invoke
from tests.support import cli
from tests.tools.workspace.undo.support import fill, git, history_of, posix, run, tree
from tools.base import hunks
from tools.workspace.undo.diff import diff_of, files_of
from tools.workspace.undo.usage import describe

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("seed", range(5))
def test_the_replacements_turn_the_old_lines_into_the_new(seed):
    chance = random.Random(seed)
    for _ in range(100):
        alphabet = chance.choice([2, 10, 1000])
        old = [str(chance.randrange(alphabet)) for _ in range(chance.choice([0, 1, 5, 300]))]
        new = list(old)
        for _ in range(chance.randrange(6)):
            at = chance.randint(0, len(new))
            new[at : at + chance.randrange(4)] = [str(chance.randrange(alphabet)) for _ in range(chance.randrange(4))]
        patched = list(old)
        for a, a_end, b, b_end in reversed(list(hunks.replacements(old, new))):
            patched[a:a_end] = new[b:b_end]
        assert patched == new


@posix
@pytest.mark.skipif(not shutil.which("git"), reason="applies the diff with git")
async def test_the_diff_applies(feed, tools, ws):
    long = "".join(f"line {number}\n" for number in range(40_000))
    fill(ws, {"long": long, "crlf": b"caf\xe9\r\nb\r\n", "no end": "a", "gone": "x\n", 'q"\n': "x\n", "old": "m\n"})
    twin = shutil.copytree(ws, ws.parent / "twin")
    await run(
        tools, r"""printf 'b\r\n' >> crlf; printf b >> 'no end'; rm gone; echo y > q*; chmod +x crlf; ln -s long l"""
    )
    await tools.edit_file(
        path="long", edits=[{"old": f"line {number}\n", "new": "x\n"} for number in (20_000, 20_005, 30_000)]
    )
    await tools.write_file(path="d/empty", content="")
    await tools.move_file(path="old", to="new")
    (ws.parent / "patch").write_bytes(cli("diff", ws, "--agent", "default", encoding=None).stdout)
    git(twin, "apply", "../patch")
    assert tree(twin) == tree(ws)
    stat = invoke("diff", ws, "--since", "1h", "--stat").stdout
    assert all(line in stat for line in ("modified long  +3 -3\n", "moved    new (from old)\n", "8 files, +7 -6\n"))


async def test_large_binary_and_wide_files_are_cut_named_or_decoded(feed, tools, ws):
    fill(ws, {"photo": b"\0" + os.urandom(100_000), "wide": "é\n".encode("utf-16")})
    await run(tools, "exec rm photo")
    await tools.edit_file(path="wide", old="é", new="e")
    await tools.write_file(path="large", content="".join(f"{number}\n" for number in range(200_000)))
    with history_of(ws) as history:
        diffs = {file.shown: diff_of(history, file, 1000) for file in files_of(history, history.changes())}
    assert (diffs["photo"].note, diffs["wide"].text) == ("binary", "@@ -1 +1 @@\n-é\n+e\n")
    assert diffs["large"].is_cut
    assert len(diffs["large"].text) <= 1001


async def test_a_cut_diff_shows_no_change_that_was_not_made(tools, ws):
    fill(ws, {"a": "".join(f"line {number}\n" for number in range(5000))})
    await tools.edit_file(path="a", edits=[{"old": f"line {number}\n", "new": "x\n"} for number in (5, 4999)])
    with history_of(ws) as history:
        diff = diff_of(history, files_of(history, history.changes())[0], 1000)
    assert (diff.is_cut, diff.added, diff.removed) == (True, 1, 1)


async def test_doctor_is_told_what_is_covered(feed, tools, ws):
    fill(ws, {"a": "12345", ".env": "x", "node_modules/p": "x"})
    await run(tools, "exec true")
    said = "\n".join(describe(tools.agent.workspace.state, ws.resolve(), 8e9))
    assert all(part in said for part in ("Files saved: 1 (5 B)", "cap of 8.0 GB", "node_modules/, .env"))
