import io
import random
import re
import tracemalloc

import anyio
import pytest
from PIL import Image

from tests import samples
from tools.base.limits import READ_BYTES, READ_LINES, WHOLE_FILE_BYTES
from tools.workspace.contents import pages

pytestmark = pytest.mark.anyio

CHINESE = "这是一个用于测试编码的文件，里面有一些常见的中文句子。\n第二行也是中文，我们希望读到正确的内容。\n"
JAPANESE = "これは文字コードのテストです。日本語の文章が正しく読めることを確認します。\n"
FRENCH = "Le café était fermé à Noël, “déjà” à 5 € près. Où êtes-vous allé cet été ?\n"


async def read_by_pages(tools, path, offset=1, limit=None):
    texts = []
    while offset:
        result = await tools.read_file(path=path, offset=offset, limit=limit)
        assert not result.failed
        assert len(result.text.encode()) <= READ_BYTES
        assert result.text.count("\n") <= READ_LINES
        texts.append(result.text)
        more = re.search(r"offset=(-?\d+)", result.notice)
        offset = more and int(more[1])
    return "".join(texts)


@pytest.mark.parametrize(
    ("text", "codec", "bom"),
    [
        (CHINESE, "utf-8", ""),
        (CHINESE, "utf-8", "\ufeff"),
        (CHINESE, "utf-16-le", "\ufeff"),
        (CHINESE, "utf-16-be", "\ufeff"),
        (CHINESE, "utf-32-le", "\ufeff"),
        ("", "utf-16-le", "\ufeff"),
        ("2024-01-01 started\r\n", "utf-16-le", ""),
        ("2024-01-01 started\r\n", "utf-16-be", ""),
        ("item,price\r\nTea,£12.50\r\n", "cp1252", ""),
        ("氏名,都市,金額\r\n" + "田中健,札幌,854.59\r\n佐藤花子,東京,12\r\n" * 50, "cp932", ""),
        (JAPANESE, "iso2022_jp", ""),
        (CHINESE, "gbk", ""),
        (JAPANESE, "cp932", ""),
        (FRENCH, "cp1252", ""),
        ("id,note\r\n1,fine\r\n2,don’t call\r\n", "cp1252", ""),
        ("\x1b[31merror\x1b[0m\r\nnext\n", "ascii", ""),
    ],
)
async def test_text_reads_right_however_it_was_saved(tools, ws, text, codec, bom):
    (ws / "a").write_bytes((bom + text).encode(codec))
    result = await tools.read_file(path="a")
    assert result.text == text
    assert ("guessed" in result.notice) == (not codec.startswith(("utf", "ascii")))


@pytest.mark.parametrize("data", [b"Total \xa35\n", "héllo wörld 你好\n".encode() * 20 + b"\xff\n"])
async def test_bytes_that_are_in_doubt_get_a_notice(tools, ws, data):
    (ws / "a").write_bytes(data)
    assert re.search("guessed|did not decode", (await tools.read_file(path="a")).notice)


@pytest.mark.parametrize("size", [100, 5000])
async def test_random_bytes_are_one_line(tools, ws, size):
    (ws / "a").write_bytes(random.Random(size).randbytes(size).replace(b"\0", b"\1"))
    result = await tools.read_file(path="a")
    assert (result.text, result.failed) == ("", False)
    assert result.notice == f"a is a binary file of {size} bytes: it holds control bytes."


@pytest.mark.parametrize(
    ("data", "offset", "limit", "expected"),
    [
        (b"1\n2\n3\n", -1, None, "3\n"),
        (b"1\n2\n3", -2, 1, "2\n"),
        (b"1\n2\n3\n", -9, None, "1\n2\n3\n"),
        (b"1\n2\n3\n", "2", "1", "2\n"),
        (b"1\n2\n3\n", 0, "", "1\n2\n3\n"),
        (b"1\r2\r3\r", 3, None, "3\r"),
        (b"\n\n", 2, None, "\n"),
    ],
)
async def test_offset_and_limit(tools, ws, data, offset, limit, expected):
    (ws / "a").write_bytes(data)
    assert (await tools.read_file(path="a", offset=offset, limit=limit)).text == expected


async def test_an_empty_file_an_offset_past_the_end_and_a_folder_are_told_apart(tools, ws):
    (ws / "empty").touch()
    (ws / "a").write_text("1\n2\n")
    empty = await tools.read_file(path="empty")
    assert (empty.failed, empty.notice) == (False, "The file is empty.")
    assert "has 2 lines" in (await tools.read_file(path="a", offset=3)).text
    assert "is a folder" in (await tools.read_file(path=".")).text


