"""Checks each program that a script may run against the rules, and then whatever that program would start."""

import re
import shlex
from collections.abc import Callable, Sequence
from functools import partial

from tools.shell.blocklist.bash.parser import Parser
from tools.shell.blocklist.bash.syntax import UNKNOWN, UNKNOWN_OR_ABSENT
from tools.shell.blocklist.builtins import BUILTINS, declare
from tools.shell.blocklist.operators import glob_matches, has_wildcard
from tools.shell.blocklist.options import is_option, program_name, split_options
from tools.shell.blocklist.printers import PRINTERS
from tools.shell.blocklist.rules import Rule
from tools.shell.blocklist.walker import Texts, Walker
from tools.shell.blocklist.wrappers import SHELLS, WRAPPERS, Launch, PerItem, Program, Script, ScriptFile

_COMPUTED_NAME = re.compile(r"[\0*?]|\[.")
_PYTHON_VERSION = re.compile(r"(?<=^python3)\.\d+$")
_ITEM_SEPARATORS = re.compile(r"[\n\0]")
# These run text as code (eval, source), or put text or a program under a name that may be run later (tee, ln, alias).
_INDIRECT_RUNNERS = frozenset({"eval", "trap", "source", ".", "alias", "hash", "cat", "tee", "cp", "ln"})


class ViolationError(Exception):
    def __init__(self, rule: Rule, *, is_name_known: bool) -> None:
        self.rule = rule
        # False if the program's name is computed, and only might be the banned one.
        self.is_name_known = is_name_known


