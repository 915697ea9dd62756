"""The facts that a bug report needs, with nothing in them that names the user or their work."""

import contextlib
import getpass
import importlib.metadata
import platform
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from server import VERSION
from server.settings.configuration import AgentSettings
from tools.base.safety import Safety
from tools.base.state import state_folder, state_home


def machine_facts(safety: Safety) -> Iterator[str]:
    yield f"Version:  {VERSION}, with mcp {importlib.metadata.version('mcp')}"
    yield f"System:   {platform.platform()}"
    yield f"Python:   {platform.python_implementation()} {platform.python_version()}"
    if sys.platform == "linux":
        from tools.shell.runner.confinement import landlock

        yield f"Landlock: the features of ABI {landlock.abi()}"
    # A list may name the user's files, hosts and variables, so only its length is given.
    changed = safety.model_dump(exclude_defaults=True)
    listed = (
        f"{key} ({len(value)})" if isinstance(value, tuple) else f"{key}={value}" for key, value in changed.items()
    )
    yield f"Settings: {', '.join(listed) or 'the defaults'}"


def anonymous(text: str, settings: AgentSettings) -> str:
    places = {
        tempfile.gettempdir(): "TEMP",
        str(Path(tempfile.gettempdir()).resolve()): "TEMP",
        str(Path.home()): "~",
        str(state_home()): "STATE",
        str(state_folder(settings.roots[0])): "STATE",
        **{str(root): "DIR" for root in settings.roots},
    }
    places |= {Path(place).as_posix(): name for place, name in places.items()}
    # Home is `/` in some containers.
    for place in sorted((place for place in places if len(place) > 1), key=len, reverse=True):
        text = text.replace(place, places[place])
    # A container's user may have no name.
    with contextlib.suppress(OSError, KeyError, ImportError):
        text = re.sub(rf"(?<=[/\\]){re.escape(getpass.getuser())}\b", "USER", text)
    return text
