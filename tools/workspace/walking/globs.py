"""Globs that are matched one name at a time, as a walk goes down.

Both an agent and a cloned repository supply globs, and `re` holds the whole server while it backtracks. So no
regex here spans folders, and none tries a star twice.
"""

import functools
import itertools
import re
from collections.abc import Iterable
from typing import NamedTuple

_ANY_DEPTH = "**"
_TOKEN = re.compile(r"\\.|\*+|\[[!^]?+\]?+(?>(?:\[:[a-z]+:\]|\\.|[^\]])*)\]|.", re.DOTALL)
_MEMBER = re.compile(r"\[:([a-z]+):\]|\\?(.)(?:-\\?(.))?", re.DOTALL)
_CLASSES = {
    "alnum": "0-9A-Za-z",
    "alpha": "A-Za-z",
    "blank": r" \t",
    "cntrl": r"\x00-\x1f\x7f",
    "digit": "0-9",
    "graph": "!-~",
    "lower": "a-z",
    "print": " -~",
    "punct": r"!-/:-@\[-`{-~",
    "space": r" \t-\r",
    "upper": "A-Z",
    "xdigit": "0-9A-Fa-f",
}


class Glob(NamedTuple):
    # A regex for each name along the path, or `**`.
    steps: tuple[str, ...]
    negated: bool = False
    folders_only: bool = False


def parse_glob(text: str, *, negated: bool = False, folders_only: bool = False) -> Glob:
    """As in git, a glob with no slash matches at any depth."""
    names = [name for name in text.split("/") if name] if "/" in text else [_ANY_DEPTH, text]
    if not names or names[-1] == _ANY_DEPTH:
        names.append("*")
    steps: list[str] = []
    for name in names:
        if name != _ANY_DEPTH:
            steps.append(name_regex(name))
        elif steps[-1:] != [_ANY_DEPTH]:
            steps.append(_ANY_DEPTH)
    return Glob(tuple(steps), negated, folders_only)


def name_regex(glob: str) -> str:
    runs = [""]
    for token in _TOKEN.findall(glob):
        if token[0] == "*":
            runs.append("")
        elif token[0] == "[" and len(token) > 1:
            runs[-1] += _class_regex(token[1:-1])
        else:
            runs[-1] += "." if token == "?" else re.escape(token[-1])
    if len(runs) == 1:
        return runs[0]
    return runs[0] + "".join(f"(?>.*?{run})" for run in runs[1:-1]) + f".*{runs[-1]}"


def _class_regex(body: str) -> str:
    negated, members = body[0] in "!^", ""
    for name, low, high in _MEMBER.findall(body[negated:]):
        members += _CLASSES.get(name, "") + re.escape(low) + (f"-{re.escape(high)}" if high > low else "")
    return f"[{'^' * negated}{members}]" if members else "(?!)"


def any_of(regexes: Iterable[str], ignore_case: bool) -> re.Pattern[str]:
    """For use with `fullmatch`."""
    unique = dict.fromkeys(regexes)
    # A .gitignore has dozens of `*.suffix` lines, which then share one pass over the name.
    endings = [regex[2:] for regex in unique if regex.startswith(".*")]
    choices = [regex for regex in unique if not regex.startswith(".*")]
    if endings:
        choices.append(f".*(?:{'|'.join(endings)})")
    return re.compile("|".join(choices) or "(?!)", re.DOTALL | (re.IGNORECASE if ignore_case else 0))


class Globs:
    """What a list of globs still asks of the names in one folder and below it. A later glob overrules an earlier."""

    def __init__(self, globs: tuple[Glob, ...], ignore_case: bool) -> None:
        self._globs, self._ignore_case = globs, ignore_case
        here = (glob._replace(steps=glob.steps[1:]) if glob.steps[0] == _ANY_DEPTH else glob for glob in globs)
        self._here = list(here)
        self._last = [glob for glob in self._here if len(glob.steps) == 1]
        self._leads_on = self._first_steps(glob for glob in self._here if len(glob.steps) > 1).fullmatch
        # True of each name that `verdict` may have something to say about.
        self.concerns = self._first_steps(self._last).fullmatch

    def __bool__(self) -> bool:
        return bool(self._globs)

    def verdict(self, name: str, is_folder: bool) -> bool | None:
        """Whether the last glob that matches is a plain one rather than negated. None if none matches."""
        for regex, negated, folders_only in self._runs:
            if (is_folder or not folders_only) and regex.fullmatch(name):
                return not negated
        return None

    def below(self, name: str) -> "Globs":
        if not self._leads_on(name):
            return self._at_any_depth
        remaining = []
        for glob, here in zip(self._globs, self._here, strict=True):
            if glob.steps[0] == _ANY_DEPTH:
                remaining.append(glob)
            if len(here.steps) > 1 and self._first_steps([here]).fullmatch(name):
                remaining.append(here._replace(steps=here.steps[1:]))
        return globs_of(tuple(dict.fromkeys(reversed(remaining)))[::-1], self._ignore_case)

    @functools.cached_property
    def _at_any_depth(self) -> "Globs":
        return globs_of(tuple(glob for glob in self._globs if glob.steps[0] == _ANY_DEPTH), self._ignore_case)

    @functools.cached_property
    def _runs(self) -> list[tuple[re.Pattern[str], bool, bool]]:
        """Last first. Among neighbours that agree, order does not matter."""
        runs = []
        for negated, neighbours in itertools.groupby(reversed(self._last), lambda glob: glob.negated):
            run = list(neighbours)
            for folders_only in {glob.folders_only for glob in run}:
                regex = self._first_steps(glob for glob in run if glob.folders_only == folders_only)
                runs.append((regex, negated, folders_only))
        return runs

    def _first_steps(self, globs: Iterable[Glob]) -> re.Pattern[str]:
        return any_of((glob.steps[0] for glob in globs), self._ignore_case)


@functools.lru_cache(maxsize=256)
def globs_of(globs: tuple[Glob, ...], ignore_case: bool) -> Globs:
    return Globs(globs, ignore_case)
