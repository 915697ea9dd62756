"""Brace expansion. It does not recurse, and charges the budget before it builds a result, however large."""

import re
from itertools import chain, product

from tools.shell.blocklist.bash.budget import MAX_WORDS, Budget
from tools.shell.blocklist.bash.syntax import Word

_SIGNS = re.compile(r"([{},])")
_RANGE = re.compile(r"(?:(-?\d{1,18})\.\.(-?\d{1,18})|([A-Za-z])\.\.([A-Za-z]))(?:\.\.-?(\d{1,18}))?", re.ASCII)
# `{1..1000000}` is ordinary, and its later numbers cannot form a banned command that the first ones do not.
_RANGE_NUMBERS_KEPT = 10

# The pieces of a word in order, each with the forms that it can take.
_Pieces = list[list[Word]]


def expand_braces(word: Word, budget: Budget) -> list[Word]:
    if not any(isinstance(part, str) and "{" in part for part in word):
        return [word]
    # For the word itself and then each open brace, the branches that its commas have made so far.
    levels: list[list[_Pieces]] = [[[]]]
    for part in word:
        for token in filter(None, _SIGNS.split(part)) if isinstance(part, str) else [part]:
            if token == "{":
                levels.append([[]])
            elif token == "," and len(levels) > 1:
                levels[-1].append([])
            elif token == "}" and len(levels) > 1:
                forms = _forms(levels.pop(), budget)
                levels[-1][-1].append(forms)
            else:
                levels[-1][-1].append([[token]])
    pieces = levels[0][0]
    for unclosed in levels[1:]:
        for index, branch in enumerate(unclosed):
            pieces += [[["," if index else "{"]], *branch]
    return _multiply(pieces, budget)


def _forms(branches: list[_Pieces], budget: Budget) -> list[Word]:
    words = [word for branch in branches for word in _multiply(branch, budget)]
    if len(branches) > 1:
        return words
    text = words[0][0] if len(words) == len(words[0]) == 1 else None
    if isinstance(text, str) and (bounds := _RANGE.fullmatch(text)):
        return [[member] for member in _members(bounds)]
    return [["{", *word, "}"] for word in words]


def _members(bounds: re.Match[str]) -> list[str]:
    first, last = (int(bounds[1]), int(bounds[2])) if bounds[1] else (ord(bounds[3]), ord(bounds[4]))
    direction = 1 if first <= last else -1
    members = range(first, last + direction, direction * (int(bounds[5] or 1) or 1))
    if bounds[1]:
        return [*map(str, members[:-1][:_RANGE_NUMBERS_KEPT]), str(members[-1])]
    return [*map(chr, members)]


def _multiply(pieces: _Pieces, budget: Budget) -> list[Word]:
    count = 1
    for forms in pieces:
        count = min(count * len(forms), MAX_WORDS + 1)
    budget.spend(count * sum(max(map(len, forms)) or 1 for forms in pieces))
    return [list(chain.from_iterable(picked)) for picked in product(*pieces)]
