"""Output as a terminal would leave it: no colours, and redrawn text once.

pyte does this too, but cell by cell, which is far too slow for the output of a build, and it breaks long lines.
Here plain text passes through in bulk, and a line that wrapped on the screen comes out whole.
"""

import re

# Control sequences, strings such as titles and links, and short escapes such as a change of character set.
_SEQUENCE = r"\x1b(?:\[[0-?]*+[ -/]*+[@-~]|[\]PX^_][^\x07\x1b\n]*+(?:\x07|\x1b\\)|[ -/]*+[0-Z\\^-~])"
_MOVEMENT = r"\x1b(?:\[[\d;]{0,12}[A-HJKPXdfsu`@]|[78Mc])"
_DECORATION = re.compile(f"(?!{_MOVEMENT}){_SEQUENCE}")
_CONTROL = re.compile(f"({_MOVEMENT}|\r|\b+)")
_UNFINISHED = re.compile(
    rb"(?:\x1b(?:\[[0-?]*[ -/]*|[\]PX^_][^\x07\x1b\n]*\x1b?|[ -/]*)"
    rb"|[\xc2-\xf4]|[\xe0-\xf4][\x80-\xbf]|[\xf0-\xf4][\x80-\xbf]{2})\Z"
)
_LONGEST_ESCAPE = 512
# As git and ninja count their steps. A percentage would be no sure sign, since data has those too.
_STEP_COUNTER = re.compile(r"\(\d+/\d+\)|\[\d+/\d+\]")


def split_unfinished(data: bytes) -> tuple[bytes, bytes]:
    """Sets apart an escape sequence or a character whose end has not arrived."""
    match = _UNFINISHED.search(data, max(0, len(data) - _LONGEST_ESCAPE))
    return (data[: match.start()], match[0]) if match else (data, b"")


