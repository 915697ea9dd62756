import json
import os
import sys

import pytest

from tests import samples
from tests.in_process import invoke
from tests.support import open_tools
from tests.tools.test_read_file import CHINESE, FRENCH
from tools.base.limits import WHOLE_FILE_BYTES

pytestmark = pytest.mark.anyio
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX modes and links")


async def test_it_creates_replaces_and_appends(tools, ws):
    assert (await tools.write_file(path="a/b/c.txt", content="one\n")).text == "Created a/b/c.txt (4 B)."
    assert (await tools.write_file(path="a/b/c.txt", content="")).text == "Replaced a/b/c.txt (0 B)."
    assert (await tools.write_file(path="a/b/c.txt", content="é", append="true")).text.startswith("Appended")
    await tools.write_file(path="a/b/c.txt", content="x" * 100_000, append=True)
    assert (ws / "a/b/c.txt").read_bytes() == "é".encode() + b"x" * 100_000


async def test_an_object_is_written_as_json(tools, ws):
    assert "as JSON" in (await tools.write_file(path="a.json", content={"名": [1, None]})).text
    assert json.loads((ws / "a.json").read_bytes()) == {"名": [1, None]}


@pytest.mark.parametrize(
    ("text", "codec", "bom"),
    [(CHINESE, "gbk", ""), (CHINESE, "utf-16-be", "\ufeff"), (CHINESE, "utf-8", "\ufeff"), (FRENCH, "cp1252", "")],
)
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
async def test_a_file_keeps_its_encoding_and_line_ends(tools, ws, text, codec, bom, line_end):
    def saved(content):
        return (bom + content.replace("\n", line_end)).encode(codec)

    (ws / "a").write_bytes(saved(text))
    await tools.write_file(path="a", content=text, append=True)
    assert (ws / "a").read_bytes() == saved(text * 2)
    await tools.write_file(path="a", content="new\n" + text)
    assert (ws / "a").read_bytes() == saved("new\n" + text)


async def test_text_that_the_encoding_cannot_hold_is_refused(tools, ws):
    (ws / "a").write_bytes(CHINESE.encode("gbk"))
    for result in (
        await tools.write_file(path="a", content="😀"),
        await tools.write_file(path="a", content="😀", append=True),
        await tools.edit_file(path="a", old="第二行", new="😀"),
    ):
        assert "gbk, an encoding that cannot hold '😀'" in result.text
    assert (ws / "a").read_bytes() == CHINESE.encode("gbk")


async def test_documents_and_images_are_refused(tools, ws):
    saved = {
        "report.docx": samples.docx("Hello"),
        "no-suffix": samples.pdf("Hello"),
        "a.png": samples.image(4, 4, "PNG"),
    }
    for name, data in saved.items():
        (ws / name).write_bytes(data)
        text = (await tools.read_file(path=name)).text
        assert "would destroy" in (await tools.write_file(path=name, content=text)).text
        if name != "report.docx":
            assert "would destroy" in (await tools.edit_file(path=name, old="Hello", new="Bye")).text
        assert (ws / name).read_bytes() == data
    assert "would destroy" in (await tools.write_file(path="new.pdf", content="text")).text


async def test_a_write_over_another_agents_change_is_refused_until_it_is_read(tools, ws):
    (ws / "a").write_text("one two")
    await tools.read_file(path="a")
    async with open_tools(ws, agent="b") as other:
        await other.edit_file(path="a", old="one", new="ONE")
    await tools.edit_file(path="a", old="two", new="TWO")
    await tools.write_file(path="a", content="!", append=True)
    for _ in range(2):
        assert "Read it again" in (await tools.write_file(path="a", content="mine")).text
    assert (await tools.read_file(path="a")).text == "ONE TWO!"
    assert not (await tools.write_file(path="a", content="mine")).failed


async def test_a_change_is_noticed_by_content_not_by_the_clock(tools, ws):
    await tools.write_file(path="a", content="one")
    os.utime(ws / "a", (1, 1))
    await tools.edit_file(path="a", old="one", new="two")
    assert not (await tools.write_file(path="a", content="one")).failed
    before = (ws / "a").stat()
    (ws / "a").write_text("two")
    os.utime(ws / "a", ns=(before.st_atime_ns, before.st_mtime_ns))
    await tools.move_file(path="a", to="b")
    assert "has changed" in (await tools.write_file(path="b", content="six")).text


