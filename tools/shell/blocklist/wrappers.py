"""Programs that start another program or a script named in their arguments."""

import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from typing import NamedTuple

from tools.shell.blocklist.bash.syntax import UNKNOWN
from tools.shell.blocklist.dialects import FIND_VALUED, GIT_VALUED
from tools.shell.blocklist.options import is_option, read_option, split_options
from tools.shell.blocklist.powershell import started_by_cmd, started_by_powershell

STDIN = "-"
SHELLS = frozenset({"sh", "bash", "rbash", "dash", "ash", "zsh", "ksh", "mksh", "fish", "csh", "tcsh"})
_ASSIGNMENT = re.compile(r"[^=/]*=|-$")
# bash takes its long options with one dash as well.
_SHELL_LONG_OPTION = re.compile(r"--|-(login|norc|noprofile|noediting|posix|rcfile|init-file|restricted|verbose)$")


class Program(NamedTuple):
    argv: Sequence[str]
    assignments: Sequence[str] = ()


class Script(NamedTuple):
    text: str
    argv: Sequence[str] = ("sh", UNKNOWN)


class ScriptFile(NamedTuple):
    path: str
    argv: Sequence[str] = ("sh", UNKNOWN)


class PerItem(NamedTuple):
    """A command that gets each item in place of `marker`, or else at its end. With no `items`, stdin gives them."""

    argv: Sequence[str]
    marker: str
    items: Sequence[str] = ()
    through_shell: bool = False


Launch = Program | Script | ScriptFile | PerItem
Unwrap = Callable[[Sequence[str]], Iterator[Launch]]


@dataclass(frozen=True)
class _Wrapper:
    """`wrapper [options] [verb] [operands] command...`. Text fields are space-separated lists."""

    # Options that take a value.
    valued: str = ""
    operands: int = 0
    verbs: str = ""
    # Options whose value is a script, and options with which nothing is run.
    scripts: str = ""
    no_run: str = ""
    # Whether the command's words are joined and given to a shell.
    joins: bool = False
    # Whether it starts a shell when given no command.
    opens_shell: bool = False

    def __call__(self, arguments: Sequence[str]) -> Iterator[Launch]:
        valued = f"{self.valued} {self.scripts}".split()
        options, rest = split_options(arguments, valued)
        if self.verbs and (not rest or rest[0] not in self.verbs.split()):
            return
        for _ in range(self.operands + bool(self.verbs)):
            later, rest = split_options(rest[1:], valued)
            options |= later
        if any(flag in options for flag in self.no_run.split()):
            return
        scripts = [Script(text) for flag in self.scripts.split() if (text := options.get(flag))]
        yield from scripts
        if self.joins:
            yield Script(" ".join(rest))
        if rest:
            yield _with_assignments(rest)
        elif self.opens_shell and not scripts:
            yield ScriptFile(STDIN)


def _with_assignments(words: Sequence[str]) -> Program:
    assignments = list(takewhile(_ASSIGNMENT.match, words))
    return Program(words[len(assignments) :], assignments)


def _env(arguments: Sequence[str]) -> Iterator[Launch]:
    valued = ("-u", "--unset", "-C", "--chdir", "-S", "--split-string", "-a", "--argv0", "-P")
    index = 0
    while index < len(arguments) and is_option(arguments[index]):
        options, index = read_option(arguments, index, valued)
        flag, value = options[-1]
        if value and flag in ("-S", "--split-string"):
            yield Script("env " + value.replace("\\_", " ") + " " + shlex.join(arguments[index:]))
            return
    yield _with_assignments(arguments[index:])


