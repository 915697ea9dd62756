"""A PDF's text, page by page. Runs in a worker."""

import ctypes
from collections.abc import Callable
from contextlib import closing, suppress
from itertools import groupby, islice

import pypdfium2  # type: ignore[import-untyped]
from pypdfium2 import raw

from tools.documents.wire import DAMAGED, ENCRYPTED, TEXT_CHARACTERS, Message, UnreadableError
from tools.documents.worker.annotations import annotations, links
from tools.documents.worker.columns import page_lines
from tools.documents.worker.glyphs import UNKNOWN, Glyphs

_RANGES_NAMED = 20
_MAX_BOOKMARKS = 10_000
# A page number, a fax's header or a signature's stamp has fewer, and a scan with recognised text has more.
_STAMP_CHARACTERS = 400
# Enough to read small print.
_PIXELS_PER_POINT = 2.2


def _open(data: bytes) -> pypdfium2.PdfDocument:
    try:
        document = pypdfium2.PdfDocument(data)
    except pypdfium2.PdfiumError as error:
        is_locked = error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY)
        raise UnreadableError(ENCRYPTED if is_locked else DAMAGED) from error
    with suppress(pypdfium2.PdfiumError):
        document.init_forms()
    return document


def draw_page(data: bytes, number: int) -> Message:
    from tools.documents.worker.image import SIDE, fit_drawing

    with closing(_open(data)) as document:
        if number > len(document):
            raise UnreadableError(f"it has no page {number}: its last is page {len(document)}")
        with closing(document[number - 1]) as page:
            # The size in pixels is rounded up.
            picture = page.render(scale=min(_PIXELS_PER_POINT, (SIDE - 1) / max(page.get_size()))).to_pil()
            return fit_drawing(picture.convert("RGB"), f"page {number} of {len(document)}")


def bookmarks(data: bytes) -> list[tuple[int, int, str]]:
    """The page, level and title of each."""
    with closing(_open(data)) as document:
        found = ((mark, mark.get_dest()) for mark in islice(document.get_toc(), _MAX_BOOKMARKS))
        pages = ((mark, target.get_index()) for mark, target in found if target)
        return [(index + 1, mark.level, mark.get_title()) for mark, index in pages if index is not None]


def read_pdf(data: bytes) -> tuple[str, list[str]]:
    pages: list[str] = []
    empty: list[int] = []
    stamped: list[int] = []
    broken: list[int] = []
    unknown: list[int] = []
    length = 0
    with closing(_open(data)) as document:
        count = len(document)
        for number in range(1, count + 1):
            try:
                text, is_scan = _page_text(document, number - 1)
            except pypdfium2.PdfiumError:
                broken.append(number)
                continue
            if not text:
                empty.append(number)
            elif is_scan:
                stamped.append(number)
            if UNKNOWN in text:
                unknown.append(number)
            pages.append(f"--- Page {number} of {count} ---\n{text}")
            length += len(pages[-1])
            if length > TEXT_CHARACTERS:
                break
    if not pages:
        raise UnreadableError(DAMAGED)
    notices = [f"Damaged and left out: {_name_pages(broken)}."] if broken else []
    if unknown:
        notices.append(
            f"On {_name_pages(unknown)}, {UNKNOWN} is a glyph whose meaning the file does not give. "
            f"Pass page={unknown[0]} to see a page as an image."
        )
    if stamped:
        notices.append(
            f"A picture fills most of {_name_pages(stamped)}, and any words in it are not read. It may be a scan. "
            f"Pass page={stamped[0]} to see a page as an image."
        )
    if empty:
        way = f"Pass page={empty[0]} to see a page as an image."
        if len(empty) == len(pages):
            return "", [f"This PDF has no text on {_name_pages(empty)}. It may be a scan. {way}", *notices]
        notices.append(f"No text on {_name_pages(empty)}: blank, or scanned. {way}")
    return "".join(pages), notices


def _page_text(document: pypdfium2.PdfDocument, index: int) -> tuple[str, bool]:
    """And whether the page looks like a scan with a few words added."""
    with closing(document[index]) as page:
        pictured = _survey(page.raw, raw.FPDFPage_CountObjects, raw.FPDFPage_GetObject)
        text = page.get_textpage()
        drawn = list(Glyphs(text).lines())
        remarks = annotations(document, page, text, drawn)
        lines = [*page_lines(drawn), *dict.fromkeys(links(document, page, text)), *remarks]
        is_scan = text.count_chars() < _STAMP_CHARACTERS and pictured > page.get_width() * page.get_height() / 2
    return "".join(f"{line.rstrip()}\n" for line in lines), is_scan


def _survey(parent: object, count: Callable[..., int], child: Callable[..., object]) -> float:
    """Returns the area of the pictures among its objects, and on the way gives all text a width.

    PDFium skips text that covers no area, as a lone character does when no font on this machine can draw it.
    """
    area = 0.0
    left, bottom, right, top = (ctypes.c_float() for _ in range(4))
    for index in range(count(parent)):
        item = child(parent, index)
        kind = raw.FPDFPageObj_GetType(item)
        if kind == raw.FPDF_PAGEOBJ_FORM:
            area += _scale(item) * _survey(item, raw.FPDFFormObj_CountObjects, raw.FPDFFormObj_GetObject)
        elif kind == raw.FPDF_PAGEOBJ_IMAGE:
            area += _scale(item)
        elif kind == raw.FPDF_PAGEOBJ_TEXT:
            raw.FPDFPageObj_GetBounds(item, left, bottom, right, top)
            if right.value - left.value < 0.01 and not raw.FPDFFont_GetIsEmbedded(raw.FPDFTextObj_GetFont(item)):
                # An outline has a width of its own, and moving the text by nothing has it measured again.
                raw.FPDFTextObj_SetTextRenderMode(item, raw.FPDF_TEXTRENDERMODE_STROKE)
                raw.FPDFPageObj_SetStrokeWidth(item, 1)
                raw.FPDFPageObj_Transform(item, 1, 0, 0, 1, 0, 0)
    return area


def _scale(item: object) -> float:
    """The factor by which its matrix enlarges areas. Before that, a picture is a square of one point."""
    matrix = raw.FS_MATRIX()
    raw.FPDFPageObj_GetMatrix(item, matrix)
    return float(abs(matrix.a * matrix.d - matrix.b * matrix.c))


def _name_pages(numbers: list[int]) -> str:
    runs = [[number for _, number in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])]
    names = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs[:_RANGES_NAMED]]
    unnamed = sum(map(len, runs[_RANGES_NAMED:]))
    return f"page{'s' if len(numbers) > 1 else ''} {', '.join(names)}" + (f" and {unnamed:,} more" if unnamed else "")
