"""Whose change a difference from the baseline is.

Every start and end of a command, in any server, first brings the baseline up to date. So a difference was made while
just the commands in the `runs` table were running. With none, it is the user's, and only moves the baseline.
"""

import json
import os
import sqlite3
from collections.abc import Sequence
from typing import NamedTuple

from tools.base.wording import is_within
from tools.workspace.changes import holders
from tools.workspace.changes.history import journal
from tools.workspace.changes.history.database import Database
from tools.workspace.changes.history.quota import drop_changes
from tools.workspace.changes.history.versions import (
    BY_COMMAND,
    CACHE,
    GROWING,
    MOVED_IN,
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
    """A command, from its start or its last input until a result shows it, or else a job in between."""

    key: str
    owner: str
    agent: str
    roots: Sequence[str]
    command: str
    is_job: bool


def add_run(sql: sqlite3.Connection, run: Run) -> None:
    sql.execute("INSERT OR REPLACE INTO runs VALUES (?, ?, ?, ?, ?, ?)", run._replace(roots=json.dumps(run.roots)))


def read_runs(sql: sqlite3.Connection) -> list[Run]:
    """Oldest first."""
    runs = (Run(*row) for row in sql.execute("SELECT * FROM runs ORDER BY rowid"))
    return [run._replace(roots=json.loads(str(run.roots))) for run in runs]


class Attribution:
    """For the length of one transaction. `ending` is the key of the run whose end is being recorded."""

    def __init__(self, database: Database, sql: sqlite3.Connection, ending: str = "") -> None:
        self._sql = sql
        self.runs = sorted(read_runs(sql), key=lambda run: run.key == ending)
        owners = {run.owner for run in self.runs}
        self._died_at = {owner: database.last_beat(owner) for owner in owners if not database.is_alive(owner)}
        self._changes: dict[tuple[str, bool], int] = {}
        self._overlaps: set[tuple[int, str]] = set()

    def record(self, step: Step, changed_at: int = 0, *, is_moved_in: bool = False) -> Version | None:
        """Add `step` to the change of whoever made it. Returns its `after`, marked if that was a command.

        `changed_at` is the file's change time, or its folder's if it is gone.
        """
        runs = [
            run
            for run in (self._allow_for_kill(run, step, changed_at) for run in self.runs)
            if run and any(is_within(step.path, root) for root in run.roots)
        ]
        if not runs or all(version is None or version.flags & CACHE for version in (step.before, step.after)):
            return step.after
        if step.after:
            step = step._replace(after=step.after._replace(flags=step.after.flags | BY_COMMAND))
        last = self._sql.execute(_LAST_STEP, (os.fsencode(step.path),)).fetchone()
        marked, earlier = step.after, unpack(last[4]) if last else None
        run = self._choose(runs, step, last[2] if last else None)
        change = self._change_of(run)
        for other in runs:
            if not (run.is_job or other.is_job) and other.agent != run.agent:
                self._note_overlap(change, other.key)
        if marked and earlier and last[1] == change and earlier.inode == marked.inode:
            is_moved_in |= bool(earlier.flags & MOVED_IN)
        if marked and is_moved_in:
            step = step._replace(after=marked._replace(flags=marked.flags | MOVED_IN))
        if not last or last[1] != change:
            journal.add_steps(self._sql, change, [step])
        elif not same(unpack(last[3]), step.after):
            # One step for each file, however often a job writes to it.
            self._sql.execute("UPDATE steps SET after = ? WHERE number = ?", (pack(step.after), last[0]))
        else:
            self._sql.execute("DELETE FROM steps WHERE number = ?", (last[0],))
            if not self._sql.execute("SELECT 1 FROM steps WHERE change = ?", (change,)).fetchone():
                drop_changes(self._sql, [change])
                del self._changes[run.key, run.is_job]
        return marked

    def _allow_for_kill(self, run: Run, step: Step, changed_at: int) -> Run | None:
        """A killed server's command died with it, so what changed later is the user's."""
        if run.owner not in self._died_at or run.is_job:
            return run
        late = changed_at - self._died_at[run.owner]
        if late <= _DYING_NANOSECONDS:
            return run
        # A deletion has only its folder's time, which any later change there moves on.
        return run._replace(is_job=True) if late <= _DOUBT_NANOSECONDS or step.after is None else None

    def _choose(self, runs: list[Run], step: Step, last_run: str | None) -> Run:
        """A command goes before a job, except for lines added to that job's log."""
        jobs = [run for run in runs if run.is_job]
        commands = [run for run in runs if not run.is_job]
        earlier = next((job for job in jobs if job.key == last_run), None)
        if not commands:
            return earlier or jobs[-1]
        is_append = step.after is not None and step.after.flags & GROWING
        if jobs and is_append and (earlier or holders.is_open_for_writing(step.path)):
            return earlier or jobs[-1]
        return commands[-1]

    def _change_of(self, run: Run) -> int:
        if (run.key, run.is_job) not in self._changes:
            kind: journal.Kind = "job" if run.is_job else "command"
            found = self._sql.execute("SELECT number FROM changes WHERE run = ? AND kind = ?", (run.key, kind))
            row = found.fetchone()
            self._changes[run.key, run.is_job] = (
                row[0]
                if row
                else journal.add_change(self._sql, run.agent, kind, run.roots, command=run.command, run=run.key)
            )
        return self._changes[run.key, run.is_job]

    def _note_overlap(self, change: int, key: str) -> None:
        if (change, key) not in self._overlaps:
            self._overlaps.add((change, key))
            update = "UPDATE changes SET overlaps = overlaps || ?1 || ' ' WHERE number = ?2 AND NOT instr(overlaps, ?1)"
            self._sql.execute(update, (key, change))


_LAST_STEP = """
SELECT steps.number, change, run, before, after FROM steps JOIN changes ON changes.number = change
WHERE path = ? ORDER BY steps.number DESC LIMIT 1
"""
