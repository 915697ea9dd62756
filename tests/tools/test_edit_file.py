import sys

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from server.agent.dispatch import Caller
from tests.in_process import invoke
from tests.support import open_tools
from tests.tools.test_read_file import CHINESE, FRENCH, JAPANESE
from tools.workspace.changes import writes
from tools.workspace.contents import editing
from tools.workspace.contents.preview import whole_diff

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"a\r\nb\r\nc\n", "a\nb", "a\nx\nb", b"a\r\nx\r\nb\r\nc\n"),
        (b"a\r\nb\nc\r\n", "a\nb\nc", "a\nB\nc", b"a\r\nB\nc\r\n"),
        (b"a\r\nb\nc\r\nd", "a\nb\nc\nd", "a\nnew\nb\nc\nd", b"a\r\nnew\r\nb\nc\r\nd"),
        (b"a\r\nb", "b", "b\nc", b"a\r\nb\r\nc"),
        (b"a\r\nb\r\n", "\nb", "", b"a\r\n"),
        (b"a\nb\n", "a\r\nb", "a\r\nx\r\nb", b"a\nx\nb\n"),
        (b"a\r\nb\r\n", "a\r\n", "a\n", b"a\nb\r\n"),
        (b"a\r\nb\n", "\n", "\r\n", b"a\r\nb\r\n"),
        (b'(format t "~{~a~^, ~}" xs)', "xs", "ys", b'(format t "~{~a~^, ~}" ys)'),
        (b"a\rb\r", "a\nb", "a\nx\nb", b"a\rx\rb\r"),
        (b"cafe", "e", "é", "café".encode()),
        (b"Total \xa35\n", "Total", "Sum", b"Sum \xa35\n"),
        ("é".encode() * 50 + b"\xff end", "end", "END", "é".encode() * 50 + b"\xff END"),
        (b"\xff\xfea\0b\0c", "b", "x", b"\xff\xfea\0x\0c"),
        # Two codes for one character in Shift-JIS: encoding the text again would give the other.
        (JAPANESE.encode("cp932") + b"\x87\x90 end", "end", "END", JAPANESE.encode("cp932") + b"\x87\x90 END"),
        (b"$1 \\1", "$1", "\\g<0>", b"\\g<0> \\1"),
    ],
)
async def test_only_the_match_changes(tools, ws, before, old, new, after):
    (ws / "a").write_bytes(before)
    assert not (await tools.edit_file(path="a", old=old, new=new)).failed
    assert (ws / "a").read_bytes() == after


async def test_it_says_where_and_how_often(tools, ws):
    (ws / "a").write_text("one\ntwo\nsix\ntwo\n")
    assert (await tools.edit_file(path="a", old="six", new="6")).text == "Edited a at line 3."
    assert "in 2 places, from line 2" in (await tools.edit_file(path="a", old="two", new="", replace_all=True)).text
    assert (ws / "a").read_text() == "one\n\n6\n\n"


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("return", "yield", "at lines 2, 5"),
        ("aa", "b", "more than once"),
        ("def secnod():", "x", "at line 4:\ndef second():"),
        ("def second():\n    return 2", "x", "tabs against spaces) is at line 4:\ndef second():\n\treturn 2"),
        ("@@@@", "x", "Nothing there is close"),
        ("", "x", "is empty"),
        ("first", "first", "the same"),
    ],
)
async def test_a_doubtful_edit_is_refused_with_the_way_forward(tools, ws, old, new, said):
    source = b"def first():\n\treturn 1\n\ndef second():\n\treturn 2\naaa\n"
    (ws / "a").write_bytes(source)
    result = await tools.edit_file(path="a", old=old, new=new)
    assert result.failed
    assert said in result.text
    assert (ws / "a").read_bytes() == source


async def test_an_ascii_letter_is_not_matched_inside_a_shift_jis_character(tools, ws):
    (ws / "a").write_bytes((JAPANESE + "表示\\").encode("cp932"))
    assert not (await tools.edit_file(path="a", old="\\", new="/")).failed
    assert (ws / "a").read_bytes() == (JAPANESE + "表示/").encode("cp932")


