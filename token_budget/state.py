"""The parts of the state folder that the analyzer and the gateway share.

The server's code for that folder is imported on first use, so that counting a saved list does without it.
"""

from pathlib import Path


def gateway_home() -> Path:
    from tools.base.state import state_home

    return state_home() / "gateway"


def oauth_home() -> Path:
    return gateway_home().with_name("oauth")


def make_private(folder: Path) -> Path:
    from tools.base import private_folders

    return private_folders.make_private(folder)


def digest(text: str) -> str:
    from tools.base import storage

    return storage.digest(text)
