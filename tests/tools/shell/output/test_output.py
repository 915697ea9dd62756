import os
import random
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tools.base.limits import MIB
from tools.shell.output import store
from tools.shell.output.output import Output
from tools.shell.output.store import prune


def shown(folder, *chunks, room=7000):
    output = Output(folder)
    for chunk in chunks:
        output.feed(chunk)
    output.finish()
    return output.take(room)


@pytest.mark.parametrize(
    ("data", "text"),
    [
        (b"\x1b[38;5;196mred\x1b(B\x1b[m\x1b[?25h", "red"),
        (b"\x1b]0;title\x07\x1b]8;;http://x\x1b\\link\x1b]8;;\x1b\\", "link"),
        (b"a\r\nb\r\r\n", "a\nb\n"),
        (b"\r10%\r\x1b[K50%\r\x1b[K100%\r", "100%"),
        (b"one\x1b[2K\x1b[1Gtwo\n", "two\n"),
        (b"top\na 1\nb 1\n\x1b[2Aa 2\nb 2\n", "top\na 2\nb 2\n"),
        (b"a 1\nb 1\nc 1\n\x1b[3A\x1b[2Ka 2\x1b[3B\rdone\n", "a 2\nb 1\nc 1\ndone\n"),
        (b"a\nb\nc\n\x1b[2A\x1b[Jnew\n", "a\nnew\n"),
        (b"an error\n\x1b[H\x1b[2J\x1b[3Jwatching\n", "an error\nwatching\n"),
        (b"wait |\b/\b-\bok _\bb", "wait ok b"),
        (b"a\0b\x07\x1b", "a\\x00b\\x07\\x1b"),
        ("找不到指定的文件，请检查路径是否正确。\n".encode("gbk"), "找不到指定的文件，请检查路径是否正确。\n"),
        ("one\r\ntwo\r\n".encode("utf-16"), "one\ntwo\n"),
    ],
)
def test_output_reads_as_a_terminal_would_leave_it(tmp_path, data, text):
    assert shown(tmp_path, data) == (text, "")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("chunks", "left"), [((b"10%\r50%\r100%\r",), "100%"), ((b"a field\r", b"100%"), "100%eld")])
def test_text_is_not_overwritten_in_silence(tmp_path, chunks, left):
    text, notice = shown(tmp_path, *chunks)
    assert text == left
    assert "cat -v" in notice


def test_a_step_counter_is_overwritten_with_no_remark(tmp_path):
    assert shown(tmp_path, b"Rebasing (1/2)\rRebasing (2/2)\rSuccessfully rebased\n") == ("Successfully rebased\n", "")


@pytest.mark.parametrize("encoding", ["gbk", "utf-8"])
@pytest.mark.parametrize("shift", range(4))
def test_a_cut_inside_a_character_does_not_garble_the_rest(tmp_path, encoding, shift):
    line = "编译失败,找不到指定的文件。"
    text, _ = shown(tmp_path, (f"{line}\n" * 2000 + "\n" * shift).encode(encoding))
    assert {seen for seen in text.splitlines() if seen and "left out" not in seen} == {line}


PIECES = st.sampled_from(
    [b"\n", b"\r", b"\x1b", b"[", b"1", b"m", b"A", b"\b", b"\0", b"\xff", "é图".encode(), b"text "]
)


@given(
    st.lists(
        st.tuples(st.lists(PIECES | st.binary(max_size=4)).map(b"".join), st.sampled_from([1, 300, 9000])), max_size=4
    )
)
def test_any_bytes_give_bounded_clean_text(tmp_path_factory, parts):
    output = Output(tmp_path_factory.mktemp("output"))
    for data, times in [*parts, (None, 0)]:
        output.finish() if data is None else output.feed(data * times)
        excerpt = output.take(3000)
        assert len((excerpt.text + excerpt.notice).encode()) <= 3000
        assert not {"\x1b", "\r", "\0"} & set(excerpt.text)


@given(st.integers(1, 40))
def test_a_job_shows_the_same_text_wherever_it_is_read(tmp_path_factory, step):
    data = "\x1b[32m图片\x1b[0m é\r\nsecond \x1b]0;t\x07line\nprompt> ".encode()
    output, seen = Output(tmp_path_factory.getbasetemp()), ""
    for at in range(0, len(data), step):
        output.feed(data[at : at + step])
        seen += output.take(1000).text
    output.finish()
    assert seen + output.take(1000).text == "图片 é\nsecond line\nprompt> "


