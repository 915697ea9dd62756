"""The argument names that models have learned from other tools, and what they mean here.

They come from Claude Code, Codex and the official filesystem server. None is published, so they cost no tokens.
"""

import shlex
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError

Sent = Mapping[str, Any]


class Converted(NamedTuple):
    arguments: Sent
    # Tells the model how a value was read, where that is not obvious.
    notice: str = ""


# Takes the value and all that was sent. It raises ValueError, with a reason, for a meaning that we cannot honour.
Conversion = Callable[[Any, Sent], Converted]
# From a name to our own name for the same thing, or to a conversion. One of our own names can have a conversion too.
Aliases = Mapping[str, str | Conversion]

_NOTHING = Converted({})


def _as(kind: type[Any], value: object) -> Any:
    try:
        return TypeAdapter(kind).validate_python(value)
    except ValidationError as error:
        raise ValueError(error.errors()[0]["msg"]) from None


def _ignored(value: object, sent: Sent) -> Converted:
    """For a remark to the user, which changes nothing about the call."""
    return _NOTHING


def _only(usual: object, otherwise: str) -> Conversion:
    """For an option of which we have just one setting."""

    def convert(value: object, sent: Sent) -> Converted:
        if _as(type(usual), value) != usual:
            raise ValueError(otherwise)
        return _NOTHING

    return convert


def _positive(value: object) -> int:
    number: int = _as(int, value)
    if number < 1:
        raise ValueError("it must be 1 or more")
    return number


def _end_line(value: object, sent: Sent) -> Converted:
    first = _as(int, sent.get("start_line") or sent.get("offset") or 1)
    if not 0 < first <= _positive(value):
        raise ValueError("it must not come before the first line. Use offset and limit")
    return Converted({"limit": _positive(value) - first + 1})


def _argv(value: object, sent: Sent) -> Converted:
    if not isinstance(value, list):
        return Converted({"command": value})
    words: list[str] = _as(list[str], value)
    if len(words) == 3 and words[0] in ("bash", "/bin/bash") and words[1] in ("-c", "-lc"):
        return Converted({"command": words[2]})
    return Converted({"command": shlex.join(words)})


def _milliseconds(value: object, sent: Sent) -> Converted:
    return Converted({"timeout": _as(float, value) / 1000})


# Claude Code's `timeout` is in milliseconds. Only its tools have these arguments.
_CLAUDE_CODE_NAMES = frozenset(["description", "run_in_background", "task_id", "bash_id", "block"])


def _timeout(value: object, sent: Sent) -> Converted:
    if not isinstance(value, int | float) or value < 1000 or value % 1000:
        return Converted({"timeout": value})
    if _CLAUDE_CODE_NAMES.isdisjoint(sent):
        return Converted({"timeout": value}, f"timeout is in seconds: {value:.0f} is {value // 60:.0f} minutes.")
    return Converted({"timeout": value / 1000}, f"timeout is in seconds; {value:.0f} was taken for milliseconds.")


def _keystrokes(value: object, sent: Sent) -> Converted:
    keys: str = _as(str, value)
    if keys and keys.isprintable():
        raise ValueError("a job is sent whole lines. End it with a newline, or use input")
    return Converted({"input": keys} if keys else {})


# Beside any of these, `pattern` is grep's regular expression, and not our glob.
_GREP_NAMES = frozenset(["output_mode", "glob", "include", "multiline", "context", "-n", "-i", "-A", "-B", "-C"])


def _is_grep(sent: Sent) -> bool:
    return not sent.get("text") and any(sent.get(name) not in (None, "", 0) for name in _GREP_NAMES)


def _text(value: object, sent: Sent) -> Converted:
    ignores_case = isinstance(value, str) and value and _as(bool, sent.get("-i") or False)
    return Converted({"text": f"(?i){value}" if ignores_case else value})


def _pattern(value: object, sent: Sent) -> Converted:
    return _text(value, sent) if _is_grep(sent) else Converted({"pattern": value})


def _context(value: object, sent: Sent) -> Converted:
    """Lines on both sides hold those that were asked for on one."""
    return Converted({"context": max(_as(int, sent.get(name) or 0) for name in ("-A", "-B", "-C", "context"))})


PATH: Aliases = {"file_path": "path", "filePath": "path", "filename": "path"}
FOLDER: Aliases = {"dir_path": "path", "directory": "path"}
READ: Aliases = {
    **PATH,
    "head": "limit",
    "tail": lambda value, sent: Converted({"offset": -_positive(value), "limit": _positive(value)}),
    "start_line": lambda value, sent: Converted({"offset": _positive(value)}),
    "end_line": _end_line,
}
WRITE: Aliases = {**PATH, "contents": "content", "file_text": "content"}
EDIT: Aliases = {
    **PATH,
    **dict.fromkeys(["old_string", "old_str", "oldText", "old_text"], "old"),
    **dict.fromkeys(["new_string", "new_str", "newText", "new_text"], "new"),
    "dryRun": _only(False, "there is no dry run. Make the edit; it can be undone"),
}
MOVE: Aliases = {"source": "path", "from": "path", "destination": "to"}
SEARCH: Aliases = {
    **FOLDER,
    **dict.fromkeys(["glob", "include"], "pattern"),
    **dict.fromkeys(["head_limit", "limit"], "max_results"),
    **dict.fromkeys(["-A", "-B", "-C", "context"], _context),
    **dict.fromkeys(["text", "regex"], _text),
    "pattern": _pattern,
    "-i": _ignored,  # `_text` applies it.
    "-n": _only(True, "lines are always numbered"),
    "multiline": _only(False, "text is matched within one line"),
    "output_mode": _only("content", "the matching lines are always shown. Leave it out, and give the regex as text"),
}
RUN: Aliases = {
    **dict.fromkeys(["command", "cmd"], _argv),
    **dict.fromkeys(["description", "justification"], _ignored),
    "workdir": "cwd",
    "run_in_background": "background",
    "timeout": _timeout,
    "timeout_ms": _milliseconds,
    "dangerouslyDisableSandbox": "unsandboxed",
}
JOB: Aliases = {
    **dict.fromkeys(["job_id", "task_id", "bash_id", "shell_id", "session_id"], "id"),
    "chars": _keystrokes,
    "timeout": _timeout,
    "yield_time_ms": _milliseconds,
    "block": _only(True, "a call waits for news. Give a short timeout"),
}
