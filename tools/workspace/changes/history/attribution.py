"""Whose change a difference from the baseline is.

Every start and end of a command, in any server, first brings the baseline up to date. So a difference was made while
just the commands in the `runs` table were running. With none, it is the user's, and only moves the baseline. Where a
command leaves a trail, only what that names is the command's.
"""

import functools
import json
import os
import sqlite3
from collections.abc import Callable
from typing import NamedTuple

from tools.base.wording import USER
from tools.workspace.changes import holders
from tools.workspace.changes.history import journal
from tools.workspace.changes.history.database import Database
from tools.workspace.changes.history.quota import drop_changes
from tools.workspace.changes.history.trail import Trail
from tools.workspace.changes.history.versions import (
    BY_COMMAND,
    CACHE,
    DOUBTS,
    GROWING,
    MOVED_IN,
    UNSURE,
    Step,
    Version,
    pack,
    same,
    unpack,
)

# While a command runs, its server notes this often that it is alive.
BEAT_SECONDS = 0.01
# After the last beat of a killed server: until when a change is still its command's, and until when it might be.
_DYING_NANOSECONDS = 15_000_000
_DOUBT_NANOSECONDS = 2_000_000_000


class Run(NamedTuple):
    """A command, from its start or its last input until a result shows it, or else a job in between.

    A traced command that is only slow goes on past its results, until another command begins.
    """

    key: str
    agent: str
    roots: tuple[str, ...]
    command: str
    kind: journal.Kind
    owner: str = ""
    # In nanoseconds.
    began: int = 0


def add_run(sql: sqlite3.Connection, run: Run) -> None:
    sql.execute("INSERT INTO runs VALUES (?, ?, ?, ?, ?, ?, ?)", (*run[:2], json.dumps(run.roots), *run[3:]))


def read_runs(sql: sqlite3.Connection) -> list[Run]:
    """Oldest first."""
    rows = sql.execute("SELECT * FROM runs ORDER BY rowid")
    return [Run(key, agent, _parse_roots(roots), *rest) for key, agent, roots, *rest in rows]


@functools.lru_cache(maxsize=16)
def _parse_roots(stored: str) -> tuple[str, ...]:
    return tuple(json.loads(stored))


