"""Folders that only this user can enter."""

from pathlib import Path


def make_private(folder: Path) -> Path:
    """Create `folder`, and any missing parents, for this user alone."""
    if not folder.is_dir():
        make_private(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)
    return folder
