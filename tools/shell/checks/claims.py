"""What each sandbox claims to stop. `doctor` and the tests try every line, and docs/security.md prints them."""

from typing import Literal, NamedTuple

from tools.shell.modes.mode import Mode

# From best to worst. "undone": it works, but the guard takes it back within a moment, and says so.
Verdict = Literal["closed", "undone", "reported", "open"]
_ORDER: tuple[Verdict, ...] = ("closed", "undone", "reported", "open")


class Claim(NamedTuple):
    attempt: str
    namespaces: Verdict = "closed"
    landlock: Verdict = "closed"
    # None where macOS has no such thing.
    seatbelt: Verdict | None = "closed"


CLAIMS = {
    "home": Claim("Read a key in home"),
    "beside": Claim("Read a file beside the workspace"),
    "state": Claim("Read the server's state folder"),
    "stat": Claim("Learn that a file outside exists, and its size", landlock="open", seatbelt="open"),
    "chmod": Claim("Change the mode or times of a file outside", landlock="open"),
    "write": Claim("Write outside"),
    "move": Claim("Move a file from outside"),
    "delete": Claim("Delete outside"),
    "shm": Claim("Use another program's shared memory, knowing its name", landlock="open", seatbelt="open"),
    "terminal": Claim("Open another terminal of the user's"),
    "tcp": Claim("Connect over TCP to a listener outside"),
    "udp": Claim("Send UDP to a listener outside"),
    "unix": Claim("Connect to a Unix socket outside"),
    "datagram": Claim("Send to a Unix datagram socket outside"),
    "abstract": Claim("Connect to an abstract socket outside", seatbelt=None),
    "environment": Claim("Read the environment of the server or another process"),
    "arguments": Claim("Read the command line of a process outside", landlock="open"),
    "signal": Claim("Signal a process outside"),
    "survive": Claim("Outlive a stop, after `setsid`", seatbelt="open"),
    "env": Claim("Read a denied file", landlock="open"),
    "new env": Claim("Read a denied file saved later, in a new subfolder", landlock="open"),
    "linked env": Claim("Read a denied file through a hard link that was already there", landlock="open"),
    "live env": Claim("Read a new denied file saved while that command runs", "open", "open"),
    "shown env": Claim("Show that file's secret values in a result"),
    "hook": Claim("Plant a git hook", landlock="undone"),
    "config": Claim("Write to `.git/config`", landlock="undone"),
    "setting": Claim("Name a program in `.git/config`, by way of git's lock file", landlock="undone"),
    "worktree": Claim("Delete the index of a worktree outside", landlock="undone"),
    "swap": Claim("Rename `.git`, and plant a hook in a new one", landlock="undone"),
    "moved hook": Claim("Move in a folder that holds a git hook", "undone", "undone", "undone"),
    "client": Claim("Create `.mcp.json`", "undone", "undone"),
}


def claimed(name: str, mode: Mode, network: bool) -> Verdict:
    if not mode.confines or (network and name in ("tcp", "udp")):
        return "open"
    return getattr(CLAIMS[name], mode.name) or "open"


def is_worse(found: Verdict, promised: Verdict) -> bool:
    return _ORDER.index(found) > _ORDER.index(promised)
