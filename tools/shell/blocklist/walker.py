"""Interprets a script without running it: takes every branch, tracks values and files, and finds each command."""

import posixpath
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial

from tools.shell.blocklist.bash.budget import Budget
from tools.shell.blocklist.bash.syntax import (
    DECLARING_BUILTINS,
    UNKNOWN,
    Command,
    Function,
    Group,
    Node,
    Pipeline,
    Redirect,
    Substitution,
)
from tools.shell.blocklist.expansion import Expander
from tools.shell.blocklist.variables import ARGUMENTS, Variables

_STDIN_PATHS = ("-", "/dev/stdin", "/dev/fd/0", "/proc/self/fd/0")
_WRITING = (">", ">>", ">|", "&>", "&>>")

# The alternatives for what a stream or a file holds. Each is one whole text.
Texts = list[str]


class Walker(ABC):
    """Methods return what the commands may print. That is computed only while the output is `captured` for use."""

    def __init__(self, banned_names: re.Pattern[str]) -> None:
        self.budget = Budget()
        self.variables = Variables(banned_names, self.budget)
        self.expander = Expander(self.variables, self.budget, self._substitute)
        self.functions: dict[str, list[Node]] = {}
        # The files that the script itself has written, process substitutions included.
        self.files: dict[str, Texts] = {}
        self.stdin: Texts = [UNKNOWN]
        self.captured = False
        self._readers: dict[str, list[Node]] = {}
        self._in_loop = False
        self._active_functions: set[str] = set()
        self._calls: dict[object, Texts] = {}

    @abstractmethod
    def run(self, argv: Sequence[str]) -> Texts: ...

    @abstractmethod
    def needs_arguments(self, path: str) -> bool:
        """Whether the verdict can depend on this program's arguments. If not, they are not expanded."""

    def walk(self, body: Sequence[Node]) -> Texts:
        with self.budget:
            outputs = [self._node(node) for node in body]
        if not self.captured:
            return []
        # A branch may also be the only one that prints, as in `which a || which b`.
        branches = [
            text for node, texts in zip(body, outputs, strict=True) if isinstance(node, Group) for text in texts
        ]
        return self.distinct(self.concatenated(outputs) + branches)

    def branch(self, body: Sequence[Node]) -> Texts:
        self.variables.open_branch()
        output = self.walk(body)
        self.variables.close_branch()
        return output

    def call(self, argv: Sequence[str]) -> Texts:
        """Walk a shell function. Recursion is skipped, and repeated calls within one outer call are cached."""
        name = argv[0]
        if name in self._active_functions:
            return []
        if not self._active_functions:
            self._calls.clear()
        key = (tuple(argv), tuple(self.stdin), self.captured)
        if key not in self._calls:
            self._active_functions.add(name)
            self._calls[key] = self.with_arguments(argv, partial(self.walk, self.functions[name]))
            self._active_functions.discard(name)
        return self._calls[key]

    def with_arguments(self, argv: Sequence[str], action: Callable[[], Texts]) -> Texts:
        with self.variables.preserved(ARGUMENTS):
            self.variables.set(ARGUMENTS, [tuple(argv)])
            return action()

    def with_streams(self, stdin: Texts, captured: bool, action: Callable[[], Texts]) -> Texts:
        before = self.stdin, self.captured
        self.stdin, self.captured = stdin, captured
        output = action()
        self.stdin, self.captured = before
        return output

    def distinct(self, texts: Texts) -> Texts:
        return texts if len(texts) < 2 else [text for (text,) in self.variables.pruned(zip(texts))]

    def concatenated(self, outputs: list[Texts]) -> Texts:
        results = []
        for picked in self.budget.combinations([texts for texts in outputs if texts]):
            self.budget.spend(0, sum(map(len, picked)))
            results.append("".join(picked))
        return results

    def read_file(self, path: str) -> Texts:
        return self.stdin if path in _STDIN_PATHS else self.files.get(posixpath.normpath(path), [UNKNOWN])

    def write_file(self, path: str, texts: Texts, *, appends: bool) -> None:
        if reader := self._readers.pop(path, None):
            self.with_streams(texts or [UNKNOWN], False, partial(self.branch, reader))
        elif UNKNOWN not in posixpath.basename(path) and not path.startswith("/dev/"):
            path = posixpath.normpath(path)
            old = self.files.get(path, [])
            self.files[path] = self.distinct(self.concatenated([old, texts]) if appends else old + texts) or [""]

    def _node(self, node: Node) -> Texts:
        self.budget.spend(1)
        if isinstance(node, Command):
            return self._redirected(node.redirects, partial(self._command, node))
        if isinstance(node, Group):
            return self._redirected(node.redirects, partial(self._group, node))
        if isinstance(node, Pipeline):
            return self._pipeline(node)
        return self._function(node)

    def _function(self, function: Function) -> Texts:
        # The body is judged even if nothing calls it, but the functions that it calls are not followed.
        known, self.functions = self.functions, {}
        with self.variables.discarded():
            self.with_arguments(["bash", UNKNOWN], partial(self.walk, [function.body]))
        self.functions = known
        self.functions[function.name] = [function.body]
        return []

    def _pipeline(self, pipeline: Pipeline) -> Texts:
        stdin, captured = self.stdin, self.captured
        for stage in pipeline.stages:
            self.captured = captured or stage is not pipeline.stages[-1]
            self.variables.open_branch()
            self.stdin = self._node(stage) or [UNKNOWN]
            self.variables.close_branch()
        output, self.stdin, self.captured = self.stdin, stdin, captured
        return output

    def _group(self, group: Group) -> Texts:
        items = [(item,) for word in group.words for fields in self.expander.fields(word) for item in fields]
        outermost = group.repeats and not self._in_loop
        self._in_loop |= outermost
        output: Texts = []
        # Walk a loop twice, since its start may use a value that its end assigns.
        for _ in range(1 + outermost):
            self.variables.open_branch()
            if group.variable:
                self.variables.set(group.variable, items)
            changes = self.variables.changes
            output = self.walk(group.body)
            settled = changes == self.variables.changes
            self.variables.close_branch()
            if settled:
                break
        self._in_loop &= not outermost
        return output

    def _redirected(self, redirects: list[Redirect], action: Callable[[], Texts]) -> Texts:
        if not redirects:
            return action()
        inputs: Texts = []
        written = []
        for redirect in redirects:
            targets = self.expander.texts(redirect.target)
            if redirect.operator.startswith("<<"):
                inputs += [f"{text}\n" if redirect.operator == "<<<" else text for text in targets]
            elif redirect.operator in ("<", "<>"):
                inputs += [text for path in targets for text in self.read_file(path)]
            elif redirect.operator in _WRITING:
                written += [(path, redirect.operator.endswith(">>")) for path in targets if path != "/dev/null"]
        output = self.with_streams(self.distinct(inputs) or self.stdin, self.captured or bool(written), action)
        for path, appends in written:
            self.write_file(path, output, appends=appends)
        return output

    def _command(self, command: Command) -> Texts:
        self.budget.spend(len(command.words) // 2)
        argvs = self._argvs(command)
        if not command.assignments:
            return self._run_each(argvs)
        first = command.words[0] if command.words else []
        declares = len(first) == 1 and isinstance(first[0], str) and first[0] in DECLARING_BUILTINS
        is_nameref = declares and ["-n"] in command.words
        names = [assignment.name for assignment in command.assignments]
        # Assignments before a program's name hold for that program alone.
        with nullcontext() if declares or not all(argvs) else self.variables.preserved(*names):
            for assignment in command.assignments:
                if is_nameref and not assignment.is_array:
                    self.variables.references[assignment.name] = self.expander.texts(assignment.words[0])[0]
                else:
                    self.expander.assign(assignment)
            return self._run_each(argvs)

    def _argvs(self, command: Command) -> Sequence[Sequence[str]]:
        if not command.words:
            return [()]
        starts = self.expander.fields(command.words[0])
        if any(not start or self.needs_arguments(start[0]) for start in starts):
            return self.expander.joined([starts, *map(self.expander.fields, command.words[1:])])
        for word in command.words[1:]:
            self.expander.visit(word)
        return []

    def _run_each(self, argvs: Sequence[Sequence[str]]) -> Texts:
        if len(argvs) < 2:
            return self.run(argvs[0]) if argvs else [UNKNOWN]
        output = []
        self.variables.open_branch()
        for argv in argvs:
            output += self.run(argv)
        self.variables.close_branch()
        return self.distinct(output)

    def _substitute(self, substitution: Substitution) -> Texts:
        body = substitution.body
        output = self.with_streams(self.stdin, True, partial(self.branch, body)) or [UNKNOWN]
        if substitution.kind == "$":
            return output
        path = f"/dev/fd/{len(self.files) + 10}"
        self.files[path] = output
        if substitution.kind == ">":
            self._readers[path] = body
        return [path]
