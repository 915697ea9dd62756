"""A file's text as `read_file` would show it, in UTF-8 pieces of whole lines that end in LF."""

import codecs
import itertools
from collections.abc import Callable, Iterable, Iterator

from tools.base.encoding import Encoding, encoding_of, is_binary, is_plain_ascii
from tools.base.limits import KIB, MIB
from tools.workspace.contents.pages import CHUNK_BYTES
from tools.workspace.search.needle import Needles

# A longer line is searched in overlapping parts.
LINE_BYTES = 4 * MIB
_OVERLAP_BYTES = 4 * KIB

# The number of its first line, and its text.
Piece = tuple[int, bytes]


class Decoder:
    """Decodes the files of one search. `named` is the encoding of those that are not UTF-8 and have no BOM."""

    def __init__(self, needles: Needles | None, named: str | None) -> None:
        self._needles, self.named = needles, named
        # The files whose encoding was guessed.
        self.guessed: set[str] = set()

    def pieces(self, path: str, read: Callable[[int], bytes], size: int, head: bytes) -> Iterable[Piece] | None:
        """`head` is the first chunk, and `read` gives the rest. None for a binary file.

        Text without a needle may be left out.
        """
        whole = len(head) >= size
        # UTF-16 and binary files have NULs.
        if whole and self._needles and 0 not in head and not self._needles.are_in(head):
            return ()
        if whole and 0x0D not in head and _is_utf8(head):
            text = head.removeprefix(codecs.BOM_UTF8)
            return [(1, text if text.endswith(b"\n") else text + b"\n")] if text else []
        if not self.named and is_binary(head):
            return None
        encoding = encoding_of(head, whole=whole)
        if self.named and not encoding.bom and not _is_utf8(head if whole else head[: head.rfind(b"\n") + 1]):
            encoding = encoding_of(head, named=self.named)
        if self.named and is_binary(head, encoding):
            return None
        if encoding.is_guess:
            self.guessed.add(path)
        chunks = itertools.chain([head[len(encoding.bom) :]], _rest(read, size - len(head)))
        if encoding.is_guess or (encoding == Encoding() and head.isascii()):
            return ((line, self._in_utf8(path, text, encoding)) for line, text in whole_lines(chunks))
        return whole_lines(text.encode() for text in codecs.iterdecode(chunks, encoding.codec, "replace"))

    def _in_utf8(self, path: str, lines: bytes, at_start: Encoding) -> bytes:
        """The start of a large file may be plain ASCII, or UTF-8 with a stray byte, so each piece is judged anew."""
        if _is_utf8(lines):
            return lines
        encoding = at_start if at_start.is_guess else encoding_of(lines[:-1], named=self.named)
        if encoding.is_guess:
            self.guessed.add(path)
        return (encoding if encoding.unit == 1 else at_start).decode(lines[:-1]).encode() + b"\n"


def _is_utf8(data: bytes) -> bool:
    """Whether ripgrep can take it as it is. The detector would say the same, at a cost for every file."""
    if data.isascii():
        return is_plain_ascii(data)
    return 0 not in data and len(data.decode(errors="ignore").encode()) == len(data)


def _rest(read: Callable[[int], bytes], size: int) -> Iterator[bytes]:
    while size > 0 and (chunk := read(min(size, CHUNK_BYTES))):
        size -= len(chunk)
        yield chunk


def whole_lines(chunks: Iterable[bytes]) -> Iterator[Piece]:
    line, rest, ends_in_cr = 1, b"", None
    for chunk in chunks:
        if ends_in_cr is None:
            ends_in_cr = b"\r" in chunk and b"\n" not in chunk
        rest += chunk.replace(b"\r", b"\n") if ends_in_cr else chunk
        if end := rest.rfind(b"\n") + 1:
            text, rest = rest[:end], rest[end:]
            yield line, text.replace(b"\r\n", b"\n") if b"\r" in text else text
            line += text.count(b"\n")
        elif len(rest) > LINE_BYTES:
            yield line, rest + b"\n"
            rest = rest[-_OVERLAP_BYTES:]
    if rest:
        yield line, rest + b"\n"
