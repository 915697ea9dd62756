"""What a plan to take steps back holds, and the choices that shape it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from tools.workspace.changes.history.versions import Step, Version

# A step that only cuts or extends its file: the path, and the digests before and after. A path may have other steps.
InPlace = tuple[str, bytes | None, bytes | None]
IN_USE = "is open for writing in a running program, which must be stopped first"


@dataclass
class Plan:
    steps: list[Step] = field(default_factory=list)
    in_place: set[InPlace] = field(default_factory=set)
    # Later work that is in the way, with the end of a sentence about each path.
    conflicts: dict[str, str] = field(default_factory=dict)
    # The conflicts that `Rules.overwrite` would settle, each with its overlapping lines if it is text.
    overlaps: dict[str, str] = field(default_factory=dict)
    # The paths whose steps stay because of a conflict, which may be at another path.
    blocked: set[str] = field(default_factory=set)
    # Where later work is kept, and where it is replaced.
    merged: set[str] = field(default_factory=set)
    overwritten: set[str] = field(default_factory=set)
    # What no undo can bring back or remove, since the history has no intact copy of it.
    lost: set[str] = field(default_factory=set)
    # Hooks and configs that a command may have planted, which stay as they are.
    configs: set[str] = field(default_factory=set)
    # New folders that stay, since they hold files that do.
    in_use: set[str] = field(default_factory=set)
    # How many steps were found taken back already.
    already: int = 0


class Rules(NamedTuple):
    # Whether a file of this kind, at this path, would be executable config.
    is_config: Callable[[str, Version], bool] = lambda path, version: False
    # Whether a config may go from the one version to the other, whoever wrote them.
    is_harmless: Callable[[str, Version | None, Version | None], bool] = lambda path, old, new: False
    # Takes a step out of a later version of the file at a path. If it cannot, it gives the lines in the way, or "".
    merge: Callable[[str, Step, Version], Version | str] = lambda path, step, now: ""
    # Where later work cannot be kept, restore the file anyway.
    overwrite: bool = False
    # When the first of the steps was recorded, in seconds since the epoch.
    recorded_at: float = math.inf