def _shell(arguments: Sequence[str]) -> Iterator[Launch]:
    letters: set[str] = set()
    index = 0
    while index < len(arguments) and arguments[index].startswith(("-", "+")):
        argument = arguments[index]
        index += 1
        if argument in ("-", "--"):
            break
        if _SHELL_LONG_OPTION.match(argument):
            index += argument.lstrip("-") in ("rcfile", "init-file")
        else:
            index += argument.count("o") + argument.count("O")
            letters.update(argument if argument[0] == "-" else "")
    operands = arguments[index:]
    if "n" in letters:
        return
    if "c" in letters:
        yield Script("".join(operands[:1]), operands[1:] or ["sh"])
    elif "s" in letters or not operands:
        yield ScriptFile(STDIN, ["sh", *operands])
    else:
        yield ScriptFile(operands[0], operands)


def _command_option(arguments: Sequence[str]) -> Iterator[Launch]:
    """su, runuser and script: `-c` may come after the operands."""
    scripts = ("-c", "--command", "--session-command")
    options, operands = split_options(arguments, (*scripts, "-u", "--user", "-s", "--shell", "-g"), anywhere=True)
    if script := next(filter(None, map(options.get, scripts)), None):
        yield Script(script)
    elif "-u" in options or "--user" in options:
        yield Program(operands)
    else:
        yield ScriptFile(STDIN)


def _find(arguments: Sequence[str]) -> Iterator[Launch]:
    valued = FIND_VALUED.split()
    remaining = iter(arguments)
    for argument in remaining:
        if argument in valued:
            next(remaining, None)
        elif argument in ("-exec", "-execdir", "-ok", "-okdir"):
            argv: list[str] = []
            for word in remaining:
                if word == ";" or (word == "+" and argv[-1:] == ["{}"]):
                    break
                argv.append(word)
            yield PerItem(argv, "{}", [UNKNOWN])


def _fd(arguments: Sequence[str]) -> Iterator[Launch]:
    for index, argument in enumerate(arguments):
        if argument in ("-x", "--exec", "-X", "--exec-batch"):
            yield PerItem(arguments[index + 1 :], "{}", [UNKNOWN])
            return


def _xargs(arguments: Sequence[str]) -> Iterator[Launch]:
    valued = "-a -d -E -I -J -L -n -P -s --arg-file --delimiter --max-args --max-procs --max-chars --process-slot-var"
    options, argv = split_options(arguments, valued.split())
    marker = options.get("-I") or options.get("-J") or options.get("--replace")
    yield PerItem(argv or ["echo"], marker or ("{}" if "-i" in options or "--replace" in options else ""))


def _parallel(arguments: Sequence[str]) -> Iterator[Launch]:
    options, rest = split_options(arguments, ("-j", "--jobs", "-n", "-N", "-a", "-I", "-S", "--joblog", "--halt"))
    argv = list(takewhile(lambda word: not word.startswith(":::"), rest))
    yield PerItem(argv, options.get("-I") or "{}", rest[len(argv) + 1 :], through_shell=True)


def _git(arguments: Sequence[str]) -> Iterator[Launch]:
    _, rest = split_options(arguments, GIT_VALUED.split())
    if not rest:
        return
    before, (verb, *after) = arguments[: -len(rest)], rest
    for setting in before:
        key, _, alias = setting.partition("=")
        if key.lower() == f"alias.{verb}".lower():
            yield _git_alias(alias, after)
    if verb == "config" and len(after) > 1 and after[-2].lower().startswith("alias."):
        yield _git_alias(after[-1], [])
    elif verb == "rebase":
        options, _ = split_options(after, ("-x", "--exec"), anywhere=True)
        yield Script(options.get("-x") or options.get("--exec") or "")
    elif verb == "submodule":
        yield from _Wrapper(verbs="foreach", joins=True)(after)
    elif verb == "bisect":
        yield from _Wrapper(verbs="run")(after)


def _git_alias(alias: str, arguments: Sequence[str]) -> Script:
    command = alias[1:] if alias.startswith("!") else "git " + alias
    return Script(f"{command} {shlex.join(arguments)}")


