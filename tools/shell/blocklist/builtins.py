"""The builtins that give variables their values."""

import re
from collections.abc import Callable, Mapping, Sequence

from tools.shell.blocklist.bash.budget import Budget
from tools.shell.blocklist.bash.syntax import DECLARING_BUILTINS, UNKNOWN
from tools.shell.blocklist.options import split_options
from tools.shell.blocklist.printers import printf
from tools.shell.blocklist.variables import ARGUMENTS, BLANKS, Variables

_COUNT = re.compile(r"[0-9]{1,4}")

Builtin = Callable[[Sequence[str], list[str], Variables, Budget], None]


def declare(arguments: Sequence[str], _stdin: list[str], variables: Variables, _budget: Budget) -> None:
    for argument in arguments:
        name, equals, value = argument.partition("=")
        if equals:
            variables.set(name, [(value,)])


def _unset(arguments: Sequence[str], _stdin: list[str], variables: Variables, _budget: Budget) -> None:
    for name in split_options(arguments, ())[1]:
        variables.set(name, [(BLANKS,) if name == "IFS" else ()])


def _set(arguments: Sequence[str], _stdin: list[str], variables: Variables, _budget: Budget) -> None:
    operands = split_options(arguments, ("-o",))[1]
    if "--" in arguments or (operands and not operands[0].startswith("+")):
        variables.set(ARGUMENTS, [(*old[:1], *operands[arguments[0] == "-" :]) for old in variables.get(ARGUMENTS)])


def _shift(arguments: Sequence[str], _stdin: list[str], variables: Variables, _budget: Budget) -> None:
    count = int(arguments[0]) if arguments and _COUNT.fullmatch(arguments[0]) else 1
    shifted = []
    for old in variables.get(ARGUMENTS):
        # An unknown last argument may stand for any number of them, so shifting never uses it up.
        shifted.append(old[:1] + (old[1 + count :] or ((UNKNOWN,) if UNKNOWN in old[-1] else ())))
    variables.set(ARGUMENTS, shifted)


def _printf(arguments: Sequence[str], stdin: list[str], variables: Variables, budget: Budget) -> None:
    options, operands = split_options(arguments, ("-v",))
    if name := options.get("-v"):
        variables.set(name, [(text,) for text in printf(operands, stdin, budget)])


def _lines(stdin: list[str], budget: Budget) -> list[list[str]]:
    budget.spend(sum(text.count("\n") for text in stdin), sum(map(len, stdin)))
    return [text.removesuffix("\n").split("\n") for text in stdin]


def _read(arguments: Sequence[str], stdin: list[str], variables: Variables, budget: Budget) -> None:
    options, names = split_options(arguments, ("-a", "-d", "-i", "-n", "-N", "-p", "-t", "-u"))
    separators = "".join(variables.get("IFS")[-1][:1])[:8]
    rows = []
    for (line,) in variables.pruned((line,) for lines in _lines(stdin, budget) for line in lines):
        for separator in separators:
            line = line.replace(separator, " ")
        rows.append(line.split() if separators else [line])
        budget.spend(len(rows[-1]) + len(names))
    if array := options.get("-a"):
        variables.set(array, map(tuple, rows))
    for index, name in enumerate(names or ["REPLY"]):
        end = index + 1 if index + 1 < len(names) else None
        variables.set(name, [(" ".join(row[index:end]) or (UNKNOWN if UNKNOWN in row[-1:] else ""),) for row in rows])


def _mapfile(arguments: Sequence[str], stdin: list[str], variables: Variables, budget: Budget) -> None:
    names = split_options(arguments, ("-d", "-n", "-O", "-s", "-u", "-C", "-c"))[1]
    variables.set(names[0] if names else "MAPFILE", map(tuple, _lines(stdin, budget)))


BUILTINS: Mapping[str, Builtin] = {
    **dict.fromkeys(DECLARING_BUILTINS, declare),
    **dict.fromkeys(["mapfile", "readarray"], _mapfile),
    "printf": _printf,
    "read": _read,
    "set": _set,
    "shift": _shift,
    "unset": _unset,
}
