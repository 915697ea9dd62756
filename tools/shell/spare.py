"""A shell started ahead of the call, and the commands that cannot tell it from `bash -c`.

Starting bash takes longer than most small commands do. But a waiting shell must `eval` its command, which shows in
traces, syntax errors and special variables. So it gets only plain words, pipes and lists.
"""

import re
from typing import NamedTuple

# The command comes on stdin, and its status leaves on descriptor 3. One line, so that errors say "line 1".
SCRIPT = (
    'IFS= read -rd "" BASH_EXECUTION_STRING || exit; exec </dev/null; '
    'eval "$BASH_EXECUTION_STRING" 3>&-; set -- $?; echo $1 >&3; exit $1'
)

# bash reads a pipe one byte at a time.
_LONGEST = 400
_WORD = r"""(?:[\w@%+=:,./*?~^-]|'[ -&(-~]*+'|"[ !#%-\[\]-_a-~]*+")++"""
_STEP = rf"[\w./][\w./+-]*+(?: ++(?:2>&1|>&2|2?>>? *+{_WORD}|< *+{_WORD}|{_WORD}))*+"
_FIRST_STEP = re.compile(rf" *+({_STEP}) *+(&&|\|\||[;|]|\Z)", re.ASCII)
_PLAIN_BUILTINS = frozenset({"echo", "printf", "pwd", "cd", "test", "true", "false", "exit"})
# Keywords, builtins that can see or change the shell, and programs that would show it.
_REVEALING = re.compile(
    r"\.|alias|bg|bind|break|builtin|caller|case|command|comp\w+|continue|coproc|declare|dirs|disown|do|done|elif|else"
    r"|enable|env|esac|eval|exec|export|fc|fg|fi|for|function|getopts|hash|help|history|if|in|jobs|kill|let|local"
    r"|logout|mapfile|pgrep|pkill|popd|printenv|ps|pstree|pushd|read|readarray|readonly|return|select|set|shift|shopt"
    r"|source|suspend|then|time|times|top|trap|type|typeset|ulimit|umask|unalias|unset|until|wait|while"
)


class Order(NamedTuple):
    """What to send a waiting shell."""

    text: bytes
    # It starts no process, so the shell's own word that it has finished is enough, ahead of its exit.
    is_builtin: bool = False


def order_for(command: str) -> Order | None:
    """None if the command needs a new shell."""
    if len(command) > _LONGEST or "/proc" in command or "/dev/fd" in command:
        return None
    at, joints, is_builtin = 0, [], True
    while match := _FIRST_STEP.match(command, at):
        step, program = match[1], match[1].partition(" ")[0]
        # Options can make `printf` set a variable, and `test` read one.
        if _REVEALING.fullmatch(program) or (program in ("printf", "test") and "-" in step and "v" in step):
            return None
        is_builtin &= program in _PLAIN_BUILTINS and match[2] != "|"
        if match[2]:
            joints.append(match[2])
            at = match.end()
        elif program in _PLAIN_BUILTINS or joints[-1:] == ["|"]:
            return Order(f"{command}\0".encode(), is_builtin)
        # `bash -c` becomes its last program, where `eval` would wait for it and remark on a crash.
        elif not joints and not re.search("[<>]", step) and "/" not in program:
            return Order(f"hash {program} 2>/dev/null && exec {step}; {step}\0".encode())
        else:
            return None
    return None
