"""Tells documents, archives and images from other files. On the path of every read, so it parses nothing."""

import os
import re
from typing import Literal, cast

MediaKind = Literal["pdf", "office", "image"]
Format = Literal[
    MediaKind, "rtf", "mail", "outlook", "notebook", "sqlite", "zip", "tar", "compressed", "iwork", "columnar"
]
# These are text underneath, so they can also be read raw, and edited.
TEXT_FORMATS = ("rtf", "mail", "notebook")
ARCHIVE_FORMATS = ("zip", "tar", "compressed")
# A path can lead on into these, though they are not read as a list of members.
FORMATS_WITH_MEMBERS = ("mail", "outlook", "iwork")
MAIL_FORMATS = ("mail", "outlook")
# Formats that are known and not read, each with what would work. The sentence starts "Cannot read x: ".
UNREAD = {
    "iwork": "files of Apple's Pages, Numbers and Keynote are not read. Ask the user to export it as .docx, .xlsx, "
    ".pptx or PDF. Most hold a picture of their first page: add /preview.jpg to the path",
    "columnar": "Parquet and Arrow files are not read. Query it through run_command, with DuckDB, pandas or pyarrow",
}

COMPOUND_SIGNATURE = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"

# Without .dot and .pot, which are more often Graphviz and gettext text than Office templates.
_OFFICE_SUFFIXES = frozenset(
    {".doc", ".docx", ".docm", ".dotx", ".dotm", ".odt", ".ott", ".epub"}
    | {".xls", ".xlsx", ".xlsm", ".xlsb", ".xlt", ".xltx", ".xltm", ".ods", ".ots"}
    | {".ppt", ".pptx", ".pptm", ".pps", ".ppsx", ".ppsm", ".potx", ".potm", ".odp", ".otp"}
)
DOCUMENT_SUFFIXES = _OFFICE_SUFFIXES | {".pdf"}
_MEDIA_SUFFIXES = (
    DOCUMENT_SUFFIXES
    | {".png", ".jpg", ".jpeg", ".jfif", ".gif", ".webp"}
    | {".bmp", ".tif", ".tiff", ".ico", ".avif", ".heic", ".heif"}
)
# Word's and Excel's binary formats share their container with installers and mail, and name themselves late in it.
_COMPOUND_SUFFIXES = _OFFICE_SUFFIXES | {"", ".dot", ".pot", ".wps", ".et", ".dps"}

_SIGNATURE = re.compile(
    rb"(?P<pdf>%PDF-\d\.\d[ \t]*[\r\n%])"
    rb"|(?P<zip>PK\x03\x04)"
    rb"|(?P<compound>\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1)"
    rb"|(?P<rtf>\{\\rtf)"
    rb"|(?P<icon>\0\0\x01\0)"
    rb"|(?P<image>\x89PNG\r\n\x1a\n|\xff\xd8\xff|GIF8[79]a|RIFF.{4}WEBP|II[*+]\0|MM\0[*+]"
    rb"|BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0|\0.{3}ftyp(?:avi[fs]|hei[cxms]|hev[cx]|m[is]f1))",
    re.DOTALL,
)
_OFFICE_MEMBER = re.compile(
    rb"PK\x03\x04.{26}(?:mimetypeapplication/vnd\.oasis\.opendocument\.(?:text|spreadsheet|presentation)"
    rb"|mimetypeapplication/epub"
    rb"|(?:word|xl|ppt)/(?:_rels/|theme/|slides/|worksheets/|(?:document|workbook|presentation|styles)\.xml))",
    re.DOTALL,
)
_OFFICE_STREAMS = tuple(name.encode("utf-16-le") for name in ("WordDocument", "Workbook", "PowerPoint Document"))
_OUTLOOK_STREAM = "__substg1.0_".encode("utf-16-le")
_OTHER_SIGNATURE = re.compile(
    rb"(?P<zip>PK\x03\x04|PK\x05\x06\0)|(?P<compressed>\x1f\x8b\x08|BZh[1-9]1AY&SY|\xfd7zXZ\0)"
    rb"|(?P<columnar>PAR1\x15|ARROW1\0\0)"
    rb"|(?P<sqlite>SQLite format 3\0)|(?P<rtf>\{\\rtf)|(?P<tar>.{257}ustar(?:\x0000|  \0))",
    re.DOTALL,
)
# For ripgrep: the signatures of the formats whose files need hold no NUL.
TEXTUAL_SIGNATURES = (r"%PDF-", r"\{\\rtf", r"1AY&SY", r"(?-u:\x1f\x8b\x08)")
# Only their names tell these.
FORMATS_BY_SUFFIX: dict[str, Format] = {"ipynb": "notebook", "eml": "mail"}


def format_named(name: str) -> Format | None:
    return FORMATS_BY_SUFFIX.get(name.rpartition(".")[2].lower())


def format_of(name: str, head: bytes) -> Format | None:
    """As `kind_of`, with all else that is converted for reading. None for plain text and unknown binary files."""
    if kind := kind_of(name, head):
        return kind
    if head.startswith(COMPOUND_SIGNATURE) and (_suffix(name) == ".msg" or _OUTLOOK_STREAM in head):
        return "outlook"
    if signature := _OTHER_SIGNATURE.match(head):
        if signature.lastgroup == "zip" and _suffix(name) in (".pages", ".numbers", ".key"):
            return "iwork"
        return cast(Format, signature.lastgroup)
    return format_named(name)


def kind_of(name: str, head: bytes) -> MediaKind | None:
    """What a file is, from its first 4 KB or more. The name only settles what the content leaves open."""
    signature = _SIGNATURE.match(head)
    if signature is None:
        # PDF readers allow a kilobyte of anything before the header.
        return "pdf" if name[-4:].lower() == ".pdf" and b"%PDF-" in head[:1024] else None
    suffix = _suffix(name)
    match signature.lastgroup:
        case "pdf":
            return "pdf"
        case "image":
            # Every image has a zero byte in its header, and a note that begins "GIF89a" has none.
            return "image" if b"\0" in head else None
        case "icon":
            return "image" if suffix in _MEDIA_SUFFIXES else None
        case "zip":
            is_office = suffix in _OFFICE_SUFFIXES or _OFFICE_MEMBER.search(head) is not None
        case "compound":
            is_office = suffix in _COMPOUND_SUFFIXES or any(stream in head for stream in _OFFICE_STREAMS)
            is_office = is_office and suffix != ".msg"
        case _:
            # RTF is editable text under its own name, and a Word document under Word's.
            is_office = suffix in _OFFICE_SUFFIXES
    return "office" if is_office else None


def is_named_like_media(name: str) -> bool:
    """Whether other programs would expect a PDF, an Office file or a raster image under this name."""
    return _suffix(name) in _MEDIA_SUFFIXES


def _suffix(name: str) -> str:
    return os.path.splitext(name)[1].lower()
