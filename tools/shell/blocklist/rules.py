"""What a rule means, and whether one run of a program breaks it."""

import posixpath
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from tools.shell.blocklist.bash.syntax import UNKNOWN, UNKNOWN_OR_ABSENT
from tools.shell.blocklist.dialects import DIALECTS, ORDINARY, Dialect
from tools.shell.blocklist.operators import glob_matches, has_wildcard
from tools.shell.blocklist.options import expand_abbreviation, is_option, program_name, read_option

_PROGRAM = re.compile(r"[\w.+@*\[][\w .+@*-]*")
_SUBCOMMAND = re.compile(r"[a-z][\w:-]*")
_QUOTED = re.compile(r"'[^']*'|\"[^\"]*\"")
_SHELL_SYNTAX = re.compile(r"[|&;<>()`\n]|\$(?!HOME\b|\{HOME\})")
_HOME = re.compile(r"\$HOME\b|\$\{HOME\}")
# A long option with one dash, too long to be a cluster of short flags, as in `terraform apply -auto-approve`.
_LONG_WITH_ONE_DASH = re.compile(r"-[a-z][a-z-]{5,}(=.*)?")
_VERSIONED = re.compile(r"(python|pip)[\d.]+")
_SCRIPT_SUFFIXES = (".sh", ".py", ".js", ".ts", ".rb", ".pl")
# A long flag is taken to imply its usual short one. Not the reverse, since -f and -a often mean something else.
_USUAL_SHORT_FLAGS = {"--force": ("-f",), "--recursive": ("-r", "-R"), "--all": ("-a",), "--yes": ("-y",)}


@dataclass(frozen=True)
class Rule:
    text: str
    program: str
    subcommand: str
    flags: frozenset[str]
    words: tuple[str, ...]

    @property
    def bans_whole_program(self) -> bool:
        return not (self.subcommand or self.flags or self.words)

    def matches_name(self, name: str) -> bool:
        """Whether `name` is this program, one of its family (`mkfs.ext4`), or a glob that matches it."""
        if name == self.program:
            return True
        if has_wildcard(self.program):
            return glob_matches(name, self.program)
        stem = name if name.endswith(_SCRIPT_SUFFIXES) else name.partition(".")[0]
        if has_wildcard(stem):
            return any(bool(glob.strip("*?")) and glob_matches(self.program, glob) for glob in (name, stem))
        versioned = _VERSIONED.fullmatch(name)
        return self.program == stem or (versioned is not None and self.program == versioned[1])

    def is_broken_by(self, name: str, arguments: Sequence[str]) -> bool:
        if self.matches_name(name.replace(UNKNOWN, "")):
            return self.bans_whole_program or self._matches_arguments(arguments, is_name_known=True)
        may_be_named = (UNKNOWN in name or "*" in name or "?" in name) and not self.bans_whole_program
        return (
            may_be_named
            and glob_matches(self.program, name.replace(UNKNOWN, "*"))
            and self._matches_arguments(arguments, is_name_known=False)
        )

    def _matches_arguments(self, arguments: Sequence[str], *, is_name_known: bool) -> bool:
        dialect = DIALECTS.get(self.program, ORDINARY)
        arguments = [dialect.synonyms.get(argument, argument.rstrip("\r")) for argument in arguments]
        flags: set[str] = set()
        if self.subcommand:
            index = _find_subcommand(arguments, self.subcommand, dialect)
            if index is None:
                return False
            flags = _flags_and_words(arguments[:index], dialect)[0]
            arguments = arguments[index + 1 :]
            dialect = DIALECTS.get(f"{self.program} {self.subcommand}", dialect)
        found, words = _flags_and_words(arguments, dialect)
        # `"$PYTHON" -m pytest -rf` is not rm, which has no -m.
        if not is_name_known and dialect.lists_all_flags and not found <= dialect.flags.keys():
            return False
        flags |= found
        if (self.program, self.subcommand) == ("git", "push"):
            flags |= {{"+": "-f", ":": "-d"}.get(word[:1], "") for word in words if len(word) > 1}
            words += [word.rpartition(":")[2].lstrip("+").removeprefix("refs/heads/") for word in words]
        if not dialect.flags:
            flags.update(*[_USUAL_SHORT_FLAGS.get(expand_abbreviation(flag, _USUAL_SHORT_FLAGS), ()) for flag in flags])
            flags.update(["-" + argument.partition("=")[0] for argument in arguments if is_option(argument)])
        return all(_has_flag(wanted, flags, dialect) for wanted in self.flags) and all(
            any(_is_same_word(wanted, word) for word in words) for wanted in self.words
        )


