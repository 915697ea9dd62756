import re

import pytest

from tests import samples
from tests.tools.documents.helpers import WORD, changed, members, run, with_parts, word_body
from tools.base.errors import ToolError
from tools.base.limits import READ_LINES


def test_word(read):
    assert read(samples.docx("Total £5 & more", "季度报告")) == ("Total £5 & more\n\n季度报告\n", "")


def test_nothing_comes_between_the_words(read):
    literal = r"2*3*4 __init__ C:\Users <b> [a](b) $5 or $6 &amp; `x`"
    assert read(samples.docx(literal, "1. one")).text == f"{literal}\n\n1. one\n"
    assert read(samples.xlsx({"a_b_": [[literal, "=A1*B1*C1", "x|y"]]})).text == (
        f"## a_b_\n\n| Row | A | B | C |\n| 1 | {literal} | =A1*B1*C1 | x\\|y |\n"
    )
    runs = run("net\xa0") + run("thirty", "<w:b/>") + run(" days", "<w:i/>") + run("!", "<w:strike/>")
    assert read(word_body(f"<w:p>{runs}</w:p>")).text == "net thirty days~~!~~\n"


@pytest.mark.parametrize(
    ("style", "start", "markers"),
    [
        ("decimal", 9, ("9.", "10.")),
        ("upperRoman", 13, ("XIII.", "XIV.")),
        ("lowerLetter", 26, ("z.", "aa.")),
        ("bullet", 1, ("-", "-")),
    ],
)
def test_lists_keep_their_numbers(read, style, start, markers):
    level = f'<w:lvl w:ilvl="0"><w:start w:val="{start}"/><w:numFmt w:val="{style}"/><w:lvlText w:val="%1."/></w:lvl>'
    numbering = (
        f'<w:numbering {WORD}><w:abstractNum w:abstractNumId="0">{level}</w:abstractNum>'
        '<w:num w:numId="1"><w:abstractNumId w:val="0"/></w:num></w:numbering>'
    )
    item = f'<w:p><w:pPr><w:numPr><w:ilvl w:val="0"/><w:numId w:val="1"/></w:numPr></w:pPr>{run("item")}</w:p>'
    text = read(word_body(item * 2, **{"word/numbering.xml": numbering})).text
    assert text.splitlines() == [f"{marker} item" for marker in markers]


def test_headings_tables_and_footnotes(read):
    heading = f'<w:p><w:pPr><w:outlineLvl w:val="1"/></w:pPr>{run("Fees")}</w:p>'
    noted = f'<w:p>{run("5")}<w:r><w:footnoteReference w:id="7"/></w:r></w:p>'
    cells = f"<w:tc><w:p>{run('a')}</w:p><w:p>{run('b')}</w:p></w:tc><w:tc>{noted}</w:tc>"
    notes = f'<w:footnotes {WORD}><w:footnote w:id="7"><w:p>{run("Net")}</w:p></w:footnote></w:footnotes>'
    data = word_body(f"{heading}<w:tbl><w:tr>{cells}</w:tr></w:tbl>", **{"word/footnotes.xml": notes})
    assert read(data).text == "## Fees\n\n| a<br>b | 5[^1] |\n\n[^1]: Net\n"


def links(*targets):
    kinds = [re.match("threadedComment|comments|drawing|chart", name)[0] for name in targets]
    entries = "".join(
        f'<Relationship Id="{kind}" Type="t/{kind}" Target="../{name}"/>'
        for kind, name in zip(kinds, targets, strict=True)
    )
    return f"<Relationships>{entries}</Relationships>"


