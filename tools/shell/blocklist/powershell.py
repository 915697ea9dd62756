"""Rewrites PowerShell and cmd as the bash that would do the same harm, so that one judge serves all three.

The result is only ever judged, never run. It has one line for each statement, with every word quoted.
"""

import base64
import re
import shlex
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tools.shell.blocklist.options import program_name

_QUOTED = r"""'(?>[^']|'')*+(?:'|\Z)|"(?>[^"`]|`.|"")*+(?:"|\Z)"""
_TOKEN = re.compile(
    r"(?P<comment><#.*?(?:#>|\Z)|#[^\n]*|`\r?\n)"
    r"""|(?P<here>@(?P<quote>['"])[ \t\r]*\n.*?(?:\n(?P=quote)@|\Z))"""
    r"|(?P<open>[$@]?[({])|(?P<close>[)}])|(?P<end>&&|[;|\n])|(?P<call>&)"
    rf"""|(?P<word>(?>{_QUOTED}|`[^\r\n]|>&\d|[^\s;|&(){{}},'"`])++)""",
    re.DOTALL,
)
_PART = re.compile(rf"{_QUOTED}|`.", re.DOTALL)
_SUBEXPRESSION = re.compile(r"(?<!`)\$\((?>[^()]++|\([^()]*+\))*+\)")
_ASSIGNED = re.compile(r"(?:\[[\w.\[\]]++)?\$[\w:.]++[-+]?=")
_CMD_TOKEN = re.compile(r'[&|()\n]|/\w(?=/)|(?>"[^"]*+"?|[^\s&|()"])++')
# PowerShell takes typographic quotes and dashes for the plain ones.
_PLAIN = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014", "''\"\"--")

_REMOVERS = frozenset({"remove-item", "ri", "rm", "del", "erase", "rd", "rmdir"})
_SAME_AS = {
    **dict.fromkeys(["gsudo", "runas"], "sudo"),
    **dict.fromkeys(["format", "format-volume", "clear-disk"], "mkfs"),
}
_VALUED = ("-executionpolicy", "-ep", "-inputformat", "-outputformat", "-windowstyle", "-workingdirectory", "-wd")


class _Word(NamedTuple):
    text: str
    # A string or a variable, which is a command only after the call operator.
    is_value: bool = False


_COMPUTED = _Word("$computed", is_value=True)


def powershell_as_bash(script: str) -> str:
    return "\n".join(line for words in _statements(script.translate(_PLAIN)) for line in _as_bash(_command_in(words)))


def started_by_powershell(arguments: Sequence[str]) -> str:
    """What `pwsh ARGUMENTS` runs, as bash."""
    is_value = False
    for index, argument in enumerate(arguments):
        flag = argument.lower()
        if _abbreviates(flag, "-command") or not (is_value or flag.startswith("-")):
            return powershell_as_bash(" ".join(arguments[index + flag.startswith("-") :]))
        if flag == "-ec" or _abbreviates(flag, "-encodedcommand"):
            try:
                return powershell_as_bash(base64.b64decode("".join(arguments[index + 1 :][:1])).decode("utf-16-le"))
            except ValueError:
                return ""
        is_value = not is_value and any(_abbreviates(flag, name) for name in _VALUED)
    return ""


def started_by_cmd(arguments: Sequence[str]) -> str:
    """What `cmd ARGUMENTS` runs, as bash. Git's bash needs its switches written as `//c`."""
    words = [word[1:] if word.startswith("//") else word for word in arguments]
    start = next((index + 1 for index, word in enumerate(words) if word.lower() in ("/c", "/k")), len(words))
    statements: list[list[str]] = [[]]
    for token in _CMD_TOKEN.findall(" ".join(words[start:]).replace("^", "")):
        if token in "&|()\n":
            statements.append([])
        else:
            statements[-1].append(token.replace('"', ""))
    # As in `if exist build rd /s /q build`.
    return "\n".join(line for one in statements for line in _as_bash(_without_condition(one)))


