"""Writes into an RTF file's text the formatting that anydoc would drop, as cues that survive the conversion."""

import re

from tools.documents.worker.office import runs, symbols

# A cue gives the marks and the symbol font of the text after it, up to the next cue or the end of the paragraph.
# It lies between two code points that Unicode keeps out of documents.
CUE = re.compile("\ufdd2(\\d+),([^\ufdd3]*)\ufdd3")

# The marks, the symbol font, and whether the group holds text at all.
_PLAIN = (0, "", True)
_LEVEL = runs.RAISED | runs.LOWERED
_SWITCHES = {b"v": runs.HIDDEN, b"revised": runs.INSERTED, b"deleted": runs.DELETED}
_LEVELS = {b"super": runs.RAISED, b"up": runs.RAISED, b"sub": runs.LOWERED, b"dn": runs.LOWERED, b"nosupersub": 0}
_ENDS = (b"par", b"cell", b"nestcell", b"sect", b"footnote")
_WITHOUT_TEXT = (
    b"fonttbl",
    b"colortbl",
    b"stylesheet",
    b"info",
    b"pict",
    b"listtext",
    b"pntext",
    b"fldinst",
    b"objdata",
)
_CHARACTERS = (b"u", b"endash", b"emdash")
_WORDS = b"|".join((*_SWITCHES, *_LEVELS, *_ENDS, *_WITHOUT_TEXT, *_CHARACTERS, b"f", b"plain", b"field", b"bin"))
# Control words that matter here, and text. A stretch of other control words is one token.
_TOKEN = re.compile(
    rb"\\(%s)(?![a-z])(-?\d*) ?|(?:\\(?!(?:%s)(?![a-z]))[a-z]+-?\d* ?|[\r\n])+|[{}]|\\\*|((?:[^\\{}]++|\\[^a-z*])++)"
    % (_WORDS, _WORDS),
    re.IGNORECASE,
)
_FONT_TABLE = re.compile(rb"\\fonttbl(?:[^{}]++|\{(?:[^{}]++|\{(?:[^{}]++|\{[^{}]*+\})*+\})*+\})*+")
_FONT = re.compile(rb"\\f(\d+)(?:\\[a-z]+-?\d* ?|\{[^{}]*\}|\s)*+([^\\{};]+)(?:\{[^{}]*\})?;")
_CHECK_BOX = re.compile(
    rb"(?:(?!\\fldrslt|\\field).){0,2000}?FORMCHECKBOX((?:(?!\\fldrslt|\\field).){0,4000})", re.DOTALL
)


def cue(marks: int, font: str = "") -> str:
    return f"\ufdd2{marks},{font}\ufdd3"


def with_cues(data: bytes) -> bytes:
    table = found[0] if (found := _FONT_TABLE.search(data)) else b""
    fonts = {number: symbols.symbol_font(name.decode("latin-1")) for number, name in reversed(_FONT.findall(table))}
    pieces: list[bytes] = []
    outer: list[tuple[int, str, bool]] = []
    (marks, font, is_text), told = _PLAIN, (0, "")
    at = copied = 0

    def put(start: int, end: int, content: bytes) -> None:
        nonlocal copied
        pieces.extend((data[copied:start], content))
        copied = end

    words = [*_SWITCHES, *_LEVELS, *_WITHOUT_TEXT, b"field", b"bin", *(b"f" + key for key in fonts if fonts[key])]
    next_of_note = re.compile(rb"\\(?:[\\*]|(?:%s)(?![a-z]))|\Z" % b"|".join(words))
    while at < len(data):
        if told == (0, "") and (marks, font, is_text) == _PLAIN and outer.count(_PLAIN) == len(outer):
            # Most of a file is plain text in plain groups, where nothing needs to be kept track of.
            at = next(next_of_note.finditer(data, at)).start()
            outer.clear()
        if not (token := _TOKEN.search(data, at)):
            break
        start, at = token.span()
        word, number, text = token.groups()
        if text or word in _CHARACTERS:
            if is_text and told != (marks, font):
                told = marks, font
                put(start, start, _literal(cue(marks, font)))
        elif token[0] == b"{":
            outer.append((marks, font, is_text))
        elif token[0] == b"}":
            marks, font, is_text = outer.pop() if outer else _PLAIN
        elif word in _WITHOUT_TEXT or (token[0] == b"\\*" and not data.startswith((b"\\footnote", b"\\shpinst"), at)):
            is_text = False
        elif word in _SWITCHES:
            marks = marks & ~_SWITCHES[word] | (0 if number == b"0" else _SWITCHES[word])
            # anydoc would leave the text out.
            put(start, at, b"{}")
        elif word in _LEVELS and (word not in (b"up", b"dn") or not marks & _LEVEL or number == b"0"):
            marks = marks & ~_LEVEL | (_LEVELS[word] if int(number or 6) >= 4 else 0)
        elif word == b"plain":
            marks, font = 0, ""
        elif word == b"f":
            font = fonts.get(number, "")
        elif word in _ENDS and told != (0, ""):
            told = (-1, "")
        elif word == b"bin":
            at += max(int(number or 0), 0)
        elif word == b"field" and (box := _CHECK_BOX.match(data, at)):
            put(start, start, _literal(runs.box(_is_checked(box[1]))))
    return b"".join([*pieces, data[copied:]])


def _is_checked(field: bytes) -> bool:
    """A result of 25 stands for the default."""
    states = dict(re.findall(rb"\\ff(res|defres)(\d+)", field))
    return (states.get(b"defres") if states.get(b"res", b"25") == b"25" else states[b"res"]) == b"1"


def _literal(text: str) -> bytes:
    codes = (ord(character) - (ord(character) >> 15 << 16) for character in text)
    return b"{\\uc0%s}" % b"".join(b"\\u%d " % code for code in codes)
