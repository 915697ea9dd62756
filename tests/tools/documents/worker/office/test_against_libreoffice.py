import random
import re
from xml.sax.saxutils import quoteattr

import pytest

from tests import samples
from tests.tools.documents.helpers import SHEET, changed, field, run, with_parts, word_body
from tests.tools.documents.libreoffice import convert, needs_libreoffice, our_rows, saved_as, shown_rows
from tools.documents.worker.office import write

pytestmark = needs_libreoffice

FORMATS = [
    *("0", "0.00", "#,##0", "#,##0.00", "0.00%", "0.00E+00", "##0.0E+0", "000000", "0.0#", '0.0 "kg"', "[$€-407]0.00"),
    *("#,##0.00;(#,##0.00)", "0.0;-0.0", '[>100]0" big";[<0]-0.0;0.00', "_($* #,##0.00_);_($* (#,##0.00);_($* 0_)"),
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("libreoffice")


def workbook(codes, rows):
    """A column for each format, and a row for each value."""
    formats = "".join(f'<numFmt numFmtId="{170 + at}" formatCode={quoteattr(code)}/>' for at, code in enumerate(codes))
    styles = "".join(f'<xf numFmtId="{170 + at}" applyNumberFormat="1"/>' for at in range(len(codes)))
    xml = "".join(
        f"<row>{''.join(f'<c s={quoteattr(str(at))}><v>{value}</v></c>' for at, value in enumerate(row, 1))}</row>"
        for row in rows
    )
    part = f"<styleSheet {SHEET}><numFmts>{formats}</numFmts><cellXfs><xf/>{styles}</cellXfs></styleSheet>"
    return with_parts(samples.xlsx({"S": xml}), {"xl/styles.xml": part})


def test_numbers_read_as_they_are_shown(read, folder):
    chance = random.Random(28)
    values = [chance.choice((1, -1)) * round(1 + 10 ** chance.uniform(-2, 8), chance.randrange(5)) for _ in range(150)]
    data = workbook(FORMATS, [[value] * len(FORMATS) for value in (*values, 1.005, 2.5, 999.995)])
    theirs = [[cell.replace(" ", "") for cell in row] for row in shown_rows(folder, data, "S")]
    assert [[cell.replace(" ", "") for cell in row] for row in our_rows(read(data).text)] == theirs


@pytest.mark.parametrize("suffix", ["xlsx", "xls", "ods"])
def test_a_workbook_reads_the_same_in_each_format(read, folder, suffix):
    codes = ["#,##0.00;[Red]#,##0.00", "0.0,,", "d mmm yy", "0%", ";;;"]
    data = workbook(codes, [[-1234.5, 2_500_000, 45000, 0.15, 7]])
    # So many long texts that a binary file spreads them over several records.
    texts = [f"{number}{'é茶'[number % 2] * 999}" for number in range(30)]
    rows = "".join(f'<row><c t="inlineStr"><is><t>{text}</t></is></c></row>' for text in texts)
    power = '<r><t>10</t></r><r><rPr><vertAlign val="superscript"/></rPr><t>6</t></r>'
    rows += f'<row><c t="inlineStr"><is>{power}</is></c></row></sheetData>'
    data = changed(data, "xl/worksheets/sheet1.xml", "</sheetData>", rows)
    first, *rest = our_rows(read(saved_as(folder, "a.xlsx", data, suffix), f"a.{suffix}").text)
    assert first == ["-1,234.50", "2.5 [value: 2500000]", "2023-03-15", "15%", "[hidden: 7]"]
    assert [row[0] for row in rest] == [*texts, "10^6"]


@pytest.mark.parametrize("suffix", ["docx", "odt", "rtf"])
def test_a_text_reads_the_same_in_each_format(read, folder, suffix):
    paragraphs = [
        run("10") + "<w:r><w:noBreakHyphen/></w:r>" + run("12 days"),
        run("10") + run("6", '<w:vertAlign w:val="superscript"/>') + run(" cells"),
        run("CO") + run("2", '<w:vertAlign w:val="subscript"/>'),
        run("5 ") + run("m", '<w:rFonts w:ascii="Symbol" w:hAnsi="Symbol"/>') + run("g"),
        run("Pay ") + run("not", "<w:vanish/>") + run(" now"),
        field("FORMCHECKBOX", form='<w:checkBox><w:default w:val="0"/><w:checked/></w:checkBox>') + run(" Yes"),
    ]
    data = saved_as(folder, "a.docx", word_body("".join(f"<w:p>{one}</w:p>" for one in paragraphs)), suffix)
    expected = ["10-12 days", "10^6 cells", "CO_2", "5 μg", "Pay [hidden: not] now", "☒ Yes"]
    if suffix == "rtf":
        # LibreOffice saves a check box there without its state.
        data = data.replace(b"FORMCHECKBOX }", b"FORMCHECKBOX }{\\*\\formfield{\\fftype1\\ffres25\\ffdefres1}}")
    assert read(data, f"a.{suffix}").text.strip().split("\n\n") == expected


@pytest.mark.parametrize("suffix", ["pptx", "odp"])
def test_slides_read_the_same_in_each_format(read, folder, suffix):
    data, slide = samples.pptx("10", "Old"), "ppt/slides/slide{}.xml".format
    data = changed(data, slide(1), "</a:r>", '</a:r><a:r><a:rPr baseline="30000"/><a:t>6</a:t></a:r>')
    data = changed(data, slide(2), "<p:sld ", '<p:sld show="0" ')
    text = read(saved_as(folder, "a.pptx", data, suffix), f"a.{suffix}").text
    assert text == "--- Slide 1 of 2 ---\n10^6\n\n--- Slide 2 of 2 (hidden) ---\nOld\n"


@pytest.mark.parametrize("suffix", ["xlsx", "ods", "xls"])
def test_a_conditional_number_format_gets_a_notice(read, folder, suffix):
    formats = '<dxfs><dxf><numFmt numFmtId="180" formatCode="0.0,"/></dxf></dxfs></styleSheet>'
    rule = '<cfRule type="cellIs" operator="greaterThan" dxfId="0" priority="1"><formula>999</formula></cfRule>'
    rules = f'</sheetData><conditionalFormatting sqref="A1">{rule}</conditionalFormatting>'
    data = changed(workbook(["0"], [[2500]]), "xl/styles.xml", "</styleSheet>", formats)
    data = changed(data, "xl/worksheets/sheet1.xml", "</sheetData>", rules)
    assert "conditional formats" in read(saved_as(folder, "a.xlsx", data, suffix), f"a.{suffix}").notice.lower()


@pytest.mark.parametrize("suffix", ["xls", "ods"])
@pytest.mark.parametrize("hidden", ["row", "column", None])
def test_empty_cells_are_passed_over_and_hidden_lines_are_not(read, folder, suffix, hidden):
    cells = '<c s="1"/><c><v>7</v></c><c s="1"/><c/><c s="1"/>'
    rows = "".join(f'<row hidden="{int(hidden == "row" and at == 1)}">{cells}</row>' for at in range(3))
    column = f'<cols><col min="2" max="2" width="9" hidden="{int(hidden == "column")}"/></cols>'
    data = changed(workbook(["0.0", "0.00"], []), "xl/worksheets/sheet1.xml", "</sheetData>", f"{rows}</sheetData>")
    data = changed(data, "xl/worksheets/sheet1.xml", "<sheetData>", f"{column}<sheetData>")
    text, notice = read(saved_as(folder, "a.xlsx", data, suffix), f"a.{suffix}")
    assert text == "## S\n\n| Row | B |\n| 1 | 7 |\n| 2 | 7 |\n| 3 | 7 |\n"
    assert ("Hidden rows and columns" in notice) == bool(hidden)


def test_old_formats_say_what_they_leave_out(read, folder):
    power = run("10") + run("6", '<w:vertAlign w:val="superscript"/>')
    text, notice = read(saved_as(folder, "a.docx", word_body(f"<w:p>{power}</w:p>"), "doc"), "a.doc")
    assert text == "106\n"
    assert "10^6 reads as 106" in notice
    assert "It may also have text boxes" in notice
    change = '<w:del w:author="A"><w:r><w:delText>100</w:delText></w:r></w:del><w:ins w:author="A">{}</w:ins>'
    text, notice = read(
        saved_as(folder, "a.docx", word_body(f"<w:p>{change.format(run('900'))}</w:p>"), "doc"), "a.doc"
    )
    assert text == "100900\n"
    assert "may read as 100900" in notice
    text, notice = read(saved_as(folder, "a.pptx", samples.pptx("Plan"), "ppt"), "a.ppt")
    assert text == "Plan\n"
    assert "list numbers" in notice


def test_a_new_and_edited_document_shows_our_words(read, folder):
    markdown = "# Plan\n\nPay **30** now.\n\n3. three\n4. four\n   1. inner\n\n| a | b |\n|---|---|\n| 1 | |\n"
    data = write.create(markdown, ".docx").body
    for old, new in (("30 now", "45 later"), ("3. three", "3. three\\n4. more"), ("| 1 |  |", "| 1 | 2 |")):
        data = write.edit(data, f'{{"old": "{old}", "new": "{new}", "everywhere": false}}').body
    theirs = (convert(folder, "a.docx", data, "txt:Text (encoded):UTF8") / "a.txt").read_text("utf-8-sig")
    words = "Plan Pay 45 later 3 three 4 more 5 four 1 inner a b 1 2"
    assert " ".join(re.findall(r"\w+", read(data).text)) == " ".join(re.findall(r"\w+", theirs)) == words


def test_results_are_worked_out_after_an_edit(folder):
    data = write.create("2,3\n007,=1+1\n", ".xlsx").body
    data = write.edit(data, '{"cells": {"C1": {"formula": "=A1*B1"}, "C2": {"formula": "concat(A2,C1)"}}}').body
    data = saved_as(folder, "a.xlsx", data, "xlsx")
    data = write.edit(data, '{"cells": {"A1": 5}}').body
    assert shown_rows(folder, data, "Sheet1") == [["5", "3", "15"], ["007", "=1+1", "00715"]]
