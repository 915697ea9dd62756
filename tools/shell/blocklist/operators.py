"""The operators of parameter expansion, such as `${name#pattern}`, applied to a known value."""

import re
from fnmatch import fnmatchcase

from tools.shell.blocklist.bash.budget import Budget
from tools.shell.blocklist.bash.syntax import UNKNOWN
from tools.shell.blocklist.variables import Value

_SLICE = re.compile(r" *\(?(-?\d{0,9})\)? *(?:: *(-?\d{1,9}) *)?", re.ASCII)
_WILDCARD = re.compile(r"[*?[]")
_CHARACTER_CLASS = re.compile(r"\[\[:\w+:\]\]")
_LONGEST_PATTERN = 64
_LONGEST_TRIMMED = 256


def has_wildcard(text: str) -> bool:
    return _WILDCARD.search(text) is not None


def glob_matches(text: str, pattern: str) -> bool:
    return len(pattern) <= _LONGEST_PATTERN and fnmatchcase(
        text, _CHARACTER_CLASS.sub("?", pattern).replace("[^", "[!")
    )


def slice_of(elements: Value, bounds: str) -> Value:
    found = _SLICE.fullmatch(bounds)
    if not found:
        return (UNKNOWN,)
    return elements[int(found[1].rstrip("-") or 0) :][: int(found[2]) if found[2] else None]


def transform(text: str, operator: str, argument: str, budget: Budget) -> str:
    budget.spend(1, len(text) + len(argument))
    if operator[0] in "^,":
        changed = len(text) if len(operator) == 2 else 1
        return (text[:changed].upper() if operator[0] == "^" else text[:changed].lower()) + text[changed:]
    if UNKNOWN in text or UNKNOWN in argument:
        return UNKNOWN
    if operator == ":":
        budget.spend(0, len(text) * 4)
        return "".join(slice_of(tuple(text), argument))
    if operator[0] in "#%":
        return _trim(text, operator, argument, budget)
    old, _, new = argument.partition("/")
    if operator[0] != "/" or has_wildcard(old):
        return UNKNOWN
    if operator == "/#":
        return new + text.removeprefix(old) if text.startswith(old) else text
    if operator == "/%":
        return text.removesuffix(old) + new if text.endswith(old) else text
    budget.spend(0, text.count(old) * len(new))
    return text.replace(old, new, -1 if operator == "//" else 1) if old else text


def _trim(text: str, operator: str, pattern: str, budget: Budget) -> str:
    from_start = operator[0] == "#"
    if not has_wildcard(pattern):
        return text.removeprefix(pattern) if from_start else text.removesuffix(pattern)
    if len(text) > _LONGEST_TRIMMED:
        return UNKNOWN
    budget.spend(len(pattern) + len(text) // 4)
    cuts = range(len(text) + 1)
    for cut in cuts if operator in ("#", "%%") else reversed(cuts):
        removed, kept = (text[:cut], text[cut:]) if from_start else (text[cut:], text[:cut])
        if glob_matches(removed, pattern):
            return kept
    return text
