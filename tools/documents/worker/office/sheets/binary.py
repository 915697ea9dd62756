"""What Excel's two binary formats, .xls and .xlsb, have in common."""

import functools
import struct
from collections.abc import Callable
from itertools import pairwise

from tools.documents.worker.office import runs, symbols
from tools.documents.worker.office.number_formats import BUILT_IN
from tools.documents.worker.office.sheets.cell_styles import PLAIN, CellStyle, Font, RichText

LEFT_OUT = "Any charts, comments, text boxes, form controls and conditional formats are left out."
ERRORS = {0: "#NULL!", 7: "#DIV/0!", 15: "#VALUE!", 23: "#REF!", 29: "#NAME?", 36: "#NUM!", 42: "#N/A"}


class Cells:
    """A workbook's styles and shared strings, and the text that they give a cell."""

    def __init__(self) -> None:
        self.is_1904 = False
        self.codes = dict(BUILT_IN)
        self.fonts: list[Font] = []
        # The number of each style's font, and of its format.
        self.styles: list[tuple[int, ...]] = []
        self.strings: list[str | RichText] = []
        self._shows = functools.cache(self._new_shows)
        self.number = functools.lru_cache(4096)(self._number)
        self.packed = functools.lru_cache(4096)(self._packed)
        self.shared = functools.lru_cache(4096)(self._shared)

    def text(self, style: int, text: str | RichText) -> str:
        return self._shows(style)[1](text)

    def _number(self, style: int, value: float) -> str:
        return self._shows(style)[0](value)

    def _packed(self, style: int, packed: int) -> str:
        """An "RK" number: 30 bits of an integer or of a double, which may stand for a hundredth of itself."""
        value = packed >> 2 if packed & 2 else struct.unpack("<d", struct.pack("<4xi", packed & ~3))[0]
        return self._shows(style)[0](value / 100 if packed & 1 else value)

    def _shared(self, style: int, index: int) -> str:
        return self.text(style, self.strings[index]) if index < len(self.strings) else "[missing text]"

    def _new_shows(self, index: int) -> tuple[Callable[[str | float], str], Callable[[str | RichText], str]]:
        font, code = self.styles[index] if index < len(self.styles) else (0, 0)
        style = CellStyle(self.codes.get(code, "General"), self.fonts[font] if font < len(self.fonts) else PLAIN)
        return style.numbers(self.is_1904), style.texts()


def font_of(record: bytes, name: str) -> Font:
    marks = {1: runs.RAISED, 2: runs.LOWERED}.get(record[8], 0) | (runs.STRUCK if record[2] & 8 else 0)
    return Font(marks, symbols.symbol_font(name))


def stretches(text: str, changes: list[tuple[int, int]], fonts: list[Font]) -> RichText:
    """`changes` gives each place where the font changes, and the number of the new font."""
    units = text.encode("utf-16-le")
    return [
        (units[2 * start : 2 * end].decode("utf-16-le", "replace"), fonts[font] if 0 <= font < len(fonts) else None)
        for (start, font), (end, _) in pairwise([(0, -1), *changes, (len(units), -1)])
    ]
