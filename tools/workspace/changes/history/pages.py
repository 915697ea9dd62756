"""Stores a large file as the pages in which it differs from a base: an earlier version of it, or else zeros.

A log that grows, a database in which a few rows change and a sparse image then each take what is new in them.
The stored form is a series of runs, each an offset and a length followed by that many bytes. No run spans two chunks.
"""

import errno
import itertools
import os
import struct
import sys
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from tools.base.limits import KIB, MIB

PAGE_BYTES, CHUNK_BYTES = 4 * KIB, MIB

_RUN = struct.Struct("<QI")
_ZEROS = bytes(CHUNK_BYTES)


def write(file: BinaryIO, chunks: Iterable[bytes], base: Iterable[bytes], limit: int) -> bool:
    """False, and unfinished, if it would take more than `limit` bytes."""
    for number, (chunk, old) in enumerate(zip(_even(chunks), _padded(base), strict=False)):
        for start, end in differing(chunk, old):
            file.write(_RUN.pack(number * CHUNK_BYTES + start, end - start))
            file.write(memoryview(chunk)[start:end])
        if file.tell() > limit:
            return False
    return True


def read(file: BinaryIO, size: int, base: Iterable[bytes]) -> Iterator[bytes]:
    """Damage gives other bytes, and no error. The caller checks the digest."""
    runs = _runs(file)
    run = next(runs, None)
    for offset, old in zip(range(0, size, CHUNK_BYTES), _padded(base), strict=False):
        if run and run[0] < offset + CHUNK_BYTES:
            patched = bytearray(old)
            while run and run[0] < offset + CHUNK_BYTES:
                patched[run[0] - offset : run[0] - offset + len(run[1])] = run[1]
                run = next(runs, None)
            old = bytes(patched)
        yield old[: size - offset]


def differing(chunk: bytes, old: bytes = _ZEROS) -> Iterator[tuple[int, int]]:
    """The start and end of each run of pages in which `chunk` differs from `old`."""
    starts = () if old.startswith(chunk) else range(0, len(chunk), PAGE_BYTES)
    for is_same, group in itertools.groupby(starts, lambda at: old.startswith(chunk[at : at + PAGE_BYTES], at)):
        if not is_same:
            run = list(group)
            yield run[0], min(run[-1] + PAGE_BYTES, len(chunk))


def read_over_holes(descriptor: int, size: int) -> bytes:
    """As `os.read`, of at most a chunk. Reading a hole would fill the kernel's cache with zeros, which is slow."""
    if sys.platform != "win32":
        start = os.lseek(descriptor, 0, os.SEEK_CUR)
        try:
            data_at = os.lseek(descriptor, start, os.SEEK_DATA)
        except OSError as error:
            data_at = os.fstat(descriptor).st_size if error.errno == errno.ENXIO else start
        is_hole = data_at >= start + size
        os.lseek(descriptor, start + size if is_hole else start, os.SEEK_SET)
        if is_hole:
            return _ZEROS[:size]
    return os.read(descriptor, size)


def _runs(file: BinaryIO) -> Iterator[tuple[int, bytes]]:
    while len(header := file.read(_RUN.size)) == _RUN.size:
        offset, length = _RUN.unpack(header)
        yield offset, file.read(min(length, CHUNK_BYTES))


def _even(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """The same bytes, in chunks of `CHUNK_BYTES` and a last one that may be shorter."""
    rest = b""
    for chunk in chunks:
        chunk = rest + chunk
        whole = len(chunk) - len(chunk) % CHUNK_BYTES
        yield from (chunk[at : at + CHUNK_BYTES] for at in range(0, whole, CHUNK_BYTES))
        rest = chunk[whole:]
    if rest:
        yield rest


def _padded(base: Iterable[bytes]) -> Iterator[bytes]:
    return itertools.chain((chunk.ljust(CHUNK_BYTES, b"\0") for chunk in _even(base)), itertools.repeat(_ZEROS))
