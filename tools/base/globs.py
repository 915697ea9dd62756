"""The one translator from gitignore-style globs to regexes, and matching them one name at a time as a walk descends.

It is our own because agents and cloned repositories supply globs, and the libraries' regexes can backtrack for
minutes, during which `re` holds up the whole server. No Python regex for a name tries a star twice.
"""

import functools
import itertools
import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

ANY_DEPTH = "**"
STAR = "[^/]*"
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


def split_glob(text: str) -> tuple[str, ...]:
    """A glob for each name along the path, or `**`. As in git, a glob with no slash matches at any depth."""
    names = [name for name in text.split("/") if name] if "/" in text else [ANY_DEPTH, text]
    if not names or names[-1] == ANY_DEPTH:
        names.append("*")
    return tuple(name for before, name in itertools.pairwise(["", *names]) if not before == name == ANY_DEPTH)


def parse_glob(text: str, *, negated: bool = False, folders_only: bool = False) -> Glob:
    steps = (name if name == ANY_DEPTH else name_regex(name) for name in split_glob(text))
    return Glob(tuple(steps), negated, folders_only)


def path_regex(steps: Sequence[str], translate: Callable[[str], str] | None = None) -> str:
    """A regex for a whole path, from the steps that `split_glob` gives. `translate` stands in for `name_regex`."""
    translate = translate or name_regex
    *folders, last = steps
    parts = ("(.*/)?" if name == ANY_DEPTH else f"{translate(name)}/" for name in folders)
    return "".join(parts) + translate(last)


def name_regex(glob: str) -> str:
    """A regex for one name."""
    runs = ["".join(map(token_regex, run)) for run in token_runs(glob)]
    if len(runs) <= 2:
        return STAR.join(runs)
    return runs[0] + "".join(f"(?>{STAR}?{run})" for run in runs[1:-1]) + STAR + runs[-1]


def token_runs(glob: str) -> list[list[str]]:
    """What stands before, between and after the stars. Each token matches one character."""
    runs: list[list[str]] = [[]]
    for token in _TOKEN.findall(glob):
        if token[0] == "*":
            runs.append([])
        else:
            runs[-1].append(token)
    return runs


def is_wildcard(token: str) -> bool:
    return token == "?" or (token[0] == "[" and len(token) > 1)


def token_regex(token: str) -> str:
    if not is_wildcard(token):
        return re.escape(token[-1])
    return "[^/]" if token == "?" else _class_regex(token[1:-1])


def _class_regex(body: str) -> str:
    negation, members = "^" if body[0] in "!^" else "", ""
    for name, low, high in _MEMBER.findall(body[len(negation) :]):
        members += _CLASSES.get(name, "") + re.escape(low) + (f"-{re.escape(high)}" if high > low else "")
    return f"(?!/)[{negation}{members}]" if members else "(?!)"


def any_of(regexes: Iterable[str], ignore_case: bool) -> re.Pattern[str]:
    """For use with `fullmatch`."""
    unique = dict.fromkeys(regexes)
    # A .gitignore has dozens of `*.suffix` lines, which then share one pass over the name.
    endings = [regex.removeprefix(STAR) for regex in unique if regex.startswith(STAR)]
    choices = [regex for regex in unique if not regex.startswith(STAR)]
    if endings:
        choices.append(f"{STAR}(?:{'|'.join(endings)})")
    return re.compile("|".join(choices) or "(?!)", re.DOTALL | (re.IGNORECASE if ignore_case else 0))


class Globs:
    """The parts of some globs that are left to match in one folder and below it. A later glob overrules an earlier."""

    def __init__(self, globs: tuple[Glob, ...], ignore_case: bool) -> None:
        self._globs, self._ignore_case = globs, ignore_case
        here = (glob._replace(steps=glob.steps[1:]) if glob.steps[0] == ANY_DEPTH else glob for glob in globs)
        self._here = list(here)
        self._last = [glob for glob in self._here if len(glob.steps) == 1]
        self._leads_on = self._first_steps(glob for glob in self._here if len(glob.steps) > 1).fullmatch
        # Then they are the same in every folder below.
        self.is_for_any_depth = all(len(glob.steps) == 2 and glob.steps[0] == ANY_DEPTH for glob in globs)
        # A quick filter: `verdict` is None for any name that this does not match.
        self.concerns = self._first_steps(self._last).fullmatch

    def __bool__(self) -> bool:
        return bool(self._globs)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Globs) and (self._globs, self._ignore_case) == (other._globs, other._ignore_case)

    def __hash__(self) -> int:
        return hash(self._globs)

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
            if glob.steps[0] == ANY_DEPTH:
                remaining.append(glob)
            if len(here.steps) > 1 and self._first_steps([here]).fullmatch(name):
                remaining.append(here._replace(steps=here.steps[1:]))
        return globs_of(tuple(dict.fromkeys(reversed(remaining)))[::-1], self._ignore_case)

    @functools.cached_property
    def _at_any_depth(self) -> "Globs":
        return globs_of(tuple(glob for glob in self._globs if glob.steps[0] == ANY_DEPTH), self._ignore_case)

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
