"""Visited names as lines with sizes. When not all fit, the shallowest are the ones shown."""

import contextlib
import itertools
import stat
from collections.abc import Generator, Iterable
from typing import NamedTuple

from tools.base.limits import RESULT_BYTES
from tools.base.wording import readable, readable_size
from tools.workspace.paths.folder import Folder
from tools.workspace.walking.walk import TreeWalk, alphabetical

# The rest of a result is kept for its notice.
TEXT_BYTES = RESULT_BYTES - 800
MAX_LINES = 2000
_CUT_NOTICE_BYTES = 200

_Order = tuple[tuple[str, str], ...]
# Depth, then the folder's and the name's places in the alphabet.
_Row = tuple[int, _Order, tuple[str, str]]


class Listing(NamedTuple):
    text: str
    shown: int
    more: int


def list_walk(walk: TreeWalk, prefix: str = "", most: int = MAX_LINES, reserved: int = 0) -> Listing:
    """Leaves room for a notice of what is not shown, and `reserved` bytes more."""
    entries, total = _shallowest(walk, min(most, MAX_LINES))
    room = RESULT_BYTES - _CUT_NOTICE_BYTES - len(walk.omissions.sentence().encode()) - reserved
    with contextlib.closing(_lines(walk.start.folder, entries, prefix)) as described:
        lines = fitting(described, room)
    if lines and entries[len(lines) - 1][0]:
        orders = ((*order, name) for _, order, name in entries)
        lines = [line for _, line in sorted(zip(orders, lines, strict=False))]
    return Listing("\n".join(lines), len(lines), total - len(lines))


def fitting(lines: Iterable[str], room: int) -> list[str]:
    """The first lines, as many as fit in `room` bytes."""
    kept = []
    for line in lines:
        if (room := room - len(line.encode()) - 1) < 0:
            break
        kept.append(line)
    return kept


def _shallowest(walk: TreeWalk, most: int) -> tuple[list[_Row], int]:
    entries: list[_Row] = []
    total, last = 0, None
    for place, files, folders, others in walk.visits():
        total += len(files) + len(folders) + len(others)
        depth = len(place.steps)
        if last and depth > last[0]:
            continue
        order = tuple(map(alphabetical, place.steps))
        if last and (depth, order) > last[:2]:
            continue
        # Sorting plain strings first leaves little for the slower sort of whole entries.
        entries += [(depth, order, alphabetical(name)) for name in sorted(files + folders + others, key=str.casefold)]
        if len(entries) > 2 * most:
            entries = sorted(entries)[:most]
            last = entries[-1]
    return sorted(entries)[:most], total


def _lines(start: Folder, entries: list[_Row], prefix: str) -> Generator[str, None, None]:
    """Sizes are looked up only now, for the few names that are shown."""
    for order, group in itertools.groupby(entries, lambda entry: entry[1]):
        path = prefix + "".join(f"{step}/" for _, step in order)
        with contextlib.ExitStack() as opened:
            folder: Folder | None = start
            try:
                for _, step in order:
                    folder = folder and opened.enter_context(contextlib.closing(folder.child(step)))
            except OSError:
                folder = None
            for _, _, (_, name) in group:
                yield readable(path + name) + _description(folder, name)


def _description(folder: Folder | None, name: str) -> str:
    try:
        if folder is None or (info := folder.lstat(name)) is None:
            return " (gone)"
        if stat.S_ISLNK(info.st_mode):
            return f" -> {readable(folder.link_target(name))}"
    except OSError:
        return " (unreadable)"
    if stat.S_ISREG(info.st_mode):
        return f" {readable_size(info.st_size)}"
    return "/" if stat.S_ISDIR(info.st_mode) else " (pipe, socket or device)"


def sentences(*said: str) -> str:
    return " ".join(filter(None, said))
