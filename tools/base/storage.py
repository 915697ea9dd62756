"""Naming and writing our own small files in the state folder."""

import hashlib
import json
import os
import tempfile
from pathlib import Path

from tools.base.durability import flush_to_disk
from tools.base.private_folders import make_private


def digest(*values: object) -> str:
    """Stored files are named by this, so it must not change."""
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()


def agent_tag(agent: str) -> str:
    """Stands for an agent in a file name or a key. Two names may differ only in a way that the disk ignores."""
    return hashlib.sha256(agent.encode()).hexdigest()[:8]


def write_private(path: Path, text: str, *, flush: bool = True) -> None:
    """Replace the file in one step, with one that only this user can read. The last of several writers wins."""
    descriptor, draft = tempfile.mkstemp(dir=make_private(path.parent), suffix=".tmp")
    try:
        with open(descriptor, "wb") as file:
            file.write(text.encode())
            file.flush()
            if flush:
                flush_to_disk(descriptor)
        os.replace(draft, path)
    except BaseException:
        Path(draft).unlink(missing_ok=True)
        raise
