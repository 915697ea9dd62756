"""One command's output: what the agent has not yet read in memory, and the whole of it in a file.

Output moves from a batch to the screen, where it can still be redrawn, and from there to the store.
"""

import bisect
import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple

from tools.base.encoding import decode
from tools.base.limits import KIB, READ_BYTES, RESULT_BYTES
from tools.shell.output import blanking, terminal
from tools.shell.output.store import Store
from tools.shell.runner.terminal.relay_wire import TERMINAL_COLUMNS, TERMINAL_ROWS

_BATCH_BYTES = 60 * KIB
_PAGE_BYTES = 1024 * KIB
_MARKER_BYTES = 80
# A program that writes to a pipe knows of no width, so it expects no line to wrap.
_PIPE_SCREEN = (200, 4096)
_OVERWRITTEN = "Carriage returns overwrote some text; `| cat -v` shows it."
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class Excerpt(NamedTuple):
    text: str
    notice: str = ""


class _Unread(NamedTuple):
    """A stretch of the output. Only its two ends are kept."""

    # Where it starts in the whole output.
    bytes_before: int = 0
    lines_before: int = 0
    head: bytes = b""
    tail: bytes = b""
    size: int = 0
    lines: int = 0
    # What the agent has already been shown of the text that comes next.
    shown: bytes = b""

    def after(self, shown: bytes) -> "_Unread":
        """The empty stretch that follows this one."""
        return _Unread(self.bytes_before + self.size, self.lines_before + self.lines, shown=shown)

    def plus(self, text: bytes) -> "_Unread":
        same = _common_length(self.shown, text)
        shown = self.shown[same:]
        if shown and same < len(text):
            # It has been redrawn, so it is new again from the start of the first line that differs.
            same, shown = text.rfind(b"\n", 0, same) + 1, b""
        new = text[same:]
        return _Unread(
            self.bytes_before + same,
            self.lines_before + text.count(b"\n", 0, same),
            self.head + new[: READ_BYTES - len(self.head)],
            (self.tail + new[-RESULT_BYTES:])[-RESULT_BYTES:],
            self.size + len(new),
            self.lines + new.count(b"\n"),
            shown,
        )


