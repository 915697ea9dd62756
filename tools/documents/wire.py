"""What the server and a worker say to each other. Plain bytes: a worker that a file has taken over cannot send code."""

import io
import json
import struct
from collections.abc import Iterable
from typing import IO, Literal, NamedTuple

from tools.base.limits import MIB, WHOLE_FILE_BYTES
from tools.documents.kinds import Format

MEMORY_BYTES = 2048 * MIB
TEXT_CHARACTERS = 24_000_000
UNPACKED_BYTES = 64 * MIB
# For going through a tar file. Members that are not reached by then are left out.
SCAN_SECONDS = 5

FAILED = "failed"
# The labels of a reply that is no image. PARTIAL says that the file holds more than could be shown.
WHOLE, PARTIAL = "whole", "partial"
DAMAGED = "it is damaged, or is not the kind of file that it seems to be. Ask for another copy"
ENCRYPTED = "it is encrypted. Ask for a copy saved without a password"
TOO_LARGE = "it is too large or too complex to convert. Split it, or extract a part with run_command"

_LENGTHS = struct.Struct("<III")


class UnreadableError(Exception):
    """The message ends a sentence that begins "Cannot read x: ", or "Cannot edit x: " or "Cannot create x: "."""


class Request(NamedTuple):
    """What to do with a file."""

    # "extract" gives what a path into an archive leads to, and "unpack" every member's content.
    task: Literal["text", "outline", "image", "extract", "unpack", "edit", "create"]
    # None for plain text, which comes as UTF-8.
    format: Format | None
    # A PDF's page for "image"; the path for "extract"; the name of a text file; where a database's log starts;
    # what to change, as JSON, for "edit"; the new file's suffix for "create".
    argument: str = ""


class Message(NamedTuple):
    """A request is a `Request` as JSON, the seconds allowed and a file. A reply is a label, a notice and content."""

    label: str
    note: str
    body: bytes = b""


class Member(NamedTuple):
    """One entry of an archive. The stream in a plain .gz file has no name."""

    name: str
    size: int
    # Why its content cannot be had, such as "encrypted", or else empty.
    obstacle: str = ""
    # Shorter than `size` where it was not asked for, or is past the limit.
    data: bytes = b""


def pack(members: Iterable[Member]) -> bytes:
    packed = io.BytesIO()
    for member in members:
        send(packed, Message(json.dumps([member.name, member.size]), member.obstacle, member.data))
    return packed.getvalue()


def unpack(body: bytes) -> list[Member]:
    packed, members = io.BytesIO(body), []
    while packed.tell() < len(body):
        entry = receive(packed)
        name, size = json.loads(entry.label)
        members.append(Member(str(name), int(size), entry.note, entry.body))
    return members


def send(stream: IO[bytes], message: Message) -> None:
    send_in_parts(stream, message, len(message.body), [message.body])


def send_in_parts(stream: IO[bytes], message: Message, size: int, body: Iterable[bytes]) -> None:
    label, note = message.label.encode(), message.note.encode(errors="replace")
    stream.write(_LENGTHS.pack(len(label), len(note), size) + label + note)
    for part in body:
        stream.write(part)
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
