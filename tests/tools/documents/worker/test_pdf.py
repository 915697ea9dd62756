import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from tests import samples
from tools.base.errors import ToolError


def test_pages_are_marked(read):
    assert read(samples.pdf("Total £5\n合计", "end")) == (
        "--- Page 1 of 2 ---\nTotal £5\n合计\n--- Page 2 of 2 ---\nend\n",
        "",
    )


@settings(max_examples=30)
@given(st.lists(st.text("abcXYZ019é漢字", min_size=1, max_size=40), min_size=1, max_size=5))
def test_each_page_comes_back(converter, pages):
    assert converter.text(samples.pdf(*pages), "a.pdf", "pdf").text.splitlines()[1::2] == pages


def test_lone_characters_that_no_font_can_draw(read):
    assert read(samples.pdf("字")).text.endswith("\n字\n")


def test_a_scan_is_said_to_have_no_text(read):
    text, notice = read(samples.pdf("", ""))
    assert text == ""
    assert "has no text on pages 1-2" in notice


def test_pages_without_text_are_named_briefly(read):
    assert "No text on pages 2-3, 5:" in read(samples.pdf("a", "", "", "b", "")).notice
    assert "38, 40 and 80 more:" in read(samples.pdf(*["a", ""] * 100)).notice


def test_a_word_broken_over_lines_is_whole(read):
    assert "is dangerous here" in read(samples.pdf("it is dan-\ngerous here")).text


def test_form_entries_and_comments_are_read(read):
    objects = [
        "<</Type/Catalog/Pages 2 0 R/AcroForm<</Fields[4 0 R 5 0 R]>>>>",
        "<</Type/Pages/Count 1/Kids[3 0 R]>>",
        "<</Type/Page/Parent 2 0 R/MediaBox[0 0 99 99]/Annots[4 0 R 5 0 R 6 0 R]>>",
        "<</Subtype/Widget/Rect[0 0 9 9]/FT/Tx/T(Name)/V(Ada)>>",
        "<</Subtype/Widget/Rect[0 0 9 9]/FT/Tx/T(Unfilled)>>",
        "<</Subtype/Text/Rect[0 0 9 9]/Contents(Check this)>>",
    ]
    assert read(samples.pdf_of(objects)).text.splitlines()[1:] == ["[Field Name: Ada]", "[Comment: Check this]"]


def test_a_lost_page_does_not_lose_the_rest(read):
    text, notice = read(samples.pdf("one", "two").replace(b"Kids[5 0 R 7 0 R]", b"Kids[5 0 R 0 0 R]"))
    assert "one" in text
    assert notice == "Damaged and left out: page 2."


def test_encrypted(read):
    with pytest.raises(ToolError, match=r"Cannot read a\.pdf: it is encrypted"):
        read(samples.pdf("secret", encrypted=True), "a.pdf")


def test_damaged(read):
    with pytest.raises(ToolError, match="it is damaged,"):
        read(samples.pdf("cut short")[:60])


def test_a_link_keeps_its_address(read):
    link = b"/Annots[<</Subtype/Link/Rect[40 696 58 710]/A<</S/URI/URI(https://a.test/pay)>>>>]/Rotate"
    data = samples.pdf_drawn("BT 40 700 Td (Pay it now) Tj ET").replace(b"/Rotate", link)
    assert read(data).text.splitlines()[1:] == ["Pay it now", "[Pay](https://a.test/pay)"]


@pytest.mark.anyio
async def test_a_scanned_page_can_be_seen(tools, ws):
    (ws / "a.pdf").write_bytes(samples.pdf("cover", ""))
    assert "page=2" in (await tools.read_file(path="a.pdf")).notice
    picture = Image.open(io.BytesIO((await tools.read_file(path="a.pdf", page=2)).image.data))
    assert picture.convert("L").getpixel((picture.width // 2, picture.height // 2)) == 128
    assert "no page 3" in (await tools.read_file(path="a.pdf", page=3)).text
    assert (await tools.search_files(text="cover")).notice == "Left out: 1 only partly searched (a.pdf)."


def test_a_glyph_with_no_meaning_is_not_dropped(read):
    text, notice = read(samples.pdf_drawn(r"BT 40 700 Td (20 \003g) Tj ET"))
    assert text.splitlines()[1:] == ["20 \ufffdg"]
    assert "page=1" in notice


def test_bold_by_overprinting_is_read_once(read):
    content = "BT 40 700 Td (Total 55 55) Tj ET BT 40.3 700 Td (Total 55) Tj ET"
    assert read(samples.pdf_drawn(content)).text.splitlines()[1:] == ["Total 55 55"]