async def test_a_binary_file_and_a_runaway_replacement_are_refused(tools, ws):
    (ws / "a").write_bytes(b"\0\1text")
    (ws / "b").write_text("x" * 100_000)
    assert "binary" in (await tools.edit_file(path="a", old="text", new="other")).text
    assert "limit" in (await tools.edit_file(path="b", old="x", new="y" * 100_000, replace_all=True)).text


SAVED_AS = [
    ("utf-8", "", CHINESE),
    ("utf-8", "\ufeff", FRENCH),
    ("utf-16-le", "\ufeff", CHINESE + "😀"),
    ("utf-16-be", "\ufeff", JAPANESE),
    ("utf-32-le", "\ufeff", FRENCH),
    ("gbk", "", CHINESE),
    ("cp932", "", JAPANESE),
    ("cp1252", "", FRENCH),
]


@settings(max_examples=400)
@given(st.sampled_from(SAVED_AS), st.sampled_from(["\n", "\r\n", "\r"]), st.data())
def test_an_edit_equals_the_plain_byte_replacement(saved_as, line_end, data):
    codec, bom, prose = saved_as
    pieces = st.lists(st.sampled_from([*prose.split(), "a", "b", " ", "\t", "\n", "\n"]), max_size=8).map("".join)
    text, old, new = prose * 3 + data.draw(pieces), data.draw(pieces), data.draw(pieces)
    text += old + data.draw(pieces)
    assume(old and old != new)

    def saved(content):
        return (bom + content.replace("\n", line_end)).encode(codec)

    file = editing.require_text("a", saved(text))
    # Where the guess of a legacy encoding is wrong, the agent sees other letters, but ASCII is still ASCII.
    assume(file.text == text.replace("\n", line_end) or (old + new).isascii())
    edit = editing.replace(file, old, new, everywhere=True)
    assert (edit.data, edit.matches) == (saved(text.replace(old, new)), text.count(old))


async def test_several_edits_are_one_change_with_one_confirmation(ws):
    (ws / "a").write_text("one two two")
    (ws / "b").write_text("one")
    questions = []

    async def accept(question):
        questions.append(question)
        return "accepted"

    edits = [
        {"old": "one ", "new": ""},
        {"path": "b", "old_string": "one", "new_string": "1"},
        {"path": "./a", "old": "two", "new": "2", "replace_all": True},
        {"old": "2 2", "new": "4"},
    ]
    async with open_tools(ws, settings={"agent": {"safety": {"require_confirmation": ["edit_file"]}}}) as tools:
        result = await tools.agent.call("edit_file", {"path": "a", "edits": edits}, Caller(accept))
    assert result.text == "Edited a in 4 places, from line 1.\nEdited b at line 1."
    assert [(ws / name).read_text() for name in "ab"] == ["4", "1"]
    (question,) = questions
    assert "Edit a\n@@ -1 +1 @@\n-one two two\n+4\nEdit b\n" in question
    assert invoke("undo", ws, result.undo_id).returncode == 0
    assert [(ws / name).read_text() for name in "ab"] == ["one two two", "one"]


@pytest.mark.parametrize(
    ("last", "said"),
    [
        ({"path": "b", "old": "onw two", "new": "x"}, "Edit 2: `old` was not found in b"),
        ({"path": "missing", "old": "one", "new": "x"}, "missing was not found"),
        ({"path": ".env", "old": "one", "new": "x"}, "off limits"),
        ({"path": "b", "old": "one"}, "'new' in edit 2"),
        ({"old": "one", "new": "x"}, "or one in each edit"),
        ({"path": "a", "old": "1", "new": "one"}, "nothing was changed"),
    ],
)
async def test_if_one_edit_fails_none_is_made(tools, ws, last, said):
    for name in ("a", "b", ".env"):
        (ws / name).write_text("one two")
    result = await tools.edit_file(edits=[{"path": "a", "old": "one", "new": "1"}, last])
    assert (result.failed, (ws / "a").read_text()) == (True, "one two")
    assert said in result.text


