"""Office and OpenDocument files as Markdown, with what anydoc leaves out put back. Runs in a worker."""

import io
import zipfile
from xml.etree.ElementTree import Element, ParseError

import anydoc

from tools.documents import sheets, slides
from tools.documents.package import Package
from tools.documents.wire import ENCRYPTED, TOO_LARGE, UnreadableError
from tools.limits import MIB

_LOCKED_STREAM = "EncryptedPackage".encode("utf-16-le")
_TOO_OLD = "it is damaged, or from Word 95 or earlier. Save it again as .docx"
# anydoc takes some 35 bytes of memory for each byte of a sheet's XML.
_FORMATTED_WORKBOOK_BYTES = 20 * MIB


def read_office(data: bytes) -> tuple[str, list[str]]:
    try:
        text, notices = _read(data)
    except anydoc.ResourceLimitError as error:
        raise UnreadableError(TOO_LARGE) from error
    except anydoc.ConvertError as error:
        if isinstance(error, anydoc.EncryptedError) or _LOCKED_STREAM in data:
            raise UnreadableError(ENCRYPTED) from error
        if "FIB magic" in str(error):
            raise UnreadableError(_TOO_OLD) from error
        raise
    return text, notices if text.strip() else ["No text was found in it. Pictures and drawings are not read."]


def _read(data: bytes) -> tuple[str, list[str]]:
    is_zip = data.startswith(b"PK") and zipfile.is_zipfile(io.BytesIO(data))
    package = Package(data) if is_zip else None
    # Left to guess, anydoc calls a locked file unsupported. Its Word reader says that it is encrypted.
    form = anydoc.format_from_bytes(data) or "docx"
    if form == "xlsx":
        return _workbook(data, package)
    if package and form in ("pptx", "odp"):
        count = slides.plant_marks(package)
        return slides.show_marks(_markdown(package.to_bytes(), form), count)
    try:
        text = _markdown(data, form)
    except anydoc.ResourceLimitError as error:
        if form == "ods" and error.limit in ("max_xml_nodes", "max_entry_bytes"):
            return sheets.read_values(data, [])
        raise
    if package and form == "docx":
        try:
            text = (text + _margins(package)).lstrip("\n")
        except (ParseError, zipfile.BadZipFile):
            return text, ["Its headers, footers or comments are damaged, and left out."]
    return text, ["Slide breaks are not marked in this old format."] if form == "ppt" else []


def _markdown(data: bytes, form: anydoc.Format) -> str:
    # The other setting would upload the file.
    return anydoc.to_markdown_bytes(data, form, ocr="reject")


def _workbook(data: bytes, package: Package | None) -> tuple[str, list[str]]:
    notices: list[str] = []
    names: list[str] = []
    if package and sheets.WORKBOOK in package:
        notices = sheets.show_formulas(package)
        if package.size > _FORMATTED_WORKBOOK_BYTES:
            return sheets.read_values(package.to_bytes(), notices)
        notices += sheets.show_hidden(package)
        data, names = package.to_bytes(), list(sheets.states(package))
    try:
        text = sheets.fold_blank_rows(_markdown(data, "xlsx"))
    except anydoc.ResourceLimitError:
        return sheets.read_values(data, notices)
    if not names:
        return text, ["Any hidden sheets, rows and columns are left out."]
    # anydoc names sheets only where there are several, and passes over one that it cannot read.
    if text and len(names) == 1:
        text = f"## {names[0]}\n\n{text}"
    if missing := len(names) - f"\n{text}".count("\n## "):
        notices.append(f"Not shown: {missing} of {len(names)} sheets (empty, a chart, or damaged).")
    return text, notices


def _margins(package: Package) -> str:
    """A Word file's headers, footers and comments."""
    repeated = [_words(package.tree(name)) for name in package.matching(r"word/(header|footer)\d*\.xml")]
    comments = [
        f"{_author(comment)}: {words}"
        for name in package.matching(r"word/comments\.xml")
        for comment in package.tree(name)
        if (words := _words(comment))
    ]
    sections = {"Headers and footers": list(filter(None, dict.fromkeys(repeated))), "Comments": comments}
    return "".join(f"\n--- {title} ---\n" + "\n".join(lines) + "\n" for title, lines in sections.items() if lines)


def _words(element: Element) -> str:
    # A text box is stored twice, the second time for old programs.
    for copy in element.findall(".//{*}Fallback"):
        copy.clear()
    pieces = {"p": " ", "tab": " ", "br": " "}
    tags = ((node.tag.rpartition("}")[2], node) for node in element.iter())
    return " ".join("".join(node.text or "" if tag == "t" else pieces.get(tag, "") for tag, node in tags).split())


def _author(comment: Element) -> str:
    return next((value for key, value in comment.items() if key.endswith("}author") and value), "Unnamed")