class Judge(Walker):
    """The state of one check; raises ViolationError. `unparsed` collects the scripts that had bad syntax."""

    def __init__(self, rules: Sequence[Rule], banned_names: re.Pattern[str], *, typed: bool) -> None:
        super().__init__(banned_names)
        self.unparsed: list[str] = []
        self._rules = rules
        self._typed = typed
        self._aliases: dict[str, str] = {}
        self._in_progress: set[tuple[str, str]] = set()

    def script(self, text: str) -> Texts:
        self.budget.spend(len(text) // 3)
        parser = Parser(text, self.budget)
        body = parser.commands()
        if parser.has_syntax_error:
            self.unparsed.append(text)
        return self.walk(body)

    def needs_arguments(self, path: str) -> bool:
        name = _name(path)
        return (
            name in WRAPPERS
            or name in BUILTINS
            or name in _INDIRECT_RUNNERS
            or (self.captured and name in PRINTERS)
            or path in self.functions
            or path in self._aliases
            or (bool(self.files) and "/" in path)
            or _COMPUTED_NAME.search(name) is not None
            or any(rule.matches_name(program_name(path)) for rule in self._rules)
        )

    def run(self, argv: Sequence[str]) -> Texts:
        if not argv:
            return self.stdin  # `$(<file)`
        self.budget.spend(2 + len(argv) // 2, sum(map(len, argv)))
        path, arguments = argv[0], argv[1:]
        self._judge(program_name(path), arguments)
        with self.budget:
            output = []
            if UNKNOWN_OR_ABSENT in argv and (path == UNKNOWN_OR_ABSENT or _name(path) in WRAPPERS):
                present = [word for word in argv if word != UNKNOWN_OR_ABSENT]
                output += [UNKNOWN, *self.run(present)] if present else []
            if path in self._aliases:
                output += self._without_recursion(
                    "alias", path, partial(self.script, f"{self._aliases[path]} {shlex.join(arguments)}")
                )
            if path in self.functions:
                output += self.call(argv)
            if "/" in path:
                scripts = list(filter(_is_shell_script, self.read_file(path)))
                output += self._script_file(ScriptFile(path, argv), scripts)
            for name in self._matching_wrappers(_name(path)):
                output += self._follow(name, arguments)
        return self.distinct(output) or [UNKNOWN]

    def _judge(self, name: str, arguments: Sequence[str]) -> None:
        if self._typed and arguments and arguments[0] in ("=", "==", "+=", ":="):
            return  # Typed at another language's prompt, as in Python's `sudo = True`.
        if has_wildcard(name):
            self.budget.spend(min(len(name), 64) * 4)
        for rule in self._rules:
            if rule.is_broken_by(name, arguments):
                raise ViolationError(rule, is_name_known=UNKNOWN not in name)

    def _matching_wrappers(self, name: str) -> list[str]:
        """The wrappers that a glob such as `ba?h` may name. Any other name stands for itself."""
        name = name.replace(UNKNOWN, "")
        if name != "[" and has_wildcard(name) and name.strip("*?"):
            self.budget.spend(len(WRAPPERS) // 4)
            return [known for known in WRAPPERS if glob_matches(known, name)]
        return [name]

    def _without_recursion(self, kind: str, name: str, action: Callable[[], Texts]) -> Texts:
        """Run `action` to follow an alias or a script file, unless that one is already being followed."""
        if (kind, name) in self._in_progress:
            return []
        self._in_progress.add((kind, name))
        output = action()
        self._in_progress.remove((kind, name))
        return output

    def _follow(self, name: str, arguments: Sequence[str]) -> Texts:
        if name in _INDIRECT_RUNNERS:
            return self._follow_indirect(name, arguments)
        if builtin := BUILTINS.get(name):
            builtin(arguments, self.stdin, self.variables, self.budget)
        if name in WRAPPERS and (launches := list(WRAPPERS[name](arguments))):
            return [text for launch in launches for text in self._launch(launch)]
        if self.captured and name in PRINTERS:
            self.budget.spend(0, sum(map(len, self.stdin)))
            return PRINTERS[name](arguments, self.stdin, self.budget)
        return []

    def _follow_indirect(self, name: str, arguments: Sequence[str]) -> Texts:
        options, operands = split_options(arguments, ("-p",) if name == "hash" else ())
        if name == "eval":
            return self.script(" ".join(operands))
        if name == "cat":
            return self.concatenated([self.read_file(path) for path in operands or ["-"]])
        if name == "tee":
            for path in operands:
                self.write_file(path, self.stdin, appends="-a" in options)
            return self.stdin
        if name == "trap" and len(operands) > 1 and not options:
            self._launch(Script(operands[0]))
        elif name == "hash" and (program := options.get("-p")):
            self._aliases.update(dict.fromkeys(operands, shlex.quote(program)))
        elif name in ("cp", "ln") and len(operands) == 2:
            # Record the copy as a script that runs the original, so that `cp /bin/rm x; ./x -rf` is caught.
            self.write_file(operands[1], [f'{shlex.quote(operands[0])} "$@"'], appends=False)
        elif name == "alias":
            for alias, _, text in (operand.partition("=") for operand in operands if "=" in operand):
                self._launch(Script(text))
                self._aliases[alias] = text
        elif name in ("source", ".") and operands:
            return self._launch(ScriptFile(operands[0], operands))
        return []

    def _launch(self, launch: Launch) -> Texts:
        if isinstance(launch, Script):
            return self.with_arguments(launch.argv, partial(self.script, launch.text))
        if isinstance(launch, ScriptFile):
            texts = self.read_file(launch.path)
            # A script read from stdin has consumed it, so its commands do not read the same text again.
            stdin = [UNKNOWN] if texts is self.stdin else self.stdin
            return self.with_streams(stdin, self.captured, partial(self._script_file, launch, texts))
        if isinstance(launch, PerItem):
            launches = self._per_item(launch)
            return self.with_streams(
                [UNKNOWN], self.captured, lambda: [text for each in launches for text in self._launch(each)]
            )
        if not launch.argv:
            return []
        with self.variables.preserved(*[setting.partition("=")[0] for setting in launch.assignments]):
            declare(launch.assignments, self.stdin, self.variables, self.budget)
            return self.run(launch.argv)

    def _script_file(self, file: ScriptFile, texts: Texts) -> Texts:
        output = []
        for text in texts:
            if text != UNKNOWN:
                output += self._without_recursion("file", text, partial(self._launch, Script(text, file.argv)))
        return output

    def _per_item(self, launch: PerItem) -> list[Launch]:
        self.budget.spend(0, 0 if launch.items else sum(map(len, self.stdin)) * 16)
        lines = launch.items or [
            line.strip() or UNKNOWN for text in self.stdin for line in _ITEM_SEPARATORS.split(text)
        ]
        items = self.distinct([*lines])
        size = sum(map(len, launch.argv))
        markers = sum(word.count(launch.marker) for word in launch.argv) if launch.marker else 0
        self.budget.spend(len(items) * len(launch.argv), sum(size + markers * len(item) for item in items))
        if markers:
            argvs = [[word.replace(launch.marker, item) for word in launch.argv] for item in items]
        else:
            # The items may come one at a time or all together, whole or cut at blanks.
            words = [word.strip("'\"") for item in items for word in item.split()]
            argvs = [[*launch.argv, *words], *([*launch.argv, item] for item in items)]
        return [Script(" ".join(argv)) if launch.through_shell else Program(argv) for argv in argvs]


def _name(path: str) -> str:
    name = program_name(path)
    return _PYTHON_VERSION.sub("", name) if "." in name else name


def _is_shell_script(text: str) -> bool:
    if not text.startswith("#!"):
        return True
    words = [program_name(word) for word in text[2:200].partition("\n")[0].split() if not is_option(word)]
    return any(word in SHELLS for word in words[:2])