async def test_a_missing_new_is_not_taken_for_a_deletion(tools, ws):
    (ws / "a").write_text("one")
    assert "needs the argument 'new'" in (await tools.edit_file(path="a", old="one")).text


async def test_a_write_that_fails_takes_the_earlier_ones_back(tools, ws, monkeypatch):
    store = writes.store_chunks

    def save_b_just_before(location, *rest, **options):
        if location.name == "b":
            (ws / "b").write_text("the user's")
        store(location, *rest, **options)

    monkeypatch.setattr(writes, "store_chunks", save_b_just_before)
    for name in "abc":
        (ws / name).write_text("one")
    result = await tools.edit_file(edits=[{"path": name, "old": "one", "new": "1"} for name in "abc"])
    assert "Another program changed b" in result.text
    assert [(ws / name).read_text() for name in "abc"] == ["one", "the user's", "one"]
    assert "no change left" in (await tools.undo()).text


async def test_a_file_that_a_program_is_writing_to_is_not_replaced(tools, ws):
    with (ws / "log").open("ab", buffering=0) as log:
        log.write(b"one\n")
        for result in (
            await tools.edit_file(path="log", old="one", new="1"),
            await tools.write_file(path="log", content=""),
        ):
            assert "in use" in result.text
        log.write(b"two\n")
    with (ws / "log").open("rb") as log:
        assert log.read() == b"one\ntwo\n"
    assert not (await tools.edit_file(path="log", old="one", new="1")).failed


@pytest.mark.skipif(sys.platform == "win32", reason="the test above covers Windows")
async def test_a_log_that_a_job_holds_open_loses_no_line(tools, ws):
    await tools.run_command(command="exec 3>> log; echo one >&3; echo ready; read -r; echo two >&3", background=True)
    await tools.manage_job(id="1", until="ready", timeout=0.1)
    assert "open for writing" in (await tools.edit_file(path="log", old="one", new="1")).text
    await tools.manage_job(id="1", input="go", until="never")
    assert (ws / "log").read_text() == "one\ntwo\n"


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        (b"a\r\nb\r\n", b"a\nb\n", "[line ends change from 2 CRLF to 2 LF]"),
        (b"a\r\nb\n", b"x\r\nb\r\n", "-a\n+x\n b\n[line ends change from 1 CRLF and 1 LF to 2 CRLF]"),
        (b"a\n", b"a", "[the line end at the end of the file is removed]"),
        (b"\xef\xbb\xbfa", b"a", "[the byte order mark is removed]"),
        (b"a\x0cb", b"a\nb", "+a\n+b"),
        (b"x" * 900 + b" old", b"x" * 900 + b" new", f"-{'x' * 900} old\n+{'x' * 900} new"),
        (b"a\nb\n", b"a\nb\rc\n", "[line ends change from 2 LF to 2 LF and 1 CR]"),
        ("é\n".encode("utf-16"), "é\n".encode(), "[the encoding changes from utf-16-le to utf-8]"),
    ],
)
def test_a_preview_shows_changes_that_lines_alone_would_hide(old, new, said):
    assert said in whole_diff(old, new)


@pytest.mark.parametrize(
    ("has", "old", "hint"),
    [
        ("It’s the “final” word.", 'It\'s the "final" word.', "quotes"),
        ("from 9–5 — or so", "from 9-5 - or so", "dashes"),
        ("costs 100\xa0km more", "costs 100 km more", "U+00A0"),
        ("a recieved message here", "a received mesage here", "nearest text is"),
    ],
)
@pytest.mark.parametrize("padding", [0, 6, 5000])
async def test_the_nearest_text_is_found_within_a_paragraph(tools, ws, has, old, hint, padding):
    filler = "Some ordinary words go on in this paragraph. " * padding
    (ws / "a.md").write_text(f"# Title\n\n{filler}{has} {filler}\n", encoding="utf-8")
    result = await tools.edit_file(path="a.md", old=old, new="x")
    assert all(part in result.text for part in (has, hint, "at line 3:"))
    assert len(result.text) < 300