class Output:
    def __init__(
        self, folder: Path, secret_values: Callable[[], Collection[str]] = tuple, *, has_terminal: bool = False
    ) -> None:
        self._secret_values = secret_values
        self._has_terminal = has_terminal
        self._batch = bytearray()
        self._screen = terminal.Screen(*((TERMINAL_ROWS, TERMINAL_COLUMNS) if has_terminal else _PIPE_SCREEN))
        # The end of a line that has only partly scrolled off. A secret may run on from it.
        self._held = b""
        self._store = Store(folder)
        self._stored_tail = b""
        self._unread = _Unread()
        self._is_finished = False
        self.has_blanks = False

    def feed(self, data: bytes) -> None:
        self._batch += data
        if len(self._batch) > _BATCH_BYTES:
            self._draw()

    def finish(self) -> None:
        """No more output will come."""
        self._is_finished = True
        self._commit(self._on_screen())
        self._screen.clear()
        self._held = b""
        self._store.close()

    def _draw(self) -> None:
        data = bytes(self._batch)
        finished, self._batch[:] = (data, b"") if self._is_finished else terminal.split_unfinished(data)
        if finished and (scrolled := self._screen.write(finished)):
            text = self._blank(self._held + scrolled, self._secret_values())
            cut = max(text.rfind(b"\n") + 1, len(text) - blanking.PIECE_BYTES)
            self._commit(text[:cut])
            self._held = text[cut:]

    def _blank(self, text: bytes, values: Collection[str]) -> bytes:
        blanked = blanking.blank(text, values)
        self.has_blanks = self.has_blanks or blanked != text
        return blanked

    def _commit(self, text: bytes) -> None:
        self._store.add(text)
        self._stored_tail = (self._stored_tail + text[-RESULT_BYTES:])[-RESULT_BYTES:]
        self._unread = self._unread.plus(text)

    def _on_screen(self) -> bytes:
        self._draw()
        values = self._secret_values()
        text = self._blank(self._held + self._screen.text(), values)
        return text if self._is_finished else blanking.without_partial(text, values)

    @property
    def is_mid_line(self) -> bool:
        self._draw()
        return self._screen.is_mid_line

    def has_news(self) -> bool:
        on_screen = self._on_screen()
        return self._unread.plus(on_screen).size > 0

    def unread_from(self) -> int:
        """The position in the whole output at which the unread part starts."""
        on_screen = self._on_screen()
        return self._unread.plus(on_screen).bytes_before

    def page(self, start: int) -> tuple[str, int | None]:
        """Some output from a position on, and the position of the next page unless this is the last.

        Pages overlap, so that a search finds text that lies across two of them.
        """
        on_screen = self._on_screen()
        in_memory = self._unread.bytes_before + self._unread.size - len(self._stored_tail)
        if start < in_memory:
            data = self._store.read(start, _PAGE_BYTES)
            following = start + len(data) - RESULT_BYTES if len(data) == _PAGE_BYTES else in_memory
            return _readable(_whole_characters(data)), following
        data = (self._stored_tail + on_screen)[start - in_memory :]
        return _readable(_whole_characters(data)), None

    def recent(self) -> str:
        """The end of the output, whether or not it has been taken."""
        on_screen = self._on_screen()
        text = self._stored_tail + on_screen
        return _readable(text if len(text) < RESULT_BYTES else _from_line_start(text[-RESULT_BYTES:]))

    def take(self, room: int, *, stretch: int = 0) -> Excerpt:
        """What is new since the last time, in `room` bytes with its notice. `stretch` more are used to avoid a cut."""
        on_screen = self._on_screen()
        unread = self._unread.plus(on_screen)
        self._unread = self._unread.after(on_screen)
        # In a terminal, redrawing is what programs do.
        remark = _OVERWRITTEN if self._screen.was_overwritten and not self._has_terminal else ""
        self._screen.was_overwritten = False
        if self.has_blanks and (blanking.BLANK in unread.head + unread.tail or unread.size > READ_BYTES):
            remark = f"{remark} {blanking.NOTICE}".strip()
        room -= len(remark) + 1
        whole_room = room + stretch
        whole = _readable(unread.head) if unread.size <= whole_room else None
        fits = whole is not None and len(whole.encode()) <= whole_room
        excerpt = Excerpt(whole or "") if fits else self._cut(room, unread, on_screen)
        return Excerpt(excerpt.text, f"{remark} {excerpt.notice}".strip())

    def _cut(self, room: int, unread: _Unread, on_screen: bytes) -> Excerpt:
        where = self._store.publish(on_screen)
        room -= len(where.encode(errors="replace")) + 2 * _MARKER_BYTES
        head = _readable(terminal.split_unfinished(unread.head)[0]).encode()[: max(0, room // 3)]
        head = head[: head.rfind(b"\n") + 1] if b"\n" in head[len(head) // 2 :] else head
        # Half a character at the start would be taken for a sign of another encoding.
        tail = _from_line_start(_readable(_from_line_start(unread.tail)).encode()[-max(1, room - len(head)) :])
        lines = unread.lines - head.count(b"\n") - tail.count(b"\n")
        size = unread.size - len(head) - len(tail)
        amount = f"{lines} lines" if lines > 1 else f"{size} bytes" if size > 0 else "some output"
        first = unread.lines_before + head.count(b"\n") + 1
        joint = "" if head.endswith(b"\n") else "\n"
        text = f"{head.decode(errors='ignore')}{joint}[{amount} left out]\n{tail.decode(errors='ignore')}"
        return Excerpt(text, f"{where} The part left out starts at offset={first}." if self._store.path else where)


def _from_line_start(data: bytes) -> bytes:
    """Or, in a long line, from the start of a UTF-8 character."""
    return data.partition(b"\n")[2] if b"\n" in data[: len(data) // 2] else _from_character_start(data)


def _from_character_start(data: bytes) -> bytes:
    return data.lstrip(bytes(range(0x80, 0xC0)))


def _readable(data: bytes) -> str:
    try:
        text = data.decode()
    except UnicodeDecodeError:
        text = decode(data).replace("\r\n", "\n")
    return _CONTROLS.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


def _common_length(one: bytes, other: bytes) -> int:
    return bisect.bisect(range(min(len(one), len(other))), False, key=lambda end: one[: end + 1] != other[: end + 1])


def _whole_characters(data: bytes) -> bytes:
    return terminal.split_unfinished(_from_character_start(data))[0]