class Screen:
    """Bytes that are not UTF-8 pass through unchanged, for the reader to decode."""

    def __init__(self, rows: int, columns: int) -> None:
        self._height, self._width = rows, columns
        self._one_row = re.compile(f"[^\n]{{1,{columns}}}\n?|\n")
        # A row ends in "\n" unless its line wraps onto the next row, or it is the last.
        self._rows = [""]
        self._row = self._column = 0
        self._saved = (0, 0)
        self._scrolled: list[str] = []
        # A progress bar does this, but so does a field cut from a file with Windows line ends.
        self.was_overwritten = False
        self._has_returned = False

    def write(self, data: bytes) -> bytes:
        """Returns what has scrolled off the top, which nothing can change any more."""
        text = data.decode(errors="surrogateescape")
        if "\x1b" in text:
            text = _DECORATION.sub("", text)
        if "\r" in text:
            text = text.replace("\r\n", "\n")
        # In UTF-16 or binary data the control bytes mean something else.
        has_controls = "\0" not in text and any(control in text for control in "\x1b\r\b")
        for at, piece in enumerate(_CONTROL.split(text) if has_controls else [text]):
            if at % 2:
                self._control(piece)
            elif piece:
                self._print(piece)
        scrolled, self._scrolled = "".join(self._scrolled), []
        return scrolled.encode(errors="surrogateescape")

    def text(self) -> bytes:
        """What is on the screen, without the blank rows below the cursor."""
        end = len(self._rows)
        while end > self._row + 1 and not self._rows[end - 1].strip("\n"):
            end -= 1
        text = "".join(self._rows[:end])
        if end == self._row + 1 and self._rows[self._row] == "\n":
            text = text[:-1]
        return text.encode(errors="surrogateescape")

    @property
    def is_mid_line(self) -> bool:
        """Whether the cursor stands after some text, as it does at a prompt."""
        return self._column > 0

    def _print(self, text: str) -> None:
        if self._has_returned and text[0] != "\n" and (row := self._rows[self._row].strip()):
            self.was_overwritten = self.was_overwritten or not _STEP_COUNTER.search(row)
        self._has_returned = False
        at = 0
        while at < len(text):
            if self._row == len(self._rows) - 1 and self._column == len(self._rows[-1]):
                self._append(text[at:])
                return
            if text[at] == "\n":
                self._move_to(self._row + 1, 0, scrolls=True)
                at += 1
                continue
            if self._column >= self._width:
                self._move_to(self._row + 1, 0, scrolls=True)
                if self._row:
                    self._rows[self._row - 1] = self._rows[self._row - 1].removesuffix("\n")
            piece = text[at : at + self._width - self._column].partition("\n")[0]
            self._splice(self._column, self._column + len(piece), piece)
            self._column += len(piece)
            at += len(piece)

    def _append(self, text: str) -> None:
        """The fast path: the cursor is at the very end, so there is nothing to overwrite."""
        text = self._rows.pop() + text
        if len(lines := text.rsplit("\n", self._height)) > self._height:
            self._scrolled += [*self._rows, lines[0], "\n"]
            self._rows, text = [], text[len(lines[0]) + 1 :]
            self._saved = (0, self._saved[1])
        self._rows += self._one_row.findall(text)
        if not text or text.endswith("\n"):
            self._rows.append("")
        self._row, self._column = len(self._rows) - 1, len(self._rows[-1])
        self._scroll(len(self._rows) - self._height)

    def _scroll(self, count: int) -> None:
        if count > 0:
            self._scrolled += self._rows[:count]
            del self._rows[:count]
            self._row -= count
            self._saved = (max(0, self._saved[0] - count), self._saved[1])

    def _move_to(self, row: int, column: int, *, scrolls: bool = False) -> None:
        self._row = max(0, row if scrolls else min(row, self._height - 1))
        self._column = max(0, min(column, self._width - 1))
        if (missing := self._row + 1 - len(self._rows)) > 0:
            self._rows[-1] += "\n"
            self._rows += [*["\n"] * (missing - 1), ""]
            self._scroll(len(self._rows) - self._height)

    def _splice(self, start: int, end: int, text: str) -> None:
        """Replace some columns of the cursor's row."""
        row = self._rows[self._row].removesuffix("\n")
        wraps = row == self._rows[self._row]
        row = ((row[:start].ljust(start) if text else row[:start]) + text + row[end:])[: self._width]
        is_open = self._row == len(self._rows) - 1 or (wraps and len(row) == self._width)
        self._rows[self._row] = row if is_open else f"{row}\n"

    def _blank(self, start: int, end: int) -> None:
        has_more = len(self._rows[self._row].removesuffix("\n")) > end
        self._splice(start, end, " " * (end - start) if has_more else "")

    def _control(self, sequence: str) -> None:
        self._has_returned = sequence == "\r"
        row, column = self._row, min(self._column, self._width - 1)
        if sequence == "\r":
            self._column = 0
            return
        if sequence[0] == "\b":
            self._move_to(row, column - len(sequence))
            return
        first, second = (int(number or 0) for number in f"{sequence[2:-1]};".split(";")[:2])
        count = min(first or 1, max(self._height, self._width))
        match sequence[-1]:
            case "A" | "M":
                self._move_to(row - count, column)
            case "B":
                self._move_to(row + count, column)
            case "C":
                self._move_to(row, column + count)
            case "D":
                self._move_to(row, column - count)
            case "E":
                self._move_to(row + count, 0)
            case "F":
                self._move_to(row - count, 0)
            case "G" | "`":
                self._move_to(row, count - 1)
            case "d":
                self._move_to(count - 1, column)
            case "H" | "f":
                self._move_to(count - 1, second - 1)
            case "7" | "s":
                self._saved = (row, column)
            case "8" | "u":
                self._move_to(*self._saved)
            case "P":
                self._splice(column, column + count, "")
            case "@":
                self._splice(column, column, " " * count)
            case "X":
                self._blank(column, column + count)
            case "K":
                self._blank(column if first == 0 else 0, column + 1 if first == 1 else self._width)
            case "J":
                self._erase_screen(first, column)
            case "c":
                self._start_page()

    def _erase_screen(self, part: int, column: int) -> None:
        if part == 0:
            del self._rows[self._row + 1 :]
            self._rows[-1] = self._rows[-1].removesuffix("\n")[:column]
        elif part == 1:
            self._rows[: self._row] = ["\n"] * self._row
            self._blank(0, column + 1)
        elif part == 2:
            self._start_page()

    def _start_page(self) -> None:
        """Clearing the screen scrolls it away, as in many terminals: a watcher must not erase errors unseen."""
        if page := "".join(self._rows).rstrip("\n"):
            self._scrolled.append(f"{page}\n")
        self.clear()

    def clear(self) -> None:
        self._rows, self._row, self._column, self._saved = [""], 0, 0, (0, 0)
