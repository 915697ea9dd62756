"""What the guard hands to a sandbox, and what it asks of it."""

import enum
from collections.abc import Collection
from typing import NamedTuple

from tools.shell.advice.advice import Advice
from tools.workspace.protection.listing import Entry
from tools.workspace.tree.scan import Stamp


class Rules(NamedTuple):
    """What the kernel should keep from commands. Paths are real ones."""

    # The user's executable config and the server's own files, which commands may only read.
    config: dict[str, Entry]
    # Denied files, each with what commands find in its place, or None if they cannot open it.
    masked: dict[str, bytes | None]
    # Denied files that commands may read and not change.
    used: tuple[str, ...]
    # Denied files that commands may use like any other.
    open: tuple[str, ...]
    # The denied files whose folders must keep their names too.
    anchored: tuple[str, ...]
    # Git's records of the user's worktrees outside the sandbox, and the `.git` files of those worktrees.
    worktree_records: tuple[str, ...]
    worktree_markers: tuple[str, ...]
    # The places in the workspace that `write` has granted.
    granted: tuple[str, ...]
    # The stamps of the denied files and of the records. A mount is lost when its file is replaced, and the new stamp
    # makes these rules differ from the last ones, so that the mounts are made again.
    stamps: tuple[Stamp, ...]


NO_RULES = Rules({}, {}, (), (), (), (), (), (), ())


class Activity(NamedTuple):
    """What the agent's commands have been doing, as a review begins."""

    # Any ran since the last review.
    ran: bool = False
    running: bool = False
    # The text of each foreground command that ran since the last review.
    commands: tuple[str, ...] = ()
    # One of them may be about to use the files that it has just made.
    in_foreground: bool = False
    # A command is about to start or has just given a result, as against a review in the middle of its work.
    at_boundary: bool = False


class Author(enum.Enum):
    USER = enum.auto()
    # A command may have made the change, and so may the user.
    UNKNOWN = enum.auto()
    # The change is still being made. Ask again in a moment.
    PENDING = enum.auto()


class Enforcer:
    """One sandbox's means of enforcing the rules. This one has none, as under Landlock, so all falls to the guard."""

    def apply(self, rules: Rules, activity: Activity, pending: Collection[str]) -> bool:
        """`pending` are the changed files that the guard has yet to judge. True if it should look once more."""
        return False

    def renew(self) -> None:
        """Put back at once what the user's saves have undone of the protection."""

    def author_of(self, path: str) -> Author:
        """Of a change that the guard has just read. What the kernel kept from commands, only the user can change."""
        return Author.UNKNOWN

    def take_refusals(self) -> list[Advice]:
        return []

    def has_events(self) -> bool:
        return False

    @property
    def is_polled(self) -> bool:
        return False

    def close(self) -> None:
        pass
