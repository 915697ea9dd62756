"""A stored number as its number format shows it.

Two things differ from the page on purpose. Dates are in ISO form, since the page's order of day and month depends on
who opens it. And where a format hides a number's sign, size or digits, they are given anyway.
"""

import datetime
import functools
import math
import operator
import re
from collections.abc import Callable
from decimal import ROUND_HALF_UP, Context, Decimal
from typing import NamedTuple

_DATE, _TIME = "yyyy-mm-dd", "h:mm:ss"
# The formats that a file uses by number, without defining them. Those from 27 on are East Asian and Thai.
BUILT_IN = {
    1: "0",
    2: "0.00",
    3: "#,##0",
    4: "#,##0.00",
    9: "0%",
    10: "0.00%",
    11: "0.00E+00",
    12: "# ?/?",
    13: "# ??/??",
    **dict.fromkeys((5, 6, 37, 38), "#,##0;(#,##0)"),
    **dict.fromkeys((7, 8, 39, 40), "#,##0.00;(#,##0.00)"),
    **dict.fromkeys((41, 42), '#,##0;(#,##0);"-"'),
    **dict.fromkeys((43, 44), '#,##0.00;(#,##0.00);"-"'),
    **dict.fromkeys((*range(14, 18), *range(27, 32), 36, *range(50, 59), *range(71, 75), 81), _DATE),
    **dict.fromkeys((18, 20, 32, 34, 75), "h:mm"),
    **dict.fromkeys((19, 21, 33, 35, 45, 76, 78), _TIME),
    **dict.fromkeys((22, 77), f"{_DATE} h:mm"),
    46: "[h]:mm:ss",
    79: "[h]:mm:ss",
    47: "mm:ss.0",
    80: "mm:ss.0",
    48: "##0.0E+0",
    49: "@",
    59: "0",
    60: "0.00",
    61: "#,##0",
    62: "#,##0.00",
    67: "0%",
    68: "0.00%",
    69: "# ?/?",
    70: "# ??/??",
}

_TOKEN = re.compile(r'"[^"]*"?|[\\_*].|\[[^\]]*\]|general|am/pm|a/p|e[+-]|.', re.IGNORECASE | re.DOTALL)
_CONDITION = re.compile(r"\[(<=|>=|<>|<|>|=)\s*(-?\d*\.?\d+(?:e[+-]?\d+)?)\]", re.IGNORECASE)
_ELAPSED = re.compile(r"\[(h+|m+|s+)\]")
_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "=": operator.eq}
_PLACES = ("0", "#", "?")
_LOOKS_NEGATIVE = re.compile(r"^\D*[-−–]|[-−–]\s*$|^\D*\(.*\d.*\)\D*$")
_IS_SHORT_AND_PLAIN = re.compile(r"(?!.{16})-?[0-9]++(?:\.[0-9]++(?<!0))?(?<!-0)").fullmatch
_DAY_ZERO = datetime.datetime(1899, 12, 30)
_DAYS_TO_1904 = 1462
_LAST_DAY = 2_958_465

Show = Callable[[float], str]


class _Section(NamedTuple):
    """One of the parts that semicolons divide a format into."""

    # Is given a number without its sign.
    show: Show
    condition: Callable[[float], bool] | None = None
    is_date: bool = False
    # Whether the digits shown are the number's own: not scaled, and not replaced by words.
    is_faithful: bool = True


def general(value: float) -> str:
    """With the 15 digits that a spreadsheet keeps."""
    return f"{value + 0.0:.15g}"


def _stored_general(stored: str | float) -> str:
    if isinstance(stored, str) and _IS_SHORT_AND_PLAIN(stored):
        return stored
    try:
        return f"{float(stored) + 0.0:.15g}"
    except ValueError:
        return str(stored)


