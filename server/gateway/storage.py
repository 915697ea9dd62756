"""Where the gateway keeps its files in the state folder."""

import re
from pathlib import Path

from tools.base.state import state_home
from tools.base.storage import digest


def gateway_home() -> Path:
    return state_home() / "gateway"


def file_name(label: str, *identity: object) -> str:
    """A name that is valid on every system, shows `label`, and differs for each `identity`."""
    return f"{re.sub(r'[^A-Za-z0-9_-]', '_', label)[:40]}-{digest(label, *identity)[:12]}"