def test_comments_and_text_boxes_of_a_workbook(read):
    notes = "".join(f'<comment ref="{cell}"><text><t>Check</t></text></comment>' for cell in ("A1", "B2"))
    parts = {
        "xl/comments1.xml": f"<comments><commentList>{notes}</commentList></comments>",
        "xl/threadedComments/t1.xml": '<all><threadedComment ref="B2"><text>Why?</text></threadedComment></all>',
        "xl/drawings/drawing1.xml": f'<wsDr xmlns="{samples.OPEN_XML}/drawingml/2006/main"><twoCellAnchor><txBody>'
        "<p><r><t>In </t></r><r><t>euros</t></r></p></txBody></twoCellAnchor></wsDr>",
    }
    parts["xl/worksheets/_rels/sheet2.xml.rels"] = links(*(name.removeprefix("xl/") for name in parts))
    text = read(with_parts(samples.xlsx({"A": [[1]], "B": [[2]]}), parts)).text
    assert text.endswith("| 2 |\n\n--- Comments ---\nB!B2: Why?\nB!A1: Check\n\n--- Text boxes ---\nB: In euros\n")


def test_comments_on_slides(read):
    parts = {
        "ppt/comments/comment1.xml": "<cmLst><cm><text>Too long</text></cm></cmLst>",
        "ppt/slides/_rels/slide2.xml.rels": links("comments/comment1.xml"),
    }
    assert read(with_parts(samples.pptx("a", "b"), parts)).text.endswith("b\n\n--- Comments ---\nSlide 2: Too long\n")


def test_word_headers_and_comments(read):
    header = f"<w:hdr {WORD}><w:p><w:r><w:t>Dra</w:t></w:r><w:r><w:t>ft</w:t></w:r></w:p></w:hdr>"
    comments = f'<w:comments {WORD}><w:comment w:author="A"><w:p>{run("Why?")}</w:p></w:comment></w:comments>'
    parts = {"word/header1.xml": header, "word/header2.xml": header, "word/comments.xml": comments}
    text = read(with_parts(samples.docx("body"), parts)).text
    assert text == "body\n\n--- Headers and footers ---\nDraft\n\n--- Comments ---\nA: Why?\n"


@pytest.mark.parametrize("header", ["<w:hdr", '<?xml version="1.0" encoding="none"?><hdr/>'])
def test_a_damaged_header_does_not_lose_the_body(read, header):
    text, notice = read(with_parts(samples.docx("body"), {"word/header1.xml": header}))
    assert text == "body\n"
    assert "damaged" in notice


def test_no_text(read):
    assert "No text" in read(samples.docx()).notice


def test_rtf_under_a_word_name(read):
    assert read(b"{\\rtf1\\ansi caf\\'e9}", "a.doc").text == "café\n"


def test_both_sheets(read):
    text, notice = read(samples.xlsx({"Sales": [["tea", 3]], "库存": [["茶", 4.5]]}))
    marks = ["## Sales", "| 1 | tea | 3 |", "## 库存", "| 1 | 茶 | 4.5 |"]
    assert [line for line in text.splitlines() if line in marks] == marks
    assert notice == ""


@pytest.mark.parametrize("rows", [[[1]] * READ_LINES, [["茶" * 1000]] * 11], ids=["lines", "bytes"])
def test_a_long_workbook_says_where_its_sheets_start(read, rows):
    text, notice = read(samples.xlsx({"Sales": rows, "库存": [["a\n## b"]], "Last": [[2]]}))
    second, third = (text.split("\n").index(f"## {name}") + 1 for name in ("库存", "Last"))
    assert notice == f"Sheets: Sales (line 1), 库存 (line {second}), Last (line {third})."
    assert read(samples.xlsx({"Sales": rows})).notice == ""


def test_many_sheets_are_named_briefly(read):
    notice = read(samples.xlsx({f"{number:x<200}": [[1]] * 10 for number in range(300)})).notice
    assert "and 270 more" in notice
    assert len(notice) < 1500


def test_dates_formats_and_results(read):
    cells = '<c s="1"><v>45000</v></c><c s="2"><v>0.15</v></c><c><f>1-1</f><v>0</v></c><c t="str"><f>""</f><v/></c>'
    text, notice = read(samples.xlsx({"Only": f"<row>{cells}<c><v>7</v></c></row>"}))
    assert text.startswith("## Only\n")
    assert "| 2023-03-15 | 15% | 0 | 7 |" in text
    assert notice == ""


