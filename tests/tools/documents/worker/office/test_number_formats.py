import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tools.documents.worker.office.number_formats import BUILT_IN, formatter, serial_of


@pytest.mark.parametrize(
    ("code", "value", "text"),
    [
        ("0.00;[Red]0.00", -1234.5, "-1234.50"),
        ('0 "(kg)";[Red]0 "(kg)"', -5, "-5 (kg)"),
        ("000-00;[Red]000-00", -12345, "-123-45"),
        ("[Red][<0]0;0", -5, "-5"),
        ("0;(0)", -5, "(5)"),
        ("0.0", -0.01, "0.0"),
        ("-0;0", 5, "-5 [value: 5]"),
        ('0;0;"-"', 0, "-"),
        ("0;;", -5, "[hidden: -5]"),
        ('"Yes";"Yes";"No"', 0, "No [value: 0]"),
        ('#,##0,"k"', 1234567, "1,235k [value: 1234567]"),
        ('0"."0"万"', 123, "12.3万 [value: 123]"),
        ('0",000"', 12, "12,000 [value: 12]"),
        ('0"%"', 15, "15%"),
        ("(000) 000-0000", 5551234567, "(555) 123-4567"),
        ("# ?/?", 1.75, "1 3/4"),
        ("# ?/8", 0.5, "4/8"),
        ("#.##", 0.5, ".5"),
        ("0.00E+00", 9.999e-5, "1.00E-04"),
        (BUILT_IN[31], 45000, "2023-03-15"),
        ('[$-411]ggge"年"m"月"d"日"', 45000, "2023-03-15"),
        ("m/d/yy h:mm AM/PM", 45000.75, "2023-03-15 18:00"),
        ("mm:ss.0", 61.5 / 86400, "00:01:01.5"),
        ("[h]:mm", 1.5, "36:00"),
        ("d-mmm", 59, "1900-02-28"),
        ("d-mmm", -3, "-3"),
        ("General", 0.1 + 0.2, "0.3"),
        ('General" m"', -2.5, "-2.5 m"),
    ],
)
def test_formats(code, value, text):
    assert formatter(code)(repr(value)) == text


@given(st.text('0#?.,%;/ E+-"\\_*[]<>=1hms@()', max_size=12), st.floats(allow_nan=False))
def test_no_format_fails_or_leaves_a_number_blank(code, value):
    assert formatter(code)(repr(value)) or not value


@given(st.text("0#.,;", max_size=10), st.integers(-(10**9), -1))
def test_a_negative_number_never_reads_as_positive(code, value):
    text = formatter(code)(str(value))
    assert "-" in text or not re.search("[1-9]", text)


@given(st.dates(), st.booleans())
def test_a_date_reads_as_it_was_written(day, is_1904):
    serial = serial_of(str(day), is_1904)
    assert day.year < 1904 if serial is None else formatter("d/m/yy", is_1904)(serial) == str(day)
