"""Which steps are undone. Each undo notes the states that it sets, so that a redo can set them back, file by file."""

import os
import sqlite3
from collections.abc import Collection, Mapping
from enum import IntEnum

from tools.workspace.changes.history.versions import same, unpack


class State(IntEnum):
    STANDING = 0
    UNDONE = 1
    # An undo had to leave it, and said so. It is still on the disk, but a bare undo no longer stops at it.
    LEFT = 2


def note(sql: sqlite3.Connection, undo: int, states: Mapping[int, State]) -> None:
    """Save the states that steps are to have once `undo` has landed. The keys are the steps' numbers."""
    rows = ((undo, step, int(state)) for step, state in states.items())
    sql.executemany("INSERT INTO marks SELECT ?1, number, state, ?3 FROM steps WHERE number = ?2 AND state != ?3", rows)


def apply(sql: sqlite3.Connection, undo: int) -> None:
    marks = sql.execute("SELECT becomes, step FROM marks WHERE undo = ?", (undo,)).fetchall()
    if marks:
        sql.executemany("UPDATE steps SET state = ? WHERE number = ?", marks)
        sql.execute(_UPDATE_CHANGES, (undo,))


def before(sql: sqlite3.Connection, undo: int, redone: Collection[str] | None = None) -> dict[int, State]:
    """The states that come back when the steps of `undo` on the `redone` paths are taken back. None stands for all."""
    own = sql.execute("SELECT path, source, state FROM steps WHERE change = ?", (undo,)).fetchall()
    touched = {path for row in own for path in row[:2] if path}
    standing = {path for row in own for path in row[:2] if path and row[2] != State.UNDONE}
    paths = standing if redone is None else standing.intersection(map(os.fsencode, redone))
    marks = sql.execute("SELECT step, was, path FROM marks JOIN steps ON number = step WHERE undo = ?", (undo,))
    # Where the undo had nothing to write, the state comes back with its last file.
    return {
        step: State(was) for step, was, path in marks if path in paths or (paths == standing and path not in touched)
    }


def rewound(sql: sqlite3.Connection, path: str, step: int, change: int) -> dict[int, State]:
    """The states once the file is put back as that step of that change found it, whatever came later."""
    name = os.fsencode(path)
    later = sql.execute("SELECT number FROM steps WHERE path = ? AND number >= ? AND source IS NULL", (name, step))
    undone = {number: State.UNDONE for (number,) in later}
    earlier = sql.execute(_MARKS_SINCE, (change, name)) if len(undone) > 1 else ()
    return {number: State(was) for number, was in earlier} | undone


def infer(sql: sqlite3.Connection, undo: int) -> None:
    """For an undo of format 1 or 2, which named the changes that it took back whole, and none if it took some paths."""
    states: dict[int, State] = {}
    changes = sql.execute("SELECT change FROM undoes WHERE undo = ? ORDER BY change DESC", (undo,)).fetchall()
    for (change,) in changes:
        steps = sql.execute("SELECT number FROM steps WHERE change = ?", (change,)).fetchall()
        states |= {number: State.UNDONE for (number,) in steps} | before(sql, change)
    own = [] if changes else sql.execute("SELECT path, after FROM steps WHERE change = ?", (undo,)).fetchall()
    for path, after in own:
        passed = []
        for number, found in sql.execute(_EARLIER_STEPS, (path, undo)).fetchall():
            passed.append(number)
            if same(unpack(found), unpack(after)):
                states |= dict.fromkeys(passed, State.UNDONE)
                break
    note(sql, undo, states)


# A job whose entry is undone gets a new one for what it writes next.
_UPDATE_CHANGES = f"""
UPDATE changes SET (undone, run) = (
    SELECT count(*) = 0, CASE WHEN count(*) THEN run END
    FROM steps WHERE change = changes.number AND state != {State.UNDONE})
WHERE number IN (SELECT change FROM marks CROSS JOIN steps ON steps.number = step WHERE undo = ?)
"""
_MARKS_SINCE = """
SELECT step, was FROM steps CROSS JOIN marks ON step = number
WHERE path = ?2 AND undo IN (SELECT change FROM steps WHERE path = ?2 AND change >= ?1) ORDER BY undo DESC
"""
_EARLIER_STEPS = f"""
SELECT steps.number, before FROM steps CROSS JOIN changes ON change = changes.number
WHERE path = ? AND change < ? AND source IS NULL AND state = {State.STANDING} AND kind != 'undo'
ORDER BY steps.number DESC
"""
