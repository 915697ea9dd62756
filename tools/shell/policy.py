"""What one agent's commands are allowed: as the settings give it, and as real paths."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from tools.base.grants import Grants
from tools.base.protection import Protection
from tools.base.safety import Safety
from tools.base.wording import is_within


class Existing(NamedTuple):
    """Real paths in the workspace, for a mode whose rules must name them."""

    denied: tuple[str, ...] = ()
    # Denied files that commands may use, such as those that are just as git has them.
    open: tuple[str, ...] = ()
    # Each `.git`, `.vscode` or the like that holds the user's executable config, and what links in them lead to.
    config: tuple[str, ...] = ()
    linked: tuple[str, ...] = ()
    worktree_records: tuple[str, ...] = ()


@dataclass(frozen=True)
class Policy:
    roots: tuple[Path, ...]
    safety: Safety
    protection: Protection
    folder: Path
    hidden: tuple[Path, ...]
    grants: Grants
    banned_programs: tuple[str, ...] = ()
    # Where one sandbox's commands find the proxy, on their 127.0.0.1. 0 if they need none.
    proxy_port: int = 0
    # The ports of this machine that `allow_hosts` names.
    local_ports: tuple[int, ...] = ()
    existing: Existing = Existing()  # noqa: RUF009
    # The `.git` files of the user's other worktrees. Git prunes the records of one whose file it cannot see.
    worktree_markers: tuple[str, ...] = ()
    # Called with the guard's reports when no call is waiting to show them.
    on_reports: Callable[[list[str]], None] = lambda _: None

    @property
    def output_folder(self) -> Path:
        return self.folder / "output"


class Access(NamedTuple):
    """Real paths. The deepest entry that holds a path decides."""

    readable: list[str]
    writable: list[str]
    hidden: list[str]
    secrets: list[str]
    socket_folders: list[str]
    links: dict[str, str]
    # Repositories of linked worktrees and submodules.
    git_folders: list[str]
    # Toolchains' homes in whose place commands have a folder of their own: the real path, and the usual one.
    stand_ins: dict[str, str] = {}  # noqa: RUF012

    def level(self, path: str) -> str:
        """What commands may do with `path`: "write", "read", or "" for nothing."""
        writable = [*self.writable, *self.stand_ins]
        kinds = (("", self.hidden + self.secrets), ("read", self.readable), ("write", writable))
        holders = [(len(place), kind) for kind, places in kinds for place in places if is_within(path, place)]
        return max(holders, default=(0, ""))[1]
