"""What lies on a PDF's page without being a part of its text: links, form fields, comments and marks."""

import ctypes
from collections.abc import Callable, Iterator

import pypdfium2  # type: ignore[import-untyped]
from pypdfium2 import raw

from tools.documents.worker.glyphs import Line, Word

_BOXES = (raw.FPDF_FORMFIELD_CHECKBOX, raw.FPDF_FORMFIELD_RADIOBUTTON)
# Marks that change what the words under them say.
_MARKS = {raw.FPDF_ANNOT_STRIKEOUT: "Struck out", raw.FPDF_ANNOT_REDACT: "Marked for removal"}


def links(document: pypdfium2.PdfDocument, page: pypdfium2.PdfPage, text: pypdfium2.PdfTextPage) -> Iterator[str]:
    """Each link that leads out of the file, unless its words are its address."""
    position, link, box = ctypes.c_int(0), raw.FPDF_LINK(), raw.FS_RECTF()
    while raw.FPDFLink_Enumerate(page, position, link):
        action = raw.FPDFLink_GetAction(link)
        if not action or raw.FPDFAction_GetType(action) != raw.PDFACTION_URI:
            continue
        buffer = ctypes.create_string_buffer(raw.FPDFAction_GetURIPath(document, action, None, 0))
        raw.FPDFAction_GetURIPath(document, action, buffer, len(buffer))
        address = "".join(buffer.value.decode(errors="replace").split())
        raw.FPDFLink_GetAnnotRect(link, box)
        words = _words_in(text, box)
        if address and address not in (words, f"mailto:{words}"):
            yield f"[{words or 'Link'}]({address})"


def _words_in(text: pypdfium2.PdfTextPage, box: raw.FS_RECTF) -> str:
    (left, right), (bottom, top) = sorted((box.left, box.right)), sorted((box.bottom, box.top))
    # The box often reaches into the lines above and below.
    inset = min(top - bottom, right - left) / 4
    words = text.get_text_bounded(left + inset, bottom + inset, right - inset, top - inset)
    return " ".join(words.replace(chr(2), "").split())


def annotations(
    document: pypdfium2.PdfDocument, page: pypdfium2.PdfPage, text: pypdfium2.PdfTextPage, lines: list[Line]
) -> list[str]:
    """Check boxes are put among the words of `lines`, where they stand. The rest is returned."""
    found: list[str] = []
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        annotation = raw.FPDFPage_GetAnnot(page, index)
        subtype = raw.FPDFAnnot_GetSubtype(annotation)
        if subtype == raw.FPDF_ANNOT_WIDGET and document.formenv:
            found += _field(document.formenv, annotation, lines)
        elif subtype not in (raw.FPDF_ANNOT_LINK, raw.FPDF_ANNOT_POPUP):
            found += _remarks(annotation, subtype, text)
        raw.FPDFPage_CloseAnnot(annotation)
    return found


def _field(form: object, annotation: object, lines: list[Line]) -> Iterator[str]:
    name = _string(raw.FPDFAnnot_GetFormFieldName, form, annotation)
    value = _string(raw.FPDFAnnot_GetFormFieldValue, form, annotation)
    is_hidden = raw.FPDFAnnot_GetFlags(annotation) & raw.FPDF_ANNOT_FLAG_HIDDEN
    if raw.FPDFAnnot_GetFormFieldType(form, annotation) in _BOXES:
        # Each button of a radio group has the group's value, and only the chosen one is not drawn as "Off".
        value = _string(raw.FPDFAnnot_GetStringValue, annotation, b"AS") or value
        is_checked = value not in ("", "Off")
        if not is_hidden and _place("☒" if is_checked else "☐", _box_of(annotation), lines):
            return
        value = value if is_checked else ""
    elif chosen := [
        _string(raw.FPDFAnnot_GetOptionLabel, form, annotation, at)
        for at in range(raw.FPDFAnnot_GetOptionCount(form, annotation))
        if raw.FPDFAnnot_IsOptionSelected(form, annotation, at)
    ]:
        # A list stores a code for the choice, and shows its label.
        value = ", ".join(chosen)
    if value:
        yield f"[{'Hidden field' if is_hidden else 'Field'} {name}: {value}]"


def _place(sign: str, box: raw.FS_RECTF, lines: list[Line]) -> bool:
    """Puts the sign in the nearest line that is level with the box. False if there is none."""
    (left, right), (bottom, top) = sorted((box.left, box.right)), sorted((box.bottom, box.top))
    level = [
        at
        for at, line in enumerate(lines)
        if not line.turns
        and abs(line.baseline + line.height / 4 - (top + bottom) / 2) < max(top - bottom, line.height) / 2
    ]
    if not level:
        return False
    at = min(level, key=lambda at: max(lines[at].left - right, left - lines[at].right, 0))
    # The page may have an empty box of its own under the field.
    words = [word for word in lines[at].words if word.text not in "☐□❑" or word.right < left or word.left > right]
    before = sum(word.left < left for word in words)
    # It reaches to its neighbours, if they are near, so that a row of boxes is not taken for a table.
    reach = 3 * lines[at].height
    left = words[before - 1].right if before and 0 < left - words[before - 1].right < reach else left
    right = words[before].left if before < len(words) and 0 < words[before].left - right < reach else right
    words.insert(before, Word(sign, left, right, lines[at].baseline, lines[at].height, 0))
    lines[at] = Line(words)
    return True


def _remarks(annotation: object, subtype: int, text: pypdfium2.PdfTextPage) -> Iterator[str]:
    if subtype in _MARKS:
        corners, boxes = raw.FS_QUADPOINTSF(), []
        # One box for each line that it marks.
        for at in range(raw.FPDFAnnot_CountAttachmentPoints(annotation)):
            raw.FPDFAnnot_GetAttachmentPoints(annotation, at, corners)
            across, up = ([getattr(corners, f"{axis}{number}") for number in range(1, 5)] for axis in "xy")
            boxes.append(raw.FS_RECTF(min(across), max(up), max(across), min(up)))
        yield f"[{_MARKS[subtype]}: {' '.join(_words_in(text, box) for box in boxes or [_box_of(annotation)])}]"
    elif subtype == raw.FPDF_ANNOT_STAMP:
        yield f"[Stamp: {_string(raw.FPDFAnnot_GetStringValue, annotation, b'Name') or 'a picture'}]"
    elif subtype == raw.FPDF_ANNOT_FILEATTACHMENT:
        yield "[Attached file, not read]"
    if comment := _string(raw.FPDFAnnot_GetStringValue, annotation, b"Contents"):
        yield f"[Comment: {comment}]"


def _box_of(annotation: object) -> raw.FS_RECTF:
    box = raw.FS_RECTF()
    raw.FPDFAnnot_GetRect(annotation, box)
    return box


def _string(getter: Callable[..., int], *arguments: object) -> str:
    size = getter(*arguments, None, 0)
    buffer = (ctypes.c_ushort * (size // 2))()
    getter(*arguments, buffer, size)
    return " ".join(bytes(buffer)[:-2].decode("utf-16-le", "replace").split())
