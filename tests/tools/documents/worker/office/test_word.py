import json

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from tests import samples
from tests.tools.documents.helpers import WORD, field, links, members, run, word_body
from tools.documents.wire import UnreadableError
from tools.documents.worker.office import write
from tools.documents.worker.office.read import read_office

UP, BOLD = '<w:vertAlign w:val="superscript"/>', "<w:b/>"
MATH = f'xmlns:m="{samples.OPEN_XML}/officeDocument/2006/math"'
STYLES = {
    "word/styles.xml": f'<w:styles {WORD}><w:style w:styleId="Up"><w:rPr>{UP}</w:rPr></w:style>'
    '<w:style w:styleId="Note"><w:basedOn w:val="Up"/></w:style></w:styles>'
}


def paragraph(content, **parts):
    return word_body(f"<w:p>{content}</w:p>", **parts)


def control(options, text):
    return f"<w:sdt><w:sdtPr>{options}</w:sdtPr><w:sdtContent>{run(text)}</w:sdtContent></w:sdt>"


def text_box(text):
    box = f"<w:pict><w:txbxContent><w:p>{run(text)}</w:p></w:txbxContent></w:pict>"
    return f"<w:r><AlternateContent><Choice>{box}</Choice><Fallback>{box}</Fallback></AlternateContent></w:r>"


def edited(data, old, new, everywhere=False):
    return write.edit(data, json.dumps({"old": old, "new": new, "everywhere": everywhere})).body


def text_of(data):
    return read_office(data)[0].removesuffix("\n")


@pytest.mark.parametrize(
    ("content", "text"),
    [
        (run("10") + run("-3", '<w:rStyle w:val="Note"/>'), "10^-3"),
        (run("10") + run("6", '<w:position w:val="8"/>') + run("5"), "10^(6)5"),
        (run("x") + run("n+1", UP) + run(" on the 1") + run("st", UP), "x^(n+1) on the 1st"),
        ('<w:r><w:sym w:font="Symbol" w:char="F0B1"/><w:sym w:font="Wingdings" w:char="F0FE"/></w:r>', "±☑"),
        ('<w:r><w:sym w:font="Odd" w:char="F041"/></w:r>', "[symbol 65 of Odd]"),
        (field('SYMBOL 109 \\f "Symbol"') + run("g"), "μg"),
        (field("FORMDROPDOWN", form='<w:ddList><w:listEntry w:val="Low"/></w:ddList>'), "Low"),
        (field("EQ \\f(1,2)") + field('XE "index"'), "[field: EQ \\f(1,2)]"),
        (field('HYPERLINK "http://a.test"', "here") + field("DATE", "May"), "[here](http://a.test)May"),
        (control("<w:showingPlcHdr/>", "Name"), "[placeholder: Name]"),
        ('<w:r><w:fldChar w:fldCharType="begin"/></w:r>' + run("no end"), "no end"),
        (f"<w:unknown>{run('kept')}</w:unknown>", "kept"),
        (f"<w:r><w:ruby><w:rt>{run('ちゃ')}</w:rt><w:rubyBase>{run('茶')}</w:rubyBase></w:ruby></w:r>", "茶(ちゃ)"),
        (run("a") + text_box("b"), "a\n\nb"),
        (
            f"<m:oMath {MATH}><m:f><m:num><m:t>1</m:t></m:num><m:den><m:t>2</m:t></m:den></m:f></m:oMath>",
            r"$\frac{1}{2}$",
        ),
    ],
)
def test_what_a_run_can_hold(content, text):
    assert text_of(paragraph(content, **STYLES)) == text


def test_each_word_keeps_its_run():
    before = paragraph(run("Pay within ") + run("thir", BOLD) + run("ty", BOLD) + run(" ") + run("days", "<w:i/>"))
    after = edited(before, "within thirty days", "in sixty <&>weeks")
    content = run("Pay in ") + run("sixty", BOLD) + run("", BOLD) + run(" ") + run("&lt;&amp;&gt;weeks", "<w:i/>")
    assert members(after) == members(paragraph(content))


MARKDOWN = "# Plan\n\nThe cat\n\nThe dog\n\n1. one\n2. two\n\n| a\\|b | c |\n|---|---|\n| d | |\n\nEnd"


@pytest.mark.parametrize(
    ("old", "new", "paragraphs"),
    [
        ("# Plan", "# Aims\n\nFirst", 1),
        ("The cat\n\nThe dog", "The dog", -1),
        ("cat", "cat\n\nA\tfox\nand hen", 1),
        ("2. two", "2. two\n3. three", 1),
        ("1. one\n2. two", "1. two", -1),
        ("| d |  |", "| d | e<br>f |", 0),
        ("a\\|b", "x\\|b\\|y", 0),
    ],
)
def test_paragraphs_items_and_cells(old, new, paragraphs):
    before = write.create(MARKDOWN, ".docx").body
    after = edited(before, old, new)
    assert text_of(after) == text_of(before).replace(old, new)
    counts = [members(data)["word/document.xml"].count(b"<w:p>") for data in (before, after)]
    assert counts[1] - counts[0] == paragraphs


