"""The glob of a search, read the ways that its writer may have meant it."""

import contextlib
import itertools
import os
import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import bracex

from tools.base.errors import ToolError
from tools.base.globs import Globs, any_of, globs_of, is_wildcard, name_regex, parse_glob, split_glob, token_runs

MAX_CHARACTERS = 1000
MAX_ALTERNATIVES = 100
MAX_BRACES = 20

_BETWEEN_GLOBS = re.compile(r"[,|;] ?(?=\*\.|\*\*/)")


class Pattern(NamedTuple):
    globs: Globs
    # The dot-files and dot-folders that the pattern asks for by name.
    hidden_names: re.Pattern[str]
    # An ASCII name that matches holds one of these, once it is in lower case.
    fragments: tuple[str, ...]

    def may_match(self, names: str) -> bool:
        """A quick test of all of a folder's names at once."""
        return not names.isascii() or any(map(names.lower().__contains__, self.fragments))


def parse_pattern(text: str, folder_names: Sequence[str]) -> Pattern:
    """A pattern starts at the searched folder, but may also repeat one of that folder's names."""
    if len(text) > MAX_CHARACTERS:
        raise ToolError(f"The pattern is over the limit of {MAX_CHARACTERS} characters.")
    readings = set()
    for alternative in _alternatives(text.replace(os.sep, "/")):
        reading = f"{alternative}**" if alternative.endswith("/") else alternative
        inner = {reading[len(name) :] for name in (".", *folder_names) if reading.startswith(f"{name}/")}
        if ".." in reading.split("/") or (not inner and (reading.startswith("/") or os.path.isabs(reading))):
            raise ToolError("A pattern starts at the searched folder and goes down. Give that folder as path.")
        readings |= {reading, *inner}
    # Web frameworks name files like `[id].tsx`, and macOS stores accents apart from their letters.
    readings |= {reading.replace("[", r"\[") for reading in readings}
    readings |= {unicodedata.normalize(form, reading) for reading in readings for form in ("NFC", "NFD")}
    hidden = (name_regex(step) for reading in sorted(readings) for step in reading.split("/") if step.startswith("."))
    globs = globs_of(tuple(map(parse_glob, sorted(readings))), True)
    return Pattern(globs, any_of(hidden, ignore_case=True), tuple(set(map(_fragment, readings))))


def _fragment(glob: str) -> str:
    """The longest run of plain characters in the glob's last name."""
    runs = (itertools.groupby(run, _is_plain) for run in token_runs(split_glob(glob)[-1]))
    plain = ("".join(token[-1] for token in tokens) for run in runs for is_plain, tokens in run if is_plain)
    return max(plain, key=len, default="").lower()


def _is_plain(token: str) -> bool:
    return token.isascii() and not is_wildcard(token)


def _alternatives(text: str) -> list[str]:
    """Those of `*.{py,md}`, and of `*.py, *.md`."""
    if text.count("{") <= MAX_BRACES:
        with contextlib.suppress(bracex.ExpansionLimitException):
            expanded = bracex.expand(text, keep_escapes=True, limit=MAX_ALTERNATIVES)
            alternatives = [part for whole in expanded for part in _BETWEEN_GLOBS.split(whole)]
            if len(alternatives) <= MAX_ALTERNATIVES:
                return alternatives
    raise ToolError(f"The pattern is over the limit of {MAX_ALTERNATIVES} alternatives or {MAX_BRACES} braces.")
