"""Applies `deny_paths` to a whole folder at once, with the same verdicts as a read but fast enough for large trees."""

import os

from tools.base.errors import RefusedError
from tools.base.protection import PACKAGE_PATTERN, fold
from tools.workspace.paths.folder import Folder
from tools.workspace.workspace import Workspace


class Denials:
    def __init__(self, workspace: Workspace, root: str) -> None:
        self._workspace, self._root = workspace, root
        self._inodes: set[tuple[int, int]] | None = None
        self._targets = {fold(target) for target in workspace.denied_targets(root)}
        self._target_names = set(map(os.path.basename, self._targets))

    def among(self, folder: str, names: list[str], are_folders: bool) -> set[str]:
        """The denied names in a folder that is not denied itself."""
        suspects = list(filter(self._workspace.protection.may_deny, names))
        if self._target_names:
            suspects += [name for name in names if name.lower() in self._target_names]
        return {name for name in suspects if self._denies(os.path.join(folder, name), are_folders)}

    def inodes_in(self, folder: Folder, path: str) -> set[int]:
        """The inodes of this folder's denied files, by which hard links to them are recognised."""
        with folder.entries() as entries:
            return {entry.inode() for entry in entries if self.among(path, [entry.name], False)}

    def is_twin_anywhere(self, folder: str, info: os.stat_result) -> bool:
        """Whether a file is a hard link to any denied file. One in a package folder is spared the walk."""
        if PACKAGE_PATTERN.fullmatch(f"{folder.removeprefix(self._root)}/".replace(os.sep, "/")):
            return False
        if self._inodes is None:
            self._inodes = self._workspace.denied_inodes(self._root)
        return (info.st_dev, info.st_ino) in self._inodes

    def _denies(self, absolute: str, is_folder: bool) -> bool:
        try:
            self._workspace.judge(absolute, False, is_folder)
        except RefusedError:
            return True
        return fold(absolute) in self._targets
