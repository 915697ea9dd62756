"""The other names of protected files: the targets of protected links, and hard links to denied files."""

import contextlib
import glob
import os
import sys
import time

from tools.base.blocking import leave_event_loop
from tools.base.protection import EXECUTABLE_CONFIGS, PACKAGE_FOLDERS, PACKAGE_PATTERN, Protection
from tools.workspace.paths.resolution import Location

_FRESH_SECONDS = 2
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
        self._config_targets: dict[str, str] = {}
        self._root_changed_at = 0
        self._stale_at = 0.0
        self._inodes: dict[tuple[int, int], str] = {}
        self._walked_at = 0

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
        if time.monotonic() > self._stale_at:
            names = [name for pattern in _TOP_CONFIGS for name in _expand(pattern, self._root)]
            self._config_targets, self._stale_at = self._targets_of(names), time.monotonic() + _FRESH_SECONDS
        return self._config_targets

    def _targets_of(self, names: list[str]) -> dict[str, str]:
        paths = {os.path.normpath(os.path.join(self._root, name)): name for name in names}
        return {real: name for path, name in paths.items() if (real := os.path.realpath(path)) != path}

    def denied_twin(self, location: Location) -> str | None:
        """A denied file that is the same file as `location`."""
        leave_event_loop()
        # Package managers link every file that they install, so those get only the quick search.
        if location.info and not PACKAGE_PATTERN.fullmatch("/".join(location.steps)):
            # Linking or renaming a file changes its time, so a walk holds for each file that is older than it.
            if sys.platform == "win32" or location.info.st_ctime_ns > self._walked_at - _CLOCK_NANOSECONDS:
                started = time.time_ns()
                self._inodes, self._walked_at = self.denied_inodes(), started
            return self._inodes.get((location.info.st_dev, location.info.st_ino))
        for depth, folder in enumerate(location.folders):
            with contextlib.suppress(OSError), folder.entries() as entries:
                for entry in entries:
                    if location.info and entry.inode() == location.info.st_ino:
                        path = "/".join([*location.steps[:depth], entry.name])
                        if self._protection.denying_rule(path):
                            return path
        return None

    def denied_inodes(self) -> dict[tuple[int, int], str]:
        """Each denied file outside package folders, by device and inode. It walks the root."""
        found = {}
        for folder, subfolders, files in os.walk(self._root):
            subfolders[:] = (name for name in subfolders if name != ".git" and name not in PACKAGE_FOLDERS)
            above = os.path.relpath(folder, self._root).replace(os.sep, "/")
            is_denied = above != "." and self._protection.denying_rule(above, is_folder=True)
            for name in files if is_denied else filter(self._protection.may_deny, files):
                if self._protection.denying_rule(path := f"{above}/{name}".removeprefix("./")):
                    with contextlib.suppress(OSError):
                        twin = os.lstat(os.path.join(folder, name))
                        found[twin.st_dev, twin.st_ino] = path
        return found


def _expand(pattern: str, root: str) -> list[str]:
    # A plain name counts even when missing: its folder may be the link.
    return glob.glob(pattern, root_dir=root) if "*" in pattern else [pattern]
