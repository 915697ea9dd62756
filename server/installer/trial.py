"""Starting an entry as a desktop client would, to prove that it works."""

import os
from typing import Any

from token_budget import Endpoint, Server, fetch
from tools.base.errors import ToolError
from tools.base.wording import readable

# Clients give up at 60.
_SECONDS = 60
# About all that a client passes on.
_INHERITED = ("HOME", "USER", "LOGNAME", "SHELL", "APPDATA", "LOCALAPPDATA", "SYSTEMROOT", "TEMP", "USERPROFILE")


def try_entry(entry: dict[str, Any]) -> Server:
    """Start the server, and return what it lists."""
    inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    endpoint = Endpoint(
        "server",
        command=(entry["command"], *entry["args"]),
        env={**inherited, "PATH": os.defpath, **entry.get("env", {})},
        inherits_env=False,
        cwd=os.path.abspath(os.sep),
    )
    (server,) = fetch([endpoint], _SECONDS)
    if server.error:
        raise ToolError(
            "The server did not start in a client's bare environment, so no config was changed: "
            + readable(server.error.removesuffix(" (--timeout)"))
        )
    return server
