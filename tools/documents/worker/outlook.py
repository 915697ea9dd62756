"""A mail that Outlook saved as .msg, turned into an ordinary one. Runs in a worker.

The file is a compound file with a stream for each long property, named by the property's number and type.
"""

import datetime
import email.utils
import io
import struct
from email.message import EmailMessage

import olefile  # type: ignore[import-untyped]

from tools.base.encoding import decode
from tools.documents.wire import DAMAGED, UnreadableError

_SUBJECT, _BODY, _HTML, _RICH_BODY, _SENT, _DELIVERED = 0x37, 0x1000, 0x1013, 0x1009, 0x39, 0xE06
_NAME, _KIND_OF_RECIPIENT, _CONTENT, _FILE_NAMES = 0x3001, 0xC15, 0x3701, (0x3707, 0x3704, 0x3001)
# Of several properties, the first that is there is taken.
_SENDER_NAMES, _SENDER_ADDRESSES, _ADDRESSES = (0x42, 0xC1A), (0x5D02, 0x5D01, 0x65, 0xC1F), (0x39FE, 0x3003)
_CODE_PAGES = (0x3FFD, 0x3FDE)
_RECIPIENTS = {1: "To", 2: "Cc", 3: "Bcc"}
# Of an appointment.
_TIMES = {0x60: "Start", 0x61: "End"}
_YEAR_1601 = datetime.datetime(1601, 1, 1, tzinfo=datetime.UTC)
# The bytes before the list of short properties: of the mail, of a mail inside it, and of a recipient or attachment.
_TOP_HEADER, _INNER_HEADER, _ENTRY_HEADER = 32, 24, 8


def as_mail(data: bytes) -> EmailMessage:
    with olefile.OleFileIO(io.BytesIO(data)) as file:
        if not file.exists("__properties_version1.0"):
            raise UnreadableError(DAMAGED)
        return _message(_Folder(file, "", _TOP_HEADER))


class _Folder:
    def __init__(self, file: olefile.OleFileIO, path: str, header: int, code_page: int = 0) -> None:
        self._file, self._path = file, path
        listed = self._stream("__properties_version1.0")[header:]
        entries = struct.iter_unpack("<HH4xQ", listed[: len(listed) // 16 * 16])
        # A value of type 3 takes only four of its eight bytes.
        self.numbers = {key: value & 0xFFFFFFFF if kind == 3 else value for kind, key, value in entries}
        self._code_page = next(filter(None, map(self.numbers.get, _CODE_PAGES)), code_page)

    def _stream(self, name: str) -> bytes:
        path = self._path + name
        return bytes(self._file.openstream(path).read()) if self._file.exists(path) else b""

    def binary(self, key: int) -> bytes:
        return self._stream(f"__substg1.0_{key:04X}0102")

    def text(self, *keys: int) -> str:
        for key in keys:
            if wide := self._stream(f"__substg1.0_{key:04X}001F"):
                return wide.decode("utf-16-le", "replace").rstrip("\0")
            if narrow := self._stream(f"__substg1.0_{key:04X}001E").rstrip(b"\0"):
                try:
                    return narrow.decode(f"cp{self._code_page}")
                except (LookupError, ValueError):
                    return decode(narrow)
        return ""

    def time(self, *keys: int) -> str:
        ticks = next(filter(None, map(self.numbers.get, keys)), 0)
        moment = _YEAR_1601 + datetime.timedelta(seconds=ticks // 10**7) if 0 < ticks < 2**61 else None
        return email.utils.format_datetime(moment) if moment else ""

    def entries(self, prefix: str) -> list["_Folder"]:
        paths = ("/".join(steps) for steps in self._file.listdir(streams=False, storages=True))
        own = (path for path in paths if path.startswith(self._path + prefix) and "/" not in path[len(self._path) :])
        return [_Folder(self._file, f"{path}/", _ENTRY_HEADER, self._code_page) for path in sorted(own)]

    def inner_mail(self) -> "_Folder | None":
        path = f"{self._path}__substg1.0_{_CONTENT:04X}000D/"
        is_mail = self._file.exists(f"{path}__properties_version1.0")
        return _Folder(self._file, path, _INNER_HEADER, self._code_page) if is_mail else None


def _message(folder: _Folder) -> EmailMessage:
    headers = {
        "From": _person(folder.text(*_SENDER_NAMES), folder.text(*_SENDER_ADDRESSES)),
        "Date": folder.time(_SENT, _DELIVERED),
        "Subject": folder.text(_SUBJECT),
        **{name: folder.time(key) for key, name in _TIMES.items()},
    }
    for recipient in folder.entries("__recip"):
        name = _RECIPIENTS.get(recipient.numbers.get(_KIND_OF_RECIPIENT, 1) & 3, "To")
        person = _person(recipient.text(_NAME), recipient.text(*_ADDRESSES))
        headers[name] = f"{headers[name]}, {person}" if name in headers else person
    message = EmailMessage()
    for name, value in headers.items():
        if value:
            message[name] = " ".join(value.split())
    if (text := folder.text(_BODY)).strip():
        message.set_content(text)
    elif page := folder.text(_HTML) or decode(folder.binary(_HTML)):
        message.set_content(page, "html")
    else:
        message.set_content("[Its text is stored only as RTF, which is not read]" if folder.binary(_RICH_BODY) else "")
    for number, attachment in enumerate(folder.entries("__attach"), 1):
        name = " ".join(attachment.text(*_FILE_NAMES).split()) or f"attachment-{number}"
        if inner := attachment.inner_mail():
            content, name = _message(inner).as_bytes(), f"{name.removesuffix('.msg')}.eml"
        else:
            content = attachment.binary(_CONTENT)
        message.add_attachment(content, "application", "octet-stream", filename=name)
    return message


def _person(name: str, address: str) -> str:
    """Inside a company, the address may be a directory's path, which tells a reader nothing."""
    quoted = f'"{email.utils.quote(name)}"' if name else ""
    return f"{quoted} <{address}>" if "@" in address and name != address else address if "@" in address else quoted
