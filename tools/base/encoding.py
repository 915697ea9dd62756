"""Bytes to text and back, in the encoding that a file was saved in."""

import codecs
import re
from typing import NamedTuple

import cchardet

from tools.base.errors import ToolError
from tools.base.limits import KIB

SAMPLE_BYTES = 256 * KIB

# The detector names a family; files hold its Windows superset, or the byte order that their mark gives.
_CODECS = {"ASCII": "utf-8", "UTF-8-SIG": "utf-8", "SHIFT_JIS": "cp932", "ISO-8859-1": "cp1252", "BIG5": "cp950"}
# Python has no codec for these, so their bytes are reported as undecoded, and kept.
_CODECS |= dict.fromkeys(["EUC-TW", "VISCII", "ISO-2022-CN", "GEORGIAN-ACADEMY", "GEORGIAN-PS"], "utf-8")
# DOS and classic Mac code pages are named far more often for a Windows file's quotes and dashes than for their own.
_CODECS |= dict.fromkeys(["IBM865", "IBM852", "IBM855", "CP737", "MACCENTRALEUROPE"], "cp1252")
# HZ is ASCII with `~{` in it, which today means Lisp or a template.
_CODECS["HZ-GB-2312"] = "utf-8"
_MIN_CONFIDENCE = 0.4
_NOT_CONTROLS = bytes(byte for byte in range(256) if byte > 0x1F or byte in b"\a\b\t\n\v\f\r\x1b")
_UTF8_CONTINUATIONS = bytes(range(0x80, 0xC0))
_LONE_LINE_FEED = re.compile(r"(?<!\r)\n")


class Encoding(NamedTuple):
    codec: str = "utf-8"
    bom: bytes = b""

    @property
    def unit(self) -> int:
        """Bytes per code unit."""
        return len(self.bom) if self.codec.startswith(("utf-16", "utf-32")) else 1

    @property
    def is_guess(self) -> bool:
        return not self.codec.startswith("utf-")

    @property
    def lossless(self) -> str:
        """The error handler under which bytes that do not decode keep their place."""
        return "surrogateescape" if self.unit == 1 else "surrogatepass"

    def decode(self, data: bytes, errors: str = "replace") -> str:
        """The text of a whole file."""
        return str(memoryview(data)[len(self.bom) :], self.codec, errors)

    def encode(self, text: str, name: str) -> bytes:
        # The detector calls GBK by its superset's name, whose longer codes GBK programs cannot read.
        codec = "gbk" if self.codec == "gb18030" else self.codec
        try:
            return text.encode(codec)
        except UnicodeEncodeError as error:
            raise ToolError(
                f"{name} reads as {codec}, an encoding that cannot hold {text[error.start]!r}, so nothing was "
                "changed. Use other characters, or move the file aside and write it anew as UTF-8."
            ) from None


def encoding_of(data: bytes, *, whole: bool = True) -> Encoding:
    """The encoding of a file's bytes, or of a part that starts at a line and may end inside a character."""
    if len(data) > SAMPLE_BYTES:
        data, whole = _telling_part(data), False
    # Padded, since the detector overlooks a byte order mark with nothing after it.
    found = cchardet.detect((data if whole else data.rstrip(_UTF8_CONTINUATIONS)[:-1]).ljust(4))
    label = found["encoding"] if (found["confidence"] or 0) >= _MIN_CONFIDENCE else None
    if label in ("UTF-16", "UTF-32"):
        order = "le" if data.startswith(codecs.BOM_LE) else "be"
        return Encoding(f"{label.lower()}-{order}", data[: int(label[4:]) // 8])
    codec = _CODECS.get((label or "ASCII").upper()) or codecs.lookup(label or "").name
    return Encoding(codec, codecs.BOM_UTF8 if label == "UTF-8-SIG" else b"")


def _telling_part(data: bytes) -> bytes:
    """A sample from where the file stops being ASCII, which every encoding shares."""
    step = SAMPLE_BYTES // 4
    start = next((at for at in range(0, len(data), step) if not data[at : at + step].isascii()), 0)
    return data[start : start + SAMPLE_BYTES]


def decode(data: bytes) -> str:
    return encoding_of(data).decode(data)


def is_binary(head: bytes, encoding: Encoding) -> bool:
    if encoding.unit > 1:
        return False
    head = head[: 8 * KIB]
    controls = head.translate(None, _NOT_CONTROLS)
    # Text that only uses control characters as separators is ASCII or at least decodes.
    return b"\0" in controls or (len(controls) > len(head) // 20 and "\ufffd" in head.decode(errors="replace"))


def line_end_of(text: str) -> str:
    """The line end that all of `text` uses; LF where it mixes them or has none."""
    feeds = text.count("\n")
    if feeds:
        return "\r\n" if text.count("\r\n") == feeds else "\n"
    return "\r" if "\r" in text else "\n"


def lines_in_common(one: list[str], other: list[str]) -> int:
    """How many lines the two start with alike."""
    return next((at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), min(len(one), len(other)))


def with_line_end(text: str, line_end: str) -> str:
    return text if line_end == "\n" else _LONE_LINE_FEED.sub(line_end, text)