@given(st.lists(st.text("ab 1é&", min_size=1, max_size=4), min_size=1, max_size=5), st.data())
def test_any_stretch_of_any_runs_can_be_replaced(texts, data):
    runs = (run(text.replace("&", "&amp;"), BOLD * (at % 2)) for at, text in enumerate(["x", *texts, "y"]))
    before = paragraph("".join(runs))
    text = text_of(before)
    start = data.draw(st.integers(1, len(text) - 2))
    old, new = text[start : data.draw(st.integers(start + 1, len(text) - 1))], data.draw(st.text("ab 2<", max_size=6))
    assume(old != new)
    assert text_of(edited(before, old, new, everywhere=True)) == text.replace(old, new)


@pytest.mark.parametrize(
    ("content", "old", "new"),
    [
        (run("10") + run("6", UP) + run(" cells"), "10^6 cells", "10^7 dead cells"),
        (run("10") + "<w:r><w:noBreakHyphen/></w:r>" + run("12"), "10-12", "14"),
        (run("Name: ") + control("<w:showingPlcHdr/>", "Click"), "[placeholder: Click]", "Ann"),
        (field("FORMTEXT", "none"), "none", "Ann"),
        (run("net\xa030"), "net 30", "net 45"),
    ],
)
def test_edits_of_marked_text(content, old, new):
    assert text_of(edited(paragraph(content), old, new)).endswith(new)


def test_both_copies_of_a_text_box_change():
    assert members(edited(paragraph(text_box("old")), "old", "new")) == members(paragraph(text_box("new")))


def test_headers_are_edited_too():
    before = paragraph(run("Draft"), **{"word/header1.xml": f"<w:hdr {WORD}><w:p>{run('Draft')}</w:p></w:hdr>"})
    assert text_of(edited(before, "Draft", "Final", everywhere=True)) == text_of(before).replace("Draft", "Final")


PROTECTED = {
    "word/_rels/document.xml.rels": links(settings="settings.xml"),
    "word/settings.xml": f'<w:settings {WORD}><w:documentProtection w:enforcement="1"/></w:settings>',
}


@pytest.mark.parametrize(
    ("data", "old", "new", "cause"),
    [
        (paragraph(f"<w:ins>{run('one')}</w:ins>"), "one", "two", "tracked change"),
        (paragraph(field("DATE", "one")), "one", "two", "DATE field"),
        (paragraph(control("<w:dataBinding/>", "one")), "one", "two", "keeps its value elsewhere"),
        (paragraph(run("one"), **PROTECTED), "one", "two", "restricted"),
        (paragraph(run("one"), **{"_xmlsignatures/sig1.xml": "<a/>"}), "one", "two", "signed"),
        (samples.docx("one"), "one", "t\0o", "U\\+0000"),
        (samples.docx("one", "one"), "one", "two", "at lines 1, 3"),
        (samples.docx("it’s one"), "it's one", "two", "not found.*quotes"),
        (samples.docx("one", "two"), "one\n\ntwo", "one two", "would not read as"),
        (samples.docx("one", "two"), "one\n\ntwo", "one\ntwo", "would not read as"),
        (write.create("1. one", ".docx").body, "1. one", "7. one", "would not read as"),
        (samples.pptx("one"), "one", "two", "only .docx"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_safe_is_refused(data, old, new, cause):
    with pytest.raises(UnreadableError, match=cause):
        edited(data, old, new)


def test_a_new_document_reads_as_its_markdown():
    markdown = "## A & <b>\n\n[site](http://a.test/?a&b) ~~no~~\n\n> Said\n\n- a\n  - b\n- c\n\nThen\n\n7. d\n8. e"
    assert text_of(write.create(markdown, ".docx").body) == markdown


def test_a_protected_form_can_be_filled():
    box = field("FORMCHECKBOX", form="<w:checkBox><w:sizeAuto/></w:checkBox>")
    modern = control('<w:checkbox><w:checked w:val="1"/></w:checkbox>', "☒")
    protection = PROTECTED["word/settings.xml"].replace("w:enf", 'w:edit="forms" w:enf')
    content = run("Name: ") + field("FORMTEXT", "\u2002" * 5) + run(" ") + box + run(" Yes ") + modern + run(" No")
    before = paragraph(content, **PROTECTED | {"word/settings.xml": protection})
    after = edited(before, "Name: _____ ☐ Yes ☒ No", "Name: Ann ☒ Yes ☐ No")
    assert text_of(after) == "Name: Ann ☒ Yes ☐ No"
    assert b'<w:checkbox><w:checked w:val="0"/>' in members(after)["word/document.xml"]
    with pytest.raises(UnreadableError, match="outside its fields"):
        edited(before, "Name", "Surname")
