"""Visited names as lines with sizes. When not all fit, the shallowest are the ones shown."""

import heapq
import math
import os
import stat
import time
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from tools.base.limits import RESULT_BYTES
from tools.base.wording import readable, readable_size
from tools.workspace.paths.folder import Folder
from tools.workspace.paths.resolution import MAX_STEPS
from tools.workspace.walking.entries import alphabetical
from tools.workspace.walking.walk import TreeWalk

# The rest of a result is kept for its notice.
TEXT_BYTES = RESULT_BYTES - 800
MAX_LINES = 2000
_CUT_NOTICE_BYTES = 200
_NAMES_AT_ONCE = 200
# More lines with dates do not fit in a result.
_MAX_DATED = 400

_Order = tuple[tuple[str, str], ...]


class _Group(NamedTuple):
    """Names in one folder."""

    # The places in the alphabet of the names on the way to it.
    order: _Order
    folder: str
    names: list[str]


class Listing(NamedTuple):
    text: str
    shown: int
    more: int


def list_walk(walk: TreeWalk, prefix: str = "", most: int = MAX_LINES, reserved: int = 0) -> Listing:
    """Leaves room for a notice of what is not shown, and `reserved` bytes more."""
    groups, total = _shallowest(walk, min(most, MAX_LINES))
    room = RESULT_BYTES - _CUT_NOTICE_BYTES - len(walk.omissions.sentence().encode()) - reserved
    described: list[str] = []
    size = 0
    for group in groups:
        for at in range(0, len(group.names), _NAMES_AT_ONCE):
            if size < room:
                described += (more := _lines(walk, group.folder, group.names[at : at + _NAMES_AT_ONCE], prefix))
                size += sum(map(len, more))
    lines = described if len("\n".join(described).encode()) < room else fitting(described, room)
    if len(groups) > 1:
        orders = ((*group.order, alphabetical(name)) for group in groups for name in group.names)
        lines = [line for _, line in sorted(zip(orders, lines, strict=False))]
    return Listing("\n".join(lines), len(lines), total - len(lines))


def list_by_date(walk: TreeWalk, reserved: int = 0) -> Listing:
    """The newest first, each with the local time of its last change. Every name is looked at."""
    newest: list[tuple[float, str, str]] = []
    total = 0
    for folder, files, folders, others, _ in walk.visits():
        for name in (*files, *folders, *others):
            total += 1
            push = heapq.heappush if len(newest) < _MAX_DATED else heapq.heappushpop
            push(newest, (_changed_at(walk, folder, name), folder, name))
    described = (
        f"{_date(seconds)} {_lines(walk, folder, [name], '')[0]}"
        for seconds, folder, name in sorted(newest, reverse=True)
    )
    lines = fitting(described, RESULT_BYTES - _CUT_NOTICE_BYTES - len(walk.omissions.sentence().encode()) - reserved)
    return Listing("\n".join(lines), len(lines), total - len(lines))


def _changed_at(walk: TreeWalk, folder: str, name: str) -> float:
    try:
        return info.st_mtime if (info := walk.folder(folder).lstat(name)) else -math.inf
    except OSError:
        return -math.inf


def _date(seconds: float) -> str:
    try:
        return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds))
    except (OverflowError, OSError, ValueError):
        return "(no date)"


def fitting(lines: Iterable[str], room: int) -> list[str]:
    """The first lines, as many as fit in `room` bytes."""
    kept = []
    for line in lines:
        if (room := room - len(line.encode()) - 1) < 0:
            break
        kept.append(line)
    return kept


def _shallowest(walk: TreeWalk, most: int) -> tuple[list[_Group], int]:
    """The first `most` names, by depth and then in the alphabet, and the number of all."""
    # The walk comes to the folders of each depth in order, so each depth needs only its first names.
    levels: dict[int, dict[str, list[str]]] = {}
    counts: Counter[int] = Counter()
    full, above_start = MAX_STEPS + 1, walk.start.rstrip(os.sep).count(os.sep)
    for folder, files, folders, others, _ in walk.visits():
        depth = 0 if folder == walk.start else folder.count(os.sep) - above_start
        counts[depth] += len(files) + len(folders) + len(others)
        if depth < full or folder in levels.get(depth, ()):
            level = levels.setdefault(depth, {})
            # The second sort keeps the order of the first among names that differ only in case.
            level[folder] = sorted(sorted([*level.get(folder, ()), *files, *folders, *others]), key=str.casefold)[:most]
            if sum(count for above, count in counts.items() if above <= depth) >= most:
                full = min(full, depth)
    groups = []
    for depth in sorted(levels):
        for folder, names in levels[depth].items():
            if most > 0:
                groups.append(_Group(tuple(map(alphabetical, walk.steps(folder))), folder, names[:most]))
                most -= len(names)
    return groups, counts.total()


def _lines(walk: TreeWalk, absolute: str, names: list[str], prefix: str) -> list[str]:
    """Sizes are looked up only now, for the few names that are shown."""
    path = readable(prefix + "".join(f"{step}/" for step in walk.steps(absolute)))
    shown = names if "".join(names).isprintable() else list(map(readable, names))
    try:
        folder = walk.folder(absolute)
    except OSError:
        return [f"{path}{name} (gone)" for name in shown]
    return [f"{path}{as_shown}{_description(folder, name)}" for as_shown, name in zip(shown, names, strict=True)]


def _description(folder: Folder, name: str) -> str:
    try:
        if (info := folder.lstat(name)) is None:
            return " (gone)"
        if stat.S_ISREG(mode := info.st_mode):
            return " " + readable_size(info.st_size)
        if stat.S_ISLNK(mode):
            return f" -> {readable(folder.link_target(name))}"
    except OSError:
        return " (unreadable)"
    return "/" if stat.S_ISDIR(mode) else " (pipe, socket or device)"


def sentences(*said: str) -> str:
    return " ".join(filter(None, said))
