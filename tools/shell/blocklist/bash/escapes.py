"""Backslash escapes, as `$'...'`, `echo -e` and `printf` read them."""

import re
import sys

_NUMBERS = r"x[0-9a-fA-F]{1,2}|u[0-9a-fA-F]{1,4}|U[0-9a-fA-F]{1,8}"
_ESCAPE = re.compile(rf"\\([0-7]{{1,3}}|{_NUMBERS}|.)", re.DOTALL)
_ECHO_ESCAPE = re.compile(rf"\\(0?[0-7]{{1,3}}|{_NUMBERS}|[^'\"?])", re.DOTALL)
_LETTERS = dict(zip("abeEfnrtv\\'\"?", "\a\b\x1b\x1b\f\n\r\t\v\\'\"?", strict=True))


def unescape(text: str, *, like_echo: bool = False) -> str:
    return (_ECHO_ESCAPE if like_echo else _ESCAPE).sub(_character, text)


def _character(escape: re.Match[str]) -> str:
    code = escape[1]
    if code[0] in "01234567":
        return chr(int(code, 8) & 0xFF)
    if len(code) > 1:
        return chr(min(int(code[1:], 16), sys.maxunicode))
    return _LETTERS.get(code, escape[0])
