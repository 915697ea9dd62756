import json
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import samples
from tests.tools.documents.helpers import SHEET, changed, links, members, with_parts
from tests.tools.documents.libreoffice import our_rows
from tools.documents.wire import UnreadableError
from tools.documents.worker.office import write
from tools.documents.worker.office.read import read_office
from tools.documents.worker.office.sheets.formulas import stored_formula

FIRST = "xl/worksheets/sheet1.xml"


def edited(data, cells):
    return write.edit(data, json.dumps({"cells": cells})).body


def rows(data):
    return our_rows(read_office(data)[0])


def formula(text, options=""):
    return f"<c><f{options}>{text}</f><v>99</v></c>"


SPELLINGS = {
    "plain": '<worksheet {}><sheetData><row r="2"><c r="B2" s="2"><v>1</v></c></row></sheetData></worksheet>',
    "spaced": "<worksheet {}><sheetData>\n<row r='2'>\n<c s='2' r='B2'>\n<v>1</v>\n</c></row></sheetData></worksheet>",
    "late": '<worksheet {}><sheetData><row r="2"><c s="2" t="n" r="B2"><v>1</v></c></row></sheetData></worksheet>',
    "unnumbered": '<worksheet {}><sheetData><row/><row><c/><c s="2"><v>1</v></c></row></sheetData></worksheet>',
}
SPELLINGS = {name: xml.format(SHEET) for name, xml in SPELLINGS.items()}
SPELLINGS["prefixed"] = SPELLINGS["plain"].replace("<", "<x:").replace("<x:/", "</x:").replace("xmlns", "xmlns:x")


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_any_spelling_is_read_and_edited(spelling):
    data = with_parts(samples.xlsx({"S": []}), {FIRST: SPELLINGS[spelling]})
    assert read_office(data)[0] == "## S\n\n| Row | B |\n| 2 | 100% |\n"
    text = read_office(edited(data, {"B2": 0.5, "s!a1": "x", "'S'!$C$5": True}))[0]
    assert text == "## S\n\n| Row | A | B | C |\n| 1 | x |  |  |\n| 2 |  | 50% |  |\n| 5 |  |  | TRUE |\n"


@pytest.mark.parametrize(
    "xml", [SPELLINGS["plain"].encode("utf-16"), SPELLINGS["plain"].replace(">1<", "><![CDATA[1]]><!-- <c> --><")]
)
def test_unusual_xml_is_read_and_not_edited(xml):
    data = with_parts(samples.xlsx({"S": []}), {FIRST: xml})
    assert rows(data) == [["100%"]]
    with pytest.raises(UnreadableError, match="unusual form"):
        edited(data, {"A1": 1})


def test_shared_strings_under_a_name_in_another_case():
    data = samples.xlsx({"S": '<row><c t="s"><v>1</v></c></row>'})
    strings = "<sst><si/><si><t>Rent_x0021_</t><rPh><t>reading</t></rPh></si></sst>"
    assert rows(with_parts(data, {"xl/SharedStrings.xml": strings})) == [["Rent!"]]
    assert "missing" in read_office(data)[1][0]


def test_a_binary_workbook():
    def record(kind, data):
        return (bytes([kind]) if kind < 128 else bytes([kind & 127 | 128, kind >> 7])) + bytes([len(data)]) + data

    def text(words):
        return struct.pack("<I", len(words)) + words.encode("utf-16-le")

    parts = {
        "xl/workbook.bin": record(156, bytes(8) + text("worksheet") + text("S")),
        "xl/_rels/workbook.bin.rels": links(worksheet="s.bin", styles="styles.bin"),
        "xl/styles.bin": record(44, b"\xaa\0" + text("0.0;[Red]0.0")) + record(47, b"\0\0\xaa\0\0\0"),
        "xl/s.bin": record(0, struct.pack("<I13x", 4)) + record(5, struct.pack("<IId", 2, 0, -3)),
    }
    assert read_office(samples.zip_of(parts))[0] == "## S\n\n| Row | C |\n| 5 | -3.0 |\n"


