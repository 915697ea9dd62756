"""Finds the secret values in the text of a denied file."""

import itertools
import re
from collections.abc import Iterator
from urllib.parse import unquote

from tools.base.encoding import decode

# `KEY=value`, `export KEY="value"`, and the same in YAML and JSON, where a bare value ends before the next key.
_ASSIGNMENT = re.compile(
    r"""(?:^|(?P<inline>[{,]))[ \t]*(?:export[ \t]+)?(?P<quoted>["'])?(?P<key>[\w.-]{1,100})["']?[ \t]*[=:][ \t]*
    (?: "(?P<double>(?>[^"\\]|\\.){0,16384}+)" | (?P<quote>['`])(?P<single>(?>(?!(?P=quote)).){0,16384}+)(?P=quote)
      | (?P<bare>(?(inline)[^\n,{}]*|(?(quoted)[^\n,{}]*|[^\n]*))) )""",
    re.MULTILINE | re.VERBOSE | re.DOTALL,
)
_SECRET_KEY = re.compile(
    r"(?i)secret|passw|passphrase|token|credential|apikey|(^|[_.-])(auth$|(key|pass|pwd?|salt)($|[_.-]|\d))"
)
# `TOKEN_URL` and `PASSWORD_MIN_LENGTH` only describe a secret.
_DESCRIBING_KEY = re.compile(
    r"(?i)[_.-](ur[il]|path|file|dir|name|header|type|ttl|length|enabled|expir\w*|endpoint|prefix)$"
)
_URL_PASSWORD = re.compile(r"://[^/\s:@]*:([^\s/]+)@")
_WORD = re.compile(r"[\w+=-]{16,}", re.ASCII)
_RANDOM_RUN = re.compile(r"[A-Za-z0-9]{12,}")
# Blanking these would garble ordinary output, and hide nothing.
_PLACEHOLDERS = frozenset(
    ["password", "secret", "postgres", "changeme", "example", "development", "localhost", "false"]
)
_SHORTEST = 5


def secret_values(content: str | bytes) -> set[str]:
    """Values under a name such as API_KEY, passwords in URLs, and whatever looks random. Not a port or a title."""
    text = decode(content.encode(errors="surrogateescape") if isinstance(content, str) else content)
    named, ordinary = set(), set()
    for found in _ASSIGNMENT.finditer(text):
        value = found["double"] or found["single"] or re.split(r"\s#", found["bare"] or "")[0].strip()
        if _SECRET_KEY.search(found["key"]) and not _DESCRIBING_KEY.search(found["key"]):
            named |= {value, value.replace("\\n", "\n")}
        else:
            ordinary.add(value)
    for password in _URL_PASSWORD.findall(text):
        named |= {password, unquote(password)}
    # A password that is also the database's name is printed as that name everywhere.
    named -= {value for value in ordinary if value.isalpha()}
    values = {value for value in named if len(value) >= _SHORTEST and value.lower() not in _PLACEHOLDERS}
    return {value for value in values if not value.startswith("${")} | set(_random_words(text))


def _random_words(text: str) -> Iterator[str]:
    for word in _WORD.findall(text):
        # Without the `KEY=` before it.
        word = re.sub(r"^\w+=(?=[^=])", "", word)
        if len(word) >= 16 and any(map(_looks_random, _RANDOM_RUN.findall(word))):
            yield word


def _looks_random(run: str) -> bool:
    kinds = ["digit" if character.isdigit() else character.isupper() for character in run]
    switches = sum(a != b for a, b in itertools.pairwise(kinds))
    return switches >= 3 if "digit" in kinds else switches > len(run) * 0.4
