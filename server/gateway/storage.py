"""The gateway's files in the state folder. They can hold keys, so only the user may read them."""

import contextlib
import hashlib
import json
import os
import re
import tempfile
from pathlib import Path

from tools.base.state import make_private, state_home


def gateway_home() -> Path:
    return state_home() / "gateway"


def file_name(label: str, *identity: object) -> str:
    """A name that is valid on every system, shows `label`, and differs for each `identity`."""
    return f"{re.sub(r'[^A-Za-z0-9_-]', '_', label)[:40]}-{digest(label, *identity)[:12]}"


def digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()


def write_private(path: Path, text: str) -> None:
    """Replace the file in one step. The last of several writers wins."""
    descriptor, temporary = tempfile.mkstemp(dir=make_private(path.parent), suffix=".tmp")
    try:
        with open(descriptor, "wb") as file:
            file.write(text.encode())
            file.flush()
            os.fsync(descriptor)
        os.replace(temporary, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(temporary)
