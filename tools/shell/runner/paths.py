"""Paths as unconfined code must treat them while commands can rename things."""

import contextlib
import os
import stat
from collections.abc import Iterable, Iterator

_FOLDER = getattr(os, "O_PATH", os.O_RDONLY) | getattr(os, "O_DIRECTORY", 0) | getattr(os, "O_NOFOLLOW", 0)
_SMALL_FILE_BYTES = 256 * 1024


def within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)


def within_any(path: str, folders: Iterable[str]) -> bool:
    return any(within(path, folder) for folder in folders if path.startswith(folder.rstrip(os.sep)))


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


def read_small(path: str | os.PathLike[str], most_bytes: int = _SMALL_FILE_BYTES, start: int = 0) -> str:
    """The text of a file, from the offset `start` on.

    A command may have made the file, so it may be a FIFO, a link or huge. Each of those raises OSError.
    """
    flags = os.O_RDONLY | getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)
    descriptor = os.open(path, flags)
    try:
        found = os.fstat(descriptor)
        if not stat.S_ISREG(found.st_mode) or found.st_size > most_bytes:
            raise OSError(f"{path} is not a small file")
        with open(descriptor, "rb", closefd=False) as file:
            file.seek(start)
            return os.fsdecode(file.read(most_bytes))
    finally:
        os.close(descriptor)
