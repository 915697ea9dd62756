"""Office and OpenDocument files as text, with what anydoc leaves out put back. Runs in a worker."""

import gc
import io
import zipfile
import zlib
from xml.etree.ElementTree import ParseError

import anydoc

from tools.base.limits import MIB
from tools.documents.wire import ENCRYPTED, TOO_LARGE, UnreadableError
from tools.documents.worker import sheets, slides, tracked
from tools.documents.worker.margins import margins
from tools.documents.worker.markup import as_markup
from tools.documents.worker.package import Package

_LOCKED_STREAM = "EncryptedPackage".encode("utf-16-le")
_TOO_OLD = "it is damaged, or from Word 95 or earlier. Save it again as .docx"
# A formatted cell takes up to 2 KB of memory, and as little as 15 bytes unpacked, or 6 in an .xls file.
_FORMATTED_WORKBOOK_BYTES = 16 * MIB
_FORMATTED_XLS_BYTES = 8 * MIB


def read_office(data: bytes) -> tuple[str, list[str]]:
    try:
        # Left to guess, anydoc calls a locked file unsupported. Its Word reader says that it is encrypted.
        form = anydoc.format_from_bytes(data) or "docx"
        text, notices = _read(data, form)
    except anydoc.ResourceLimitError as error:
        raise UnreadableError(TOO_LARGE) from error
    except anydoc.ConvertError as error:
        if isinstance(error, anydoc.EncryptedError) or _LOCKED_STREAM in data:
            raise UnreadableError(ENCRYPTED) from error
        if "FIB magic" in str(error):
            raise UnreadableError(_TOO_OLD) from error
        raise
    if form in ("xlsx", "ods"):
        notices += sheets.name_starts(text)
    return text, notices if text.strip() else ["No text was found in it. Pictures and drawings are not read."]


def _read(data: bytes, form: anydoc.Format) -> tuple[str, list[str]]:
    is_zip = data.startswith(b"PK") and zipfile.is_zipfile(io.BytesIO(data))
    package = Package(data) if is_zip else None
    if form == "xlsx":
        text, notices = _workbook(data, package)
        return _with_margins(text, notices, package) if package else (text, notices)
    if package and form in ("pptx", "odp"):
        count = slides.plant_marks(package)
        return _with_margins(*slides.show_marks(_text(package.to_bytes(), form), count), package)
    notices = []
    if package and form in ("docx", "odt") and tracked.mark_changes(package):
        data, notices = package.to_bytes(), [tracked.NOTICE]
    elif form == "rtf" and (marked := tracked.mark_rtf_changes(data)) != data:
        data, notices = marked, [tracked.NOTICE]
    try:
        text = _text(data, form)
    except anydoc.ResourceLimitError as error:
        if form == "ods" and error.limit in ("max_xml_nodes", "max_entry_bytes"):
            return sheets.read_values(data, [])
        raise
    if package and "content.xml" in package and b"<office:annotation" in package.read("content.xml"):
        return text, [*notices, "Its comments are left out."]
    if package and form == "docx":
        return _with_margins(text, notices, package)
    if form == "doc":
        notices.append("Tracked changes, if it has any, are not marked in this old format.")
    return text, ["Slide breaks are not marked in this old format."] if form == "ppt" else notices


def _text(data: bytes, form: anydoc.Format) -> str:
    # Each cell is several objects and none is garbage, so collecting meanwhile only takes time.
    gc.disable()
    try:
        return as_markup(anydoc.to_document(data, form))
    finally:
        gc.enable()


def _workbook(data: bytes, package: Package | None) -> tuple[str, list[str]]:
    notices: list[str] = []
    names: list[str] = []
    if package and sheets.WORKBOOK in package:
        notices = sheets.show_formulas(package)
        if package.size > _FORMATTED_WORKBOOK_BYTES:
            return sheets.read_values(package.to_bytes(), notices)
        notices += sheets.show_hidden(package)
        data, names = package.to_bytes(), list(sheets.states(package))
    elif package.size > _FORMATTED_WORKBOOK_BYTES if package else len(data) > _FORMATTED_XLS_BYTES:
        return sheets.read_values(data, ["Any comments and text boxes are left out."])
    try:
        text = _text(data, "xlsx")
    except anydoc.ResourceLimitError:
        return sheets.read_values(data, notices)
    if not names:
        return text, ["Any hidden sheets, rows and columns, comments and text boxes are left out."]
    # anydoc names sheets only where there are several, and passes over one that it cannot read.
    if text and len(names) == 1:
        text = f"## {names[0]}\n\n{text}"
    if missing := len(names) - f"\n{text}".count("\n## "):
        notices.append(f"Not shown: {missing} of {len(names)} sheets (empty, a chart, or damaged).")
    return text, notices


def _with_margins(text: str, notices: list[str], package: Package) -> tuple[str, list[str]]:
    try:
        return (text + margins(package)).lstrip("\n"), notices
    except (ParseError, LookupError, ValueError, zipfile.BadZipFile, zlib.error):
        return text, [*notices, "Its headers, footers, comments or text boxes are damaged, and left out."]
