"""Marks where slides begin. anydoc runs them together, so each is first given a shape that holds its number."""

import re
from itertools import count

from tools.documents.worker.package import Package

_MARK = "slide7f3c9a1e5b"
_MARKED_LINE = re.compile(rf"^.*{_MARK}(\d+).*\n*", re.MULTILINE)

_PRESENTATION = "ppt/presentation.xml"
_SHAPE_TREE = re.compile(rb"<(\w+:|)spTree\b[^>]*(?<!/)>")
_SHAPE = (
    r'\g<0><\1sp xmlns:a="http://schemas.openxmlformats.org/drawingml/2006/main">'
    r"<\1txBody><a:p><a:r><a:t>{}</a:t></a:r></a:p></\1txBody></\1sp>"
)
_OPEN_DOCUMENT_PAGE = re.compile(rb"(<draw:page(?:\s[^>]*?)?)(/?)>")
_OPEN_DOCUMENT_TITLE = (
    '><draw:frame xmlns:presentation="urn:oasis:names:tc:opendocument:xmlns:presentation:1.0" '
    'presentation:class="title"><draw:text-box><text:p>{}</text:p></draw:text-box></draw:frame>'
)


def plant_marks(package: Package) -> int:
    """Returns the number of slides, or 0 if the file is laid out in some way that is not known here."""
    if _PRESENTATION in package:
        return _plant_in_powerpoint(package)
    return _plant_in_open_document(package) if "content.xml" in package else 0


def show_marks(text: str, slides: int) -> tuple[str, list[str]]:
    text, shown = _MARKED_LINE.subn(rf"--- Slide \1 of {slides} ---\n", text)
    return text, [f"Damaged and left out: {slides - shown} of {slides} slides."] if shown < slides else []


def parts(package: Package) -> list[str]:
    """The part of each slide of a PowerPoint file, in order."""
    slides = package.linked(_PRESENTATION, "{*}sldIdLst/{*}sldId") if _PRESENTATION in package else []
    return [name for _, name in slides]


def _plant_in_powerpoint(package: Package) -> int:
    slides = parts(package)
    for number, name in enumerate(slides, 1):
        if name in package:
            shape = _SHAPE.format(f"{_MARK}{number}").encode()
            package.replace(name, _SHAPE_TREE.sub(shape, package.read(name), count=1))
    return len(slides)


def _plant_in_open_document(package: Package) -> int:
    numbers = count(1)

    def marked(page: re.Match[bytes]) -> bytes:
        title = _OPEN_DOCUMENT_TITLE.format(f"{_MARK}{next(numbers)}").encode()
        return page[1] + title + (b"</draw:page>" if page[2] else b"")

    content, slides = _OPEN_DOCUMENT_PAGE.subn(marked, package.read("content.xml"))
    package.replace("content.xml", content)
    return slides
