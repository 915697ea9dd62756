"""Normalises program names, and parses options as getopt does."""

from collections.abc import Collection, Sequence

from tools.shell.blocklist.bash.syntax import UNKNOWN

_WINDOWS_SUFFIXES = (".exe", ".com", ".cmd", ".bat")

Option = tuple[str, str | None]


def program_name(path: str) -> str:
    """macOS and Windows find a program in any letter case, and Windows without its suffix."""
    name = path.replace("\\", "/").rpartition("/")[2].strip("\r\ufeff").casefold()
    return name[:-4] if name.endswith(_WINDOWS_SUFFIXES) else name


def is_option(argument: str) -> bool:
    return argument.startswith("-") and argument != "-"


def expand_abbreviation(flag: str, known: Collection[str]) -> str:
    """The long option that `flag` abbreviates, or else `flag`."""
    if flag in known or len(flag) < 3:
        return flag
    return min((name for name in known if name.startswith(flag)), key=len, default=flag)


def read_option(arguments: Sequence[str], index: int, valued: Collection[str]) -> tuple[list[Option], int]:
    """The options in one argument, and the index after them. Those in `valued` take a value."""
    argument = arguments[index]
    following = arguments[index + 1] if index + 1 < len(arguments) else ""
    if argument.startswith("--") or argument in valued:
        flag, equals, value = argument.partition("=")
        flag = expand_abbreviation(flag.replace(UNKNOWN, ""), valued)
        if equals or flag not in valued:
            return [(flag, value if equals else None)], index + 1
        return [(flag, following)], index + 2
    options: list[Option] = []
    for position, letter in enumerate(argument[1:], 2):
        if "-" + letter in valued:
            attached = argument[position:]
            return [*options, ("-" + letter, attached or following)], index + (1 if attached else 2)
        options.append(("-" + letter, None))
    return options, index + 1


def split_options(
    arguments: Sequence[str], valued: Collection[str], *, anywhere: bool = False
) -> tuple[dict[str, str | None], list[str]]:
    """Options and operands. Unless `anywhere`, the first operand ends the options."""
    options: dict[str, str | None] = {}
    operands = []
    index = 0
    while index < len(arguments):
        if arguments[index] == "--":
            index += 1
            break
        if is_option(arguments[index]):
            found, index = read_option(arguments, index, valued)
            options.update(found)
        elif anywhere:
            operands.append(arguments[index])
            index += 1
        else:
            break
    return options, [*operands, *arguments[index:]]
