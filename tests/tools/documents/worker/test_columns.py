import random
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import samples

LEDGER = [["Item", "Debit", "Credit"], ["Rent due", "1200", ""], ["Refund", "", "300"], ["", "", "77"], ["", "5", ""]]
PROSE = "This sentence is as wide as the whole of the table below it, or wider."


def drawn(rows, step=60, top=700):
    cells = ((column, number, text) for number, row in enumerate(rows) for column, text in enumerate(row) if text)
    return "".join(f"BT {40 + step * x} {top - 14 * y} Td ({text}) Tj ET\n" for x, y, text in cells)


def lines_of(converter, content, **options):
    return converter.text(samples.pdf_drawn(content, **options), "a.pdf", "pdf").text.splitlines()[1:]


def cells_of(lines):
    """Cut where the headings start."""
    starts = [heading.start() for heading in re.finditer(r"\S+", lines[0])]
    return [[line[a:b].rstrip() for a, b in zip(starts, [*starts[1:], None], strict=True)] for line in lines]


@pytest.mark.parametrize(
    ("rotate", "matrix"),
    [(0, "1 0 0 1 0 0"), (90, "0 1 -1 0 800 0"), (180, "-1 0 0 -1 800 800"), (270, "0 -1 1 0 0 800")],
)
def test_a_credit_is_not_taken_for_a_debit(converter, rotate, matrix):
    assert cells_of(lines_of(converter, f"{matrix} cm {drawn(LEDGER)}", rotate=rotate)) == LEDGER


@pytest.mark.parametrize("refund", ["[(Refund) -8400 (300)] TJ", f"(Refund{' ' * 14}300) Tj"], ids=["moved", "spaces"])
def test_a_gap_within_one_piece_of_text(converter, refund):
    assert cells_of(lines_of(converter, f"{drawn(LEDGER[:2])} BT 40 672 Td {refund} ET")) == LEDGER[:3]


def test_narrow_columns_with_no_labels(converter):
    rows = [row[1:] for row in LEDGER[:3]]
    assert cells_of(lines_of(converter, drawn(rows, step=42))) == rows


@pytest.mark.parametrize("before", ["~~~~~~", r"a\002\002\002\002\002b", "dan-) Tj 0 -14 Td (gerous"])
def test_odd_characters_do_not_shift_the_cells(converter, before):
    assert cells_of(lines_of(converter, drawn([[before]], top=780) + drawn(LEDGER))[1:]) == LEDGER


@settings(max_examples=30)
@given(st.lists(st.lists(st.text("abX019", max_size=6), min_size=3, max_size=3).filter(any), min_size=2, max_size=6))
def test_each_cell_stays_in_its_column(converter, rows):
    table = [LEDGER[0], LEDGER[1], *rows]
    assert cells_of(lines_of(converter, drawn(table))) == table


def test_prose_around_a_table_is_untouched(converter):
    lines = lines_of(converter, drawn([[PROSE], *LEDGER, [PROSE]]))
    assert lines[0] == lines[-1] == PROSE
    assert cells_of(lines[1:-1]) == LEDGER


def test_justified_prose_keeps_single_spaces(converter):
    lines = ["the parties to it agree", "notwithstanding any", "earlier written terms", "on a sum", "of 300"]
    spread = [f"{(138 - 6 * len(line)) / line.count(' ')} Tw ({line}) '" for line in lines]
    assert lines_of(converter, f"BT 14 TL 40 700 Td {' '.join(spread)} ET") == lines


def test_lists_and_sentences_keep_single_spaces(converter):
    rows = [["1.", "Pay 300"], ["", "in May"], ["b\\)", "Sign it"], [PROSE], ["It ends.  Then 2 more."]]
    expected = ["1. Pay 300", "in May", "b) Sign it", PROSE, "It ends. Then 2 more."]
    assert lines_of(converter, drawn(rows, step=32)) == expected


def test_a_far_cell_takes_bounded_room(converter):
    assert max(map(len, lines_of(converter, drawn(LEDGER, step=15_000)))) < 320


@pytest.mark.parametrize("command", ["54 Tc (30) Tj", "[(3) -5400 (0)] TJ"])
def test_two_cells_that_one_command_drew_stay_two(converter, command):
    content = f"{drawn([*LEDGER[:2], ['South']])} BT 100 672 Td {command} ET"
    assert cells_of(lines_of(converter, content)) == [*LEDGER[:2], ["South", "3", "0"]]


def test_a_power_spaced_letters_and_a_space_drawn_over_a_number(converter):
    content = (
        "BT 40 700 Td (10) Tj /F 7 Tf 12 4 Td (6) Tj ET BT 40 600 Td [(1 ) 600 (2,500)] TJ 0 -100 Td 2 Tc (SUM) Tj ET"
    )
    assert lines_of(converter, content) == ["10 ^6", "12,500", "SUM"]


@pytest.mark.parametrize("order", ["columns", "upwards", "columns upwards", *range(20)])
def test_rows_are_rebuilt_in_whatever_order_they_were_drawn(converter, order):
    cells = drawn(LEDGER).splitlines(keepends=True)
    if isinstance(order, int):
        random.Random(order).shuffle(cells)
    if "upwards" in str(order):
        cells.sort(key=lambda cell: int(cell.split()[2]))
    if "columns" in str(order):
        cells.sort(key=lambda cell: int(cell.split()[1]))
    lines = lines_of(converter, drawn([[PROSE]], top=714) + "".join(cells) + drawn([[PROSE]], top=630))
    assert lines[0] == lines[-1] == PROSE
    assert cells_of(lines[1:-1]) == LEDGER


def column(texts, left):
    return "".join(f"BT {left} {700 - 14 * row} Td ({text}) Tj ET\n" for row, text in enumerate(texts))


def test_long_cells_join_their_figures(converter):
    items = ["Replace the boiler and its pipes", "Paint the hall and the stairs", "Labour"]
    lines = lines_of(converter, column(items, 40) + column(["900", "250", "75"], 300))
    assert [re.split("  +", line) for line in lines] == [[items[0], "900"], [items[1], "250"], [items[2], "75"]]


def test_two_columns_of_prose_are_read_one_after_the_other(converter):
    left = ["The first column has a few lines", "that end.", "It then goes on for a line more", "and stops."]
    right = ["The second column stands beside", "it here.", "It should be read only after it", "is over."]
    assert lines_of(converter, column(left, 40) + column(right, 300)) == left + right


def test_prose_beside_a_table_stays_out_of_it(converter):
    words = ["The column of prose goes on beside", "and on."] + ["the table for a good many lines yet"] * 6
    prose = "".join(f"BT 300 {697 - 11 * row} Td ({text}) Tj ET\n" for row, text in enumerate(words))
    lines = lines_of(converter, drawn(LEDGER) + prose)
    assert (cells_of(lines[:5]), [line.strip() for line in lines[5:]]) == (LEDGER, words)


def test_a_point_drawn_after_the_digits_stands_where_it_was_drawn(converter):
    # Each glyph is 600 units wide.
    late = "[(54) -600 (5) 1200 (.)] TJ", "[(7) -600 (6) 1200 (.)] TJ", "(It ends in 19.) Tj"
    content = "".join(f"BT 40 {700 - 14 * row} Td {text} ET\n" for row, text in enumerate(late))
    assert [line.strip() for line in lines_of(converter, content)] == ["54.5", "7.6", "It ends in 19."]
