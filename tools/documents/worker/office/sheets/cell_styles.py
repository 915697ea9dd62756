"""How a cell's number format and font show its value."""

from collections.abc import Callable
from typing import NamedTuple

from tools.documents.worker.office import number_formats, runs, symbols
from tools.documents.worker.office.layout import table_cell


class Font(NamedTuple):
    marks: int = 0
    # Its name, if it is a symbol font.
    symbols: str = ""

    def run(self, text: str) -> runs.Run:
        return symbols.in_font(text, self.symbols) if self.symbols else text, self.marks


# A text in stretches. The font of a stretch is None where it is the cell's own.
RichText = list[tuple[str, Font | None]]
PLAIN = Font()


class CellStyle(NamedTuple):
    code: str = "General"
    font: Font = PLAIN
    # On a protected sheet, only cells that are not locked may be changed.
    is_locked: bool = True

    def numbers(self, is_1904: bool) -> Callable[[str | float], str]:
        show = number_formats.formatter(self.code, is_1904)
        if self.font == PLAIN and "|" not in self.code and self.code.isprintable():
            return show
        return lambda stored: table_cell(runs.joined([self.font.run(show(stored))]))

    def texts(self) -> Callable[[str | RichText], str]:
        before, after = number_formats.text_around(self.code)
        is_plain = self.font == PLAIN and not before and not after

        def show(text: str | RichText) -> str:
            if isinstance(text, str):
                if is_plain and text.isascii():
                    return table_cell(text)
                text = [(text, None)]
            words = runs.joined([(font or self.font).run(stretch) for stretch, font in text])
            return words and table_cell(before + words + after)

        return show