def test_a_formula_with_no_result_is_shown(read):
    text, notice = read(samples.xlsx({"A": [[1, "=IF(A1>0,2,3)", 4]]}))
    assert "| 1 | =IF(A1>0,2,3) | 4 |" in text
    assert "without a result" in notice


def test_a_placeholder_is_not_taken_for_a_result(read):
    parts = members(samples.xlsx({"A": "<row><c><f>1+2</f><v>0</v></c></row>"}))
    parts["xl/workbook.xml"] = parts["xl/workbook.xml"].replace(b"</sheets>", b'</sheets><calcPr fullCalcOnLoad="1"/>')
    assert "| =1+2 |" in read(samples.zip_of(parts)).text


def test_what_is_hidden_is_shown_and_said(read):
    rows = '<row><c><v>11</v></c></row><row hidden="1"><c><v>22</v></c></row>'
    text, notice = read(samples.xlsx({"A": rows, "Rates": [[33]]}, hidden=["Rates"]))
    assert all(f"| {value} |" in text for value in (11, 22, 33))
    assert notice == "Hidden rows and columns are included. Hidden sheets are included: Rates."


def test_a_lost_sheet_is_counted(read):
    data = with_parts(samples.xlsx({"A": [[1]], "B": [[2]]}), {"xl/worksheets/sheet2.xml": b"\xff"})
    assert "1 of 2 sheets" in read(data).notice


def test_a_sheet_of_a_million_cells(read):
    cell = '<c s="0" t="n"><v>1.0000</v></c>'
    last = '<c s="1"><v>45000</v></c><c t="e"><v>#N/A</v></c><c t="b"><v>1</v></c><c><v>2.5</v></c><c><f>A1</f></c>'
    text, notice = read(samples.xlsx({"Big": f"<row>{cell * 20}</row>" * 50_000 + f"<row>{last}</row>", "B": [["茶"]]}))
    assert text.count("| 1 " * 20 + "|\n") == 50_000
    assert text.count("| Row | A | B |") == 501
    assert text.endswith(
        "| 2023-03-15 | #N/A | TRUE | 2.5 | =A1 |" + "  |" * 15 + "\n\n## B\n\n| Row | A |\n| 1 | 茶 |\n"
    )
    assert notice.endswith("Sheets: Big (line 1), B (line 50506).")


def test_slides_are_marked_with_their_notes(read):
    assert read(samples.pptx("Intro", "", "結論", notes={1: "Smile"})) == (
        "--- Slide 1 of 3 ---\nIntro\n\n> Smile\n\n--- Slide 2 of 3 ---\n--- Slide 3 of 3 ---\n結論\n",
        "",
    )


def test_a_lost_slide_keeps_the_numbers_right(read):
    text, notice = read(with_parts(samples.pptx("a", "b"), {"ppt/slides/slide1.xml": "<"}))
    assert text == "--- Slide 2 of 2 ---\nb\n"
    assert "1 of 2 slides" in notice


def test_open_document_slides(read):
    names = {"office": "office", "draw": "drawing", "text": "text"}
    namespaces = " ".join(f'xmlns:{a}="urn:oasis:names:tc:opendocument:xmlns:{b}:1.0"' for a, b in names.items())
    content = (
        f'<office:document-content {namespaces}><office:body><office:presentation><draw:page draw:name="a"/>'
        "<draw:page><draw:rect><text:p>Hello</text:p></draw:rect></draw:page>"
        "</office:presentation></office:body></office:document-content>"
    )
    data = samples.zip_of({"mimetype": "application/vnd.oasis.opendocument.presentation", "content.xml": content})
    assert read(data).text == "--- Slide 1 of 2 ---\n--- Slide 2 of 2 ---\nHello\n"


