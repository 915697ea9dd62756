"""The other names of protected files: the targets of protected links, and hard links to denied files."""

import functools
import glob
import itertools
import os
import sys
from collections.abc import Iterator

from tools.base.blocking import leave_event_loop
from tools.base.protection import EXECUTABLE_CONFIGS, Protection
from tools.workspace.paths.twins import Twins

# The kernel's clock for files lags a little.
_CLOCK_NANOSECONDS = 50_000_000
_LARGE_FOLDER_BYTES = 64 * 1024
# Only the main repository is searched, to keep this cheap.
_TOP_CONFIGS = (*(name for name in EXECUTABLE_CONFIGS if name.count("/") <= 1), ".git/hooks/*")


class Aliases:
    """Links are looked for at the top of a root, where such files live; a whole walk would cost every call."""

    def __init__(self, root: str, protection: Protection) -> None:
        self._root = root
        self._protection = protection
        self._denied_links: list[str] = []
        self._root_changed_at = 0
        self._twins = Twins(root, protection)

    def denied_targets(self) -> dict[str, str]:
        """The real paths that denied links lead to, each with the link's name."""
        info = os.stat(self._root)
        if info.st_mtime_ns != self._root_changed_at:
            if info.st_size > _LARGE_FOLDER_BYTES:
                leave_event_loop()
            with os.scandir(self._root) as entries:
                links = [entry for entry in entries if entry.is_symlink()]
            denied = [link.name for link in links if self._protection.denying_rule(link.name, os.path.isdir(link))]
            self._denied_links, self._root_changed_at = denied, info.st_mtime_ns
        # Resolved each time, since a link further along may be pointed elsewhere.
        return self._targets_of(self._denied_links) if self._denied_links else {}

    def executable_config_targets(self) -> dict[str, str]:
        """The real paths that linked hooks and client configs lead to, each with the link's name."""
        names = (name for pattern in _TOP_CONFIGS for name in _expand(pattern, self._root))
        # Every change asks, and resolving a whole path is slow, so that is done only where a link is on the way.
        is_link = functools.cache(self._is_link)
        return self._targets_of([name for name in names if any(map(is_link, _prefixes(name)))])

    def _is_link(self, name: str) -> bool:
        # Unlike `islink`, this also knows a junction.
        try:
            return bool(os.readlink(f"{self._root}{os.sep}{name}"))
        except (OSError, ValueError):
            return False

    def _targets_of(self, names: list[str]) -> dict[str, str]:
        paths = {os.path.normpath(os.path.join(self._root, name)): name for name in names}
        return {real: name for path, name in paths.items() if (real := os.path.realpath(path)) != path}

    def denied_twin(self, path: str, info: os.stat_result) -> str | None:
        """A denied file that is the same file as the one at the real path `path`."""
        leave_event_loop()
        # Linking or renaming a file changes its time, so an earlier look holds for each file that is older than it.
        if sys.platform == "win32" or info.st_ctime_ns > self._twins.made_at - _CLOCK_NANOSECONDS:
            self._twins = Twins(self._root, self._protection)
        return self._twins.of(os.path.dirname(path), info)


def _prefixes(name: str) -> Iterator[str]:
    return itertools.accumulate(name.replace(os.sep, "/").split("/"), "{}/{}".format)


def _expand(pattern: str, root: str) -> list[str]:
    # A plain name counts even when missing: its folder may be the link.
    return glob.glob(pattern, root_dir=root) if "*" in pattern else [pattern]