def test_only_the_sheet_changes():
    before = samples.xlsx({"A": [[1, 2]], "B": f"<row>{formula('A!B1')}</row>"})
    after = members(edited(before, {"A!A1": 5}))
    assert [name for name, content in members(before).items() if after[name] != content] == [FIRST]


@given(st.text("=+-@'a1 _x0<&\"茶", min_size=1).map(str.strip).filter(bool) | st.just("_x0041_"))
def test_text_stays_text(text):
    data = edited(samples.xlsx({"S": []}), {"A1": text})
    assert rows(data) == [[text]]
    assert b"<f" not in members(data)[FIRST]


def test_a_date_goes_into_a_cell_for_dates():
    data = edited(samples.xlsx({"S": '<row><c s="1"/></row>'}), {"A1": "2023-03-15", "B1": "2023-03-15"})
    assert rows(data) == [["2023-03-15", "2023-03-15"]]
    assert members(data)[FIRST].count(b"<v>45000</v>") == 1


@pytest.mark.parametrize(
    ("text", "is_stale"),
    [
        *((text, True) for text in ("'My data'!$B$2", "SUM('my data'!B:B)", "SUM('My data'!1:2)", "Rate*2", "B1")),
        *((text, True) for text in ('INDIRECT("x")', "SUM('My data:S'!B2)", "SUM(Costs[b])", "SUM(C3:INDEX(D:D,1))")),
        ("SUMIF(C1:C9,1,'My data'!B1)", True),
        *((text, False) for text in ("B2", "'My data'!B3", "\"'My data'!B2\"", "LOG10(4)", "[1]S!B2")),
    ],
)
def test_results_that_depend_on_a_cell_are_dropped(text, is_stale):
    data = samples.xlsx({"My data": [[1, 2], [3, 4]], "S": f"<row>{formula(text)}{formula('Rate')}</row>"})
    names = "<definedNames><definedName name=\"Rate\">'My data'!$B$2</definedName></definedNames>"
    table = {"xl/worksheets/_rels/sheet1.xml.rels": links(table="t.xml")}
    table["xl/worksheets/t.xml"] = '<table displayName="Costs" ref="A1:B2"/>'
    data = edited(
        with_parts(changed(data, "xl/workbook.xml", "</sheets>", f"</sheets>{names}"), table), {"My data!B2": 5}
    )
    assert rows(data)[-1] == [f"={text}" if is_stale else "99", "=Rate"]
    assert b'</definedNames><calcPr fullCalcOnLoad="1"/>' in members(data)["xl/workbook.xml"]


def test_shared_formulas():
    cells = [formula("A1*$A$1", ' t="shared" si="0" ref="B1:B3"'), *[formula("", ' t="shared" si="0"')] * 2]
    data = samples.xlsx({"S": "".join(f"<row><c><v>1</v></c>{cell}</row>" for cell in cells)})
    assert [row[1] for row in rows(edited(data, {"A2": 5}))] == ["99", "=A2*$A$1", "99"]
    data = changed(
        data, "xl/_rels/workbook.xml.rels", "</Rel", '<Relationship Type="t/calcChain" Target="calcChain.xml"/></Rel'
    )
    data = edited(with_parts(data, {"xl/calcChain.xml": "<calcChain/>"}), {"B1": None, "A3": 2})
    assert [row[1] for row in rows(data)] == ["", "99", "=A3*$A$1"]
    assert "calcChain" not in str(members(data))


