"""A file's text as `read_file` would show it, in UTF-8 pieces of whole lines that end in LF."""

import codecs
import itertools
import os
from collections.abc import Iterable, Iterator

from tools.base.encoding import Encoding, decode, encoding_of, is_binary
from tools.base.limits import KIB, MIB
from tools.workspace.contents.pages import CHUNK_BYTES

# A longer line is searched in overlapping parts.
LINE_BYTES = 4 * MIB
_OVERLAP_BYTES = 4 * KIB
_LONGEST_BOM = 4

# The number of its first line, and its text.
Piece = tuple[int, bytes]


def pieces_of(descriptor: int, size: int, head: bytes, needle: bytes) -> Iterable[Piece] | None:
    """`head` is the file's first chunk, already read. None for a binary file. Text without `needle` may be left out."""
    whole = len(head) >= size
    # UTF-16 and binary files have NULs.
    if whole and needle not in head and 0 not in head:
        return ()
    # ISO-2022 text is ASCII with escapes.
    plain = head.isascii() and 0 not in head and 0x1B not in head
    if plain and whole and 0x0D not in head:
        return [(1, head if head.endswith(b"\n") else head + b"\n")] if head else []
    # Only a byte order mark bears on this, and guessing the encoding of noise is slow.
    if not plain and is_binary(head, encoding_of(head[:_LONGEST_BOM])):
        return None
    encoding = Encoding() if plain else encoding_of(head, whole=whole)
    chunks: Iterable[bytes] = itertools.chain([head[len(encoding.bom) :]], _rest(descriptor, size - len(head)))
    if head.isascii() and encoding == Encoding():
        # The encoding shows only where the file stops being ASCII.
        return ((line, text if text.isascii() else _in_utf8(text)) for line, text in whole_lines(chunks))
    return whole_lines(text.encode() for text in codecs.iterdecode(chunks, encoding.codec, "replace"))


def _in_utf8(lines: bytes) -> bytes:
    return decode(lines[:-1]).encode() + b"\n"


def _rest(descriptor: int, size: int) -> Iterator[bytes]:
    while size > 0 and (chunk := os.read(descriptor, min(size, CHUNK_BYTES))):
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
