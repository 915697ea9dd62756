"""The kinds of thing that a user can allow: each one's settings key, its wording and its risk."""

import os
from pathlib import Path
from typing import Literal, NamedTuple

from tools.base.hosts import parse_host
from tools.base.safety import git_setting
from tools.base.wording import is_within, readable

KindName = Literal["host", "ports", "read", "write", "use", "empty", "git", "call", "restore"]
VALUE_CHARACTERS = 4096


class Kind(NamedTuple):
    # The key under `safety`, or "" for an answer that holds only once.
    key: str
    # What the value is, as the command line's help names it.
    value: Literal["NAME[:PORT]", "PATH", "FILE", "KEY=VALUE", "CALL", "VERSION", ""]
    # Ends the sentence "Allow ...". `{}` stands for the value.
    action: str
    risk: str
    # `read_only` overrides it.
    writes: bool = False

    @property
    def is_path(self) -> bool:
        return self.value in ("PATH", "FILE")


KINDS: dict[KindName, Kind] = {
    "host": Kind(
        "allow_hosts",
        "NAME[:PORT]",
        "commands to reach {}",
        "Commands can then download from it, and upload to it whatever they can read.",
    ),
    "ports": Kind(
        "open_ports",
        "",
        "this machine to reach the ports that jobs listen on",
        "Any program or web page on this machine can then connect to them, and your browser runs the pages they serve.",
    ),
    "read": Kind(
        "read_paths", "PATH", "the agent to read {}", "It can then see all of that, with any secrets that it holds."
    ),
    "write": Kind(
        "write_paths",
        "PATH",
        "changes to {}",
        "A program outside the sandbox may run what the agent writes there, with all of your rights.",
        writes=True,
    ),
    "use": Kind(
        "use_paths",
        "FILE",
        "programs to read the denied file {}",
        "File tools still refuse it, and its secret values are blanked in commands' output. "
        "That stops accidents, not a determined agent.",
    ),
    "empty": Kind(
        "empty_paths",
        "FILE",
        "programs to find the denied file {} empty",
        "Its contents stay hidden, but a build may succeed without the settings that it holds.",
    ),
    "git": Kind(
        "git_settings",
        "KEY=VALUE",
        "the git setting {}",
        "Your own git then runs the program that it names, outside the sandbox. The agent may be able to edit that.",
        writes=True,
    ),
    "call": Kind("", "CALL", "one call of {}", "It covers this very call, once."),
    "restore": Kind(
        "",
        "VERSION",
        "putting back the version of {} that was set aside",
        "Say yes only if you saved it yourself, or have read it. Programs outside the sandbox will then obey it, with "
        "all of your rights.",
        writes=True,
    ),
}


def action_of(kind: KindName, value: str) -> str:
    if kind == "restore":
        # The value is the file's name and a hash of that version.
        value = value.rpartition(" ")[0]
    return KINDS[kind].action.format(readable(called_tool(value) if kind == "call" else value))


def called_tool(value: str) -> str:
    """The value of a `call` is the tool's name and a hash of the call."""
    return value.partition(" ")[0]


def normal_value(kind: KindName, value: str, folder: Path) -> str:
    """The one spelling that is stored. A path inside `folder` is relative to it. Raises ValueError."""
    expected = KINDS[kind].value
    if bool(value) != bool(expected):
        raise ValueError(f"{kind} needs a {expected}" if expected else f"{kind} takes no value")
    if "\0" in value or len(value) > VALUE_CHARACTERS:
        raise ValueError(f"a value cannot hold NUL or be over {VALUE_CHARACTERS} characters long")
    if kind == "host":
        return str(parse_host(value))
    if kind == "git":
        return git_setting(value)
    if not KINDS[kind].is_path:
        return value
    path = os.path.abspath(folder / value)
    # An agent can point a link in the workspace anywhere, so the user is shown, and allows, where it really leads.
    if is_within(path, str(folder)) or is_within(real_path(kind, path), str(folder)):
        path = real_path(kind, path)
    return Path(path).relative_to(folder).as_posix() if is_within(path, str(folder)) else path


def real_path(kind: KindName, path: str) -> str:
    """A denied file is denied by its name, so a link at that name is not followed."""
    if KINDS[kind].value == "FILE":
        return os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
    return os.path.realpath(path)


def covers(kind: KindName, granted: str, wanted: str, folder: Path) -> bool:
    """Whether allowing `granted` allows `wanted` too. Relative paths start at `folder`."""
    if kind == "host":
        return parse_host(granted).covers(parse_host(wanted))
    if KINDS[kind].is_path:
        return (folder / wanted).is_relative_to(folder / granted)
    return granted == wanted
