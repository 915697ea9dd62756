"""Writes into an RTF file's text the formatting that anydoc would drop, as cues that survive the conversion.

It also takes out pictures and the like. They are most of a file, and anydoc would go through them several times.
"""

import re

from tools.documents.worker.office import runs, symbols

# A cue gives the marks and the symbol font of the text after it, up to the next cue or the end of the paragraph.
# It lies between two code points that Unicode keeps out of documents.
CUE = re.compile("\ufdd2(\\d+),([^\ufdd3]*)\ufdd3")

# The marks and the symbol font.
_PLAIN = (0, "")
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
# Groups that add nothing to the text. A paragraph that holds only a picture still counts, so one byte of it stays.
_UNNEEDED = re.compile(
    rb"(?:\\\*)?\\(?:(pict|shppict)|objdata|info|themedata|colorschememapping|datastore|latentstyles|rsidtbl|xmlnstbl)(?![a-z])"
)
# A bookmark, or a tag of the HTML that a mail was made from. A file may have thousands, and anydoc passes over them.
_MERE_LABEL = rb"\\(?:bkmkstart|bkmkend|htmltag)(?>[^{}\\]++|\\par|\\tab)*+\}"
_LEAST_PICTURE = rb"\pict\pngblip 00"
_BRACE = re.compile(rb"\{|\}|\\(?:[\\{}]|bin(\d+) ?)")
_CHARACTERS = (b"u", b"endash", b"emdash")
_WORDS = b"|".join((*_SWITCHES, *_LEVELS, *_ENDS, *_WITHOUT_TEXT, *_CHARACTERS, b"f", b"plain", b"field", b"bin"))
# Control words that matter here, and text. A stretch of other control words is one token.
_TOKEN = re.compile(
    rb"\\(%s)(?![a-z])(-?\d*) ?|(?:\\(?!(?:%s)(?![a-z]))[a-z]+-?\d* ?|[\r\n])+|[{}]|\\\*|((?>[^\\{}]++|\\[^a-z*])++)"
    % (_WORDS, _WORDS),
    re.IGNORECASE,
)
_FONT_TABLE = re.compile(rb"\\fonttbl(?>[^{}]++|\{(?>[^{}]++|\{(?>[^{}]++|\{[^{}]*+\})*+\})*+\})*+")
_FONT = re.compile(rb"\\f(\d+)(?>\\[a-z]+-?\d* ?|\{[^{}]*\}|\s)*+([^\\{};]+)(?:\{[^{}]*\})?;")
_CHECK_BOX = re.compile(
    rb"(?:(?!\\fldrslt|\\field).){0,2000}?FORMCHECKBOX((?:(?!\\fldrslt|\\field).){0,4000})", re.DOTALL
)


def cue(marks: int, font: str = "") -> str:
    return f"\ufdd2{marks},{font}\ufdd3"


def with_cues(data: bytes) -> bytes:
    table = found[0] if (found := _FONT_TABLE.search(data)) else b""
    fonts = {number: symbols.symbol_font(name.decode("latin-1")) for number, name in reversed(_FONT.findall(table))}
    pieces: list[bytes] = []
    outer: list[tuple[int, str]] = []
    (marks, font), told = _PLAIN, _PLAIN
    at = copied = 0

    def put(start: int, end: int, content: bytes) -> None:
        nonlocal copied
        pieces.extend((data[copied:start], content))
        copied = end

    words = [*_SWITCHES, *_LEVELS, *_WITHOUT_TEXT, b"field", b"bin", *(b"f" + key for key in fonts if fonts[key])]
    next_of_note = re.compile(rb"\\(?:\\|\*(?!%s)|(?:%s)(?![a-z]))" % (_MERE_LABEL, b"|".join(words)))
    while at < len(data):
        if told == (marks, font) == _PLAIN and outer.count(_PLAIN) == len(outer):
            # Most of a file is plain text in plain groups, where nothing needs to be kept track of.
            at = found.start() if (found := next_of_note.search(data, at)) else len(data)
            outer.clear()
        if not (token := _TOKEN.search(data, at)):
            break
        start, at = token.span()
        word, number, text = token.groups()
        if text or word in _CHARACTERS:
            if told != (marks, font):
                told = marks, font
                put(start, start, _literal(cue(marks, font)))
        elif token[0] == b"{":
            outer.append((marks, font))
        elif token[0] == b"}":
            marks, font = outer.pop() if outer else _PLAIN
        elif word in _WITHOUT_TEXT or (token[0] == b"\\*" and not data.startswith((b"\\footnote", b"\\shpinst"), at)):
            at = _end_of_group(data, at)
            if unneeded := _UNNEEDED.match(data, start):
                put(start, at, _LEAST_PICTURE if unneeded[1] else b"")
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
        elif word in _ENDS and told != _PLAIN:
            told = (-1, "")
        elif word == b"bin":
            at += max(int(number or 0), 0)
        elif word == b"field" and (box := _CHECK_BOX.match(data, at)):
            put(start, start, _literal(runs.box(_is_checked(box[1]))))
    return b"".join([*pieces, data[copied:]])


def _end_of_group(data: bytes, at: int) -> int:
    """The place of the brace that closes the group in which `at` lies."""
    depth = 0
    while found := _BRACE.search(data, at):
        at, token = found.end(), found[0]
        if token == b"{":
            depth += 1
        elif token != b"}":
            at += int(found[1] or 0)
        elif (depth := depth - 1) < 0:
            return at - 1
    return len(data)


def _is_checked(field: bytes) -> bool:
    """A result of 25 stands for the default."""
    states = dict(re.findall(rb"\\ff(res|defres)(\d+)", field))
    return (states.get(b"defres") if states.get(b"res", b"25") == b"25" else states[b"res"]) == b"1"


def _literal(text: str) -> bytes:
    codes = (ord(character) - (ord(character) >> 15 << 16) for character in text)
    return b"{\\uc0%s}" % b"".join(b"\\u%d " % code for code in codes)
