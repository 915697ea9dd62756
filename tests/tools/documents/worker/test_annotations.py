from tests import samples

LINE = "BT /F 10 Tf 50 700 Td (Smoker) Tj 60 0 Td (Yes) Tj 45 0 Td (No) Tj ET"


def page(content, *annotations):
    listed = " ".join(f"{5 + at} 0 R" for at in range(len(annotations)))
    font = "<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Courier>>>>>>"
    objects = [
        f"<</Type/Catalog/Pages 2 0 R/AcroForm<</Fields[{listed}]>>>>",
        "<</Type/Pages/Count 1/Kids[3 0 R]>>",
        f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 600 800]/Resources{font}/Contents 4 0 R/Annots[{listed}]>>",
        samples.pdf_stream(content),
    ]
    return samples.pdf_of([*objects, *(f"<</Type/Annot{one}>>" for one in annotations)])


def box(name, left, bottom, state):
    return f"/Subtype/Widget/FT/Btn/T({name})/V/{state}/AS/{state}/Rect[{left} {bottom} {left + 12} {bottom + 12}]"


def test_check_boxes_stand_beside_their_words(read):
    data = page(LINE, box("a", 95, 698, "Off"), box("b", 140, 698, "On"), box("far", 95, 100, "On"))
    assert read(data).text.splitlines()[1:] == ["Smoker ☐ Yes ☒ No", "[Field far: On]"]


def test_a_list_shows_its_label_and_a_strike_its_words(read):
    choice = "/Subtype/Widget/FT/Ch/Ff 131072/T(Size)/V(2)/Opt[[(1)(Small)][(2)(Large)]]/Rect[0 0 50 20]"
    text = read(page(LINE, choice, "/Subtype/StrikeOut/Rect[108 697 130 709]")).text
    assert text.splitlines()[2:] == ["[Field Size: Large]", "[Struck out: Yes]"]


def test_a_scan_with_a_stamp_is_still_called_a_scan(read):
    picture = "q {} 0 0 700 50 50 cm BI /W 1 /H 1 /BPC 8 /CS /G /F /AHx ID 80> EI Q " + LINE
    text, notice = read(page(picture.format(500)))
    assert "Smoker" in text
    assert "It may be a scan. Pass page=1" in notice
    assert read(page(picture.format(50))).notice == ""