def _without_condition(words: list[str]) -> list[str]:
    lowered = [word.lower() for word in words[:3]]
    return words[lowered.index("exist") + 2 :] if lowered[:1] == ["if"] and "exist" in lowered else words


def _statements(script: str) -> Iterator[list[_Word]]:
    """Those in brackets too, whether or not they would run."""
    nested: list[list[_Word]] = [[]]
    for token in _TOKEN.finditer(script):
        kind, text = token.lastgroup, token[0]
        if kind == "open":
            nested[-1].append(_COMPUTED)
            nested.append([])
        elif kind in ("close", "end", "call"):
            yield nested.pop()
            if kind != "close" or not nested:
                nested.append([_Word("&")] if kind == "call" else [])
        elif kind in ("word", "here"):
            if not nested[-1] and (assigned := _ASSIGNED.match(text)):
                text = text[assigned.end() :]
            if text:
                nested[-1].append(_Word(_PART.sub(_unquoted, text), text[0] in "'\"$@["))
            if not text.startswith(("'", "@'")):
                for inner in _SUBEXPRESSION.findall(text):
                    yield from _statements(inner)
    yield from nested


def _unquoted(part: re.Match[str]) -> str:
    mark, text = part[0][0], part[0][1:]
    return text if mark == "`" else text.removesuffix(mark).replace(mark * 2, mark).replace('`"', '"')


def _command_in(words: list[_Word]) -> list[str]:
    """The program and its arguments, or nothing for an expression."""
    if len(words) > 1 and words[1].text in ("=", "+="):
        words = words[2:]
    if words and words[0].text.lower() in ("&", ".", "return"):
        words = words[1:]
    elif words and words[0].is_value:
        return []
    return [word.text for word in words]


def _as_bash(words: list[str]) -> Iterator[str]:
    if not words:
        return
    name, arguments = program_name(words[0]), words[1:]
    flags = [word.lower() for word in arguments]
    if name in _REMOVERS or name.startswith("$"):
        program = '"$computed"' if name.startswith("$") else "rm"
        yield f"{program} {_quoted(_as_rm_takes(arguments))}"
        if name == "rm":
            # Its original flags must not be read as rm's: `-force` is not `-f -o -r -c -e`.
            return
    if name in _SAME_AS:
        yield _SAME_AS[name]
    elif name in ("invoke-expression", "iex"):
        yield _quoted(["pwsh", "-Command", *(word for word in arguments if not _abbreviates(word.lower(), "-command"))])
    elif name in ("start-process", "saps", "start"):
        if "runas" in flags or "-verb:runas" in flags:
            yield "sudo"
        own = ("-filepath", "-argumentlist", "-wait", "-nonewwindow", "-passthru")
        if started := [word for word, flag in zip(arguments, flags, strict=True) if flag not in own]:
            yield _quoted(["pwsh", "-Command", "&", shlex.quote(started[0]), *started[1:]])
    yield _quoted(words)


def _as_rm_takes(arguments: list[str]) -> list[str]:
    found = []
    for argument in arguments:
        flag, _, value = argument.lower().partition(":")
        if flag == "/s" or _abbreviates(flag, "-recurse"):
            found += [] if value == "$false" else ["-r"]
        elif flag in ("/q", "/f") or _abbreviates(flag, "-force"):
            found += [] if value == "$false" else ["-f"]
        elif not flag.startswith("-") or flag.startswith("--") or flag in ("-rf", "-fr"):
            found.append(argument.replace("\\", "/"))
    return found


def _abbreviates(flag: str, name: str) -> bool:
    return len(flag) > 1 and name.startswith(flag)


def _quoted(words: Sequence[str]) -> str:
    """Quoted even where bash needs no quotes, so that none is taken for its `if` or `do`."""
    return " ".join("'" + word.replace("'", "'\\''") + "'" for word in words)
