"""A workbook in the binary format of Excel 5 to 2003: a stream of records, inside a compound file."""

import io
import struct
from collections import defaultdict
from collections.abc import Iterator

import olefile  # type: ignore[import-untyped]

from tools.documents.wire import ENCRYPTED, UnreadableError
from tools.documents.worker.office import layout
from tools.documents.worker.office.sheets.addresses import column_letters
from tools.documents.worker.office.sheets.binary import ERRORS, LEFT_OUT, Cells, font_of, stretches
from tools.documents.worker.office.sheets.cell_styles import RichText
from tools.documents.worker.office.sheets.grid import HIDDEN_LINES, Grids, Rows

# The records that matter here, by the names that the format's specification gives them.
_BOF, _EOF, _FILE_PASS, _CODE_PAGE, _DATE_1904 = 0x809, 0x0A, 0x2F, 0x42, 0x22
_FONT, _FORMAT, _XF, _BOUND_SHEET, _SST, _ROW, _COL_INFO = 0x31, 0x41E, 0xE0, 0x85, 0xFC, 0x208, 0x7D
_LABEL_SST, _NUMBER, _RK, _MUL_RK, _FORMULA, _STRING = 0xFD, 0x203, 0x27E, 0xBD, 0x06, 0x207
_LABEL, _RICH_LABEL, _BOOL_ERR = 0x204, 0xD6, 0x205
_CONTINUE = b"\x3c\0"
_CELLS = frozenset({_LABEL_SST, _NUMBER, _RK, _MUL_RK, _FORMULA, _LABEL, _RICH_LABEL, _BOOL_ERR})
# Some programs give a formula's record the number that it had in an earlier version.
_OLD_FORMULAS = frozenset({0x206, 0x406})
_CELLS |= _OLD_FORMULAS
_TELLING = _CELLS | {_BOF, _EOF, _STRING, _ROW, _COL_INFO}
_SETTINGS = frozenset({_EOF, _FILE_PASS, _CODE_PAGE, _DATE_1904, _FONT, _FORMAT, _XF, _BOUND_SHEET, _SST})
_HEADER, _PLACE, _INTEGER, _DOUBLE = (struct.Struct(form).unpack_from for form in ("<HH", "<HHH", "<i", "<d"))
_CODE_PAGES = {1200: "cp1252", 10000: "mac-roman", 32768: "mac-roman", 32769: "cp1252"}


def workbook_stream(data: bytes) -> bytes | None:
    """None for a compound file of another program."""
    try:
        with olefile.OleFileIO(io.BytesIO(data)) as file:
            name = next(filter(file.exists, ("Workbook", "Book")), None)
            return _content(file, name, data) if name else None
    except OSError:
        return None


def _content(file: olefile.OleFileIO, name: str, data: bytes) -> bytes:
    """Most streams lie in one piece, and olefile would take a while to collect that sector by sector."""
    entry, step = file.root.kids_dict[name.lower()], file.sectorsize
    first, last = entry.isectStart, entry.isectStart + (entry.size - 1) // step
    if not entry.is_minifat and last < len(file.fat) and file.fat[first:last].tolist() == [*range(first + 1, last + 1)]:
        return data[(first + 1) * step : (first + 1) * step + entry.size]
    return bytes(file.openstream(name).read())


def read_xls(stream: bytes) -> tuple[str, list[str]]:
    book, grids, lost = _Book(stream), Grids(), 0
    for name, start, is_hidden in book.sheets:
        try:
            grids.add(name, book.rows(start), is_hidden)
        except (struct.error, LookupError, ValueError):
            lost += 1
    notices = [LEFT_OUT, *([HIDDEN_LINES] if book.has_hidden_lines else []), *grids.notices()]
    if lost:
        notices.append(f"Damaged and left out: {lost} of {len(book.sheets)} sheets.")
    return layout.stacked(grids.blocks), notices


