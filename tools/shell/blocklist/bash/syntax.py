"""The syntax tree of a script, reduced to what decides which programs may run."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TypeAlias

# A placeholder for text that is known only at run time. It is NUL because no shell word can contain one.
UNKNOWN = "\0"
# An unknown word that was not quoted, and so may turn out to be no word at all.
UNKNOWN_OR_ABSENT = UNKNOWN * 2


@dataclass(slots=True)
class Quoted:
    text: str


@dataclass(slots=True)
class Parameter:
    """`$name`, or `${<prefix>name[subscript]<operator>argument}`."""

    name: str
    quoted: bool
    prefix: str = ""
    subscript: Word | None = None
    operator: str = ""
    argument: Word = field(default_factory=list)


@dataclass(slots=True)
class Substitution:
    """Commands inside a word. `kind` is the sign before the parenthesis: `$`, `<` or `>`."""

    kind: str
    body: list[Node]
    quoted: bool


@dataclass(slots=True)
class Arithmetic:
    expression: Word


# A plain string is text outside any quotes.
Part: TypeAlias = str | Quoted | Parameter | Substitution | Arithmetic
Word: TypeAlias = list[Part]


@dataclass(slots=True)
class Assignment:
    name: str
    subscript: Word | None
    appends: bool
    is_array: bool
    words: list[Word]


@dataclass(slots=True)
class Redirect:
    """The target of a here-document is its body."""

    operator: str
    target: Word


@dataclass(slots=True)
class Command:
    assignments: list[Assignment]
    words: list[Word]
    redirects: list[Redirect]


@dataclass(slots=True)
class Group:
    """Any compound command or branch. Its `words` are expanded, and `variable` takes each in turn."""

    body: list[Node]
    words: list[Word] = field(default_factory=list)
    variable: str = ""
    repeats: bool = False
    redirects: list[Redirect] = field(default_factory=list)


@dataclass(slots=True)
class Pipeline:
    stages: list[Node]


@dataclass(slots=True)
class Function:
    name: str
    body: Node


Node: TypeAlias = Command | Group | Pipeline | Function

DECLARING_BUILTINS = frozenset({"declare", "export", "local", "readonly", "typeset"})
