"""The screen against a plain grid of cells, on seeded random output."""

import random

import pytest

from tools.shell.output.output import Output
from tools.shell.output.terminal import Screen

ROWS, COLUMNS = 6, 10


class Grid:
    """What a terminal does, cell by cell and with no short cuts."""

    def __init__(self):
        self.cells = [[" "] * COLUMNS for _ in range(ROWS)]
        self.above = []
        self.row = self.column = 0

    def line_feed(self):
        self.row, self.column = self.row + 1, 0
        if self.row == ROWS:
            self.above.append(self.cells.pop(0))
            self.cells.append([" "] * COLUMNS)
            self.row -= 1

    def print(self, text):
        for character in text:
            if character == "\n" or self.column == COLUMNS:
                self.line_feed()
            if character != "\n":
                self.cells[self.row][self.column] = character
                self.column += 1

    def move(self, row, column):
        self.row, self.column = min(max(row, 0), ROWS - 1), min(max(column, 0), COLUMNS - 1)

    def erase(self, start, end):
        self.cells[self.row][start:end] = " " * (end - start)

    def step(self, chance):
        """Do something at random, and return the output that asks for it."""
        row, column, count = self.row, min(self.column, COLUMNS - 1), chance.choice([1, 1, 2, 3, 20])
        moves = {
            f"\x1b[{count}A": (row - count, column),
            f"\x1b[{count}B": (row + count, column),
            f"\x1b[{count}C": (row, column + count),
            f"\x1b[{count}D": (row, column - count),
            f"\x1b[{count}F": (row - count, 0),
            f"\x1b[{count}G": (row, count - 1),
            f"\x1b[{count};2H": (count - 1, 1),
            "\r": (row, 0),
            "\b": (row, column - 1),
        }
        erasures = {"\x1b[K": (column, COLUMNS), "\x1b[1K": (0, column + 1), "\x1b[2K": (0, COLUMNS)}
        erasures["\x1b[J"] = erasures["\x1b[K"]
        sent = chance.choice([*moves, *erasures, "\x1b[1;32m", "\x1b]0;title\x1b\\", *[""] * 12])
        if sent in moves:
            self.move(*moves[sent])
        elif sent in erasures:
            self.erase(*erasures[sent])
        elif not sent:
            self.print(sent := "".join(chance.choices("abcdefé\n", k=chance.choice([1, 4, 12, 90]))))
        if sent == "\x1b[J":
            self.cells[row + 1 :] = [[" "] * COLUMNS for _ in range(row + 1, ROWS)]
        return sent

    def text(self):
        return "".join("".join(row) for row in self.above + self.cells)


@pytest.mark.parametrize("seed", range(10))
def test_the_screen_keeps_the_characters_that_a_terminal_keeps(seed):
    chance = random.Random(seed)
    for _ in range(150):
        grid, screen = Grid(), Screen(ROWS, COLUMNS)
        sent = [grid.step(chance) for _ in range(chance.randrange(30))]
        kept = b"".join(screen.write(piece.encode()) for piece in sent) + screen.text()
        # The grid does not know which rows wrapped, so the order of characters is compared, and not the gaps.
        assert "".join(kept.decode().split()) == grid.text().replace(" ", ""), sent


@pytest.mark.parametrize("seed", range(10))
def test_the_stored_output_is_the_same_however_it_arrives_and_is_read(tmp_path, seed):
    chance, grid = random.Random(seed), Grid()
    data = "".join(grid.step(chance) for _ in range(1500)).encode()
    whole, pieces, at = Output(tmp_path, has_terminal=True), Output(tmp_path, has_terminal=True), 0
    whole.feed(data)
    while at < len(data):
        pieces.feed(data[at : (at := at + chance.randrange(1, 200))])
        assert not {"\x1b", "\r", "\b", "\ufffd"} & set(pieces.take(7000).text)
    whole.finish()
    pieces.finish()
    assert whole.page(0) == pieces.page(0)


def test_lines_that_wrap_come_out_whole():
    screen, text = Screen(ROWS, COLUMNS), b"".join(b"x" * length + b"\n" for length in range(100))
    assert screen.write(text) + screen.text() == text
