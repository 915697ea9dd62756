"""The config entry with which a client starts this server."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from server.configuration import Flags


def launch_entry(roots: Sequence[Path], flags: Flags, agent: str | None) -> dict[str, Any]:
    """Absolute throughout, as clients start anywhere with a short PATH. `-I` keeps a user's `server.py` out."""
    arguments = ["-I", "-m", "server", "serve", *map(str, roots)]
    valued = {
        "--config": flags.config and str(flags.config.expanduser().absolute()),
        "--agent": agent,
        "--tools": flags.tools and ",".join(flags.tools),
        "--sandbox": flags.sandbox,
    }
    for flag, value in valued.items():
        arguments += [flag, value] if value else []
    arguments += ["--read-only"] * flags.read_only + ["--allow-network"] * flags.allow_network
    return {"command": sys.executable, "args": arguments}
