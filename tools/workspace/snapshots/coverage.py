"""What is left out of snapshots. Ignored files are often the precious ones, so a folder is skipped only on evidence."""

import os
import stat
import sys
import zlib
from pathlib import PurePath

from tools.base.protection import CONFIG_FOLDERS
from tools.workspace.changes.history.versions import (
    CACHE,
    DENIED,
    HOLDS_SECRET,
    SECRET_ALIAS,
    SKIPPED,
    Version,
    version_of,
)
from tools.workspace.snapshots.denials import Denials
from tools.workspace.snapshots.secrets import Secrets
from tools.workspace.tree.tree import Tree, is_placeholder, split

# A change to a skipped folder is reported as beyond undo. Nobody needs to hear of a change to a cache.
_NAMES = {"node_modules": SKIPPED, "__pycache__": CACHE}
_MARKERS = {"pyvenv.cfg": SKIPPED, "CACHEDIR.TAG": CACHE}
_PACKAGES = "site-packages"
_VENV_NAMES = {"bin", "cachedir.tag", "etc", "include", "lib", "lib64", "man", "pyvenv.cfg", "scripts", "share"}
LEFT_OUT = "denied files, node_modules, virtual environments, __pycache__ and folders with a CACHEDIR.TAG"


class Coverage:
    def __init__(self, denials: Denials, secrets: Secrets) -> None:
        self.secrets = secrets
        self._denials = denials
        # The size and time of every denied file seen, by inode, so that it is still known under another name.
        self._denied: dict[int, tuple[int, int]] = {}

    def version(self, tree: Tree, path: str, info: os.stat_result, old: Version | None, is_settled: bool) -> Version:
        """Without its digest. `is_settled` keeps a covered folder covered, whatever has appeared in it."""
        version = version_of(info)
        if flag := self._secrecy(path, info, version, old):
            return version._replace(flags=flag)
        if not version.is_folder:
            # Windows lets only some users make links, so there they cannot be brought back.
            return version._replace(flags=SKIPPED) if sys.platform == "win32" and not version.is_file else version
        name = split(path)[1]
        if is_placeholder(info):
            return version._replace(flags=SKIPPED)
        if name not in _NAMES and is_settled and old and old.is_entered and old.inode == version.inode:
            return version
        try:
            folder = tree.folder(path)
            marked = (flag for marker, flag in _MARKERS.items() if name not in CONFIG_FOLDERS and folder.lstat(marker))
            flag = _NAMES.get(name) or next(marked, 0) or (SKIPPED if _holds_packages(tree, path) else 0)
            # Installing or removing a package shows in these names. Build tools keep their caches under dot names.
            names = sorted(one for one in tree.names(path) if one[0] != ".") if flag == SKIPPED else []
            if name not in _NAMES and name != _PACKAGES and not _VENV_NAMES.issuperset(map(str.lower, names)):
                # `python -m venv .` was run beside other files, so only its packages are left out.
                return version
        except PermissionError:
            return version if old and old.is_entered else version._replace(flags=SKIPPED)
        return version._replace(flags=flag, size=zlib.crc32(os.fsencode("/".join(names))))

    def may_be_secret(self, path: str, name: str, inode: int) -> bool:
        """A quick filter: a regular file that fails it is covered."""
        return self._denials.may_deny(name) or path in self._denials.aliases or inode in self._denied

    def _secrecy(self, path: str, info: os.stat_result, version: Version, old: Version | None) -> int:
        denials, is_link = self._denials, stat.S_ISLNK(info.st_mode)
        if denials.may_deny(split(path)[1]) and denials.denies(
            path, version.is_folder or (is_link and os.path.isdir(path))
        ):
            self._denied[version.inode] = (info.st_size, info.st_mtime_ns)
            return DENIED
        if path in denials.aliases:
            return SECRET_ALIAS
        if old and old.flags & (SECRET_ALIAS | HOLDS_SECRET) and old.identity == version.identity:
            return old.flags & (SECRET_ALIAS | HOLDS_SECRET)
        secret = self._denied.get(version.inode) if version.inode else None
        if secret is None or (old and old.flags & DENIED):
            return 0
        is_same = secret == (info.st_size, info.st_mtime_ns) or (version.is_file and info.st_nlink > 1)
        return SECRET_ALIAS if is_same else 0


def _holds_packages(tree: Tree, path: str) -> bool:
    """Whether it is a virtual environment's `lib/python3.x/site-packages`, or `Lib/site-packages` on Windows."""
    tops = PurePath(path).parents[1:3] if path.endswith(os.sep + _PACKAGES) else ()
    return any(tree.lstat(str(top / "pyvenv.cfg")) for top in tops)
