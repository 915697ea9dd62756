"""Finds the denied file, if any, that a file with several hard links is the same file as."""

import contextlib
import functools
import os
import time
from collections.abc import Iterable

from tools.base.blocking import check_cancelled
from tools.base.protection import PACKAGE_FOLDERS, PACKAGE_PATTERN, Protection

# The paths of denied files from the root, by device and inode.
_Denied = dict[tuple[int, int], str]


class Twins:
    """It reads each folder once, when first needed, so it holds for the links that were made before `made_at`."""

    def __init__(self, root: str, protection: Protection) -> None:
        self._root, self._protection = root, protection
        self.made_at = time.time_ns()
        self._above = functools.lru_cache(maxsize=1024)(self._in_and_above)

    def of(self, folder: str, info: os.stat_result) -> str | None:
        """`folder` is the real path of the folder that holds the file."""
        # Package managers link every file that they install, so those are spared the walk of the whole root.
        is_package = PACKAGE_PATTERN.fullmatch(self._lead(folder))
        return (self._above(folder) if is_package else self.anywhere).get((info.st_dev, info.st_ino))

    @functools.cached_property
    def anywhere(self) -> _Denied:
        """Each denied file outside package folders."""
        found: _Denied = {}
        for folder, subfolders, files in os.walk(self._root):
            check_cancelled()
            subfolders[:] = (name for name in subfolders if name != ".git" and name not in PACKAGE_FOLDERS)
            found |= self._among(folder, files)
        return found

    def _in_and_above(self, folder: str) -> _Denied:
        above = {} if folder == self._root else self._above(os.path.dirname(folder))
        return above | self._among(folder, next((files for _, _, files in os.walk(folder)), []))

    def _among(self, folder: str, files: Iterable[str]) -> _Denied:
        found, lead = {}, self._lead(folder)
        is_denied = lead and self._protection.denying_rule(lead[:-1], is_folder=True)
        for name in files if is_denied else filter(self._protection.may_deny, files):
            if self._protection.denying_rule(lead + name):
                with contextlib.suppress(OSError):
                    info = os.lstat(os.path.join(folder, name))
                    found[info.st_dev, info.st_ino] = lead + name
        return found

    def _lead(self, folder: str) -> str:
        """What comes before a name in `folder` in its path from the root."""
        below = folder[len(self._root) :].lstrip(os.sep).replace(os.sep, "/")
        return below and f"{below}/"