def _python(arguments: Sequence[str]) -> Iterator[Launch]:
    """`python -m pip` is pip."""
    index = 0
    while index < len(arguments) and is_option(arguments[index]):
        options, index = read_option(arguments, index, ("-m", "-c", "-W", "-X"))
        flag, value = options[-1]
        if flag == "-m" and value:
            yield Program([value, *arguments[index:]])
        if flag in ("-m", "-c"):
            return


def _powershell(arguments: Sequence[str]) -> Iterator[Launch]:
    yield Script(started_by_powershell(arguments))


def _cmd(arguments: Sequence[str]) -> Iterator[Launch]:
    yield Script(started_by_cmd(arguments))


_runner = partial(_Wrapper, "-n --name -p --prefix --python --with --project --directory --package --extra --group")
_PLAIN_WRAPPERS = (
    "builtin nohup setsid busybox toybox unbuffer fakeroot valgrind chronic eatmydata noglob winpty uvx bunx"
)
_SUDO_VALUED = "-u -g -C -D -h -p -R -r -T -t -U --user --group --chdir --host --prompt --chroot"
_TIMEOUT = _Wrapper("-s -k --signal --kill-after", operands=1)

WRAPPERS: Mapping[str, Unwrap] = {
    **dict.fromkeys(SHELLS, _shell),
    **dict.fromkeys(_PLAIN_WRAPPERS.split(), _Wrapper()),
    **dict.fromkeys(["su", "runuser", "script"], _command_option),
    **dict.fromkeys(["sudo", "doas", "pkexec"], _Wrapper(_SUDO_VALUED, opens_shell=True)),
    **dict.fromkeys(["uv", "poetry", "pipenv", "pdm", "hatch", "pipx", "pixi"], _runner(verbs="run")),
    **dict.fromkeys(["conda", "mamba", "micromamba"], _runner(verbs="run")),
    **dict.fromkeys(["npm", "pnpm", "yarn", "bundle"], _runner(verbs="exec x dlx", scripts="-c --call")),
    **dict.fromkeys(["python", "python3", "py"], _python),
    **dict.fromkeys(["fd", "fdfind"], _fd),
    **dict.fromkeys(["timeout", "gtimeout"], _TIMEOUT),
    **dict.fromkeys(["strace", "ltrace"], _Wrapper("-o -e -p -s -u -E -a -b -I -O -P -S -X --output")),
    **dict.fromkeys(["pwsh", "powershell"], _powershell),
    "caffeinate": _Wrapper("-t -w"),
    "chroot": _Wrapper("--userspec --groups", operands=1, opens_shell=True),
    "chrt": _Wrapper("-T -P -D", operands=1, no_run="-p"),
    "cmd": _cmd,
    "command": _Wrapper(no_run="-v -V"),
    "env": _env,
    "exec": _Wrapper("-a"),
    "find": _find,
    "flock": _Wrapper("-w -E --wait --timeout --conflict-exit-code", operands=1, scripts="-c --command"),
    "git": _git,
    "ionice": _Wrapper("-c -n --class --classdata", no_run="-p"),
    "nice": _Wrapper("-n --adjustment"),
    "npx": _runner(scripts="-c --call"),
    "nsenter": _Wrapper("-t -S -G --target", opens_shell=True),
    "parallel": _parallel,
    "prlimit": _Wrapper("-o --output", no_run="-p --pid"),
    "setpriv": _Wrapper("--reuid --regid --groups --inh-caps --bounding-set"),
    "stdbuf": _Wrapper("-i -o -e --input --output --error"),
    "systemd-run": _Wrapper("-u -p -E --unit --property --setenv"),
    "taskset": _Wrapper(operands=1, no_run="-p"),
    "time": _Wrapper("-f -o --format --output"),
    "unshare": _Wrapper("-R -w -S -G --root --wd --setuid --setgid", opens_shell=True),
    "watch": _Wrapper("-n -q --interval --equexit", joins=True),
    "wsl": _Wrapper("-d -u --distribution --user --cd", joins=True),
    "xargs": _xargs,
    "xvfb-run": _Wrapper("-n -s -e -f -p -w --server-num --server-args"),
}
