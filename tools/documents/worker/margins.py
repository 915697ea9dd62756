"""The text beside a file's body, which anydoc leaves out: headers, footers, comments and a sheet's text boxes."""

import re
from collections.abc import Iterator
from xml.etree.ElementTree import Element

from tools.documents.worker import sheets, slides
from tools.documents.worker.package import Package


def margins(package: Package) -> str:
    repeated = (_words(package.tree(name)) for name in package.matching(r"word/(header|footer)\d*\.xml"))
    sections = {
        "Headers and footers": list(filter(None, dict.fromkeys(repeated))),
        "Comments": [f"{place}: {words}" for place, comment in _comments(package) if (words := _words(comment))],
        "Text boxes": [f"{sheet}: {words}" for sheet, box in _text_boxes(package) if (words := _words(box))],
    }
    return "".join(f"\n--- {title} ---\n" + "\n".join(lines) + "\n" for title, lines in sections.items() if lines)


def _comments(package: Package) -> Iterator[tuple[str, Element]]:
    """Each under its author in Word, under its cell in a workbook, and under its slide."""
    for name in package.matching(r"word/comments\.xml"):
        for comment in package.tree(name):
            yield next((value for key, value in comment.items() if key.endswith("}author")), "") or "Unnamed", comment
    for sheet, part in _sheets(package):
        threads = [comment for tree in _attached(package, part, r"xl/threadedComments/") for comment in tree]
        # Excel repeats each thread as a note, for its older versions.
        taken = {comment.get("ref") for comment in threads}
        for tree in _attached(package, part, r"xl/comments.*\.xml$"):
            threads += [note for note in tree.findall("{*}commentList/{*}comment") if note.get("ref") not in taken]
        yield from ((f"{sheet}!{comment.get('ref')}", comment) for comment in threads)
    for number, part in enumerate(slides.parts(package), 1):
        for tree in _attached(package, part, r"ppt/comments/"):
            yield from ((f"Slide {number}", comment) for comment in tree)


def _text_boxes(package: Package) -> Iterator[tuple[str, Element]]:
    for sheet, part in _sheets(package):
        for tree in _attached(package, part, r"xl/drawings/.*\.xml$"):
            yield from ((sheet, anchor) for anchor in tree)


def _sheets(package: Package) -> list[tuple[str, str]]:
    entries = package.linked(sheets.WORKBOOK, sheets.ENTRIES) if sheets.WORKBOOK in package else []
    return [(entry.get("name", ""), part) for entry, part in entries]


def _attached(package: Package, part: str, pattern: str) -> list[Element]:
    return [package.tree(name) for name in package.links(part).values() if name in package and re.match(pattern, name)]


def _words(element: Element) -> str:
    # Old programs get a second copy of each text box, and Japanese text its pronunciation.
    for copy in (*element.findall(".//{*}Fallback"), *element.findall(".//{*}rPh")):
        copy.clear()
    pieces = {"p": " ", "tab": " ", "br": " "}
    tags = ((node.tag.rpartition("}")[2], node) for node in element.iter())
    texts = (node.text or "" if tag in ("t", "text") else pieces.get(tag, "") for tag, node in tags)
    return " ".join("".join(texts).split())
