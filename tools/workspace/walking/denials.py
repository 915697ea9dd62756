"""Applies `deny_paths` to a whole folder at once, with the same verdicts as a read but fast enough for large trees."""

import functools
import os
import re

from tools.base.errors import RefusedError
from tools.base.globs import name_regex
from tools.base.protection import Protection, fold
from tools.workspace.workspace import Workspace


@functools.lru_cache(maxsize=64)
def _any_denied_name(protection: Protection) -> re.Pattern[str]:
    """`may_deny` for many ASCII names at once, each between slashes."""
    names = "|".join(name_regex(rule.steps[-1]) for rule in protection.rules if not rule.allows)
    return re.compile(f"/(?si:{names})/")


class DeniedNames:
    def __init__(self, workspace: Workspace, start: str, is_in_root: bool) -> None:
        self._workspace = workspace
        self._listings = workspace.listings(start)
        self._may_deny_any = _any_denied_name(workspace.protection).search
        self.targets = {fold(target) for target in self._listings[0].targets("denied")}
        if not is_in_root:
            self.targets |= {fold(link.target) for one in self._listings for link in one.denied_links()}
            self.targets |= set(map(fold, workspace.granted.closed()))
        self._target_names = set(map(os.path.basename, self.targets))

    def among(self, folder: str, names: list[str], are_folders: bool) -> set[str]:
        """The denied names in a folder that is not denied itself."""
        joined = f"/{'/'.join(names)}/"
        is_clear = joined.isascii() and not self._may_deny_any(joined)
        suspects = [] if is_clear else list(filter(self._workspace.protection.may_deny, names))
        if self._target_names:
            suspects += [name for name in names if name.lower() in self._target_names]
        return (
            {name for name in suspects if self._denies(os.path.join(folder, name), are_folders)} if suspects else set()
        )

    def is_denied_twin(self, info: os.stat_result) -> bool:
        """Whether this file is another hard link of a denied one."""
        return info.st_nlink > 1 and any(listing.denied_twin(info) for listing in self._listings)

    def is_ordinary_env_file(self, absolute: str) -> bool:
        workspace = self._workspace
        is_env_file = workspace.env_files.is_env_file(absolute) and fold(absolute) not in self.targets
        return is_env_file and os.path.lexists(absolute) and not workspace.is_secret_env_file(absolute)

    def _denies(self, absolute: str, is_folder: bool) -> bool:
        # Walks keep this verdict, so it goes by the name. They ask about an env file's content at each visit.
        if not is_folder and self._workspace.env_files.is_env_file(absolute):
            return True
        try:
            self._workspace.judge(absolute, False, is_folder)
        except RefusedError:
            return True
        return fold(absolute) in self.targets
