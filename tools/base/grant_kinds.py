"""The kinds of thing that a user can allow: each one's settings key, its wording and its risk."""

import os
from pathlib import Path
from typing import Literal, NamedTuple

from tools.base.hosts import parse_host
from tools.base.safety import git_setting
from tools.base.wording import cut_at, is_within, readable

KindName = Literal[
    "host", "ports", "read", "write", "use", "empty", "git", "call", "restore", "unsandboxed", "commands"
]
VALUE_CHARACTERS = 4096
# Room for the longest command and its input.
COMMAND_CHARACTERS = 210_000

# The ways of saying yes to a request, and their labels where it offers several.
Choice = Literal["once", "hour", "always"]
CHOICES: dict[Choice, str] = {
    "once": "Allow once",
    "hour": "Allow all commands for an hour",
    "always": "Always allow this command",
}


class Kind(NamedTuple):
    # The key under `safety`, or "" for an answer that lapses.
    key: str
    # What the value is, as the command line's help names it.
    value: Literal["NAME[:PORT]", "PATH", "FILE", "KEY=VALUE", "CALL", "VERSION", "COMMAND", ""]
    # Ends the sentence "Allow ...". `{}` stands for the value.
    action: str
    risk: str
    # `read_only` overrides it.
    writes: bool = False

    @property
    def is_path(self) -> bool:
        return self.value in ("PATH", "FILE")

    @property
    def approves_what_was_tried(self) -> bool:
        """Then a question must show all of it. For the other kinds it is only background."""
        return self.value in ("CALL", "COMMAND")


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
        "File tools still refuse to read it, and its secret values are blanked in commands' output. "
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
    "unsandboxed": Kind(
        "unsandboxed_commands",
        "COMMAND",
        "`{}` to run outside the sandbox",
        "The command, and any script of the project that it runs, gets all of your rights: your files, your passwords "
        "and the network. The agent can edit those scripts. Undo covers only the workspace.",
        writes=True,
    ),
    "commands": Kind(
        "",
        "",
        "all commands for an hour, where there is no sandbox",
        "Until then, every command that the agent chooses gets all of your rights, unasked.",
        writes=True,
    ),
}
# The kinds that hold for more than one call, and so can be listed, given ahead of time and revoked.
STANDING = {name: kind for name, kind in KINDS.items() if kind.key or name == "commands"}


def action_of(kind: KindName, value: str) -> str:
    if kind == "call" and called_tool(value) == "unsandboxed":
        return "one run of a command outside the sandbox"
    if (kind, value) == ("use", "."):
        return "programs to read this project's denied files, such as .env, now and later"
    if kind == "restore":
        # The value is the file's name and a hash of that version.
        value = value.rpartition(" ")[0]
    if kind == "unsandboxed":
        # A question shows all of it below this.
        value = cut_at(value, min(60, len(value.partition("\n")[0])))
    return KINDS[kind].action.format(readable(called_tool(value) if kind == "call" else value))


def called_tool(value: str) -> str:
    """The value of a `call` is the tool's name and a hash of the call."""
    return value.partition(" ")[0]


def normal_value(kind: KindName, value: str, folder: Path) -> str:
    """The one spelling that is stored. A path inside `folder` is relative to it. Raises ValueError."""
    expected = KINDS[kind].value
    if bool(value) != bool(expected):
        raise ValueError(f"{kind} needs a {expected}" if expected else f"{kind} takes no value")
    longest = COMMAND_CHARACTERS if kind == "unsandboxed" else VALUE_CHARACTERS
    if "\0" in value or len(value) > longest:
        raise ValueError(f"a value cannot hold NUL or be over {longest} characters long")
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
