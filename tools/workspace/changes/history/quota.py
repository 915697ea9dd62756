"""Keeps the history within its cap, its age and the free space of its disk."""

import contextlib
import math
import os
import shutil
import sqlite3
import time
from collections.abc import Iterator

from tools.base.limits import HISTORY_BYTES, MIB
from tools.base.locks import BusyError, locked
from tools.workspace.changes.history.contents import Contents
from tools.workspace.changes.history.database import SMALL_BYTES, Database
from tools.workspace.changes.history.versions import DIGEST_AT

MAX_SECONDS = 30 * 86400
# Snapshots leave this much of the disk free, or a tenth of a small one.
FREE_BYTES = 2 * 10**9

# Large files may fill this share of the room for snapshots, so that they cannot crowd out source files.
_LARGE_SHARE = 0.9
_INDEX_SHARE = 0.1
# What the rows of one change or step take, roughly.
_ROW_BYTES = 200
_PAGE_FIGURES = ("page_count", "freelist_count", "page_size")
_GARBAGE_BYTES = 16 * MIB
_LOOK_SECONDS, _SWEEP_SECONDS = 60, 86400


class Quota:
    def __init__(self, database: Database, contents: Contents) -> None:
        self._database = database
        self._contents = contents
        self._slack = self._looked_at = 0.0

    def set_cap(self, size: float) -> None:
        """It is stored once the history is used, so that `undo` needs no settings file."""
        self._database.set_later("cap", size)

    @property
    def cap(self) -> float:
        return float(self._database.settings().get("cap", HISTORY_BYTES))

    def used(self) -> int:
        """With the search index, which shares the cap."""
        with self._database.reading() as sql:
            pages, free, size = (sql.execute(f"PRAGMA {name}").fetchone()[0] for name in _PAGE_FIGURES)
            return int((pages - free) * size + self._database.setting("large") + self._index_bytes())

    def _index_bytes(self) -> int:
        try:
            with os.scandir(self._database.state / "index") as files:
                return sum(file.stat().st_size for file in files)
        except OSError:
            return 0

    def index_room(self) -> int:
        """The bytes that the search index may take in all. It makes no database."""
        database = self._database
        cap = database.unsaved_setting("cap")
        if cap is None:
            cap = self.cap if database.exists() else HISTORY_BYTES
        return int(max(min(cap * _INDEX_SHARE, self.free() + self._index_bytes()), 0))

    def free(self) -> int:
        """The bytes that may still be written before the disk is at its floor."""
        folder = self._database.folder
        try:
            disk = shutil.disk_usage(next(filter(os.path.exists, (folder, *folder.parents))))
        except OSError:
            return 0
        return disk.free - min(FREE_BYTES, disk.total // 10)

    def room(self) -> "Room":
        settings = self._database.settings()
        holes = int(self._database.value(_HOLES)) if "has holes" in settings else 0
        return Room(settings.get("cap", HISTORY_BYTES) / 2, settings["covered"] - holes, self.free())

    @contextlib.contextmanager
    def paused(self, seconds: float = 60) -> Iterator[None]:
        """Nothing is dropped during the block, and only one such block runs at a time."""
        with locked(self._database.folder, "sweeping", seconds):
            yield

    def note_live(self, size: int) -> None:
        """So many new bytes are surely no garbage, and so are no reason for a sweep."""
        self._database.set("swept", self._database.setting("swept") + size)

    def enforce_after(self, size: int) -> None:
        """After a change that added about so many bytes. Most are too small to be worth a look at the figures."""
        self._slack -= size + _ROW_BYTES
        if self._slack < 0 or abs(time.time() - self._looked_at) > _LOOK_SECONDS:
            self.enforce()

    def enforce(self, *, only_cap: bool = False) -> None:
        """Cheap unless there is something to drop."""
        with self._database.reading():
            used, cap, settings = self.used(), self.cap, self._database.settings()
        self._looked_at = time.time()
        self._slack = min((cap - used) / 16, _GARBAGE_BYTES / 16)
        has_grown = used > settings["swept"] + max(_GARBAGE_BYTES, settings["swept"] // 8)
        if used > cap or (not only_cap and (has_grown or abs(time.time() - settings["swept at"]) > _SWEEP_SECONDS)):
            with contextlib.suppress(BusyError), self.paused(0):
                self.sweep(is_thorough=used > cap)
                # Going a little below the cap saves a sweep at each of the next changes.
                while self.used() > cap and self._drop_oldest(self.used() - 0.9 * cap):
                    self.sweep()

    def sweep(self, *, is_thorough: bool = True) -> None:
        """Drop old changes, and every content that nothing refers to. Call it within `paused`."""
        with self._database.writing() as sql:
            old = sql.execute(f"{_DROPPABLE} AND time < ?", (time.time() - MAX_SECONDS,))
            drop_changes(sql, [number for (number,) in old])
            sql.execute(_SWEEP)
        # Only now, since the files must outlive their rows.
        self._contents.tidy(is_thorough=is_thorough)
        with self._database.reading() as sql:
            self._database.set("swept", self.used())
            self._database.set("swept at", time.time())
            if not sql.in_transaction:
                sql.executescript("PRAGMA incremental_vacuum;")
        self._database.release_memory()

    def _drop_oldest(self, size: float) -> bool:
        """Whole changes, until their old contents come to `size`."""
        with self._database.writing() as sql:
            dropped = []
            for (number,) in sql.execute(f"{_DROPPABLE} ORDER BY number").fetchall():
                dropped.append(number)
                size -= sql.execute(_FREED, (number,)).fetchone()[0]
                if size <= 0:
                    break
            drop_changes(sql, dropped)
        return bool(dropped)


class Room:
    """What is left for copies of the workspace's files. They may take half of the cap."""

    def __init__(self, budget: float, covered: int, free: int) -> None:
        self._budget, self._covered, self._free = budget, covered, free

    def take(self, size: int, replacing: int = 0) -> bool:
        budget = self._budget * (_LARGE_SHARE if size > SMALL_BYTES else 1)
        if size > self._free or self._covered - replacing + size > budget:
            return False
        self._covered += size - replacing
        self._free -= size
        return True

    @property
    def largest(self) -> float:
        return min(self._budget - self._covered, self._free)

    @property
    def shortage(self) -> str:
        """Why a file was refused, as the end of a sentence."""
        if self._free < self._budget - self._covered or math.isinf(self._budget):
            return "the state folder's disk is nearly full"
        return "history.max_size leaves no room"


def drop_changes(sql: sqlite3.Connection, numbers: list[int]) -> None:
    rows = [(number,) for number in numbers]
    for table, column in _OF_A_CHANGE:
        sql.executemany(f"DELETE FROM {table} WHERE {column} = ?", rows)


_OF_A_CHANGE = (
    ("steps", "change"),
    ("patches", "change"),
    ("undoes", "undo"),
    ("marks", "undo"),
    ("changes", "number"),
)
_DROPPABLE = "SELECT number FROM changes WHERE owner IS NULL AND number < (SELECT max(number) FROM changes)"
_HOLES = f"""
SELECT total(tail) FROM entries CROSS JOIN contents USING (digest)
WHERE size > {SMALL_BYTES} AND data IS NULL AND pack IS NULL
"""
_FREED = f"""
SELECT total({_ROW_BYTES} + coalesce(stored, 0)) FROM steps LEFT JOIN contents ON digest = substr(before, {DIGEST_AT})
WHERE change = ?
"""
_SWEEP = f"""
WITH RECURSIVE live (digest) AS (
    SELECT digest FROM entries WHERE digest IS NOT NULL
    UNION SELECT substr(before, {DIGEST_AT}) FROM steps WHERE before IS NOT NULL
    UNION SELECT substr(after, {DIGEST_AT}) FROM steps WHERE after IS NOT NULL
    UNION SELECT base FROM contents JOIN live USING (digest) WHERE base IS NOT NULL)
DELETE FROM contents WHERE digest NOT IN live
"""
