"""Places that a command tried to make outside the workspace. Each is made, empty, once the user has granted it.

A sandbox can open only what exists, and a grant for the folder above would open far more than was needed. Each place
is noted in a file, `wanted/1/HASH` in the agent's folder, that holds "folder" or "file". The 1 is the format's version.
"""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

from tools.base.storage import digest, write_private
from tools.shell.runner.paths import parent_of

FORMAT = 1


def _note_on(agent_folder: Path, path: str) -> Path:
    return agent_folder / "wanted" / str(FORMAT) / digest(path)


def note(agent_folder: Path, path: str, *, is_folder: bool) -> None:
    with contextlib.suppress(OSError):
        write_private(_note_on(agent_folder, path), "folder" if is_folder else "file", flush=False)


def make(agent_folder: Path, granted: Iterable[str]) -> None:
    """A note is used once, so that what the user removes later stays away. No link on the way is followed."""
    for path in granted:
        with contextlib.suppress(OSError):
            kind = (noted := _note_on(agent_folder, path)).read_bytes()
            noted.unlink()
            with parent_of(path, create=True) as (parent, name):
                if kind == b"folder":
                    os.mkdir(name, dir_fd=parent)
                else:
                    os.close(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=parent))