@functools.lru_cache(maxsize=1024)
def formatter(code: str, is_1904: bool = False) -> Callable[[str | float], str]:
    """A function from a number, as a file stores it, to its text."""
    if code.lower() in ("general", "", "@"):
        return _stored_general
    sections = [_section(tokens, is_1904) for tokens in _split(code)[:3] if "@" not in tokens] or [_Section(general)]
    signs = [not section.is_date and bool(_LOOKS_NEGATIVE.search(section.show(1))) for section in sections]
    first = sections[0]
    is_simple = first.is_faithful and not signs[0] and not any(section.condition for section in sections)

    def show(stored: str | float) -> str:
        try:
            value = float(stored)
            if is_simple and 0 < value < math.inf:
                return first.show(value)
            at = _section_for(value, sections)
            return general(value) if at is None else _signed(value, sections[at], signs[at], at > 0 and signs[0])
        except (ValueError, OverflowError, ArithmeticError):
            return _stored_general(stored)

    return show


def _signed(value: float, section: _Section, looks_negative: bool, positives_look_so_too: bool) -> str:
    if section.is_date:
        return section.show(value)
    text = section.show(abs(value))
    if not text:
        return f"[hidden: {general(value)}]" if value else "0"
    if value == 0 and (section.is_faithful or not any(map(str.isalnum, text.replace("0", "")))):
        return text
    if value < 0 and (not looks_negative or positives_look_so_too) and re.search("[1-9]", text):
        text = f"-{text}"
    is_misleading = not section.is_faithful or (value > 0 and looks_negative)
    return f"{text} [value: {general(value)}]" if is_misleading else text


def checked(shown: str, value: float) -> str:
    """For a file that stores the text which a cell shows: that text, with the sign or size that it hides."""
    if not shown.strip():
        return f"[hidden: {general(value)}]" if value else "0"
    size, is_faithful = abs(value) * (100 if "%" in shown else 1), not value and not re.search(r"\w", shown)
    # The decimal point is that of the file's language.
    for point in ".,":
        whole, _, part = re.sub(rf"[^0-9{point}]", "", shown).rstrip(point).partition(point)
        if (whole or part) and point not in part:
            is_faithful |= abs(float(f"{whole}.{part}") - size) <= 0.51 * 0.1 ** len(part)
    if value < 0 and re.search("[1-9]", shown) and not _LOOKS_NEGATIVE.search(shown):
        shown = f"-{shown}"
    return shown if is_faithful else f"{shown} [value: {general(value)}]"


def _section_for(value: float, sections: list[_Section]) -> int | None:
    if not math.isfinite(value):
        return None
    usual = [value > 0 or (value == 0 and len(sections) < 3), value < 0, True]
    for at, section in enumerate(sections):
        is_last = at == len(sections) - 1
        if section.condition(value) if section.condition else is_last or usual[at]:
            return at
    return None


def is_date(code: str) -> bool:
    return _section(_split(code)[0], False).is_date


@functools.lru_cache(maxsize=1024)
def text_around(code: str) -> tuple[str, str]:
    """What a format puts before and after a cell's text."""
    for tokens in _split(code):
        if "@" in tokens:
            at = tokens.index("@")
            return _literal(tokens[:at]).lstrip(), _literal(tokens[at + 1 :]).rstrip()
    return "", ""


def _split(code: str) -> list[list[str]]:
    sections: list[list[str]] = [[]]
    for token in _TOKEN.findall(code[:1000]):
        if token == ";":
            sections.append([])
        else:
            sections[-1].append(token)
    return sections


def _literal(tokens: list[str]) -> str:
    """Quoted and escaped text and currency signs. Colours, padding and the like give nothing."""
    text = ""
    for token in tokens:
        if token[0] == '"':
            text += token.strip('"')
        elif token[:2] == "[$":
            text += token[2:-1].partition("-")[0]
        elif len(token) == 1 or token[0] == "\\":
            text += token[-1]
    return text


