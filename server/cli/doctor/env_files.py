"""The env files that the user's own settings leave open. The trials cannot show these, as they use the defaults."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from tools.base.protection import DEFAULT_DENY_PATHS, Protection
from tools.base.wording import counted, readable
from tools.workspace.protection.files import ProtectedFiles
from tools.workspace.workspace import Workspace

_NAMES_SHOWN = 5


class OpenEnvFiles(NamedTuple):
    """Names start at the workspace's top."""

    uncovered: list[str]
    # The default rules make an exception for these.
    ordinary: list[str]
    covers_new_file: bool

    def lines(self, is_public: bool) -> Iterator[str]:
        if self.uncovered:
            yield f"  open     {_listed(self.uncovered, is_public)}: not covered by your deny_paths"
        elif not self.covers_new_file:
            yield "  open     A .env that you save later: not covered by your deny_paths"
        if self.uncovered or not self.covers_new_file:
            yield " " * 11 + 'Your list replaces the default one. To cover env files, put ".env" and ".env.*" in it.'
        if self.ordinary:
            yield f"  open     {_listed(self.ordinary, is_public)}: as git has it, or as an agent wrote it"

    def caveat(self, is_public: bool) -> str:
        if names := self.uncovered + self.ordinary:
            return f" But nothing keeps {_listed(names, is_public)} from the agent: see Your env files."
        return "" if self.covers_new_file else " But your deny_paths does not cover .env: see Your env files."


def find(workspace: Workspace) -> OpenEnvFiles:
    """It walks the workspace, and makes no request."""
    by_default = ProtectedFiles.share(map(str, workspace.roots), Protection(DEFAULT_DENY_PATHS))
    try:
        entries = by_default.refresh().entries
    finally:
        by_default.release()
    denied = {path for path, entry in workspace.protected.refresh().entries.items() if entry.kind == "denied"}
    uncovered, ordinary = [], []
    for path, entry in sorted(entries.items(), key=lambda item: (item[1].name.count("/"), item[0])):
        if entry.kind != "denied" or entry.is_folder or entry.alias_of:
            continue
        if not (workspace.protection.denying_rule(entry.name) or denied & {path, os.path.realpath(path)}):
            uncovered.append(entry.name)
        elif workspace.env_files.is_env_file(path) and not workspace.is_secret_env_file(path):
            ordinary.append(entry.name)
    return OpenEnvFiles(uncovered, ordinary, bool(workspace.protection.denying_rule(".env")))


def _listed(names: list[str], is_public: bool) -> str:
    if is_public:
        return counted(len(names), "env file")
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return readable(", ".join(names[:_NAMES_SHOWN])) + more
