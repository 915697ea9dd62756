"""Finds the secret values in denied files, so that they can be blanked in commands' output."""

import contextlib
import itertools
import os
import re
import threading
from collections.abc import Iterator, Mapping
from urllib.parse import unquote

from tools.shell.runner.paths import read_small
from tools.workspace.watching.scan import Stamp, is_recent, stamp_of

# `KEY=value`, `export KEY="value"`, and the same in YAML and JSON.
_ASSIGNMENT = re.compile(
    r"""(?:^|[{,])[ \t]*(?:export[ \t]+)?["']?(?P<key>[\w.-]{1,100})["']?[ \t]*[=:][ \t]*
    (?: "(?P<double>(?:[^"\\]|\\.){0,16384}+)" | '(?P<single>[^']{0,16384}+)' | (?P<bare>[^\n]*) )""",
    re.MULTILINE | re.VERBOSE | re.DOTALL,
)
_SECRET_KEY = re.compile(r"(?i)secret|passw|passphrase|token|credential|apikey|(^|[_.-])(key|pass|pwd?|salt|auth)$")
# `TOKEN_URL` and `PASSWORD_MIN_LENGTH` only describe a secret.
_DESCRIBING_KEY = re.compile(r"(?i)[_.-](ur[il]|path|file|dir|name|header|type|ttl|length|enabled|expir\w*|endpoint)$")
_URL_PASSWORD = re.compile(r"://[^/\s:@]*:([^\s/]+)@")
_WORD = re.compile(r"[\w+=-]{16,}", re.ASCII)
_RANDOM_RUN = re.compile(r"[A-Za-z0-9]{12,}")
# Blanking these would garble ordinary output, and hide nothing.
_PLACEHOLDERS = frozenset(
    ["password", "secret", "postgres", "changeme", "example", "development", "localhost", "false"]
)
_SHORTEST = 5
# Files that are checked for a new save with each batch of output, and values that are kept.
_FOLLOWED_FILES = 64
_MAX_VALUES = 2000


def secret_values(text: str) -> set[str]:
    """Values under a name such as API_KEY, passwords in URLs, and whatever looks random. Not a port or a title."""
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


class SecretValues:
    """A value stays secret after the user has changed it, since a job may have read the old one."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._values: dict[str, None] = {}
        self._stamps: dict[str, Stamp | None] = {}
        self._files: Mapping[str, bytes] = {}
        self.values: frozenset[str] = frozenset()

    def follow(self, files: Mapping[str, bytes]) -> None:
        """Read all of `files` that have changed. Each comes with text whose values are not secret."""
        self._files = files
        self._stamps = {path: stamp for path, stamp in self._stamps.copy().items() if path in files}
        for path, public in files.items():
            self._read(path, public)

    def refresh(self, just_saved: Mapping[str, bytes]) -> None:
        """For the event loop: a job may print a file that the user saved a moment ago."""
        for path, public in itertools.islice({**just_saved, **self._files}.items(), _FOLLOWED_FILES):
            self._read(path, public)

    def _read(self, path: str, public: bytes) -> None:
        real = os.path.realpath(path) if os.path.islink(path) else path
        if self._stamps.get(path) == (stamp := stamp_of(real)):
            return
        is_settled = not is_recent(stamp[1])
        with contextlib.suppress(OSError):
            text = os.fsdecode(public)
            found = [value for value in secret_values(read_small(real)) if value not in text]
            with self._lock:
                if not self.values.issuperset(found):
                    self._values = dict.fromkeys([*self._values, *found][-_MAX_VALUES:])
                    self.values = frozenset(self._values)
        # Only now, or the event loop could skip a file whose values a thread is still reading.
        self._stamps[path] = stamp if is_settled else None