def _section(tokens: list[str], is_1904: bool) -> _Section:
    condition = None
    for found in filter(None, map(_CONDITION.fullmatch, tokens)):
        condition = functools.partial(_holds, _COMPARISONS.get(found[1], operator.ne), float(found[2]))
    codes = [token.lower() for token in tokens]
    places = [at for at, code in enumerate(codes) if code in _PLACES]
    if "general" in codes:
        at = codes.index("general")
        before, after = _literal(tokens[:at]), _literal(tokens[at + 1 :])
        return _Section(lambda value: f"{before}{general(value)}{after}".strip(), condition)
    letters = {code for code in codes if code in ("y", "m", "d", "h", "s") or (code in "ega" and not places)}
    if letters or any(map(_ELAPSED.fullmatch, codes)):
        return _Section(_moment(codes, letters, is_1904), condition, is_date=True)
    if not places:
        words = _literal(tokens).strip()
        return _Section(lambda _: words, condition, is_faithful=False)
    start, end = places[0] - (codes[places[0] - 1 : places[0]] == ["."]), places[-1] + 1
    while "/" in codes[start:] and end < len(codes) and (codes[end] == "/" or codes[end].isdigit()):
        end += 1
    thousands = 0
    while codes[end : end + 1] == [","]:
        thousands, end = thousands + 1, end + 1
    body = tokens[start : end - thousands]
    while "." in body and body[body.index(".") - 1] == ",":
        del body[body.index(".") - 1]
        thousands += 1
    before, after = _literal(tokens[:start]).lstrip(), _literal(tokens[end:]).rstrip()
    factor = 100 ** min(codes.count("%"), 9) / 1000 ** min(thousands, 9)
    digits = _fraction(body) if "/" in body else _scientific(body) if {"e+", "e-"} & {*codes} else _decimal(body)
    is_faithful = not thousands and not re.search(r"\d", before + after) and "." not in _literal(_quoted(body))
    return _Section(lambda value: (before + digits(value * factor) + after).strip(), condition, False, is_faithful)


def _quoted(tokens: list[str]) -> list[str]:
    return [token for token in tokens if len(token) > 1]


def _holds(comparison: Callable[[float, float], bool], limit: float, value: float) -> bool:
    return comparison(value, limit)


def _rounded(value: float, decimals: int, grouping: str = "") -> str:
    """Halves go up, as they do on the page. In binary, 1.005 is a little less than that, so it is nudged."""
    if decimals < 13 and value < 10 ** (13 - decimals):
        return f"{value * 1.000000000000001:{grouping}.{decimals}f}"
    exact = Decimal(general(value)).quantize(Decimal(1).scaleb(-decimals), ROUND_HALF_UP, Context(prec=1500))
    return f"{exact:{grouping}f}"


def _decimal(tokens: list[str]) -> Show:
    point = tokens.index(".") if "." in tokens else len(tokens)
    grouping = "," if "," in tokens[:point] else ""
    whole, part = [token for token in tokens[:point] if token != ","], tokens[point + 1 :]
    places = "".join(token for token in whole if token in _PLACES)
    least = len(places.lstrip("#?"))
    decimals = sum(token in _PLACES for token in part)
    kept = len("".join(token for token in part if token in _PLACES).rstrip("#?"))
    has_words = len(places) < len(whole)
    if least == 1 and kept == decimals == len(part) and not has_words:
        return lambda value: _rounded(value, decimals, grouping)

    def show(value: float) -> str:
        left, _, right = _rounded(value, decimals).partition(".")
        left, right = left.lstrip("0").zfill(least), right.rstrip("0").ljust(kept, "0")
        if has_words:
            # Such as the dashes of a telephone number. The first place takes all the digits that are left over.
            digits, left, remaining = list(left), "", len(places)
            for token in reversed(whole):
                remaining -= token in _PLACES
                taken = (len(digits) if not remaining else 1) if token in _PLACES else 0
                left = ("".join(digits[-taken:]) if taken else "" if token in _PLACES else _literal([token])) + left
                del digits[len(digits) - taken :]
        elif grouping:
            left = re.sub(r"(?<=\d)(?=(?:\d{3})+$)", ",", left)
        return f"{left}.{right}" if right else left or ("0" if value else "")

    return show


