"""The glob of a search, read the ways that its writer may have meant it."""

import os
import re
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

import bracex

from tools.errors import ToolError
from tools.workspace.walking.globs import Globs, any_of, globs_of, name_regex, parse_glob

MAX_CHARACTERS = 1000
MAX_ALTERNATIVES = 100


class Pattern(NamedTuple):
    globs: Globs
    # The dot-files and dot-folders that the pattern asks for by name.
    hidden_names: re.Pattern[str]


def parse_pattern(text: str, folder_names: Iterable[str]) -> Pattern:
    """A pattern starts at the searched folder, but may also repeat one of that folder's names."""
    if len(text) > MAX_CHARACTERS:
        raise ToolError(f"The pattern is over the limit of {MAX_CHARACTERS} characters.")
    try:
        readings = set(bracex.expand(text.replace(os.sep, "/"), keep_escapes=True, limit=MAX_ALTERNATIVES))
    except (bracex.ExpansionLimitException, RecursionError):
        raise ToolError(f"The pattern's braces are over the limit of {MAX_ALTERNATIVES} alternatives.") from None
    if any(".." in reading.split("/") for reading in readings):
        raise ToolError("A pattern cannot go up with '..'. Give the folder to search as path.")
    readings = {f"{reading}**" if reading.endswith("/") else reading for reading in readings}
    readings = {reading[1:] if reading.startswith("./") else reading for reading in readings}
    for name in folder_names:
        readings |= {reading[len(name) :] for reading in readings if reading.startswith(f"{name}/")}
    # Web frameworks name files like `[id].tsx`, and macOS stores accents apart from their letters.
    readings |= {reading.replace("[", r"\[") for reading in readings}
    readings |= {unicodedata.normalize(form, reading) for reading in readings for form in ("NFC", "NFD")}
    hidden = (name_regex(step) for reading in sorted(readings) for step in reading.split("/") if step.startswith("."))
    return Pattern(globs_of(tuple(map(parse_glob, sorted(readings))), True), any_of(hidden, ignore_case=True))
