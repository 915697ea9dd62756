"""Undo keeps later edits to other lines, and changes nothing where they overlap."""

import random

import pytest

from tests.in_process import invoke
from tests.tools.workspace.undo.support import fill, texts, undo
from tools.workspace.undo.merge import Overlap, merge

pytestmark = pytest.mark.anyio

LINES = "".join(f"line {number}.\n" for number in range(1, 121))
FORMS = [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("cp1252", "\r\n"), ("utf-8", "\r")]


def saved(text, form):
    return text.replace("\n", form[1]).encode(form[0])


@pytest.mark.parametrize("first", FORMS)
@pytest.mark.parametrize("last", FORMS)
def test_the_users_encoding_and_line_ends_stay(first, last):
    before = "Le café est très chaud.\nOù est la crème brûlée ?\nÀ bientôt, chère élève.\n"
    after, added = before.replace("crème", "tarte"), "Voilà la fenêtre.\n"
    assert merge(saved(before, first), saved(after, first), saved(after + added, last)) == saved(before + added, last)


@pytest.mark.parametrize(
    ("before", "after", "now", "merged"),
    [
        (b"a\nb\n", b"A\nb\n", b"A\nB\n", b"a\nB\n"),
        (b"a\n", b"a\nb\n", b"a\nb\nc\n", b"a\nc\n"),
        (b"a\nb", b"a\nB", b"a\nB\nc\n", b"a\nb\nc\n"),
        (b"a\nb", b"a\nb\n", b"A\nb\n", b"A\nb"),
        (b"a\r\nb\r\n", b"a\nb\n", b"a\nb\nc\n", b"a\r\nb\r\nc\r\n"),
        (b"a\r\nb\r\n", b"A\r\nb\r\n", b"A\r\nb\r\nc\n", b"a\r\nb\r\nc\n"),
        (b"a\nb\nc\n", b"A\nb\nC\n", b"a\nb\nC\n", b"a\nb\nc\n"),
        (b"a\nb\n", b"A\nb\n", b"0\nx\nA2\nb\n", [Overlap(1, ["0\n", "x\n", "A2\n"], ["a\n"])]),
        (b"a\nb\nc\n", b"a\nc\n", b"a\nx\nc\n", [Overlap(2, ["x\n"], ["b\n"])]),
        (bytes(99) + b"\na\n", bytes(99) + b"\nb\n", b"\1" + bytes(99) + b"\nb\n", []),
    ],
)
def test_edges(before, after, now, merged):
    assert merge(before, after, now) == merged


@pytest.mark.parametrize("seed", range(5))
def test_edits_of_different_lines_always_merge(seed):
    chance = random.Random(seed)
    for _ in range(100):
        before, after, now, expected = versions = [[], [], [], []]
        for number in range(chance.randrange(12)):
            old, new = ([f"{kind} {number} {at}\n" for at in range(chance.randrange(3))] for kind in ("old", "new"))
            is_users = chance.random() < 0.5
            parts = (old, old, new, new) if is_users else (old, new, new, old)
            for text, part in zip(versions, parts, strict=True):
                text += [*part, f"same {number}\n"]
        assert merge(*("".join(text).encode() for text in (before, after, now))) == "".join(expected).encode()


async def test_the_users_line_stays_through_an_undo_and_a_redo(tools, ws):
    fill(ws, {"a": LINES})
    await tools.edit_file(path="a", old="line 2.", new="two")
    fill(ws, {"a": (edited := texts(ws)["a"] + "mine\n")})
    undone = await tools.undo()
    assert undone.text.endswith("reverted a. Later edits were kept in a.")
    assert texts(ws) == {"a": LINES + "mine\n"}
    assert (await tools.undo(id=undone.undo_id)).text.startswith("Redid change")
    assert texts(ws) == {"a": edited}


async def test_one_of_three_edits_goes_and_stays_undone(tools, ws):
    fill(ws, {"a": LINES})
    ids = [(await tools.edit_file(path="a", old=f"line {at}.", new=f"new {at}")).undo_id for at in (6, 62, 114)]
    await undo(ws, ids[0])
    assert texts(ws) == {"a": LINES.replace("line 62.", "new 62").replace("line 114.", "new 114")}
    await undo(ws, since=ids[1])
    assert texts(ws) == {"a": LINES}
    assert "no change left" in (await tools.undo()).text


async def test_an_overlap_is_shown_and_restoring_anyway_can_be_redone(tools, ws):
    fill(ws, {"a": "x\nport = 80\n"})
    first = (await tools.edit_file(path="a", old="80", new="81")).undo_id
    await tools.edit_file(path="a", old="81", new="82")
    for said in ((await tools.undo(id=first)).text, invoke("undo", ws, first).stderr):
        assert "\na at line 2:\n  now:    port = 82\n  before: port = 80\nTo restore it anyway" in said
    forced = await tools.undo(id=first, force=True)
    assert (texts(ws), forced.text.endswith("was overwritten in a.")) == ({"a": "x\nport = 80\n"}, True)
    assert "no change left" in (await tools.undo()).text
    await tools.undo(id=forced.undo_id)
    assert "-port = 80\n+port = 82\n" in invoke("diff", ws, "--since", "1h").stdout
    assert invoke("undo", ws, first, "--force").returncode == 0
    assert texts(ws) == {"a": "x\nport = 80\n"}


async def test_what_rest_leaves_still_stands(tools, ws):
    fill(ws, dict.fromkeys("ab", "old\n"))
    change = (await tools.edit_file(edits=[{"path": name, "old": "old", "new": "new"} for name in "ab"])).undo_id
    fill(ws, {"b": "mine\n"})
    assert (await tools.undo(rest=True)).text.startswith("Took back part of")
    shown = invoke("diff", ws, change, "--stat")
    assert (shown.stdout.split("\n")[0], "left out: a." in shown.stderr) == ("modified b  +1 -1", True)
    fill(ws, {"a": "new\n", "b": "new\n"})
    await tools.undo()
    assert texts(ws) == {"a": "new\n", "b": "old\n"}
