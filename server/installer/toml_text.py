"""Taking a table out of a TOML text while its comments stay, which tomlkit cannot do."""

import re
import tomllib
from collections.abc import Iterator

_TOKEN = re.compile(
    r'''"""(?:[^\\]|\\.)*?"{3,5}|'{3}.*?'{3,5}|"(?:[^"\\]|\\.)*"|'[^']*'|#[^\r\n]*|[][{}\n]''', re.DOTALL
)


def without_table(text: str, key: str, name: str, line_end: str) -> str:
    """`text` without the sections `[key.name]` and `[key.name.*]`. Their comments stay, each on a line of its own."""
    kept, is_inside = [], False
    for statement, comments in _statements(text):
        start = statement.lstrip()[:1]
        if start == "[":
            is_inside = name in tomllib.loads(statement).get(key, {})
        if not is_inside or start == "#":
            kept.append(statement)
        elif start:
            kept += [comment + line_end for comment in comments]
        elif kept and kept[-1].strip():
            kept.append(statement)
    return "".join(kept)


def _statements(text: str) -> Iterator[tuple[str, list[str]]]:
    """Each header, assignment or other line, with the comments in it. A value may span lines."""
    start = depth = 0
    comments: list[str] = []
    for token in _TOKEN.finditer(text):
        if token[0] in ("[", "{"):
            depth += 1
        elif token[0] in ("]", "}"):
            depth -= 1
        elif token[0].startswith("#"):
            comments.append(token[0])
        elif token[0] == "\n" and not depth:
            yield text[start : token.end()], comments
            start, comments = token.end(), []
    yield text[start:], comments
