"""`deny_paths` for whole folders at a time: the verdicts of a read, at a price that a million names can pay."""

import functools
import os
import re

from wcmatch import glob

from tools.errors import RefusedError
from tools.workspace.folder import Folder
from tools.workspace.protection import Rule, fold
from tools.workspace.workspace import Workspace


class Denials:
    def __init__(self, workspace: Workspace, root: str) -> None:
        self._workspace = workspace
        self._targets = {fold(target) for target in workspace.denied_targets(root)}
        self._suspect = _suspects(workspace.protection.rules, frozenset(map(os.path.basename, self._targets))).match

    def among(self, folder: str, names: list[str], are_folders: bool) -> set[str]:
        """The denied names in a folder that is not denied itself."""
        suspects = filter(self._suspect, names)
        return {name for name in suspects if self._denies(os.path.join(folder, name), are_folders)}

    def inodes_in(self, folder: Folder, path: str) -> set[int]:
        """What a hard link to a denied file of this folder would be known by."""
        with folder.entries() as entries:
            return {entry.inode() for entry in entries if self.among(path, [entry.name], False)}

    def _denies(self, absolute: str, is_folder: bool) -> bool:
        try:
            self._workspace.judge(absolute, False, is_folder)
        except RefusedError:
            return True
        return fold(absolute) in self._targets


@functools.lru_cache(maxsize=16)
def _suspects(rules: tuple[Rule, ...], target_names: frozenset[str]) -> re.Pattern[str]:
    """Matches each name that a denied path could end in. Beyond ASCII, any name might fold into such a one."""
    endings = [rule.glob.rpartition("/")[2] or "*" for rule in rules if not rule.allows]
    regexes = glob.translate(endings, flags=glob.DOTGLOB | glob.IGNORECASE | glob.FORCEUNIX, limit=0)[0]
    choices = [*regexes, *map(re.escape, target_names), r"[\x00-\x7f]*+[^\x00-\x7f]"]
    return re.compile("|".join(choices), re.IGNORECASE)
