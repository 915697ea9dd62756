"""Decides which entry of the history a difference from the baseline belongs to.

Every start and end of a command, in any server, first brings the baseline up to date. So a difference was made while
just the commands in the `runs` table were running, and it goes to the entry of one of them, whoever wrote the file.
If none was running, the difference is the user's, and only moves the baseline.
"""

import functools
import json
import os
import sqlite3
from collections.abc import Callable
from typing import NamedTuple

from tools.workspace.changes.history import records
from tools.workspace.changes.history.quota import drop_changes
from tools.workspace.changes.history.versions import (
    BY_COMMAND,
    CACHE,
    GROWING,
    RENAMED,
    Step,
    Version,
    pack,
    same,
    unpack,
)

# A command that runs for longer than this leaves the user time to save files, so undo treats its entry like a job's.
SLOW_SECONDS = 3.0
INTERRUPTED = "SELECT name, value FROM settings WHERE name GLOB 'interrupted *'"


class Run(NamedTuple):
    """A time during which changes go to one entry.

    Its kind is "command" from a command's start, or from text typed into a job, until that call's result.
    Between calls it is "job".
    """

    key: str
    agent: str
    roots: tuple[str, ...]
    command: str
    kind: records.Kind
    owner: str = ""
    # In nanoseconds since the epoch.
    began: int = 0


class _LastStep(NamedTuple):
    """The newest step that the history has for a path."""

    number: int
    change: int
    run: str | None
    before: Version | None
    after: Version | None
    state: int


def add_run(sql: sqlite3.Connection, run: Run) -> None:
    sql.execute("INSERT INTO runs VALUES (?, ?, ?, ?, ?, ?, ?)", (*run[:2], json.dumps(run.roots), *run[3:]))
    if run.kind == "job":
        # A command that goes on as a job keeps its entry.
        sql.execute("UPDATE changes SET kind = 'job' WHERE run = ?", (run.key,))


def end_interrupted(sql: sqlite3.Connection, run: Run) -> None:
    """For the run of a killed server. Its call has no line in the audit log, so it is kept for `take_interrupted`."""
    sql.execute("DELETE FROM runs WHERE key = ?", (run.key,))
    if run.kind == "command":
        (change_id,) = sql.execute("SELECT id FROM changes WHERE run = ?", (run.key,)).fetchone() or ("",)
        row = (f"interrupted {run.key}", json.dumps([run.agent, run.command, change_id]))
        sql.execute("INSERT OR REPLACE INTO settings VALUES (?, ?)", row)


def take_interrupted(sql: sqlite3.Connection) -> list[list[str]]:
    """The agent, the command and the id of the change, if any, for each."""
    rows = sql.execute(INTERRUPTED).fetchall()
    sql.executemany("DELETE FROM settings WHERE name = ?", [row[:1] for row in rows])
    return [json.loads(value) for _, value in rows]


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
    """Adds steps to the entries of the running commands, for the length of one transaction.

    `seen_at` is when the look at the disk began, in nanoseconds. `ending` is the key of the run that has just ended.
    """

    def __init__(self, sql: sqlite3.Connection, seen_at: int, ending: str = "") -> None:
        self._sql = sql
        self._seen_at = seen_at
        self.runs = sorted(read_runs(sql), key=lambda run: run.key == ending)
        self._changes: dict[str, int] = {}
        self._overlaps: set[tuple[int, str]] = set()

    def record(self, step: Step, existed_before: Callable[[str, int], bool] | None = None) -> Version | None:
        """Returns the step's `after`, marked if a command was running.

        `existed_before` tells whether the file at a path was made before a given moment.
        """
        path, before, after, _ = step
        runs = [run for run in self.runs if path.startswith(_prefixes(run.roots))]
        if not runs or ((not before or before.flags & CACHE) and (not after or after.flags & CACHE)):
            return after
        row = self._sql.execute(_LAST_STEP, (os.fsencode(path),)).fetchone()
        last = _LastStep(row[0], row[1], row[2], unpack(row[3]), unpack(row[4]), row[5]) if row else None
        *others, run = _candidates(runs, after, last)
        change = self._change_of(run)
        for other in others:
            if other.agent != run.agent:
                self._note_overlap(change, other.key)
        if after:
            after = after.flagged(BY_COMMAND)
            is_renamed = not before and existed_before and existed_before(path, run.began)
            step = Step(path, before, after.flagged(RENAMED) if is_renamed else after)
        if not last or last.change != change or last.state:
            records.add_steps(self._sql, change, [step])
        elif not same(last.before, after):
            # One step for each file, however often a job writes to it.
            self._sql.execute("UPDATE steps SET after = ? WHERE number = ?", (pack(step.after), last.number))
            if after and after.is_file and not after.flags & GROWING:
                # It is now the newest step, which a bare undo looks for. One more line in a log does not count.
                self._sql.execute("DELETE FROM steps WHERE number = ?", (last.number,))
                records.add_steps(self._sql, change, [Step(path, last.before, step.after)])
        else:
            self._sql.execute("DELETE FROM steps WHERE number = ?", (last.number,))
            if not self._sql.execute("SELECT 1 FROM steps WHERE change = ?", (change,)).fetchone():
                drop_changes(self._sql, [change])
                del self._changes[run.key]
        return after

    def _change_of(self, run: Run) -> int:
        if run.key not in self._changes:
            sql, is_slow = self._sql, run.kind == "command" and self._seen_at - run.began > SLOW_SECONDS * 1e9
            kind = "slow" if is_slow else run.kind
            if row := sql.execute("SELECT number FROM changes WHERE run = ? AND agent = ?", run[:2]).fetchone():
                sql.execute("UPDATE changes SET kind = ? WHERE number = ? AND kind = 'command'", (kind, row[0]))
            self._changes[run.key] = (
                row[0] if row else records.add_change(sql, run.agent, kind, run.roots, command=run.command, run=run.key)
            )
        return self._changes[run.key]

    def _note_overlap(self, change: int, key: str) -> None:
        if (change, key) not in self._overlaps:
            self._overlaps.add((change, key))
            update = "UPDATE changes SET overlaps = overlaps || ?1 || ' ' WHERE number = ?2 AND NOT instr(overlaps, ?1)"
            self._sql.execute(update, (key, change))


def _candidates(runs: list[Run], after: Version | None, last: _LastStep | None) -> list[Run]:
    """The runs with an equal claim to a step. The last of them gets it. A command goes before a job."""
    commands = [run for run in runs if run.kind != "job"]
    same_job = [run for run in runs if run.kind == "job" and last and run.key == last.run]
    # A log that keeps growing stays in its job's entry. Otherwise it would be in every command's entry, and its next
    # line would stand in the way of undoing that command.
    was_log = last and last.after and (last.after.flags & GROWING or not last.before)
    if same_job and was_log and after and after.flags & GROWING:
        return same_job
    return commands or same_job or runs[-1:]


_LAST_STEP = """
SELECT steps.number, change, run, before, after, state FROM steps JOIN changes ON changes.number = change
WHERE path = ? ORDER BY steps.number DESC LIMIT 1
"""