@pytest.mark.parametrize("lines", [2500, 200_000])
async def test_a_write_after_a_cut_read_is_refused_once(tools, ws, lines):
    (ws / "a").write_text("x\n" * lines)
    await tools.read_file(path="a")
    assert "edit_file" in (await tools.write_file(path="a", content="short")).text
    assert (ws / "a").read_text() == "x\n" * lines
    assert not (await tools.write_file(path="a", content="short")).failed


async def test_a_write_after_reading_every_page_goes_through(tools, ws):
    (ws / "a").write_text("x\n" * 2500)
    await tools.read_file(path="a")
    await tools.read_file(path="a", offset=2001)
    await tools.read_file(path="a", limit=1)
    assert not (await tools.write_file(path="a", content="short")).failed


@posix
async def test_mode_owner_attributes_and_links_stay(tools, ws):
    script = ws / "script"
    script.write_text("one")
    if os.geteuid() == 0:
        os.chown(script, 1234, 1234)
    script.chmod(0o775)
    if has_attributes := hasattr(os, "setxattr"):
        os.setxattr(script, "user.mark", b"kept")
    (ws / "link").symlink_to("script")
    before = script.stat()
    await tools.write_file(path="link", content="two")
    await tools.edit_file(path="link", old="two", new="three")
    after = script.stat()
    assert (after.st_mode, after.st_uid, after.st_gid) == (before.st_mode, before.st_uid, before.st_gid)
    assert (os.readlink(ws / "link"), script.read_text()) == ("script", "three")
    assert not has_attributes or os.getxattr(script, "user.mark") == b"kept"


@pytest.mark.parametrize("append", [False, True])
async def test_a_hard_linked_file_changes_under_this_name_only(tools, ws, append):
    store = ws.parent / "store"
    store.write_text("shared")
    os.link(store, ws / "a")
    assert "hard-linked" in (await tools.write_file(path="a", content="!", append=append)).text
    assert (store.read_text(), (ws / "a").read_text()) == ("shared", "shared!" if append else "!")


@posix
async def test_an_append_keeps_a_logs_other_writer_attached(tools, ws):
    with (ws / "log").open("a", buffering=1) as log:
        log.write("one\n")
        await tools.write_file(path="log", content="two\n", append=True)
        await tools.write_file(path="log", content="mistake\n", append=True)
        assert invoke("undo", ws).returncode == 0
        log.write("three\n")
    assert (ws / "log").read_text() == "one\ntwo\nthree\n"


@pytest.mark.parametrize("data", [b"Total \xa35\n", b"1,\xa30.50\r\n" * 500, b"temp \xb0C\n" * 500], ids=len)
async def test_an_accent_that_windows_1252_lacks_is_never_saved_on_a_guess_from_one_byte(tools, ws, data):
    (ws / "a").write_bytes(data)
    refusal = await tools.write_file(path="a", content="złoty", append=True)
    assert refusal.failed
    assert "encoding" in refusal.text
    assert not (await tools.write_file(path="a", content="cafe", append=True)).failed
    assert (ws / "a").read_bytes() == data + b"cafe"


async def test_an_edit_counts_as_having_written(tools, ws):
    (ws / "a").write_text("one")
    await tools.edit_file(path="a", old="one", new="two")
    (ws / "a").write_text("two, and the user's")
    assert "has changed" in (await tools.write_file(path="a", content="six")).text


async def test_the_size_limit_just_under_and_just_over(tools, ws):
    (ws / "a").write_bytes(b"x" * (WHOLE_FILE_BYTES - 4) + b"\nend")
    assert not (await tools.edit_file(path="a", old="end", new="END")).failed
    assert "limit of 100 MiB" in (await tools.write_file(path="a", content="!", append=True)).text
    with (ws / "a").open("ab") as file:
        file.write(b"!")
    assert "limit of 100 MiB" in (await tools.edit_file(path="a", old="END", new="end")).text
    (ws / "a").unlink()