def test_the_file_holds_all_of_a_jobs_output_and_the_offset_points_into_it(tmp_path):
    output = Output(tmp_path)
    output.feed(b"read already\n10%")
    output.take(2000)
    output.feed(b"\r100%\n" + b"".join(b"\x1b[1mline %d\x1b[0m\n" % number for number in range(3, 20001)))
    output.finish()
    text, notice = output.take(2000)
    (path,) = tmp_path.iterdir()
    assert path.read_text().splitlines() == ["read already", "100%", *(f"line {n}" for n in range(3, 20001))]
    offset = int(notice.rpartition("offset=")[2].rstrip("."))
    assert f"line {offset - 1}\n[" in text


def test_one_long_line_is_cut_by_bytes(tmp_path):
    text, _ = shown(tmp_path, ("<" + "图" * 100_000 + ">").encode())
    assert text.startswith("<图")
    assert text.endswith("图>")
    assert "bytes left out]" in text
    assert "\ufffd" not in text


def test_a_folder_that_cannot_be_written_costs_only_the_paging(tmp_path):
    text, notice = shown(tmp_path / "missing", b"line\n" * 100_000)
    assert text.startswith("line\n")
    assert "could not be saved" in notice


def test_old_and_surplus_files_are_pruned(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "KEPT_FILES", 4)
    for name, days in {"a": 0, "b": 1, "stale": 8}.items():
        (tmp_path / name).touch()
        os.utime(tmp_path / name, (0, time.time() - days * 86400 - 60))
    prune(tmp_path, new_files=1, new_bytes=0)
    assert sorted(os.listdir(tmp_path)) == ["a", "b"]
    for name in "cd":
        (tmp_path / name).touch()
    prune(tmp_path, new_files=1, new_bytes=0)
    assert sorted(os.listdir(tmp_path)) == ["a", "c", "d"]


def test_a_redrawn_menu_is_shown_again_from_its_first_changed_line(tmp_path):
    output = Output(tmp_path, has_terminal=True)
    output.feed(b"Pick:\r\n> a\r\n  b\r\n")
    assert output.take(1000).text == "Pick:\n> a\n  b\n"
    output.feed(b"\x1b[2A\x1b[J> a\r\n  b\r\n")
    assert not output.has_news()
    output.feed(b"\x1b[2A  a\r\n> b\r\n")
    assert output.take(1000).text == "  a\n> b\n"


@pytest.mark.parametrize("seed", range(20))
def test_a_secret_is_blanked_however_it_is_split_coloured_or_wrapped(tmp_path, seed):
    chance, secret = random.Random(seed), "QWERTY-0123456789-ZXCVB"
    pieces = [secret, "QWERTY-01234\x1b[1m56789-ZXCVB", "x" * 157, "y" * 30_000, "\n"]
    data = "".join(chance.choices(pieces, [9, 9, 9, 1, seed % 3], k=300)).encode()
    output, seen, at = Output(tmp_path, lambda: [secret], has_terminal=True), "", 0
    while at < len(data):
        output.feed(data[at : (at := at + chance.choice([7, 300, 40_000]))])
        seen += output.recent() + output.take(2000).text
    output.finish()
    assert "QWERTY" not in seen
    assert "ZXCVB" not in seen
    (path,) = tmp_path.iterdir()
    assert path.read_text() == data.decode().replace("\x1b[1m", "").replace(secret, "[secret]")


def test_a_live_file_outlasts_newer_ones(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "KEPT_FILES", 5)
    live = Output(tmp_path)
    live.feed(b"first\n" * 30_000)
    (path,) = tmp_path.iterdir()
    for _ in range(20):
        shown(tmp_path, b"other\n" * 5000)
    live.feed(b"last\n")
    assert str(path) in live.take(2000).notice
    assert path.read_bytes() == b"first\n" * 30_000 + b"last\n"
    assert len(os.listdir(tmp_path)) == 5
    live.finish()


def test_busy_jobs_share_the_folders_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "KEPT_BYTES", 8 * MIB)
    outputs = [Output(tmp_path) for _ in range(3)]
    for _ in range(60):
        for output in outputs:
            output.feed(b"123456789\n" * 6500)
        assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= 8 * MIB
    notices = [output.take(2000).notice.partition(" of the output")[0] for output in outputs]
    assert notices == ["The first 3 MiB", "The first 3 MiB", "The first 2 MiB"]
    for output in outputs:
        output.finish()


@pytest.mark.parametrize(("lines", "is_whole"), [(300, True), (330, False)])
def test_output_is_cut_only_when_one_read_could_not_hold_it(tmp_path, lines, is_whole):
    output, text = Output(tmp_path), ("x" * 99 + "\n") * lines
    output.feed(text.encode())
    output.finish()
    excerpt = output.take(8000, stretch=24_000)
    assert (excerpt.text == text) == is_whole
    assert is_whole or len(excerpt.text + excerpt.notice) <= 8000
