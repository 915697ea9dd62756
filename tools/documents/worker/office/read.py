"""Takes an Office or OpenDocument file to the reader for its format. Each is imported when it is first needed."""

import contextlib
import gc
import re
from collections.abc import Iterator

from tools.documents.kinds import COMPOUND_SIGNATURE
from tools.documents.wire import DAMAGED, ENCRYPTED, UnreadableError
from tools.documents.worker.office.package import LOCAL, Package

# Most elements of a Word document are these, which say nothing about its text.
_MERE_APPEARANCE = re.compile(
    rb"<w:(?:sz|szCs|lang|b|bCs|i|iCs|color|jc|spacing|ind|top|left|bottom|right|shd|tcW|vAlign|noWrap|noProof|proofErr)"
    rb'(?> w:\w++="[^"]*+")*+/>'
)
# Of a compound file's directory: the size of an entry, where in it its type stands, and the type of a stream.
_ENTRY_BYTES, _ENTRY_TYPE_AT, _STREAM = 128, 66, b"\x02"


def read_office(data: bytes) -> tuple[str, list[str]]:
    refuse_encrypted(data)
    with without_collecting():
        text, notices = _read_zip(data) if data.startswith(b"PK") else _read_other(data)
    text = text.rstrip("\n")
    return (
        (f"{text}\n", notices) if text.strip() else ("", [*notices, "No text was found in it. Pictures are not read."])
    )


def refuse_encrypted(data: bytes) -> None:
    if _names_stream(data, "EncryptedPackage"):
        raise UnreadableError(ENCRYPTED)


def _names_stream(data: bytes, *names: str) -> bool:
    """Whether it is a compound file with such a stream, at any depth. Only what may be a stream's entry is read."""
    if not data.startswith(COMPOUND_SIGNATURE):
        return False
    wide = tuple(f"{name}\0".encode("utf-16-le").lower() for name in names)
    starts = (found.start() * _ENTRY_BYTES for found in re.finditer(_STREAM, data[_ENTRY_TYPE_AT::_ENTRY_BYTES]))
    return any(data[start : start + _ENTRY_BYTES].lower().startswith(wide) for start in starts)


@contextlib.contextmanager
def without_collecting() -> Iterator[None]:
    """Reading makes millions of objects and no garbage, so looking for garbage meanwhile only takes time."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def _read_zip(data: bytes) -> tuple[str, list[str]]:
    package = Package(data)
    text, notices = _read_package(package)
    if package.has_twin_parts:
        notices.append("It holds two parts of one name. The later was read, and another program may show the earlier.")
    return text, notices


def _read_package(package: Package) -> tuple[str, list[str]]:
    if "content.xml" in package:
        from tools.documents.worker.office.opendocument.reader import read_open_document

        return read_open_document(package)
    if not (main := package.main_part()):
        from tools.documents.worker.office.legacy import read_epub

        return read_epub(package)
    if main.lower().endswith(".bin"):
        from tools.documents.worker.office.sheets.xlsb import read_xlsb

        return read_xlsb(package, main)
    root = package.tree(main, _MERE_APPEARANCE)
    match LOCAL[root.tag]:
        case "document":
            from tools.documents.worker.office.word.reader import WordReader

            reader = WordReader(package, main, root)
            return reader.text(), reader.notices
        case "workbook":
            from tools.documents.worker.office.sheets.reader import read_workbook
            from tools.documents.worker.office.sheets.workbook import Workbook

            return read_workbook(Workbook(package, main, root))
        case "presentation":
            from tools.documents.worker.office.slides import read_slides

            return read_slides(package, main, root)
    raise UnreadableError(DAMAGED)


def _read_other(data: bytes) -> tuple[str, list[str]]:
    if _names_stream(data, "Workbook", "Book"):
        from tools.documents.worker.office.sheets import xls

        if (stream := xls.workbook_stream(data)) is not None:
            return xls.read_xls(stream)
    from tools.documents.worker.office.legacy import read_legacy

    return read_legacy(data)
