"""The protected files of a workspace at one moment, with the other names by which they can be reached."""

import os
from collections.abc import Iterator
from typing import Literal, NamedTuple

from tools.base.protection import fold
from tools.base.wording import is_within
from tools.workspace.tree.scan import Stamp

# "own" is the server's settings or program. "worktree" is one of the files that git keeps on a linked worktree.
# "unreadable" is a folder that could not be listed, and so may hold any of the others.
Kind = Literal["denied", "config", "own", "worktree", "unreadable"]


class Entry(NamedTuple):
    kind: Kind
    # The path from the root that makes it protected. For what a link leads to, that is the path through the link.
    name: str
    is_folder: bool
    # A folder's has only its inode.
    stamp: Stamp
    # The real path that it leads to, if it is a link.
    target: str = ""
    # The real path of the link, or of the other hard link, for whose sake it is protected.
    alias_of: str = ""
    # A denied path may be executable config as well, or a command could hide a hook by linking `.env.x` to it.
    also: "Entry | None" = None

    @property
    def as_config(self) -> "Entry | None":
        return self if self.kind in ("config", "own") else self.also


class Listing(NamedTuple):
    """Paths are real ones. A listing never changes, and a new one is made only when something has."""

    entries: dict[str, Entry]
    # The entries that are links, by their own paths.
    links: dict[str, Entry]
    # The paths of the denied files that have several hard links, by device and inode.
    hard_links: dict[tuple[int, int], str]

    def targets(self, kind: Kind) -> list[str]:
        return [link.target for link in self.links.values() if link.kind == kind]

    def denied_links(self) -> list[Entry]:
        """Also those that lead out of the workspace, which `links` lacks."""
        return [entry for entry in self.entries.values() if entry.kind == "denied" and entry.target]

    def other_names(self, path: str, kind: Kind) -> Iterator[tuple[str, str]]:
        """Each name that `path` has through a protected link, with the path of that link."""
        for link_path, entry in self.links.items():
            link = entry.also if entry.also and entry.kind != kind else entry
            if link.kind == kind and is_within(fold(path), fold(entry.target)):
                below = path.split(os.sep)[len(entry.target.rstrip(os.sep).split(os.sep)) :]
                yield "/".join([link.name, *below]), link_path

    def denied_twin(self, info: os.stat_result) -> str | None:
        """The path of a denied file that is the same file as this one."""
        return self.hard_links.get((info.st_dev, info.st_ino)) if info.st_nlink > 1 else None