class _Record:
    """A long record goes on in Continue records. Where one cuts a text, the next says how wide its letters are."""

    def __init__(self, stream: bytes, start: int, at: int) -> None:
        """`start` is where its content starts in the stream, and `at` where to begin reading in that content."""
        parts, self._cuts, self.at, length = [], [], at, 0
        while True:
            size = _HEADER(stream, start - 4)[1]
            parts.append(stream[start : start + size])
            self._cuts.append(length := length + len(parts[-1]))
            start += size + 4
            if start > len(stream) or not stream.startswith(_CONTINUE, start - 4):
                break
        self.data = b"".join(parts)
        self._cuts.reverse()

    def number(self, size: int) -> int:
        self.at += size
        return int.from_bytes(self.data[self.at - size : self.at], "little")

    def letters(self, count: int, flags: int) -> str:
        units = b""
        while count:
            while self._cuts and self._cuts[-1] < self.at:
                self._cuts.pop()
            if not self._cuts or self.at >= len(self.data):
                break
            if self._cuts[-1] == self.at:
                self._cuts.pop()
                flags = self.number(1)
                continue
            width = 1 + (flags & 1)
            taken = max(min(count, (self._cuts[-1] - self.at) // width), 1)
            piece = self.data[self.at : self.at + taken * width]
            self.at, count = self.at + taken * width, count - taken
            if width == 1 and not count and not units:
                return piece.decode("latin-1")
            units += piece if width == 2 else piece.decode("latin-1").encode("utf-16-le")
        return units.decode("utf-16-le", "replace")


class _Book:
    def __init__(self, stream: bytes) -> None:
        self._stream, self._cells = stream, Cells()
        self._is_unicode = stream[4:6] != b"\x00\x05"
        self._codec = "cp1252"
        self.sheets: list[tuple[str, int, bool]] = []
        self.has_hidden_lines = False
        for kind, at, size in self._records(0, _SETTINGS):
            if kind == _XF:
                self._cells.styles.append(_HEADER(stream, at))
            elif kind == _EOF:
                break
            else:
                self._learn(kind, at, stream[at : at + size])

    def _records(self, at: int, wanted: frozenset[int]) -> Iterator[tuple[int, int, int]]:
        """The kind of each, and the start and size of its content."""
        stream, last = self._stream, len(self._stream) - 4
        while at <= last:
            kind, size = _HEADER(stream, at)
            at += 4
            if kind in wanted:
                yield kind, at, size
            at += size

    def _text(self, start: int, at: int, length_size: int) -> str:
        stream, letters = self._stream, start + at + length_size + 1
        if self._is_unicode and letters <= (end := start + _HEADER(stream, start - 4)[1]) <= len(stream):
            is_wide, count = stream[letters - 1] & 1, int.from_bytes(stream[start + at : letters - 1], "little")
            # Nearly every text ends within its own record.
            if (stop := letters + (count << is_wide)) <= end:
                return stream[letters:stop].decode("utf-16-le" if is_wide else "latin-1", "replace")
        record = _Record(stream, start, at)
        count = record.number(length_size)
        if self._is_unicode:
            return record.letters(count, record.number(1))
        return record.data[record.at : record.at + count].decode(self._codec, "replace")

    def _learn(self, kind: int, start: int, data: bytes) -> None:
        cells, first = self._cells, int.from_bytes(data[:2], "little")
        if kind == _FONT:
            font = font_of(data, self._text(start, 14, 1))
            # No font has the number 4.
            cells.fonts += [font] * (2 if len(cells.fonts) == 4 else 1)
        elif kind == _FORMAT:
            cells.codes[first] = self._text(start, 2, 2 if self._is_unicode else 1)
        elif kind == _BOUND_SHEET and data[5] < 2:
            # Sheets of the other types hold a chart or a macro's code.
            self.sheets.append((self._text(start, 6, 1), int.from_bytes(data[:4], "little"), bool(data[4] & 3)))
        elif kind == _SST:
            cells.strings += self._strings(_Record(self._stream, start, 8))
        elif kind == _DATE_1904:
            cells.is_1904 = first == 1
        elif kind == _CODE_PAGE:
            self._codec = _CODE_PAGES.get(first, f"cp{first}")
        elif kind == _FILE_PASS:
            raise UnreadableError(ENCRYPTED)

    def _strings(self, record: _Record) -> Iterator[str | RichText]:
        while record.at < len(record.data):
            count, flags = record.number(2), record.number(1)
            changes, extra = record.number(2) if flags & 8 else 0, record.number(4) if flags & 4 else 0
            text = record.letters(count, flags)
            fonts = [(record.number(2), record.number(2)) for _ in range(changes)] if changes else None
            record.at += extra
            yield stretches(text, fonts, self._cells.fonts) if fonts else text

    def rows(self, start: int) -> Rows:
        rows: defaultdict[int, dict[str, str]] = defaultdict(dict)
        stream, cells, depth, row, column, style = self._stream, self._cells, 0, dict[str, str](), 0, 0
        for kind, at, size in self._records(start, _TELLING):
            text = ""
            if kind in _CELLS and depth == 1:
                number, column, style = _PLACE(data := stream[at : at + size])
                row = rows[number + 1]
                if kind == _LABEL_SST:
                    text = cells.shared(style, int.from_bytes(data[6:10], "little"))
                elif kind == _RK:
                    text = cells.packed(style, _INTEGER(data, 6)[0])
                elif kind == _MUL_RK:
                    for place, cell in enumerate(struct.iter_unpack("<Hi", data[4:-2]), column + 1):
                        row[column_letters(place)] = cells.packed(*cell)
                else:
                    text = self._value(_FORMULA if kind in _OLD_FORMULAS else kind, at, data, style)
            elif kind == _STRING:
                # The result of the formula before it.
                text = cells.text(style, self._text(at, 0, 2))
            elif kind in (_BOF, _EOF):
                # A chart on the sheet has a beginning and an end of its own.
                depth += 1 if kind == _BOF else -1
                if depth < 1:
                    return rows
            elif kind in (_ROW, _COL_INFO) and (stream[at + 12] & 0x20 if kind == _ROW else stream[at + 8] & 1):
                self.has_hidden_lines = True
            if text:
                row[column_letters(column + 1)] = text
        raise ValueError("the sheet is cut short")

    def _value(self, kind: int, start: int, data: bytes, style: int) -> str:
        cells = self._cells
        if kind == _NUMBER or (kind == _FORMULA and data[12:14] != b"\xff\xff"):
            return cells.number(style, _DOUBLE(data, 6)[0])
        if kind in (_LABEL, _RICH_LABEL):
            return cells.text(style, self._text(start, 6, 2))
        # 1 is a truth value and 2 an error.
        sort, value = (data[6], data[8]) if kind == _FORMULA else (data[7] + 1, data[6])
        return {1: "TRUE" if value else "FALSE", 2: ERRORS.get(value, "#N/A")}.get(sort, "")
