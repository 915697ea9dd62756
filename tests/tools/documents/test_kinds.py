import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import samples
from tools.documents.kinds import DOCUMENT_SUFFIXES, is_named_like_media, kind_of

COMPOUND = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(600)
CASES = {
    "photo.png": (samples.image(format="JPEG"), "image"),
    "download": (samples.pdf("a"), "pdf"),
    "paper.docx": (samples.pdf("a"), "pdf"),
    "MAILED.PDF": (b"\xef\xbb\xbf\r\n" + samples.pdf("a"), "pdf"),
    "error.pdf": (b"<html>Not found</html>", None),
    "notes.md": (b"%PDF-1.4 is how each one starts\n", None),
    "parser.py": (b'HEADER = "%PDF-1.4\n"', None),
    "letter": (samples.docx("a"), "office"),
    "book.bak": (samples.xlsx({"A": [[1]]}), "office"),
    "deck.bin": (samples.pptx("a"), "office"),
    "essay": (samples.zip_of({"mimetype": "application/vnd.oasis.opendocument.text"}), "office"),
    "OLD.XLS": (COMPOUND, "office"),
    "template.dot": (COMPOUND, "office"),
    "setup.msi": (COMPOUND, None),
    "export.doc": (b"{\\rtf1 hello}", "office"),
    "export.rtf": (b"{\\rtf1 hello}", None),
    "export.xls": (b"a,b\r\n1,2\r\n", None),
    "plain.zip": (samples.zip_of({"word/list.txt": "a"}), None),
    "library.nupkg": (samples.zip_of({"[Content_Types].xml": "", "_rels/.rels": ""}), None),
    "logo.svg": (b'<svg xmlns="http://www.w3.org/2000/svg"/>', None),
    "cars.bmp": (b"BMW and Audi make cars, among other things\n", None),
    "formats.txt": (b"GIF89a came after GIF87a\n", None),
    "favicon.ico": (samples.image(format="ICO"), "image"),
    "table.bin": (b"\0\0\x01\0" * 9, None),
    "empty.png": (b"", None),
}


@pytest.mark.parametrize("name", CASES)
def test_content_decides(name):
    data, kind = CASES[name]
    assert kind_of(name, data[:4096]) == kind


@pytest.mark.parametrize("form", ["PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF"])
def test_an_image_needs_no_suffix(form):
    assert kind_of("picture", samples.image(format=form)[:4096]) == "image"


@given(
    st.sampled_from(["", "BM", "GIF89a", "RIFF", "II*", "PK"]), st.text(st.characters(min_codepoint=32, codec="utf-8"))
)
def test_text_is_never_media(start, rest):
    assert kind_of("a.png", (start + rest).encode()) is None


def test_names():
    assert all(map(is_named_like_media, ["a.PDF", "b/图片.Png", "c.tar.xlsx"]))
    assert not any(map(is_named_like_media, ["a.svg", "graph.dot", "de.pot", "a.rtf", "pdf", "a.pdf/b", "a.pdf.txt"]))
    assert {".pdf", ".docx", ".xls", ".odp"} <= DOCUMENT_SUFFIXES
