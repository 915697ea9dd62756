"""Takes a request to the code for its format. Each parser is imported when it is first needed. Runs in a worker."""

from tools.documents import wire
from tools.documents.wire import PARTIAL, WHOLE, Message, Request


def perform(request: Request, data: bytes) -> Message:
    match request.task:
        case "image" if request.format == "pdf":
            from tools.documents.worker.pdf import draw_page

            return draw_page(data, int(request.argument))
        case "image" if request.format == "notebook":
            from tools.base.encoding import decode
            from tools.documents.notebook import picture
            from tools.documents.worker.image import fit_image

            return fit_image(picture(decode(data), int(request.argument)))
        case "image":
            from tools.documents.worker.image import fit_image

            return fit_image(data)
        case "extract" | "unpack":
            from tools.documents.worker.archives import read_members

            return read_members(request, data)
        case "edit" | "create":
            from tools.documents.worker.office.write import create, edit

            return edit(data, request.argument) if request.task == "edit" else create(data.decode(), request.argument)
        case "outline":
            return Message(WHOLE, "", _outline(request, data).encode(errors="replace"))
    text, notices = _text(request, data)
    # A PDF's notices all name pages that were not read, and a database's rows are never shown.
    label = PARTIAL if request.format in ("pdf", "sqlite") and notices else WHOLE
    if len(text) > wire.TEXT_CHARACTERS:
        text, label = text[: wire.TEXT_CHARACTERS], PARTIAL
        notices.append(f"Only its first {wire.TEXT_CHARACTERS:,} characters were converted. Split it to read the rest.")
    return Message(label, " ".join(notices), text.encode(errors="replace"))


def _text(request: Request, data: bytes) -> tuple[str, list[str]]:
    match request.format:
        case "pdf":
            from tools.documents.worker.pdf import read_pdf

            return read_pdf(data)
        case "mail" | "outlook":
            from tools.documents.worker.mail import read_mail

            return read_mail(data)
        case "notebook":
            from tools.base.encoding import decode
            from tools.documents.notebook import text_of

            return text_of(decode(data))
        case "sqlite":
            from tools.documents.worker.database import read_database

            log_start = int(request.argument)
            return read_database(data[:log_start], data[log_start:])
    from tools.documents.worker.office.read import read_office

    return read_office(data)


def _outline(request: Request, data: bytes) -> str:
    from tools.documents.worker import outlines

    if request.format is None:
        return outlines.of_file(data.decode(errors="replace"), request.argument)
    text = _text(request, data)[0][: wire.TEXT_CHARACTERS]
    if request.format == "pdf":
        from tools.documents.worker.pdf import bookmarks

        return outlines.of_pdf(text, bookmarks(data))
    return outlines.of_document(text, is_notebook=request.format == "notebook")
