"""A PDF's text, page by page. Runs in a worker."""

from contextlib import closing
from itertools import groupby

import pypdfium2
from pypdfium2 import raw

from tools.documents.wire import DAMAGED, ENCRYPTED, TEXT_CHARACTERS, UnreadableError

_RANGES_NAMED = 20


def read_pdf(data: bytes) -> tuple[str, list[str]]:
    try:
        document = pypdfium2.PdfDocument(data)
    except pypdfium2.PdfiumError as error:
        is_locked = error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY)
        raise UnreadableError(ENCRYPTED if is_locked else DAMAGED) from error
    pages: list[str] = []
    empty: list[int] = []
    broken: list[int] = []
    length = 0
    with closing(document):
        count = len(document)
        for number in range(1, count + 1):
            try:
                text = _page_text(document, number - 1)
            except pypdfium2.PdfiumError:
                broken.append(number)
                continue
            if not text:
                empty.append(number)
            pages.append(f"--- Page {number} of {count} ---\n{text}")
            length += len(pages[-1])
            if length > TEXT_CHARACTERS:
                break
    if not pages:
        raise UnreadableError(DAMAGED)
    notices = [f"Damaged and left out: {_name_pages(broken)}."] if broken else []
    if len(empty) == len(pages):
        return "", [f"This PDF has no text on {_name_pages(empty)}. It may be a scan, which needs OCR.", *notices]
    if empty:
        notices.append(f"No text on {_name_pages(empty)}: blank, or pictures that need OCR.")
    return "".join(pages), notices


def _page_text(document: pypdfium2.PdfDocument, index: int) -> str:
    with closing(document[index]) as page, closing(page.get_textpage()) as characters:
        text: str = characters.get_text_range()
    text = text.replace("\r\n", "\n").strip()
    return text and text + "\n"


def _name_pages(numbers: list[int]) -> str:
    runs = [[number for _, number in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])]
    names = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs[:_RANGES_NAMED]]
    unnamed = sum(map(len, runs[_RANGES_NAMED:]))
    return f"page{'s' * (len(numbers) > 1)} {', '.join(names)}" + (f" and {unnamed:,} more" if unnamed else "")
