"""A saved mail as its headers and text, with its attachments named. Runs in a worker."""

import email
import email.policy
import re
from collections.abc import Iterator
from email.message import EmailMessage
from html.parser import HTMLParser
from typing import cast

from tools.base.encoding import decode
from tools.base.wording import readable_size
from tools.documents.kinds import COMPOUND_SIGNATURE
from tools.documents.wire import UnreadableError

_HEADERS = ("From", "To", "Cc", "Bcc", "Reply-To", "Date", "Subject", "Start", "End")
_BLOCKS = {"p", "div", "br", "tr", "li", "table", "blockquote", "hr", "pre", "h1", "h2", "h3", "h4", "h5", "h6"}


def read_mail(data: bytes) -> tuple[str, list[str]]:
    message = parse(data)
    lines = [f"{name}: {value}" for name in _HEADERS for value in message.get_all(name, ())]
    lines += [f"[Attachment: {name}, {readable_size(len(content))}]" for name, content in attachments(message)]
    bodies = [_text(part) for part in _leaves(message) if _is_body(part)]
    notices = ["Read an attachment by adding /NAME to the path."] if "[Attachment: " in "".join(lines[-1:]) else []
    return "\n\n".join(["\n".join(lines), *bodies]) + "\n", notices


def attachments(message: EmailMessage) -> Iterator[tuple[str, bytes]]:
    taken: set[str] = set()
    for number, part in enumerate((part for part in _leaves(message) if not _is_body(part)), 1):
        suffix = "eml" if part.get_content_maintype() == "message" else part.get_content_subtype()
        name = re.sub(r"[/\\]", "_", part.get_filename() or f"attachment-{number}.{suffix}")
        name = f"{number}-{name}" if name in taken else name
        taken.add(name)
        if part.is_multipart():
            yield name, b"".join(inner.as_bytes() for inner in cast(list[EmailMessage], part.get_payload()))
        else:
            yield name, cast(bytes, part.get_payload(decode=True))


def parse(data: bytes) -> EmailMessage:
    if data.startswith(COMPOUND_SIGNATURE):
        from tools.documents.worker.outlook import as_mail

        return as_mail(data)
    message = email.message_from_bytes(data.removeprefix(b"\xef\xbb\xbf"), policy=email.policy.default)
    if not message.keys():
        raise UnreadableError("it has no mail headers")
    return message


def _leaves(part: EmailMessage) -> Iterator[EmailMessage]:
    """A forwarded mail counts as one part. Of alternatives, the plain one is taken unless it is empty."""
    if part.get_content_maintype() != "multipart" or not part.is_multipart():
        yield part
        return
    leaves = [leaf for inner in part.iter_parts() for leaf in _leaves(cast(EmailMessage, inner))]
    if part.get_content_subtype() == "alternative":
        chosen = next((leaf for leaf in leaves if _is_body(leaf) and _text(leaf)), None)
        leaves = [leaf for leaf in leaves if leaf is chosen or not _is_body(leaf)]
    yield from leaves


def _is_body(part: EmailMessage) -> bool:
    return part.get_content_type() in ("text/plain", "text/html") and not (part.is_attachment() or part.get_filename())


def _text(part: EmailMessage) -> str:
    content = cast(bytes, part.get_payload(decode=True))
    try:
        text = content.decode(part.get_content_charset() or "ascii")
    except (LookupError, ValueError):
        # The mail names no encoding, or a wrong one.
        text = decode(content)
    if part.get_content_subtype() == "html":
        page = _Page()
        page.feed(text)
        page.close()
        text = re.sub(r"\n\s*", "\n", "".join(page.pieces))
    return text.replace("\r\n", "\n").strip()


class _Page(HTMLParser):
    """The words of an HTML mail, with its table cells apart and its links' addresses."""

    def __init__(self) -> None:
        super().__init__()
        self.pieces: list[str] = []
        self._address = ""
        self._is_code = False

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._is_code = tag in ("script", "style")
        if tag == "a":
            self._address = dict(attrs).get("href") or ""
        elif tag in _BLOCKS:
            self.pieces.append("\n")
        elif tag in ("td", "th"):
            self.pieces.append(" | ")
        elif tag == "sup":
            self.pieces.append("^")

    def handle_endtag(self, tag: str) -> None:
        self._is_code = False
        if tag == "a" and self._address:
            self.pieces.append(f" ({self._address})")
        elif tag in _BLOCKS:
            self.pieces.append("\n")

    def handle_data(self, data: str) -> None:
        if not self._is_code:
            self.pieces.append(re.sub(r"\s+", " ", data))
