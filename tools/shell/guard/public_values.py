"""Finds the values of denied files that the agent can read elsewhere in the workspace, and that are thus no secrets."""

import collections
import contextlib
import os
import time
from collections.abc import Callable, Collection, Iterable

from tools.base.protection import PACKAGE_FOLDERS
from tools.shell.runner.paths import read_small

# A real secret is found nowhere, so each search for one takes all of this in a large workspace.
_SECONDS = 0.3
_NOT_ENTERED = (".git", "__pycache__", *PACKAGE_FOLDERS)


def find_public(values: Collection[str], roots: Iterable[str], is_closed: Callable[[str, bool], bool]) -> set[str]:
    """Those that are in a name or in a small file. It looks at the shallowest first, for a bounded time."""
    left, folders = set(values), collections.deque(roots)
    deadline = time.thread_time() + _SECONDS
    give_up_at = time.monotonic() + 10 * _SECONDS
    while folders and left:
        with contextlib.suppress(OSError), os.scandir(folders.popleft()) as entries:
            for entry in entries:
                if time.thread_time() > deadline or time.monotonic() > give_up_at:
                    return set(values) - left
                is_folder, text = entry.is_dir(follow_symlinks=False), entry.name
                if is_closed(entry.path, is_folder):
                    continue
                if is_folder and entry.name not in _NOT_ENTERED:
                    folders.append(entry.path)
                with contextlib.suppress(OSError):
                    # Another name of a file with several may be a denied one.
                    if entry.is_file(follow_symlinks=False) and entry.stat(follow_symlinks=False).st_nlink == 1:
                        text = f"{text}\n{read_small(entry.path)}"
                left = {value for value in left if value not in text}
    return set(values) - left
