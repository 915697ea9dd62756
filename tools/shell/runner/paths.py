"""Paths as unconfined code must treat them while commands can rename things."""

import contextlib
import os
from collections.abc import Iterable, Iterator

_FOLDER = getattr(os, "O_PATH", os.O_RDONLY) | getattr(os, "O_DIRECTORY", 0) | getattr(os, "O_NOFOLLOW", 0)


def within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)


def within_any(path: str, folders: Iterable[str]) -> bool:
    return any(within(path, folder) for folder in folders)


@contextlib.contextmanager
def parent_of(path: str, *, below: str = "/", create: bool = False) -> Iterator[tuple[int, str]]:
    """The open folder that holds `path`, reached from `below` without following a link, and the last name."""
    *steps, name = path.strip("/").split("/")
    folder = os.open(below, _FOLDER)
    try:
        for step in steps:
            if create:
                with contextlib.suppress(FileExistsError):
                    os.mkdir(step, dir_fd=folder)
            child = os.open(step, _FOLDER, dir_fd=folder)
            os.close(folder)
            folder = child
        yield folder, name
    finally:
        os.close(folder)
