"""What the characters of symbol fonts look like. In the font Symbol, the letter m is drawn as μ."""

import functools
import re


def _table(*stretches: tuple[int, str]) -> dict[int, str]:
    return {code: character for start, characters in stretches for code, character in enumerate(characters, start)}


_FONTS = {
    "symbol": _table(
        (0x20, " !∀#∃%&∋()∗+,−./0123456789:;<=>?≅ΑΒΧΔΕΦΓΗΙϑΚΛΜΝΟΠΘΡΣΤΥςΩΞΨΖ[∴]⊥_‾αβχδεφγηιϕκλμνοπθρστυϖωξψζ{|}∼"),
        (0xA0, "€ϒ′≤⁄∞ƒ♣♦♥♠↔←↑→↓°±″≥×∝∂•÷≠≡≈…⏐⎯↵ℵℑℜ℘⊗⊕∅∩∪⊃⊇⊄⊂⊆∈∉∠∇®©™∏√⋅¬∧∨⇔⇐⇑⇒⇓◊⟨®©™∑⎛⎜⎝⎡⎢⎣⎧⎨⎩⎪"),
        (0xF1, "⟩∫⌠⎮⌡⎞⎟⎠⎤⎥⎦⎫⎬⎭"),
    ),
    "wingdings": _table(
        *((0x20, " ✏✂"), (0x28, "☎✆✉"), (0x43, "👍👎☜☞☝☟"), (0x4A, "☺😐☹"), (0x4E, "☠"), (0x51, "✈☼")),
        *((0x6C, "●❍■□☐❑❒⬧⧫◆❖⬥☒"), (0x80, "⓪①②③④⑤⑥⑦⑧⑨⑩⓿❶❷❸❹❺❻❼❽❾❿"), (0x9E, "·•▪○")),
        *((0xA4, "◉◎"), (0xA7, "▪☐"), (0xAB, "★"), (0xD8, "➢"), (0xDF, "←→↑↓↖↗↙↘←→↑↓"), (0xEF, "⇦⇨⇧⇩⬄⇳")),
        (0xFB, "✗✓☒☑"),
    ),
    "wingdings 2": _table((0x20, " "), (0x4F, "✗✓☒☑☒☒"), (0x97, "●"), (0x99, "○"), (0xA3, "☐")),
    "wingdings 3": _table((0x20, " "), (0x70, "▲▼△▽◀▶◁▷")),
    "webdings": _table((0x20, " "), (0x33, "◀▶▲▼"), (0x61, "✓"), (0x63, "☐"), (0x72, "✗")),
    "marlett": _table((0x20, " "), (0x61, "✓✓"), (0x72, "✗")),
    **{name: {0x20: " "} for name in ("zapfdingbats", "zapf dingbats", "monotype sorts", "mt extra")},
}
# Files also store a symbol font's code as a private character, 0xF000 higher.
PRIVATE = re.compile("[\uf020-\uf0ff]")


@functools.lru_cache(maxsize=256)
def symbol_font(name: str | None) -> str:
    """The font's name if it draws symbols in place of letters, and otherwise the empty text."""
    name = (name or "").strip("'\" ")
    return name if name.lower() in _FONTS else ""


def in_font(text: str, font: str) -> str:
    """The text as it looks in a symbol font."""
    return "".join([symbol(character, font) for character in text])


def private_in_font(text: str, font: str) -> str:
    return PRIVATE.sub(lambda found: symbol(found[0], font), text) if PRIVATE.search(text) else text


def symbol(character: str, font: str) -> str:
    code = ord(character)
    if PRIVATE.match(character):
        code -= 0xF000
    elif code < 0x20 or not symbol_font(font):
        return character
    elif code > 0xFF:
        # The codes from 0x80 to 0x9F are stored as the characters that they are in Windows's Western code page.
        if not (byte := character.encode("cp1252", "ignore")):
            return character
        code = byte[0]
    return _FONTS.get(font.lower(), {}).get(code) or f"[symbol {code} of {font or 'an unnamed font'}]"
