import random

from server.review.rows import ROWS_AT_ONCE, diff_rows
from tools.workspace.contents.preview import compare


def test_the_pages_of_rows_hold_every_line_with_its_number():
    chance = random.Random(1)
    words = ["a", "b", " ", "-", "+", "é", "@@ -1 +1 @@", "["]
    for _ in range(10):
        old = ["".join(chance.choices(words, k=12)) for _ in range(600)]
        new = [line.replace("a", "c", 1) if chance.random() < 0.4 else line for line in old if chance.random() < 0.9]
        lines = compare("\n".join(old).encode(), "\n".join(new).encode()).lines
        rows = [row for at in range(0, len(lines), ROWS_AT_ONCE) for row in diff_rows(lines, at)["rows"]]
        assert ["".join(row["parts"]) for row in rows] == lines
        for row, line in zip(rows, lines, strict=True):
            if row["kind"] != "hunk":
                assert (old if row["kind"] == "minus" else new)[row["line"] - 1] == line[1:]
