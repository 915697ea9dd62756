"""Reaches the real paths that the history names. No sandbox confines it, so it never follows a link."""

import errno
import os
import stat
from collections.abc import Iterable, Iterator
from typing import Self

from tools.base.wording import is_within, readable
from tools.workspace.paths.folder import Folder
from tools.workspace.paths.resolution import Location

_ROOT_SEPARATORS = 3 if os.name == "nt" else 0
_NOT_THERE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)
# Reading such a file, or listing such a folder, would download it: Windows' three attributes, and macOS's flag.
_RECALLED, _DATALESS = 0x400000 | 0x40000 | 0x1000, 0x40000000

# What each root was when it was first reached step by step. While it is still that, one call opens it.
_known_roots: dict[str, os.stat_result] = {}


class Tree:
    """Keeps the way to the last folder open, so that paths in order cost one open for each folder."""

    def __init__(self, roots: Iterable[str]) -> None:
        self.roots = list(dict.fromkeys(roots))
        self._open: list[tuple[str, Folder]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()

    def close(self) -> None:
        """It can be used again. Call this after a folder was moved or removed."""
        while self._open:
            self._open.pop()[1].close()

    def folder(self, path: str) -> Folder:
        """Valid until the next call."""
        opened = self._open
        if opened and opened[-1][0] == path:
            return opened[-1][1]
        while opened and not is_within(path, opened[-1][0]):
            opened.pop()[1].close()
        if not opened:
            root = self.root_of(path)
            opened.append((root, Folder.open_root(root, known := _known_roots.get(root))))
            if known is None and (info := opened[0][1].lstat(".")):
                _known_roots[root] = info
        at = opened[-1][0]
        for step in path[len(at) :].split(os.sep) if path != at else ():
            if step:
                at = f"{at.rstrip(os.sep)}{os.sep}{step}"
                opened.append((at, opened[-1][1].child(step)))
        return opened[-1][1]

    def root_of(self, path: str) -> str:
        root = max((root for root in self.roots if is_within(path, root)), key=len, default=None)
        if root is None or os.pardir in path.split(os.sep):
            raise OSError(errno.ENOENT, "")
        return root

    def locate(self, path: str) -> Location:
        """Not to be closed."""
        parent, name = split(path)
        return Location(parent, [name], [self.folder(parent)], None, self.shown(path))

    def lstat(self, path: str) -> os.stat_result | None:
        parent, name = split(path)
        try:
            return self.folder(parent).lstat(name)
        except OSError as error:
            if error.errno in _NOT_THERE:
                return None
            raise

    def names(self, path: str) -> list[str]:
        with self.folder(path).entries() as entries:
            return [entry.name for entry in entries]

    def below(self, top: str) -> Iterator[tuple[str, bool]]:
        """The path of all that `top` holds, at any depth, and whether it is a folder. Nothing is left out."""
        folders = [top]
        while folders:
            with self.folder(folder := folders.pop()).entries() as entries:
                for entry in entries:
                    path, is_folder = os.path.join(folder, entry.name), entry.is_dir(follow_symlinks=False)
                    folders += [path] if is_folder else []
                    yield path, is_folder

    def link_target(self, path: str) -> bytes:
        parent, name = split(path)
        return os.fsencode(self.folder(parent).link_target(name))

    def open(self, path: str) -> "_OpenFile":
        """A regular file, to read: `with tree.open(path) as (descriptor, info)`."""
        parent, name = split(path)
        return _OpenFile(self.folder(parent), name)

    def shown(self, path: str) -> str:
        return shown_from(self.roots[0], path)


class _OpenFile:
    def __init__(self, folder: Folder, name: str) -> None:
        self._folder, self._name = folder, name

    def __enter__(self) -> tuple[int, os.stat_result]:
        self._descriptor = self._folder.open(self._name)
        try:
            if not stat.S_ISREG((info := os.fstat(self._descriptor)).st_mode):
                raise OSError(errno.EINVAL, "it is no longer a regular file")
        except OSError:
            os.close(self._descriptor)
            raise
        return self._descriptor, info

    def __exit__(self, *failure: object) -> None:
        os.close(self._descriptor)


def split(path: str) -> tuple[str, str]:
    """`os.path.split` for a real path, at a fifth of its cost, which tells in a walk."""
    folder, _, name = path.rpartition(os.sep)
    # Next to a root the separator belongs to the folder, and on Windows a root may be `\\\\host\\share\\`.
    return (folder, name) if name and folder.count(os.sep) > _ROOT_SEPARATORS else os.path.split(path)


def shown_from(root: str, path: str) -> str:
    """A real path as results give it: relative if it is in the working folder."""
    return readable(relative_to(root, path))


def relative_to(root: str, path: str) -> str:
    """With `/` on every system. A path outside `root` stays whole."""
    return path.removeprefix(root.rstrip(os.sep) + os.sep).replace(os.sep, "/")


def is_placeholder(info: os.stat_result) -> bool:
    """Whether the content is in a cloud, and not on this disk."""
    return bool(getattr(info, "st_file_attributes", 0) & _RECALLED or getattr(info, "st_flags", 0) & _DATALESS)