def _scientific(tokens: list[str]) -> Show:
    at = next((at for at, token in enumerate(tokens) if token.lower() in ("e+", "e-")), None)
    if at is None:
        return general
    mantissa, width = _decimal(tokens[:at]), tokens[at:].count("0")
    point = tokens.index(".") if "." in tokens[:at] else at
    step = max(1, sum(token in _PLACES for token in tokens[:point]))
    plus = "+" if tokens[at][1] == "+" else ""

    def show(value: float) -> str:
        power = int(f"{value:.14e}".partition("e")[2]) // step * step
        if mantissa(value / 10.0**power).startswith(str(10**step)):
            # Rounding has added a digit.
            power += step
        return f"{mantissa(value / 10.0**power)}E{'-' if power < 0 else plus}{abs(power):0{width}}"

    return show


def _fraction(tokens: list[str]) -> Show:
    from fractions import Fraction

    at = tokens.index("/")
    below = "".join(token for token in tokens[at + 1 :] if token.isdecimal() or token in _PLACES)
    fixed = int(below) if below.isdecimal() else 0
    has_whole = re.search(r"[0#?][^0#?,]+[0#?]", "".join(tokens[:at])) is not None

    def show(value: float) -> str:
        if fixed:
            top, bottom = int(value * fixed + 0.5), fixed
        else:
            top, bottom = Fraction(value).limit_denominator(10 ** max(len(below), 1) - 1).as_integer_ratio()
        whole, top = divmod(top, bottom) if has_whole else (0, top)
        return f"{whole or ''} {top}/{bottom}".strip() if top else str(whole)

    return show


def _moment(codes: list[str], letters: set[str], is_1904: bool) -> Show:
    """A date, a time of day, or a length of time."""
    unit = next((code[1] for code in codes if _ELAPSED.fullmatch(code)), "")
    shape = "".join(code for code in codes if len(code) == 1 or _ELAPSED.fullmatch(code))
    has_time = bool(unit or letters & {"h", "s"})
    has_date = not unit and (bool(letters - {"h", "m", "s"}) or not has_time or "mmm" in shape)
    has_seconds = "s" in letters or unit == "s"
    decimals = min(len(found[1]), 3) if (found := re.search(r"[.,](0+)", shape)) else 0
    scale = 10**decimals

    def show(value: float) -> str:
        if (value < 0 and not unit) or value > _LAST_DAY:
            return general(value)
        seconds, rest = divmod(int(abs(value) * 86400 * scale + 0.5), scale)
        tail = f".{rest:0{decimals}}" if decimals else ""
        if unit:
            counts = {"h": f"{seconds // 3600}", "m": f"{seconds // 60}", "s": f"{seconds}"}[unit]
            minutes = f":{seconds // 60 % 60:02}" if unit == "h" and "m" in letters else ""
            last = f":{seconds % 60:02}" if unit != "s" and has_seconds else ""
            return f"{'-' if value < 0 else ''}{counts}{minutes}{last}{tail}"
        days, seconds = divmod(seconds, 86400)
        time = ""
        if has_time:
            time = f"{seconds // 3600:02}:{seconds // 60 % 60:02}" + (
                f":{seconds % 60:02}{tail}" if has_seconds else ""
            )
        if not has_date or (has_time and not days and not is_1904):
            return time
        if not is_1904 and days in (0, 60):
            # Neither day exists: Excel counts from 0 January 1900, and gives that year a 29 February.
            return general(value)
        days += _DAYS_TO_1904 if is_1904 else days < 60
        return f"{(_DAY_ZERO + datetime.timedelta(days)).date()} {time}".rstrip()

    return show


def serial_of(text: str, is_1904: bool) -> float | None:
    """The number that stands for a date or a time in ISO form. None for any other text."""
    if not re.fullmatch(r"\d{4}-\d\d-\d\d(?:[ T]\d\d:\d\d(?::\d\d(?:\.\d+)?)?Z?)?|\d\d:\d\d(?::\d\d(?:\.\d+)?)?", text):
        return None
    is_time = text[2] == ":"
    try:
        moment = datetime.datetime.fromisoformat(f"{_DAY_ZERO.date()} {text}" if is_time else text.rstrip("Z"))
    except ValueError:
        return None
    days = (moment - _DAY_ZERO) / datetime.timedelta(1)
    if not is_time:
        days -= _DAYS_TO_1904 if is_1904 else days < 61
    return days if days >= (0 if is_time or is_1904 else 1) else None
