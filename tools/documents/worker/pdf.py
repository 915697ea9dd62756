"""A PDF's text, page by page. Runs in a worker."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from itertools import groupby

import pypdfium2  # type: ignore[import-untyped]
from pypdfium2 import raw

from tools.documents.wire import DAMAGED, ENCRYPTED, TEXT_CHARACTERS, UnreadableError
from tools.documents.worker.columns import page_lines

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
        with suppress(pypdfium2.PdfiumError):
            document.init_forms()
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
    with closing(document[index]) as page:
        _widen_missing_glyphs(page.raw, raw.FPDFPage_CountObjects, raw.FPDFPage_GetObject)
        lines = [*page_lines(page.get_textpage()), *_annotations(document, page)]
    return "".join(f"{line.rstrip()}\n" for line in lines)


def _widen_missing_glyphs(parent: object, count: Callable[..., int], child: Callable[..., object]) -> None:
    """PDFium skips text that covers no area, as a lone character does when no font on this machine can draw it."""
    left, bottom, right, top = (ctypes.c_float() for _ in range(4))
    for index in range(count(parent)):
        item = child(parent, index)
        kind = raw.FPDFPageObj_GetType(item)
        if kind == raw.FPDF_PAGEOBJ_FORM:
            _widen_missing_glyphs(item, raw.FPDFFormObj_CountObjects, raw.FPDFFormObj_GetObject)
        elif kind == raw.FPDF_PAGEOBJ_TEXT:
            raw.FPDFPageObj_GetBounds(item, left, bottom, right, top)
            if right.value - left.value < 0.01 and not raw.FPDFFont_GetIsEmbedded(raw.FPDFTextObj_GetFont(item)):
                # An outline has a width of its own, and moving the text by nothing has it measured again.
                raw.FPDFTextObj_SetTextRenderMode(item, raw.FPDF_TEXTRENDERMODE_STROKE)
                raw.FPDFPageObj_SetStrokeWidth(item, 1)
                raw.FPDFPageObj_Transform(item, 1, 0, 0, 1, 0, 0)


def _annotations(document: pypdfium2.PdfDocument, page: pypdfium2.PdfPage) -> Iterator[str]:
    """What was filled into a form, and comments. Neither is part of the page's own text."""
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        annotation = raw.FPDFPage_GetAnnot(page, index)
        subtype = raw.FPDFAnnot_GetSubtype(annotation)
        if subtype == raw.FPDF_ANNOT_WIDGET and document.formenv:
            value = _string(raw.FPDFAnnot_GetFormFieldValue, document.formenv, annotation)
            # Each button of a radio group has the group's value, and only the chosen one is not "Off".
            if value and "Off" not in (value, _string(raw.FPDFAnnot_GetStringValue, annotation, b"AS")):
                yield f"[Field {_string(raw.FPDFAnnot_GetFormFieldName, document.formenv, annotation)}: {value}]"
        elif subtype not in (raw.FPDF_ANNOT_LINK, raw.FPDF_ANNOT_POPUP) and (
            comment := _string(raw.FPDFAnnot_GetStringValue, annotation, b"Contents")
        ):
            yield f"[Comment: {comment}]"
        raw.FPDFPage_CloseAnnot(annotation)


def _string(getter: Callable[..., int], *arguments: object) -> str:
    size = getter(*arguments, None, 0)
    buffer = (ctypes.c_ushort * (size // 2))()
    getter(*arguments, buffer, size)
    return " ".join(bytes(buffer)[:-2].decode("utf-16-le", "replace").split())


def _name_pages(numbers: list[int]) -> str:
    runs = [[number for _, number in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])]
    names = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs[:_RANGES_NAMED]]
    unnamed = sum(map(len, runs[_RANGES_NAMED:]))
    return f"page{'s' if len(numbers) > 1 else ''} {', '.join(names)}" + (f" and {unnamed:,} more" if unnamed else "")
