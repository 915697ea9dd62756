"""Writing rules in SBPL, the language of Seatbelt's profiles, and globs in its dialect of regex.

Apple does not document it. As measured by others (ken1ma/ko-agent-sandbox, doc/seatbelt.md; the comments of
sandbox-runtime's macos-sandbox-utils.ts):

- Of the rules that name an operation, the last that matches wins.
- A rule for a family, such as `file-write*`, counts only if no rule for the operation itself matches, wherever that is.
- A rename is checked as `file-write-unlink` on its source and `file-write-create` on its target. What a renamed
  folder holds is not checked.
"""

import functools
import itertools
import re
import unicodedata
from collections.abc import Iterable, Sequence

from tools.base.errors import RefusedError
from tools.base.globs import STAR, is_wildcard, path_regex, token_regex, token_runs

# One string of about 1,023 bytes makes `sandbox-exec` refuse the whole profile.
MAX_STRING_BYTES = 1000
# The most files of one kind that are named one by one. Thousands take seconds to compile, and the profile is passed
# as one argument.
MAX_LISTED = 200

_PRINTABLE = [chr(code) for code in range(32, 127) if chr(code) != "/"]
# Regex engines disagree on these inside brackets, so they are never put there.
_UNSAFE_IN_BRACKETS = "-[\\]^"
# The engine may match bytes, and a disk may store a letter and its accent apart.
_OTHER_CHARACTER = "[^/]?[^ -~]+"


def rule(verdict: str, operations: str, filters: Iterable[str]) -> str:
    """Matches where any of the filters does. With none there is no rule, since it would match everything."""
    listed = " ".join(filters)
    return f"({verdict} {operations} {listed})" if listed else ""


def where(kind: str, text: str) -> str:
    """A filter, such as `(subpath "/usr")`."""
    quoted = text.replace("\\", "\\\\").replace('"', '\\"')
    if len(quoted.encode(errors="surrogateescape")) > MAX_STRING_BYTES:
        raise RefusedError(
            f"Commands are refused: the macOS sandbox takes paths and patterns of up to {MAX_STRING_BYTES} bytes, and "
            f"the one that ends in {text[-80:]!r} is longer. Shorten that path, or that line of deny_paths."
        )
    return f'({kind} "{quoted}")'


def all_of(filters: Sequence[str]) -> str:
    return filters[0] if len(filters) == 1 else f"(require-all {' '.join(filters)})"


def any_of(filters: Sequence[str]) -> str:
    assert filters, "with no filter, it would not mean none"
    return filters[0] if len(filters) == 1 else f"(require-any {' '.join(filters)})"


def unless(wanted: str, exceptions: Iterable[str]) -> str:
    return all_of([wanted, *(f"(require-not {exception})" for exception in exceptions)])


def escape(text: str) -> str:
    return re.sub(r"[.^$*+?()\[\]{}|\\]", r"\\\g<0>", text)


def glob_regex(steps: Sequence[str], *, allows: bool = False) -> str:
    """A regex for a path, in any letter case. It is exact for printable ASCII names.

    For other names, a `?` or a class errs on the safe side: it matches too much, or with `allows` too little.
    """
    return path_regex(steps, functools.partial(_name_regex, allows=allows))


def _name_regex(glob: str, allows: bool) -> str:
    return STAR.join(
        "".join(_wildcard(token, allows) if is_wildcard(token) else _character(token[-1]) for token in run)
        for run in token_runs(glob)
    )


def _character(character: str) -> str:
    cases = (character, character.lower(), character.upper())
    spellings = sorted({unicodedata.normalize(form, case) for case in cases for form in ("NFC", "NFD")})
    if len(spellings) == 1 and character.isascii():
        return escape(character)
    return f"[{''.join(spellings)}]" if character.isascii() else f"({'|'.join(map(escape, spellings))})"


def _wildcard(token: str, allows: bool) -> str:
    """Asks the file tools' own regex about each character, so that the two cannot differ."""
    matches = re.compile(token_regex(token), re.IGNORECASE).fullmatch
    members = [character for character in _PRINTABLE if matches(character.lower())]
    choices = [escape(character) for character in members if character in _UNSAFE_IN_BRACKETS]
    if ranges := _ranges([character for character in members if character not in _UNSAFE_IN_BRACKETS]):
        choices.append(f"[{ranges}]")
    may_match_others = token == "?" or token[1] in "!^" or ":" in token or not token.isascii()
    if may_match_others and not allows:
        choices.append(_OTHER_CHARACTER)
    # No path holds two slashes in a row, so this stands for a class with no member.
    return f"({'|'.join(choices) or '//'})"


def _ranges(characters: list[str]) -> str:
    runs = itertools.groupby(enumerate(characters), lambda pair: ord(pair[1]) - pair[0])
    texts = ("".join(character for _, character in run) for _, run in runs)
    return "".join(f"{text[0]}-{text[-1]}" if len(text) > 2 else text for text in texts)