@pytest.mark.parametrize(
    ("cells", "tail", "cause"),
    [
        ({"B3": 1}, '<mergeCells><mergeCell ref="A3:B3"/></mergeCells>', "Set A3 instead"),
        ({"C3": 1}, '<sheetProtection sheet="1"/>', "protected"),
        ({"A2": 1}, "", "array formula"),
        ({"D1": "x"}, "", "heading of the table"),
        ({"G2": 1}, "", "pivot table"),
        ({"T!A1": 1}, "", "one of its sheets: S"),
        ({"A1:B2": 1}, "", "not the address"),
        ({"XFE1": 1}, "", "not the address"),
        ({"C3": 1, "S!c3": 2}, "", "same cell"),
        ({"C3": [1]}, "", "must be a number"),
        ({"C3": float("nan")}, "", "must be a number"),
        ({"C3": 10**16 + 1}, "", "15 digits"),
        ({"C3": "x" * 32768}, "", "over the limit"),
    ],
)
def test_what_is_not_safe_is_refused(cells, tail, cause):
    data = samples.xlsx({"S": "<row>" + formula("1", ' t="array" ref="A1:A2"') + "</row>"})
    parts = {
        "xl/worksheets/_rels/sheet1.xml.rels": links(table="t.xml", pivotTable="p.xml"),
        "xl/worksheets/t.xml": '<table displayName="T" ref="D1:E5"/>',
        "xl/worksheets/p.xml": '<pivot><location ref="G1:H5"/></pivot>',
    }
    with pytest.raises(UnreadableError, match=cause):
        edited(with_parts(changed(data, FIRST, "</sheetData>", f"</sheetData>{tail}"), parts), cells)


@pytest.mark.parametrize(
    "text", ['IF(A1>=-2%,"a;(",)', "SUM({1,-2;3,4})*-(S!A:A)", "T[[#This Row],[a]]&#N/A", "NOW()-1.5E+3", "1--+2"]
)
def test_good_formulas(text):
    assert stored_formula(f"={text}", ["s"], "A1") == text


@pytest.mark.parametrize(
    "text", ["", "SUM(A1", "SUM(A1;A2)", "1+", "A1 B", '"a', "X!A1", "UNIQUE(A:A)", "a|b!c", "2(3)"]
)
def test_bad_formulas(text):
    with pytest.raises(UnreadableError, match="the formula for A1"):
        stored_formula(text, ["s"], "A1")


def test_a_new_workbook_shows_what_was_written():
    numbers, texts = (
        ["1.50", "-3", "15%", "1,200", "2024-02-29"],
        ["007", "1e5", "1234567890123456", "=1+1", "2023-02-29"],
    )
    reply = write.create("\r\n".join(",".join(f'"{value}"' for value in row) for row in (numbers, texts)), ".xlsx")
    assert rows(reply.body) == [numbers, texts]
    assert [row.count(b"<v>") for row in members(reply.body)[FIRST].split(b"<row ")[1:]] == [5, 0]
    assert "D2" in reply.note
    with pytest.raises(UnreadableError, match="line 2 of the content is not valid CSV"):
        write.create('a\n"b', ".xlsx")


def test_only_conditional_formats_that_change_what_a_cell_says_get_a_notice(read):
    def notice(*rules):
        ending = "".join(
            f'<conditionalFormatting sqref="{cells}">{rule}</conditionalFormatting>' for cells, rule in rules
        )
        return read(changed(data, "xl/worksheets/sheet1.xml", "</sheetData>", f"</sheetData>{ending}")).notice

    formats = '<dxf/><dxf><font><b/><strike val="0"/></font></dxf><dxf><font><strike/></font></dxf>'
    formats += '<dxf><numFmt numFmtId="170" formatCode="0,"/></dxf>'
    styles = f"<styleSheet {SHEET}><dxfs>{formats}</dxfs></styleSheet>"
    data = with_parts(samples.xlsx({"S": [[2500]]}), {"xl/styles.xml": styles})
    bold, struck, scaled = (f'<cfRule dxfId="{number}"/>' for number in (1, 2, 3))
    assert notice(("A1", bold)) == ""
    icons = '<cfRule><iconSet showValue="0"/></cfRule>'
    assert notice(("A1", bold), ("B1:B9 D1", struck), ("E1", scaled), ("F1", icons)).endswith(
        "without their values: S!B1:B9, S!D1, S!E1, S!F1."
    )