def parse_rule(text: str) -> Rule:
    example = 'Write a program, then any flags and words, as in "git push --force".'
    if _SHELL_SYNTAX.search(_QUOTED.sub("", text.strip())):
        raise ValueError(f"The rule {text!r} holds shell syntax, but a rule describes one program's run. {example}")
    try:
        # A backslash in a rule is part of a Windows path.
        path, *arguments = shlex.split(_HOME.sub("~", text).replace("\\", "/")) or [""]
    except ValueError:
        raise ValueError(f"The rule {text!r} has a quote that is never closed. {example}") from None
    program = program_name(path)
    if not _PROGRAM.fullmatch(program) or not program.strip("*"):
        raise ValueError(f"The rule {text!r} does not start with the name of a program. {example}")
    dialect = DIALECTS.get(program, ORDINARY)
    arguments = [dialect.synonyms.get(argument, argument) for argument in arguments if argument != "*"]
    subcommand = ""
    if arguments and dialect.has_subcommands and _SUBCOMMAND.fullmatch(arguments[0]):
        subcommand = arguments.pop(0)
        dialect = DIALECTS.get(f"{program} {subcommand}", dialect)
    if dialect is ORDINARY:
        arguments = ["-" + word if _LONG_WITH_ONE_DASH.fullmatch(word) else word for word in arguments]
    flags, words = _flags_and_words(arguments, dialect)
    return Rule(text.strip(), program.removesuffix(".*"), subcommand, frozenset(flags), tuple(filter(None, words)))


def _find_subcommand(arguments: Sequence[str], wanted: str, dialect: Dialect) -> int | None:
    index = 0
    may_be_value = False
    while index < len(arguments):
        argument = arguments[index]
        if argument == wanted:
            return index
        if is_option(argument):
            options, index = read_option(arguments, index, dialect.valued)
            may_be_value = options[-1][1] is None and options[-1][0] not in dialect.flags
        elif may_be_value or argument == UNKNOWN_OR_ABSENT or argument.startswith("+"):  # As in `cargo +nightly`.
            index += 1
            may_be_value = False
        else:
            break
    return None


def _flags_and_words(arguments: Sequence[str], dialect: Dialect) -> tuple[set[str], list[str]]:
    """Flags in their canonical spelling, and all other words, the values of options included."""
    flags: set[str] = set()
    words: list[str] = []
    index = 0
    while index < len(arguments):
        argument = arguments[index]
        if argument == "--" and dialect.clusters:
            return flags, [*words, *arguments[index:]]
        if not is_option(argument):
            words.append(argument)
            index += 1
        elif dialect.clusters or argument in dialect.valued:
            options, index = read_option(arguments, index, dialect.valued)
            for flag, value in options:
                flags.update(dialect.flags.get(expand_abbreviation(flag, dialect.flags), (flag,)))
                if value:
                    words.append(dialect.synonyms.get(flag + value, value))
        else:
            flags.add(argument)
            index += 1
    return flags, words


def _has_flag(wanted: str, flags: set[str], dialect: Dialect) -> bool:
    if wanted in flags:
        return True
    # Accept an abbreviation, but not one that stops at a hyphen: `--force` is not short for `--force-reinstall`.
    return wanted.startswith("--") and any(
        wanted[:length] in flags and wanted[length] != "-" and wanted[:length] not in dialect.flags
        for length in range(3, len(wanted))
    )


def _is_same_word(wanted: str, word: str) -> bool:
    if wanted.endswith("="):
        return word.startswith(wanted)
    if not word:
        return False
    wanted, word = _plain_path(wanted), _plain_path(word)
    if has_wildcard(wanted):
        return word == wanted or (word.count("/") == wanted.count("/") and glob_matches(word, wanted))
    # A rule on `dir` also covers `dir/*`.
    return word in (wanted, _plain_path(wanted + "/*"))


def _plain_path(word: str) -> str:
    return posixpath.normpath(word).replace("//", "/").casefold()
