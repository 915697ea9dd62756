"""One command's output: its head and tail in memory, and the whole of it in a file."""

import contextlib
import os
import re
import secrets
import time
from collections.abc import Callable, Collection
from pathlib import Path
from typing import BinaryIO, NamedTuple

from tools.base.encoding import decode
from tools.base.limits import MIB, RESULT_BYTES
from tools.shell import output_secrets, terminal

STORED_BYTES = 64 * MIB
KEPT_FILES = 200
KEPT_BYTES = 1024 * MIB
KEPT_SECONDS = 7 * 24 * 3600

_BATCH_BYTES = 65536
# So much stays open to being redrawn.
_REDRAWN_BYTES = 4096
_MARKER_BYTES = 80
# A progress bar does this, but so does a field cut from a file with Windows line ends.
_OVERWRITE = re.compile(rb"\r(?<=[^\n]\r)[^\r\n\x1b\0]")
_OVERWRITTEN = "Carriage returns overwrote some text; `| cat -v` shows it."
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class Excerpt(NamedTuple):
    text: str
    notice: str = ""


class Output:
    def __init__(self, folder: Path, secret_values: Callable[[], Collection[str]] = tuple) -> None:
        self._secret_values = secret_values
        self._recent = b""
        # Output moves from `_open`, where it can still be redrawn, to the head, the tail and the store.
        self._open = bytearray()
        self._shown_of_open = b""
        self._head = self._tail = b""
        self._unread_bytes = self._unread_lines = self._read_lines = 0
        self._store = _Store(folder)
        self._was_overwritten = False
        self.has_news = False

    def feed(self, data: bytes) -> None:
        self.has_news = True
        joint = max(0, len(self._open) - 1)
        self._open += data
        self._was_overwritten = self._was_overwritten or _OVERWRITE.search(self._open, joint) is not None
        if len(self._open) > _BATCH_BYTES:
            finished, unfinished = terminal.split_unfinished(bytes(self._open))
            text = self._clean(finished)
            cut = max(0, len(text) - _REDRAWN_BYTES)
            self._commit(text[:cut])
            self._open[:] = text[cut:] + unfinished

    def _clean(self, data: bytes) -> bytes:
        return output_secrets.blank(terminal.clean(data), self._secret_values())

    def recent(self) -> str:
        """The end of the output, whether or not it has been taken."""
        text = self._recent + self._clean(terminal.split_unfinished(bytes(self._open))[0]).removesuffix(b"\r")
        text = output_secrets.without_partial(text, self._secret_values())
        return _readable(text if len(text) < RESULT_BYTES else _from_line_start(text[-RESULT_BYTES:]))

    def _commit(self, text: bytes) -> None:
        if text:
            self._recent = (self._recent + text[-RESULT_BYTES:])[-RESULT_BYTES:]
            self._store.add(text)
            self._count_as_unread(text)
            self._shown_of_open = b""

    def _count_as_unread(self, text: bytes) -> None:
        text = text.removeprefix(self._shown_of_open)
        self._head += text[: RESULT_BYTES - len(self._head)]
        self._tail = (self._tail + text[-RESULT_BYTES:])[-RESULT_BYTES:]
        self._unread_bytes += len(text)
        self._unread_lines += text.count(b"\n")

    def finish(self) -> None:
        """No more output will come."""
        self._commit(self._clean(bytes(self._open)).removesuffix(b"\r"))
        self._open.clear()
        self._store.close()

    def take(self, room: int) -> Excerpt:
        """What is new since the last time. Its text and notice fit in `room` bytes."""
        if self._open:
            finished, unfinished = terminal.split_unfinished(bytes(self._open))
            lines, newline, last = self._clean(finished).rpartition(b"\n")
            self._commit(lines + newline)
            self._open[:] = last + unfinished
            # A prompt or a progress bar is shown now, but stored only in its last state.
            shown = output_secrets.without_partial(last.removesuffix(b"\r"), self._secret_values())
            self._count_as_unread(shown)
            self._shown_of_open = shown
        remark, self._was_overwritten = _OVERWRITTEN if self._was_overwritten else "", False
        room -= len(remark) + 1
        whole = _readable(self._head) if self._unread_bytes <= room else None
        excerpt = Excerpt(whole) if whole is not None and len(whole.encode()) <= room else self._cut(room)
        self._read_lines += self._unread_lines
        self._head = self._tail = b""
        self._unread_bytes = self._unread_lines = 0
        self.has_news = False
        return Excerpt(excerpt.text, f"{remark} {excerpt.notice}".strip())

    def _cut(self, room: int) -> Excerpt:
        where = self._store.publish()
        room -= len(where.encode(errors="replace")) + 2 * _MARKER_BYTES
        head = _readable(terminal.split_unfinished(self._head)[0]).encode()[: max(0, room // 3)]
        head = head[: head.rfind(b"\n") + 1] if b"\n" in head[len(head) // 2 :] else head
        # Half a character at the start would be taken for a sign of another encoding.
        tail = _from_line_start(_readable(_from_line_start(self._tail)).encode()[-max(1, room - len(head)) :])
        lines = self._unread_lines - head.count(b"\n") - tail.count(b"\n")
        size = self._unread_bytes - len(head) - len(tail)
        amount = f"{lines} lines" if lines > 1 else f"{size} bytes" if size > 0 else "some output"
        first = self._read_lines + head.count(b"\n") + 1
        joint = "" if head.endswith(b"\n") else "\n"
        text = f"{head.decode(errors='ignore')}{joint}[{amount} left out]\n{tail.decode(errors='ignore')}"
        return Excerpt(text, f"{where} The part left out starts at offset={first}." if self._store.path else where)


def _from_line_start(data: bytes) -> bytes:
    """Or, in a long line, from the start of a UTF-8 character."""
    return data.partition(b"\n")[2] if b"\n" in data[: len(data) // 2] else data.lstrip(bytes(range(0x80, 0xC0)))


def _readable(data: bytes) -> str:
    try:
        text = data.decode()
    except UnicodeDecodeError:
        text = decode(data).replace("\r\n", "\n")
    return _CONTROLS.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


class _Store:
    """Most output is short and shown whole, so the file is made only when it is needed."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._backlog = b""
        self._size = 0
        self._file: BinaryIO | None = None
        self._is_closed = False
        self._failure = ""
        self.path: Path | None = None

    def add(self, text: bytes) -> None:
        self._backlog += text[: max(0, STORED_BYTES - self._size)]
        self._size += len(text)
        if self._backlog and (self.path or len(self._backlog) > _BATCH_BYTES):
            self._write()

    def _write(self) -> None:
        try:
            if not self.path and not self._failure:
                prune(self._folder)
                path = self._folder / f"{secrets.token_hex(4)}.txt"
                self._file = open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600))  # noqa: SIM115
                self.path = path
            if self._file:
                self._file.write(self._backlog)
                self._file.flush()
        except OSError as error:
            self._failure = error.strerror or "it could not be written"
        self._backlog = b""
        if self._is_closed or self._failure:
            self.close()

    def publish(self) -> str:
        """A sentence on where the whole output is."""
        self._write()
        if self._failure:
            return f"The whole output could not be saved: {self._failure}."
        extent = "The first 64 MiB of the output are" if self._size > STORED_BYTES else "The whole output is"
        return f"{extent} in {self.path} (use read_file or grep)."

    def close(self) -> None:
        self._is_closed = True
        if self._file:
            with contextlib.suppress(OSError):
                self._file.close()
            self._file = None


def prune(folder: Path) -> None:
    """Make room for one more file, oldest out first. Another server may be doing the same."""
    files = []
    for entry in list(os.scandir(folder)):
        with contextlib.suppress(OSError):
            files.append((entry.stat().st_mtime, entry.stat().st_size, entry.path))
    total = STORED_BYTES
    for count, (modified, size, path) in enumerate(sorted(files, reverse=True), start=2):
        total += size
        if count > KEPT_FILES or total > KEPT_BYTES or modified < time.time() - KEPT_SECONDS:
            with contextlib.suppress(OSError):
                os.unlink(path)
