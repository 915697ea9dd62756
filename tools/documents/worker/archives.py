"""The members of a zip or tar file, a compressed stream or a mail. Nothing is written to disk. Runs in a worker."""

import bz2
import functools
import gzip
import io
import lzma
import re
import stat
import tarfile
import time
import zipfile
import zlib
from collections.abc import Callable, Iterator
from typing import IO, cast

from tools.base.limits import KIB, MIB
from tools.base.wording import counted
from tools.documents.kinds import MAIL_FORMATS
from tools.documents.wire import PARTIAL, SCAN_SECONDS, UNPACKED_BYTES, WHOLE, Member, Message, Request, pack

_MAX_MEMBERS = 20_000
_MAX_NAME_CHARACTERS = 1000
# A compressed tar file has no index, so each member must be unpacked to reach the next.
_SCANNED_BYTES = 1024 * MIB
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError)

# A member without its content, and a way to open that.
_Entry = tuple[Member, Callable[[], IO[bytes] | None]]


class _TooLongError(Exception):
    pass


def read_members(request: Request, data: bytes) -> Message:
    members: dict[str, Member] = {}
    notices: list[str] = []
    room, escaping, wanted = UNPACKED_BYTES, 0, request.argument
    try:
        for member, opener in _entries(request, data):
            steps = re.split(r"[/\\]", member.name)
            name = "/".join(step for step in steps if step not in ("", ".", ".."))[:_MAX_NAME_CHARACTERS]
            # The path asked for may lead on into this member, if that is an archive too.
            is_on_the_way = not name or f"{wanted}/".startswith(f"{name}/")
            if (member.name and not name) or (wanted and not is_on_the_way and not name.startswith(f"{wanted}/")):
                continue
            if len(members) >= _MAX_MEMBERS:
                raise _TooLongError
            escaping += ".." in steps or member.name.startswith(("/", "\\"))
            if (is_on_the_way or request.task == "unpack") and not member.obstacle:
                member = _with_content(member, opener, room)
                room -= len(member.data)
            # Of two with one name, the later is the one that unpacking would leave.
            members[name] = member._replace(name=name)
    except _TooLongError:
        notices.append("The archive is too large to go through, so later members are left out. Use run_command.")
    except _DAMAGE:
        if not members:
            raise
        notices.append("The archive is damaged, so later members are left out.")
    label = PARTIAL if notices else WHOLE
    if escaping:
        notices.append(f"Unsafe to unpack: {counted(escaping, 'name')} with ../ or a leading /, shown without it.")
    return Message(label, " ".join(notices), pack(members.values()))


def _with_content(member: Member, opener: Callable[[], IO[bytes] | None], room: int) -> Member:
    content = bytearray()
    try:
        stream = opener()
        # In small steps, so that what comes before any damage is kept.
        while stream and len(content) <= room and (chunk := stream.read(8 * KIB)):
            content += chunk
    except NotImplementedError:
        return member._replace(obstacle="packed by an unsupported method")
    except _DAMAGE:
        # A log that is still being compressed has no end yet. A named member has a checksum to fail.
        if member.name or not content:
            return member._replace(obstacle="damaged")
        return member._replace(size=len(content) + 1, data=bytes(content[:room]))
    size = len(content) if len(content) <= room else max(member.size, len(content))
    return member._replace(size=size, data=bytes(content[:room]))


def _entries(request: Request, data: bytes) -> Iterator[_Entry]:
    if request.format in ("zip", "iwork"):
        yield from _zip_entries(data)
    elif request.format in MAIL_FORMATS:
        from tools.documents.worker.mail import attachments, parse

        for name, content in attachments(parse(data)):
            yield Member(name, len(content)), functools.partial(io.BytesIO, content)
    elif request.format == "tar":
        yield from _tar_entries(io.BytesIO(data))
    elif _decompressed(data).read(tarfile.BLOCKSIZE)[257:262] == b"ustar":
        yield from _tar_entries(_decompressed(data))
    else:
        yield Member("", 0), lambda: _decompressed(data)


def _decompressed(data: bytes) -> IO[bytes]:
    packed = io.BytesIO(data)
    if data.startswith(b"BZh"):
        return bz2.BZ2File(packed)
    return lzma.LZMAFile(packed) if data.startswith(b"\xfd") else cast(IO[bytes], gzip.GzipFile(fileobj=packed))


def _zip_entries(data: bytes) -> Iterator[_Entry]:
    archive = zipfile.ZipFile(io.BytesIO(data))
    for info in archive.infolist():
        if not info.is_dir():
            obstacle = "encrypted" if info.flag_bits & 1 else "a link" if stat.S_ISLNK(info.external_attr >> 16) else ""
            yield Member(_zip_name(info), info.file_size, obstacle), functools.partial(archive.open, info)


def _zip_name(info: zipfile.ZipInfo) -> str:
    """Many programs write names in UTF-8 or the local code page without saying so, and zipfile assumes cp437."""
    if info.flag_bits & 0x800 or info.filename.isascii():
        return info.filename
    from tools.base.encoding import decode

    return decode(info.orig_filename.encode("cp437"))


def _tar_entries(stream: IO[bytes]) -> Iterator[_Entry]:
    deadline = time.monotonic() + SCAN_SECONDS
    with tarfile.open(fileobj=stream, mode="r:", encoding="utf-8") as archive:
        while info := archive.next():
            if not info.isdir():
                obstacle = "" if info.isreg() else "a link" if info.linkname else "a device or pipe"
                yield Member(info.name, info.size, obstacle), functools.partial(archive.extractfile, info)
            if archive.offset > _SCANNED_BYTES or time.monotonic() > deadline:
                raise _TooLongError
