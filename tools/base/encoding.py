"""Bytes to text and back, in the encoding that a file was saved in."""

import codecs
import contextlib
import functools
import re
from typing import NamedTuple

from tools.base.errors import ToolError
from tools.base.limits import KIB
from tools.base.wording import readable

SAMPLE_BYTES = 256 * KIB

# What people save files in today. Each further candidate costs right answers on short files.
_CANDIDATES = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be", "ascii"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp874"),
    *("iso8859-2", "iso8859-5", "koi8-r", "koi8-u"),
    *("cp932", "euc_jis_2004", "iso2022_jp_2", "gb18030", "big5hkscs", "cp949"),
)
_EVIDENCE_BYTES = 16 * KIB
_LEAD_IN_BYTES = 200
# A byte over 127 that is part of a word, or ISO 2022's switch to Japanese.
_FOREIGN_WORD = re.compile(rb"[\x80-\xff\x1b](?:(?<!\x1b)(?:[A-Za-z\x80-\xff]|(?<=[A-Za-z].))|(?<=\x1b)\$)")
_NOT_CONTROLS = bytes(byte for byte in range(256) if byte > 0x1F or byte in b"\a\b\t\n\v\f\r\x1b")
_UTF8_CONTINUATIONS = bytes(range(0x80, 0xC0))
_WIDE_BOMS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
_LONE_LINE_FEED = re.compile(r"(?<!\r)\n")


class Encoding(NamedTuple):
    codec: str = "utf-8"
    bom: bytes = b""
    # The caller named it, so it is no guess.
    is_named: bool = False

    @property
    def unit(self) -> int:
        """Bytes per code unit."""
        return {"utf-16": 2, "utf-32": 4}.get(self.codec[:6], 1)

    @property
    def is_guess(self) -> bool:
        return not self.is_named and not self.codec.startswith("utf-")

    @property
    def lossless(self) -> str:
        """The error handler under which bytes that do not decode keep their place."""
        return "surrogateescape" if self.unit == 1 else "surrogatepass"

    def decode(self, data: bytes, errors: str = "replace") -> str:
        """The text of a whole file."""
        return str(memoryview(data)[len(self.bom) :], self.codec, errors)

    def encode(self, text: str, name: str) -> bytes:
        # The detector calls GBK by its superset's name, whose longer codes GBK programs cannot read.
        codec = "gbk" if self.codec == "gb18030" and self.is_guess else self.codec
        try:
            return text.encode(codec)
        except UnicodeEncodeError as error:
            raise ToolError(
                f"{name} reads as {codec}, an encoding that cannot hold {text[error.start]!r}, so nothing was "
                "changed. Use other characters, or move the file aside and write it anew as UTF-8."
            ) from None


def encoding_of(data: bytes, *, whole: bool = True, named: str | None = None) -> Encoding:
    """The encoding of a file's bytes, or of a part that starts at a line and may end inside a character."""
    codec = codec_named(named) if named else _detect(data if whole else data.rstrip(_UTF8_CONTINUATIONS)[:-1])
    if codec in ("utf-16", "utf-32"):
        codec += "-be" if data.startswith("\ufeff".encode(f"{codec}-be")) else "-le"
    # ASCII is written as UTF-8, and a byte order mark is kept apart from the text.
    if codec in ("ascii", "utf-8-sig"):
        codec = "utf-8"
    bom = "\ufeff".encode(codec) if codec.startswith("utf-") else b""
    return Encoding(codec, bom if data.startswith(bom) else b"", bool(named))


def codec_named(name: str) -> str:
    """Python's name for an encoding that a caller gave."""
    with contextlib.suppress(LookupError, ValueError):
        codec = codecs.lookup(name).name
        # Paging and editing need ASCII to stand for itself, which rules out EBCDIC and codecs such as `idna`.
        if codec.startswith(("utf-8", "utf-16", "utf-32")) or b"a\n+\\n".decode(codec, "replace") == "a\n+\\n":
            return codec
    raise ToolError(f"{readable(name[:40])!r} is not a supported encoding. Try utf-8, cp1252, cp932, gbk or utf-16.")


def _detect(data: bytes) -> str:
    return "ascii" if is_plain_ascii(data) else _ask_detector(_evidence(data))


# Each page of a file brings the same evidence, on which the detector can take tens of milliseconds.
@functools.lru_cache(maxsize=16)
def _ask_detector(evidence: bytes) -> str:
    import chardet

    found = chardet.detect(
        evidence,
        max_bytes=_EVIDENCE_BYTES,
        include_encodings=_CANDIDATES,
        compat_names=False,
        empty_input_encoding="cp1252",
    )
    return found["encoding"] or "utf-8"


def is_plain_ascii(data: bytes) -> bool:
    """Whether there is nothing to detect. UTF-16 and ISO 2022 can also keep below 128, with NULs and escapes."""
    return data.isascii() and 0 not in data and not (0x1B in data and b"\x1b$" in data)


def _evidence(data: bytes) -> bytes:
    """The lines that hold foreign words. Given English or code as well, the detector judges by that.

    A lone symbol, as in `£12`, tells nothing of the language, so a file with only those gets the detector's default.
    """
    if data.find(0, 0, SAMPLE_BYTES) >= 0:
        # Lines of UTF-16 cannot be picked out before the byte order is known.
        return data[: _EVIDENCE_BYTES + 1]
    evidence, end = bytearray(), 0
    while len(evidence) <= _EVIDENCE_BYTES and (word := _FOREIGN_WORD.search(data, end)):
        earliest = max(end, word.start() - _LEAD_IN_BYTES)
        start = data.rfind(b"\n", earliest, word.start()) + 1 or earliest
        end = data.find(b"\n", word.start(), word.start() + _EVIDENCE_BYTES) + 1 or word.start() + _EVIDENCE_BYTES + 1
        evidence += data[start:end]
    return bytes(evidence)


def decode(data: bytes) -> str:
    return encoding_of(data).decode(data)


def is_binary(head: bytes, encoding: Encoding | None = None) -> bool:
    """Without `encoding`, the detector is asked only about a file that could be UTF-16 or UTF-32."""
    if not _has_many_controls(head):
        return False
    # Those two are full of NULs, but text in them never has eight in a row.
    is_declared = head.startswith(_WIDE_BOMS) or (encoding is not None and encoding.is_named)
    return (not is_declared and bytes(8) in head[: 8 * KIB]) or (encoding or encoding_of(head)).unit == 1


def _has_many_controls(head: bytes) -> bool:
    head = head[: 8 * KIB]
    controls = head.translate(None, _NOT_CONTROLS)
    if not controls:
        return False
    if 0 in controls and len(controls) > round(len(head) / 10):
        return True
    # Source code may hold a NUL, and data may use other control characters as separators, but such text decodes.
    is_utf8 = "\ufffd" not in head.decode(errors="replace")[:-1]
    return not is_utf8 and (0 in controls or len(controls) > len(head) // 20)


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