@pytest.mark.parametrize(
    ("lines", "width", "cut"), [(2000, 2, False), (2001, 2, True), (32, 1000, False), (33, 1000, True)]
)
async def test_the_page_limits_just_under_and_just_over(tools, ws, lines, width, cut):
    (ws / "a").write_bytes((b"x" * (width - 1) + b"\n") * lines)
    result = await tools.read_file(path="a")
    assert result.text.count("\n") == lines - cut
    assert result.notice == (f"Lines 1 to {lines - 1} of {lines} lines. Continue with offset={lines}." if cut else "")


async def test_a_line_of_two_megabytes_is_cut_and_the_next_is_reached(tools, ws):
    (ws / "a").write_bytes("汉".encode() * 700_000 + b"\nnext\n")
    result = await tools.read_file(path="a")
    assert result.text == "汉" * (READ_BYTES // 3)
    assert "Line 1 was cut" in result.notice
    assert "offset=2" in result.notice
    assert "decode" not in result.notice
    assert (await tools.read_file(path="a", offset=2)).text == "next\n"


async def test_a_large_log_is_read_anywhere_in_flat_memory(tools, ws):
    with (ws / "log").open("wb") as log:
        for start in range(1, 1_000_001, 10_000):
            log.write(b"".join(b"%-99d\n" % number for number in range(start, start + 10_000)))
    tracemalloc.start()
    try:
        for offset, first in ((345_677, 345_677), (1, 1), (-3, 999_998), (1_000_000, 1_000_000), (-600_000, 400_001)):
            assert int((await tools.read_file(path="log", offset=offset)).text.split()[0]) == first
        assert tracemalloc.get_traced_memory()[1] < 8_000_000
    finally:
        tracemalloc.stop()


async def test_paging_follows_a_log_that_grows_or_is_rewritten(tools, ws):
    def numbers(start, stop):
        return b"".join(b"%d\n" % number for number in range(start, stop))

    (ws / "log").write_bytes(numbers(1, 200_001))
    assert "offset=199996" in (await tools.read_file(path="log", offset=-10, limit=5)).notice
    with (ws / "log").open("ab") as log:
        log.write(numbers(200_001, 300_001))
    for line in (199_996, 200_001, 300_000):
        assert (await tools.read_file(path="log", offset=line, limit=1)).text == f"{line}\n"
    (ws / "log").write_bytes(numbers(1, 5000) + numbers(1_005_000, 1_400_000))
    assert (await tools.read_file(path="log", offset=250_000, limit=1)).text == "1250000\n"


async def test_ascii_in_utf32_pages_on_whole_lines(tools, ws):
    text = "".join(f"line {number:040}\n" for number in range(3000))
    (ws / "a").write_bytes(text.encode("utf-32"))
    assert await read_by_pages(tools, "a") == text


async def test_a_stray_byte_early_in_a_large_log_does_not_spoil_the_rest(tools, ws):
    (ws / "a").write_bytes(b"caf\xe9\n" + b"plain\n" * 100_000 + CHINESE.encode())
    assert (await tools.read_file(path="a", offset=-2)).text == CHINESE


async def test_legacy_text_after_a_long_ascii_start_is_read(tools, ws):
    (ws / "a").write_bytes(b"plain\n" * 100_000 + CHINESE.encode("gbk"))
    assert (await tools.read_file(path="a", offset=-2)).text == CHINESE


@pytest.mark.parametrize("seed", range(24))
async def test_paging_gives_back_the_file(tools, ws, seed):
    chance = random.Random(seed)
    codec, bom = [("utf-8", ""), ("utf-8", "\ufeff"), ("utf-16-le", "\ufeff"), ("utf-16-be", "\ufeff"), ("gbk", "")][
        seed % 5
    ]
    # U+0A05 next to U+4E00 puts the bytes of a UTF-16 line feed across two characters.
    words = CHINESE.split() + ["a", " ", "上"] + ([] if codec == "gbk" else ["😀", "\u0a05一\u0a05", "\u2028", "\f"])
    lines = [
        "".join(chance.choices(words, k=chance.choice([0, 1, 3, 60]))) + chance.choice(["\n", "\r\n"])
        for _ in range(chance.choice([30, 3000]))
    ]
    lines.append(chance.choice(["end", "end\n"]))
    (ws / "a").write_bytes((bom + "".join(lines)).encode(codec))
    limit, back = chance.choice([None, 29, 500]), chance.randint(1, len(lines))
    assert await read_by_pages(tools, "a", 1, limit) == "".join(lines)
    assert await read_by_pages(tools, "a", -back, limit) == "".join(lines[-back:])


async def test_documents_are_pageable_text(tools, ws):
    (ws / "book.xlsx").write_bytes(samples.xlsx({"First": [["apples", 3]], "Second": [["pears", 4]]}))
    (ws / "long.docx").write_bytes(samples.docx(*(f"Paragraph {number}." for number in range(3000))))
    assert re.search("First.*apples.*Second.*pears", (await tools.read_file(path="book.xlsx")).text, re.S)
    assert re.findall(r"\d+", await read_by_pages(tools, "long.docx")) == [str(number) for number in range(3000)]


async def test_a_scanned_an_encrypted_and_an_oversized_pdf_say_so(tools, ws):
    (ws / "scan.pdf").write_bytes(samples.pdf(""))
    (ws / "locked.pdf").write_bytes(samples.pdf("hidden", encrypted=True))
    with (ws / "huge.pdf").open("wb") as huge:
        huge.write(samples.pdf("x"))
        huge.truncate(WHOLE_FILE_BYTES + 1)
    assert "no text" in (await tools.read_file(path="scan.pdf")).notice
    assert "encrypted" in (await tools.read_file(path="locked.pdf")).text
    assert "limit of 100 MiB" in (await tools.read_file(path="huge.pdf")).text


async def test_images_come_scaled_with_their_true_type_and_svg_as_text(tools, ws):
    (ws / "photo.png").write_bytes(samples.image(9600, 1200, "JPEG"))
    (ws / "logo.svg").write_text("<svg/>")
    image = (await tools.read_file(path="photo.png")).image
    assert image.media_type == "image/jpeg"
    assert max(Image.open(io.BytesIO(image.data)).size) <= 2000
    assert (await tools.read_file(path="logo.svg")).text == "<svg/>"


async def test_the_encoding_can_be_named(tools, ws):
    (ws / "a").write_bytes("Grüße aus Köln\n".encode() * 30 + b"caf\xe9\n")
    assert "encoding=NAME" in (await tools.read_file(path="a")).notice
    assert (await tools.read_file(path="a", encoding="UTF8")).text == "Grüße aus Köln\n" * 30 + "caf\ufffd\n"
    named = await tools.read_file(path="a", encoding="latin-1", offset=-1)
    assert (named.text, named.notice) == ("café\n", "")
    for name in ("klingon", "hex", "idna", "cp037", "unicode_escape", "utf-7", "\0"):
        assert "not a supported encoding" in (await tools.read_file(path="a", encoding=name)).text


@pytest.mark.parametrize("codec", ["utf-8", "utf-8-sig", "utf-16", "gbk"])
async def test_the_end_of_a_long_line_is_reached(tools, ws, codec):
    text = "first\n" + f'{{"a": "{CHINESE.split()[0]}"}},' * 1500 + "end\nlast\n"
    (ws / "a").write_bytes(text.encode(codec))
    read, arguments = "", {"offset": 1}
    while arguments:
        result = await tools.read_file(path="a", **arguments)
        read += result.text
        arguments = dict(re.findall(r"(\w+)=(\d+)", result.notice.partition("Continue")[2].partition(".")[0]))
    assert read == text
    assert "ends before column" in (await tools.read_file(path="a", column=50)).text


@pytest.mark.parametrize("tick", [-1, 10**10])
async def test_a_change_in_the_middle_of_a_file_that_then_grows(tools, ws, monkeypatch, tick):
    monkeypatch.setattr(pages, "_TICK_NANOSECONDS", tick)
    (ws / "a").write_bytes(b"".join(b"%07d\n" % number for number in range(1, 100_001)))
    assert (await tools.read_file(path="a", offset=90_000, limit=1)).text == "0090000\n"
    with (ws / "a").open("r+b") as file:
        file.seek(80_000)
        file.write(b"x" * 80)
        file.seek(0, io.SEEK_END)
        file.write(b"more\n")
    assert (await tools.read_file(path="a", offset=90_000, limit=1)).text == "0090010\n"


async def test_many_reads_at_once_of_a_large_image_take_flat_memory(tools, ws):
    (ws / "a.bmp").write_bytes(samples.image(3000, 2000, "BMP"))
    images = []

    async def read():
        images.append((await tools.read_file(path="a.bmp")).image)

    tracemalloc.start()
    try:
        async with anyio.create_task_group() as calls:
            for _ in range(12):
                calls.start_soon(read)
        assert tracemalloc.get_traced_memory()[1] < (ws / "a.bmp").stat().st_size
    finally:
        tracemalloc.stop()
    assert [image.media_type for image in images] == ["image/png"] * 12