def test_open_document_comments(read):
    namespaces = " ".join(
        f'xmlns:{a}="urn:oasis:names:tc:opendocument:xmlns:{a}:1.0"' for a in ("office", "table", "text")
    )
    content = (
        f"<office:document-content {namespaces}><office:body><office:spreadsheet>"
        '<table:table table:name="S"><table:table-row>'
        "<table:table-cell><office:annotation><text:p>Why?</text:p></office:annotation><text:p>7</text:p>"
        "</table:table-cell></table:table-row></table:table></office:spreadsheet></office:body></office:document-content>"
    )
    data = samples.zip_of({"mimetype": "application/vnd.oasis.opendocument.spreadsheet", "content.xml": content})
    assert read(data) == ("## S\n\n| Row | A |\n| 1 | 7 |\n\n--- Comments ---\nS!A1: Why?\n", "")


def test_encrypted(read):
    data = samples.compound_file({"EncryptionInfo": b"1", "EncryptedPackage": b"2"})
    with pytest.raises(ToolError, match="it is encrypted"):
        read(data, "a.xlsx")


@pytest.mark.parametrize("data", [samples.docx("a")[:300], samples.zip_of({"a": "b"})], ids=["cut", "plain zip"])
def test_damaged(read, data):
    with pytest.raises(ToolError, match="it is damaged,"):
        read(data, "a.docx")


def test_formatting_in_rtf_ends_with_its_group(read):
    fonts = rb"{\fonttbl{\f0 Arial;}{\f3\fcharset2 Symbol;}}{\stylesheet{\super Note;}}"
    body = rb"{\b C:\\v {x}{\super 1{\nosupersub -}2}y} 5 {\f3 m}g\par \sub 3\par 4\plain  z\par"
    assert read(rb"{\rtf1\ansi%s%s}" % (fonts, body), "a.rtf").text == "C:\\v x^1-^2y 5 μg\n\n_3\n\n_4 z\n"


def test_rtf_groups_without_text_end_at_their_own_brace(read):
    picture = rb"{\*\shppict{\pict{\*\picprop \{\\}\pngblip\bin3 }{}}}"
    body = rb"a%s{\super 2}{\*\themedata 504b}{\info{\title \}\super T}} b\par" % picture
    assert read(rb"{\rtf1\ansi %s}" % body, "a.rtf").text == "a^2 b\n"


def test_rtf_bookmarks_and_html_tags_are_not_text(read):
    body = rb"a{\*\bkmkstart x}{\*\htmltag4 <b>\par }{\*\htmltag4 \super y}{\super 2}{\*\bkmkend x} b\par"
    assert read(rb"{\rtf1\ansi %s}" % body, "a.rtf").text == "a^2 b\n"


@pytest.mark.parametrize(
    "markup",
    [
        "<p:spPr/>",
        '<p:spPr bwMode="auto"><a:solidFill><a:srgbClr val="FF0000"/></a:solidFill></p:spPr\n>',
        "<!-- <p:spPr> -->",
    ],
)
def test_a_shapes_appearance_takes_no_text_with_it(read, markup):
    data = changed(samples.pptx("Plan"), "ppt/slides/slide1.xml", "<p:txBody>", f"{markup}<p:txBody>")
    assert read(data).text == "--- Slide 1 of 1 ---\nPlan\n"


