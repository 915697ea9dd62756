"""Predicts the output of simple programs such as echo, since it may be run: `echo sudo id | sh`."""

import base64
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from itertools import takewhile

from tools.shell.blocklist.bash.budget import Budget
from tools.shell.blocklist.bash.escapes import unescape
from tools.shell.blocklist.bash.syntax import UNKNOWN
from tools.shell.blocklist.options import is_option

_ECHO_OPTION = re.compile(r"-[neE]+")
_CONVERSION = re.compile(r"%[-+ #\d.]{0,16}([A-Za-z%])")

# From a program's arguments and its possible inputs to its possible outputs.
Printer = Callable[[Sequence[str], list[str], Budget], list[str]]


def _echo(arguments: Sequence[str], _stdin: list[str], _budget: Budget) -> list[str]:
    options = list(takewhile(_ECHO_OPTION.fullmatch, arguments))
    text = " ".join(arguments[len(options) :]) + ("" if "n" in "".join(options) else "\n")
    # Some shells read escapes without -e.
    return [unescape(text, like_echo=True), *([] if "e" in "".join(options) else [text])]


def printf(arguments: Sequence[str], _stdin: list[str], budget: Budget) -> list[str]:
    template, *values = arguments[bool(arguments) and arguments[0] == "--" :] or [""]
    template = unescape(template)
    values.reverse()

    def convert(conversion: re.Match[str]) -> str:
        budget.spend(1)
        if conversion[1] == "%":
            return "%"
        value = values.pop() if values else ""
        if conversion[1] == "b":
            return unescape(value, like_echo=True)
        return shlex.quote(value) if conversion[1] == "q" else value

    rounds = []
    while True:
        budget.spend(1, len(template))
        count = len(values)
        rounds.append(_CONVERSION.sub(convert, template))
        if len(values) in (0, count):
            return ["".join(rounds)]


def _operands(arguments: Sequence[str], _stdin: list[str], _budget: Budget) -> list[str]:
    """`which rm` prints a path with the same last part."""
    return [argument + "\n" for argument in arguments if not is_option(argument)]


def _basename(arguments: Sequence[str], stdin: list[str], budget: Budget) -> list[str]:
    return [path.rpartition("/")[2] for path in _operands(arguments, stdin, budget)[:1]]


def _filter(_arguments: Sequence[str], stdin: list[str], _budget: Budget) -> list[str]:
    return stdin


def _rev(_arguments: Sequence[str], stdin: list[str], _budget: Budget) -> list[str]:
    return ["\n".join(line[::-1] for line in text.split("\n")) for text in stdin]


def _base64(arguments: Sequence[str], stdin: list[str], _budget: Budget) -> list[str]:
    if not any(argument.startswith(("-d", "-D", "--d")) for argument in arguments):
        return [UNKNOWN]
    try:
        return [base64.b64decode(text).decode(errors="replace") for text in stdin]
    except ValueError:
        return [UNKNOWN]


PRINTERS: Mapping[str, Printer] = {
    **dict.fromkeys(["echo", "yes"], _echo),
    **dict.fromkeys(["which", "type", "command", "realpath", "readlink"], _operands),
    **dict.fromkeys(["head", "tail", "sort", "uniq", "tac", "grep", "envsubst"], _filter),
    "base64": _base64,
    "basename": _basename,
    "printf": printf,
    "rev": _rev,
}
