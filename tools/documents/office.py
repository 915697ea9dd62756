"""Word, Excel, PowerPoint and OpenDocument files as Markdown. Runs in a worker."""

import anydoc

from tools.documents.wire import ENCRYPTED, TOO_LARGE, UnreadableError


def read_office(data: bytes) -> tuple[str, list[str]]:
    try:
        text = anydoc.to_markdown_bytes(data, anydoc.format_from_bytes(data) or "docx", ocr="reject")
    except anydoc.EncryptedError as error:
        raise UnreadableError(ENCRYPTED) from error
    except anydoc.ResourceLimitError as error:
        raise UnreadableError(TOO_LARGE) from error
    return text, [] if text.strip() else ["This document has no text."]
