"""Starting an entry as a desktop client would, to prove that it works."""

import contextlib
import json
import os
import subprocess
import tempfile
import threading
from typing import IO, Any

from server import VERSION
from tools.errors import ToolError, cause_of
from tools.workspace.names import readable

# Clients give up at 60.
_SECONDS = 60
# About all that a client passes on.
_INHERITED = ("HOME", "USER", "LOGNAME", "SHELL", "APPDATA", "LOCALAPPDATA", "SYSTEMROOT", "TEMP", "USERPROFILE")
_HELLO = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "install", "version": VERSION}}


def try_entry(entry: dict[str, Any]) -> list[str]:
    """The names of the tools that it lists."""
    environment = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    with tempfile.TemporaryFile() as log:
        try:
            process = subprocess.Popen(
                [entry["command"], *entry["args"]],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd=os.path.abspath(os.sep),
                env={**environment, "PATH": os.defpath, **entry.get("env", {})},
            )
        except OSError as error:
            raise _failure(f"cannot run {entry['command']}, as {cause_of(error)}") from None
        deadline = threading.Timer(_SECONDS, process.kill)
        deadline.start()
        try:
            with contextlib.suppress(OSError, ValueError, LookupError), process:
                assert process.stdin
                assert process.stdout
                return _list_tools(process.stdin, process.stdout)
            timed_out = deadline.finished.is_set()
        finally:
            deadline.cancel()
        log.seek(0)
        last_words = log.read().decode(errors="replace").strip().rpartition("\n")[2]
    raise _failure(f"no answer in {_SECONDS} s" if timed_out else readable(last_words) or "it gave no list of tools")


def _list_tools(requests: IO[bytes], replies: IO[bytes]) -> list[str]:
    def send(**message: object) -> None:
        requests.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        requests.flush()

    send(id=1, method="initialize", params=_HELLO)
    json.loads(replies.readline())
    send(method="notifications/initialized")
    send(id=2, method="tools/list")
    return [tool["name"] for tool in json.loads(replies.readline())["result"]["tools"]]


def _failure(reason: str) -> ToolError:
    return ToolError(f"The server did not start in a client's bare environment, so no config was changed: {reason}")
