"""Types an agent's input into a terminal as a person would: each line once the program is ready for it.

Written all at once, input would be lost. A terminal cuts a long line short, and many prompts discard what was typed
before they appeared.
"""

import os
import re
import select
import sys
import termios
import time

from tools.shell.runner.terminal.relay_wire import END_OF_FILE, IMPLIED_ENTER, INTERRUPT

if sys.platform == "win32":
    raise ImportError("not for Windows")

# Under the longest line that a terminal holds: 4,096 bytes on Linux, and 1,024 on macOS.
_PIECE_BYTES = 4000 if sys.platform == "linux" else 1000
# More lines than this are data, not answers, and are pasted many at a time.
_ANSWERS = 40
# When the program is not seen to wait, a line is typed ahead after this long.
_TYPE_AHEAD_SECONDS = 0.3
_LINE_END = re.compile(b"[\n" + END_OF_FILE + IMPLIED_ENTER + b"]")


class Keyboard:
    def __init__(self, master: int, terminal: int, *, sees_waits: bool) -> None:
        self._master, self._terminal = master, terminal
        self._patience = _TYPE_AHEAD_SECONDS if sees_waits else _TYPE_AHEAD_SECONDS / 10
        self._typed_at = 0.0
        self._line_bytes = 0
        self.is_pasting = False
        self._needs_flush = False
        # A single key was typed, and whether Enter follows depends on what the program makes of it.
        self._is_trying_key = False
        self.pending = b""
        self.received = 0

    def add(self, data: bytes) -> None:
        self.received += len(data)
        _, interrupt, data = data.rpartition(INTERRUPT)
        if interrupt:
            # As in any terminal, it overtakes and discards what has not been read.
            self.pending, self._line_bytes, self._needs_flush = b"", 0, False
            termios.tcflush(self._terminal, termios.TCIFLUSH)
            self._write(INTERRUPT)
        self.pending += data
        self.is_pasting = self.pending.count(b"\n") > _ANSWERS or len(self.pending) > _PIECE_BYTES

    def saw_output(self, data: bytes) -> None:
        """A prompt that moves on at "y" needs no Enter, which would answer the next question."""
        if self._is_trying_key and b"\n" in data:
            self._is_trying_key = False
            self.pending = self.pending.removeprefix(IMPLIED_ENTER)

    def is_queued(self) -> bool:
        """Whether the terminal holds input that the program has yet to read."""
        return bool(select.select([self._terminal], [], [], 0)[0])

    def type_next(self, *, is_awaited: bool) -> bool:
        """Type the next line or piece if it is time to, and say whether it was."""
        if not self.pending or self.is_queued():
            return False
        takes_lines = bool(termios.tcgetattr(self._terminal)[3] & termios.ICANON)
        is_mid_line = self._line_bytes > 0 and not takes_lines and not self._is_trying_key
        if not (is_awaited or is_mid_line or time.monotonic() > self._typed_at + self._patience):
            return False
        if self._needs_flush:
            self._needs_flush = False
            if takes_lines:
                # In the middle of a line this key hands over what is there, and does not end the input.
                return bool(self._write(END_OF_FILE))
        piece = self._next_piece()
        is_key = len(piece) == 2 and piece.endswith(IMPLIED_ENTER) and not self._line_bytes
        if self._is_trying_key:
            self._is_trying_key = False
        elif is_key and not takes_lines:
            piece, self._is_trying_key = piece[:1], True
            # In a list of choices, a space ticks one.
            if piece == b" ":
                self.pending, self._is_trying_key = piece + self.pending[2:], False
        # The Enter key sends a carriage return, and prompts in raw mode take nothing else for it.
        enter = b"\n" if takes_lines else b"\r"
        piece = piece[: self._write(piece.replace(b"\n", enter).replace(IMPLIED_ENTER, enter))]
        self.pending = self.pending[len(piece) :]
        self.is_pasting = self.is_pasting and bool(self.pending)
        is_unfinished = len(piece) == _PIECE_BYTES and not _LINE_END.match(piece[-1:])
        self._line_bytes = len(piece) if is_unfinished or self._is_trying_key else 0
        self._needs_flush = is_unfinished and takes_lines
        return bool(piece)

    def _next_piece(self) -> bytes:
        piece = self.pending[:_PIECE_BYTES]
        if self.is_pasting and (end := piece.partition(END_OF_FILE)[0].rfind(b"\n")) >= 0:
            return piece[: end + 1]
        return piece[: match.end()] if (match := _LINE_END.search(piece)) else piece

    def _write(self, data: bytes) -> int:
        self._typed_at = time.monotonic()
        try:
            return os.write(self._master, data)
        except BlockingIOError:
            return 0