def test_what_layouts_and_masters_put_on_slides(read):
    def template(root, text, placeholder=""):
        xml = members(samples.pptx(text))["ppt/slides/slide1.xml"].decode()
        return re.sub(r"p:sld\b", f"p:{root}", xml).replace("<p:nvPr>", f"<p:nvPr>{placeholder}")

    def link(kind, name):
        return f'<Relationships><Relationship Id="a" Type="t/{kind}" Target="/{name}.xml"/></Relationships>'

    parts = {
        "master.xml": template("sldMaster", "Figures in thousands"),
        "usual.xml": template("sldLayout", "Click to edit", '<p:ph type="ftr"/>'),
        "bare.xml": template("sldLayout", "Draft").replace("<p:sldLayout ", '<p:sldLayout showMasterSp="0" '),
        **{f"_rels/{name}.xml.rels": link("slideMaster", "master") for name in ("usual", "bare")},
    }
    for number, name in enumerate(("usual", "usual", "bare", "usual", "usual"), 1):
        parts[f"ppt/slides/_rels/slide{number}.xml.rels"] = link("slideLayout", name)
    data = with_parts(samples.pptx(*"abcde"), parts)
    data = changed(data, "ppt/slides/slide4.xml", "<p:sld ", '<p:sld showMasterSp="0" ')
    section = "--- From the slide masters ---\nSlides 1-2, 5: Figures in thousands\nSlide 3: Draft\n"
    assert read(data).text.endswith(f"e\n\n{section}")
    text, notice = read(with_parts(data, {"master.xml": "<"}))
    assert "--- Slide 5 of 5 ---\ne" in text
    assert "masters are damaged" in notice


def test_the_master_and_footer_of_open_document_slides(read):
    def frame(content, kind=""):
        kind = kind and f' presentation:class="{kind}"'
        return f"<draw:frame{kind}><draw:text-box><text:p>{content}</text:p></draw:text-box></draw:frame>"

    def part(content):
        names = {name: name for name in ("office", "style", "text", "presentation")} | {"draw": "drawing"}
        spaces = (f'xmlns:{key}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"' for key, name in names.items())
        return f"<office:document {' '.join(spaces)}>{content}</office:document>"

    shapes = frame("Draft") + frame("Click to edit", "title") + frame("<presentation:footer/>", "footer")
    master = f'<office:master-styles><style:master-page style:name="M">{shapes}</style:master-page>'
    styles = pages = ""
    for name, option in enumerate(("display-date-time", "display-footer", "background-objects-visible")):
        styles += f'<style:style style:name="{name}" style:family="drawing-page">'
        styles += f'<style:drawing-page-properties presentation:{option}="false"/></style:style>'
        pages += f'<draw:page draw:style-name="{name}" draw:master-page-name="M" presentation:use-footer-name="F"/>'
    footer = '<presentation:footer-decl presentation:name="F">In euros</presentation:footer-decl>'
    content = f"{styles}<office:body><office:presentation>{footer}{pages}</office:presentation></office:body>"
    data = samples.zip_of({"content.xml": part(content), "styles.xml": part(f"{master}</office:master-styles>")})
    assert read(data, "a.odp").text.endswith("masters ---\nSlides 1-2: Draft\nSlide 1: In euros\n")


def test_a_chart_gives_its_values_as_formatted(read):
    def cache(kind, code, value):
        return f'<{kind}><numLit><formatCode>{code}</formatCode><pt idx="0"><v>{value}</v></pt></numLit></{kind}>'

    series = f"<ser><tx><v>Share</v></tx>{cache('cat', 'd/m/yy', 45292)}{cache('val', '0%', 0.15)}</ser>"
    frame = f'<p:graphicFrame><a:graphicData><chart xmlns:r="{samples.RELATIONS}" r:id="chart"/></a:graphicData>'
    data = changed(samples.pptx("a"), "ppt/slides/slide1.xml", "</p:sp>", f"</p:sp>{frame}</p:graphicFrame>")
    parts = {"ppt/slides/_rels/slide1.xml.rels": links("chart.xml")}
    assert "damaged" in read(with_parts(data, parts)).text
    parts["ppt/chart.xml"] = f'<chartSpace xmlns="{samples.OPEN_XML}/drawingml/2006/chart">{series}</chartSpace>'
    assert read(with_parts(data, parts)).text.endswith("a\n\n[Chart]\n|  | Share |\n| 2024-01-01 | 15% |\n")
