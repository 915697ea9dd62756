"""The variables that lead to the user's desktop session: its screen, its keyring and its SSH agent."""

import contextlib
import functools
import os
import sys
from pathlib import Path

_SCREENS = ("DISPLAY", "WAYLAND_DISPLAY")
_NAMES = (
    *_SCREENS,
    "XAUTHORITY",
    "XDG_RUNTIME_DIR",
    "XDG_CURRENT_DESKTOP",
    "DBUS_SESSION_BUS_ADDRESS",
    "SSH_AUTH_SOCK",
)
# The client, and up to two launchers between it and the server, such as `uv run`.
_ANCESTORS = 3


def session_environment() -> dict[str, str]:
    """The server's environment, with the session's variables that its client did not pass on."""
    return dict(os.environ) if _names_a_screen(dict(os.environ)) else {**_from_the_client(), **os.environ}


def has_screen() -> bool:
    return sys.platform in ("darwin", "win32") or _names_a_screen(session_environment())


def _names_a_screen(variables: dict[str, str]) -> bool:
    return any(map(variables.get, _SCREENS))


@functools.cache
def _from_the_client() -> dict[str, str]:
    """Most clients give a server little more than HOME and PATH. Linux shows what the client itself started with."""
    if sys.platform != "linux":
        return {}
    pid = os.getppid()
    with contextlib.suppress(OSError):
        for _ in range(_ANCESTORS):
            entries = (
                os.fsdecode(entry).partition("=") for entry in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")
            )
            if _names_a_screen(found := {name: value for name, _, value in entries if name in _NAMES}):
                return found
            pid = int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])
    return {}
