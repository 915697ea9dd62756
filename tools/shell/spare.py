"""A shell started ahead of the call, and the commands that cannot tell it from `bash -c`.

Starting bash takes longer than most small commands do. But a waiting shell must `eval` its command, which shows in
traces, syntax errors and special variables. So it gets only plain words, pipes and lists.
"""

import re

SCRIPT = 'IFS= read -rd "" BASH_EXECUTION_STRING || exit; exec </dev/null; eval "$BASH_EXECUTION_STRING"'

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


def text_for(command: str) -> bytes | None:
    """What to send a waiting shell, or None if the command needs a new one."""
    if len(command) > _LONGEST or "/proc" in command:
        return None
    at, joints = 0, []
    while match := _FIRST_STEP.match(command, at):
        step, program = match[1], match[1].partition(" ")[0]
        if _REVEALING.fullmatch(program):
            return None
        if match[2]:
            joints.append(match[2])
            at = match.end()
        elif program in _PLAIN_BUILTINS or joints[-1:] == ["|"]:
            return f"{command}\0".encode()
        # `bash -c` becomes its last program, where `eval` would wait for it and remark on a crash.
        elif not joints and not re.search("[<>]", step) and "/" not in program:
            return f"hash {program} 2>/dev/null && exec {step}; {step}\0".encode()
        else:
            return None
    return None
