"""What the server and a worker say to each other. Plain bytes: a worker that a file has taken over cannot send code."""

import struct
from typing import IO, NamedTuple

from tools.base.limits import MIB, WHOLE_FILE_BYTES

MEMORY_BYTES = 2048 * MIB
TEXT_CHARACTERS = 24_000_000

FAILED = "failed"
DAMAGED = "it is damaged, or is not the kind of file that it seems to be. Ask for another copy"
ENCRYPTED = "it is encrypted. Ask for a copy saved without a password"
TOO_LARGE = "it is too large or too complex to convert. Split it, or extract a part with run_command"

_LENGTHS = struct.Struct("<III")


class UnreadableError(Exception):
    """The message ends a sentence that begins "Cannot read x: "."""


class Message(NamedTuple):
    """A request is a kind, the seconds allowed and a file. A reply is a media type or FAILED, a notice and content."""

    label: str
    note: str
    body: bytes = b""


def send(stream: IO[bytes], message: Message) -> None:
    label, note = message.label.encode(), message.note.encode(errors="replace")
    stream.write(_LENGTHS.pack(len(label), len(note), len(message.body)) + label + note)
    stream.write(message.body)
    stream.flush()


def receive(stream: IO[bytes]) -> Message:
    """Raises EOFError when the other side has gone or makes no sense."""
    lengths = _LENGTHS.unpack(_read(stream, _LENGTHS.size))
    label, note, body = (_read(stream, length) for length in lengths)
    return Message(label.decode(errors="replace"), note.decode(errors="replace"), body)


def _read(stream: IO[bytes], length: int) -> bytes:
    if length > WHOLE_FILE_BYTES or len(data := stream.read(length)) < length:
        raise EOFError
    return data