@functools.lru_cache(maxsize=16)
def _prefixes(roots: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(os.path.join(root, "") for root in roots)


class Attribution:
    """For the length of one transaction. `ending` is the key of the run whose end is being recorded."""

    def __init__(self, database: Database, sql: sqlite3.Connection, ending: str = "") -> None:
        self._sql = sql
        self.runs = sorted(read_runs(sql), key=lambda run: run.key == ending)
        owners = {run.owner for run in self.runs}
        self._died_at = {owner: database.last_beat(owner) for owner in owners if not database.is_alive(owner)}
        self._trails = database.trails
        for trail in set(self._trails.values()):
            trail.catch_up()
        self._changes: dict[tuple[str, str], int] = {}
        self._overlaps: set[tuple[int, str]] = set()

    def record(
        self,
        step: Step,
        changed_at: int = 0,
        *,
        is_linked: bool = False,
        is_moved_in: Callable[[Run, Trail | None], bool] | None = None,
    ) -> Version | None:
        """Add `step` to the change of whoever made it. Returns its `after`, marked if a command was running.

        `changed_at` is the file's change time, or its folder's if it is gone. `is_linked`: it has several hard links.
        """
        path, before, after, _ = step
        runs = self._running(step, changed_at)
        if not runs or ((not before or before.flags & CACHE) and (not after or after.flags & CACHE)):
            return after
        last = self._sql.execute(_LAST_STEP, (os.fsencode(path),)).fetchone()
        run, doubts, others = self._author(runs, step, changed_at, is_linked, last[2] if last else None)
        change = self._change_of(run)
        for other in others:
            if other.agent != run.agent:
                self._note_overlap(change, other.key)
        is_repeat = last is not None and last[1] == change
        if after:
            if is_moved_in and run.kind != "outside" and is_moved_in(run, self._trails.get(run.key)):
                doubts |= MOVED_IN
            if is_repeat and (earlier := unpack(last[4])):
                doubts |= earlier.flags & (DOUBTS if earlier.inode == after.inode else DOUBTS & ~MOVED_IN)
            after = after.flagged(BY_COMMAND)
            step = Step(path, before, after.flagged(doubts & ~UNSURE if after.is_folder else doubts))
        if not is_repeat:
            journal.add_steps(self._sql, change, [step])
        elif not same(unpack(last[3]), after):
            # One step for each file, however often a job writes to it.
            self._sql.execute("UPDATE steps SET after = ? WHERE number = ?", (pack(step.after), last[0]))
        else:
            self._sql.execute("DELETE FROM steps WHERE number = ?", (last[0],))
            if not self._sql.execute("SELECT 1 FROM steps WHERE change = ?", (change,)).fetchone():
                drop_changes(self._sql, [change])
                del self._changes[run.key, run.kind]
        return after

    def _running(self, step: Step, changed_at: int) -> list[Run]:
        """The runs that could have reached this path at that time."""
        found = []
        for run in self.runs:
            if not step.path.startswith(_prefixes(run.roots)):
                continue
            # A killed server's command died with it, so what changed later is the user's.
            late = changed_at - self._died_at[run.owner] if run.owner in self._died_at else 0
            if late <= _DYING_NANOSECONDS or run.kind == "job":
                found.append(run)
            # A deletion has only its folder's time, which any later change there moves on.
            elif late <= _DOUBT_NANOSECONDS or step.after is None:
                found.append(run._replace(kind="job"))
        return found

    def _author(
        self, runs: list[Run], step: Step, changed_at: int, is_linked: bool, last_run: str | None
    ) -> tuple[Run, int, list[Run]]:
        """The likeliest author, the doubts about it, and the other commands that are as likely."""
        jobs: list[Run] = []
        traced: list[tuple[Run, int]] = []
        untraced: list[tuple[Run, int]] = []
        for run in runs:
            trail = self._trails.get(run.key)
            if run.kind == "job":
                jobs.append(run)
            elif not (trail and trail.is_complete):
                untraced.append((run, UNSURE))
            elif (doubts := trail.doubts(step, changed_at, is_linked)) is not None:
                traced.append((run, doubts))
        commands = traced or untraced
        if jobs:
            # A command goes before a job, except for lines added to that job's log.
            earlier = next((job for job in jobs if job.key == last_run), None)
            is_append = step.after is not None and step.after.flags & GROWING
            if not commands or (is_append and (earlier or holders.is_open_for_writing(step.path))):
                return earlier or jobs[-1], 0, []
        if not commands:
            return runs[-1]._replace(agent=USER, command="", kind="outside"), 0, []
        return *commands[-1], [run for run, _ in commands[:-1]]

    def _change_of(self, run: Run) -> int:
        if (key := (run.key, run.kind)) not in self._changes:
            row = self._sql.execute("SELECT number FROM changes WHERE run = ? AND kind = ?", key).fetchone()
            self._changes[key] = (
                row[0]
                if row
                else journal.add_change(self._sql, run.agent, run.kind, run.roots, command=run.command, run=run.key)
            )
        return self._changes[key]

    def _note_overlap(self, change: int, key: str) -> None:
        if (change, key) not in self._overlaps:
            self._overlaps.add((change, key))
            update = "UPDATE changes SET overlaps = overlaps || ?1 || ' ' WHERE number = ?2 AND NOT instr(overlaps, ?1)"
            self._sql.execute(update, (key, change))


_LAST_STEP = """
SELECT steps.number, change, run, before, after FROM steps JOIN changes ON changes.number = change
WHERE path = ? ORDER BY steps.number DESC LIMIT 1
"""
