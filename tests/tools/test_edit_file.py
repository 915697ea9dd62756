import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tests.tools.test_read_file import CHINESE, FRENCH, JAPANESE
from tools.workspace.contents import editing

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
