"""The config entry with which a client starts this server."""

import itertools
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from server.settings.configuration import Flags

# `-I` keeps a user's own `server.py` and PYTHONPATH out.
_SERVE = ("-I", "-m", "server", "serve")
_GATEWAY = ("-I", "-m", "server", "gateway")


def launch_entry(roots: Sequence[Path], flags: Flags, agent: str | None) -> dict[str, Any]:
    """Absolute throughout, as clients start anywhere with a short PATH."""
    arguments = [*_SERVE, *map(str, roots)]
    valued = {
        "--config": str(flags.config.expanduser().absolute()) if flags.config else None,
        "--agent": agent,
        "--tools": None if flags.tools is None else ",".join(flags.tools),
        "--sandbox": flags.sandbox,
    }
    for flag, value in valued.items():
        arguments += [] if value is None else [flag, value]
    switches = {"--read-only": flags.read_only, "--allow-network": flags.allow_network}
    arguments += [flag for flag, is_on in switches.items() if is_on]
    return _entry(arguments)


def gateway_entry(file: Path) -> dict[str, Any]:
    return _entry([*_GATEWAY, str(file)])


def gateway_file_of(entry: object) -> Path | None:
    """The FILE of an entry of the kind that `gateway_entry` makes."""
    arguments = entry.get("args") if isinstance(entry, dict) else None
    return Path(str(arguments[-1])) if isinstance(arguments, list) and tuple(arguments[:-1]) == _GATEWAY else None


def _entry(arguments: list[str]) -> dict[str, Any]:
    entry: dict[str, Any] = {"command": sys.executable, "args": arguments}
    # A desktop client lacks the shell's variables, and `log` and `undo` must find what its server wrote.
    if os.path.isabs(state := os.environ.get("XDG_STATE_HOME", "")):
        entry["env"] = {"XDG_STATE_HOME": state}
    return entry


def serve_arguments(entry: object) -> list[str]:
    """What follows `serve` in an entry of the kind that `launch_entry` makes, also behind wsl.exe. Otherwise empty."""
    arguments = entry.get("args") if isinstance(entry, dict) else None
    if not isinstance(arguments, list):
        return []
    if arguments[:1] == ["-d"] and "--exec" in arguments:
        # Python's path comes next.
        arguments = arguments[arguments.index("--exec") + 2 :]
    return list(map(str, arguments[len(_SERVE) :])) if tuple(arguments[: len(_SERVE)]) == _SERVE else []


def folders_of(entry: object) -> list[str]:
    """The real paths that an entry serves, or none if it is not of the kind that `launch_entry` makes."""
    folders = itertools.takewhile(lambda word: not word.startswith("-"), serve_arguments(entry))
    return [os.path.realpath(folder) for folder in folders]
