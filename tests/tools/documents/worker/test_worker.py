import sqlite3
from contextlib import closing
from email.message import EmailMessage

import pytest

from tests import samples

pytestmark = pytest.mark.anyio


async def test_mail_is_text_with_attachments_to_read(tools, ws):
    mail = EmailMessage()
    mail["Subject"], mail["X-Spam"] = "Grüße", "no"
    mail.set_content("The invoice is overdue.", cte="base64")
    mail.add_alternative("<p>The invoice is overdue.</p>", subtype="html")
    mail.add_attachment(samples.pdf("overdue: 12"), "application", "pdf", filename="bill.pdf")
    (ws / "a.eml").write_bytes(mail.as_bytes())
    lines = (await tools.read_file(path="a.eml")).text.splitlines()
    assert [line.partition(", ")[0] for line in lines] == [
        *("Subject: Grüße", "[Attachment: bill.pdf", "", "The invoice is overdue.")
    ]
    assert "overdue: 12" in (await tools.read_file(path="a.eml/bill.pdf")).text
    assert "X-Spam" in (await tools.read_file(path="a.eml", raw=True)).text
    found = await tools.search_files(text="overdue")
    assert found.text == "a.eml:4:The invoice is overdue.\na.eml/bill.pdf:2:overdue: 12"


def test_html_mail_keeps_cells_apart(read):
    body = '<style>p{}</style><tr><td>3</td><td>0</td></tr><a href="https://a.test/pay">Pay &pound;</a>'
    mail = f"Subject: a\nContent-Type: text/html; charset=nonsense\n\n{body}"
    assert read(mail.encode(), "a.eml").text == "Subject: a\n\n| 3 | 0\nPay £ (https://a.test/pay)\n"


async def test_rtf_and_epub_are_text(tools, ws):
    package = (
        '<package xmlns="http://www.idpf.org/2007/opf" version="3.0"><metadata/><manifest><item id="a" href="a.xhtml" '
        'media-type="application/xhtml+xml"/></manifest><spine><itemref idref="a"/></spine></package>'
    )
    book = {
        "mimetype": "application/epub+zip",
        "META-INF/container.xml": '<container><rootfiles><rootfile full-path="a.opf"/></rootfiles></container>',
        "a.opf": package,
        "a.xhtml": '<html xmlns="http://www.w3.org/1999/xhtml"><body><p>caf<b>é</b></p></body></html>',
    }
    (ws / "a.epub").write_bytes(samples.zip_of(book))
    (ws / "b.rtf").write_bytes(rb"{\rtf1\ansi caf{\b \'e9}}")
    assert (await tools.search_files(text="café")).text == "a.epub:1:café\nb.rtf:1:café"
    assert (await tools.read_file(path="b.rtf")).text == "café\n"
    assert (await tools.read_file(path="b.rtf", raw=True)).text.startswith(r"{\rtf1")


@pytest.mark.parametrize("journal", ["DELETE", "WAL"])
async def test_a_database_in_use_shows_its_committed_rows_and_gets_no_file_beside_it(tools, ws, journal):
    with closing(sqlite3.connect(ws / "app.db")) as database:
        database.executescript(
            f'PRAGMA journal_mode = {journal}; CREATE TABLE "my ""t""" (id INTEGER PRIMARY KEY, name TEXT NOT NULL);'
            'CREATE VIEW v AS SELECT name FROM "my ""t"""'
        )
        database.executemany('INSERT INTO "my ""t""" (name) VALUES (?)', [("x" * 100,)] * 500)
        database.commit()
        database.execute('DELETE FROM "my ""t"""')
        before = sorted(ws.iterdir())
        expected = '## my "t" (500 rows)\nid INTEGER PRIMARY KEY\nname TEXT NOT NULL\n\n## v (view)\nname TEXT\n'
        assert (await tools.read_file(path="app.db")).text == expected
        assert sorted(ws.iterdir()) == before
    assert (await tools.read_file(path="app.db")).text == expected
    found = await tools.search_files(text="NOT NULL")
    assert (found.text, found.notice) == ("app.db:3:name TEXT NOT NULL", "Left out: 1 only partly searched (app.db).")
    assert list(ws.iterdir()) == [ws / "app.db"]


def word_file(changes):
    return samples.docx_of(f'<w:p><w:r><w:t xml:space="preserve">The fee is </w:t></w:r>{changes}</w:p>')


def open_document():
    names = " ".join(f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"' for name in ("office", "text"))
    region = '<text:changed-region text:id="{0}"><text:{0}><office:change-info>A</office:change-info>{1}</text:{0}>'
    regions = [region.format("deletion", "<text:p>100</text:p>"), region.format("insertion", ""), ""]
    content = (
        f"<office:document-content {names}><office:body><office:text><text:tracked-changes>"
        f"{'</text:changed-region>'.join(regions)}</text:tracked-changes><text:p>The fee is "
        '<text:change text:change-id="deletion"/><text:change-start text:change-id="insertion"/>900'
        '<text:change-end text:change-id="insertion"/></text:p></office:text></office:body></office:document-content>'
    )
    return samples.zip_of({"mimetype": "application/vnd.oasis.opendocument.text", "content.xml": content})


TRACKED = {
    "a.docx": word_file(
        '<w:del w:id="1"><w:r><w:delText>100</w:delText></w:r></w:del><w:ins><w:r><w:t>900</w:t></w:r></w:ins>'
    ),
    "moved.docx": word_file(
        '<w:moveFromRangeStart w:id="1"/><w:moveFrom><w:r><w:t>100</w:t></w:r></w:moveFrom>'
        '<w:moveTo w:id="2"><w:r><w:rPr><w:ins w:id="3"/></w:rPr><w:t>900</w:t></w:r></w:moveTo>'
    ),
    "a.odt": open_document(),
    "a.rtf": rb"{\rtf1\ansi The fee is {\deleted\revauthdel1 100}{\b\revised\revauth1 900}}",
}


@pytest.mark.parametrize("name", TRACKED)
def test_tracked_changes_show_as_proposed(read, name):
    text, notice = read(TRACKED[name], name)
    assert text == "The fee is [proposed deletion: 100][proposed insertion: 900]\n"
    assert "tracked changes" in notice
