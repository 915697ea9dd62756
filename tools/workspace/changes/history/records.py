"""Adding changes and their steps to the tables. Each function runs within its caller's transaction."""

import json
import os
import sqlite3
import time
from collections.abc import Iterable, Sequence
from typing import Literal

from tools.workspace.changes.history.versions import Step, Version, pack, unpack

# "slow" is a command that ran for more than `attribution.SLOW_SECONDS`. "outside" is no longer recorded: earlier
# releases used it for what the user changed while a command ran.
Kind = Literal["tool", "command", "slow", "job", "undo", "outside"]
STEP_COLUMNS = "path, before, after, source"


def add_change(
    sql: sqlite3.Connection,
    agent: str,
    kind: Kind,
    roots: Sequence[str],
    *,
    command: str = "",
    owner: str | None = None,
    run: str | None = None,
    change_id: str = "",
    at: float | None = None,
) -> int:
    row = (change_id or new_id(), at or time.time(), agent, kind, command, json.dumps(list(roots)), owner, run)
    columns = "id, time, agent, kind, command, roots, owner, run"
    return sql.execute(f"INSERT INTO changes ({columns}) VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row).lastrowid or 0


def new_id() -> str:
    return os.urandom(6).hex()


def add_steps(sql: sqlite3.Connection, change: int, steps: Iterable[Step]) -> None:
    rows = (
        (change, os.fsencode(path), pack(before), pack(after), os.fsencode(source) if source else None)
        for path, before, after, source in steps
    )
    sql.executemany(f"INSERT INTO steps (change, {STEP_COLUMNS}) VALUES (?, ?, ?, ?, ?)", rows)


def step_of(row: Sequence[bytes]) -> Step:
    """From `STEP_COLUMNS`."""
    return Step(os.fsdecode(row[0]), unpack(row[1]), unpack(row[2]), os.fsdecode(row[3]) if row[3] else None)


def complete_step(sql: sqlite3.Connection, path: str, version: Version) -> None:
    """Give the digest of `version` to the step that made it, if its command did not wait for the file to be read."""
    last = "SELECT number, after FROM steps WHERE path = ? ORDER BY number DESC LIMIT 1"
    for number, packed in sql.execute(last, (os.fsencode(path),)).fetchall():
        if (after := unpack(packed)) and not (after.digest or after.is_opaque) and after.identity == version.identity:
            completed = pack(after._replace(digest=version.digest))
            sql.execute("UPDATE steps SET after = ? WHERE number = ?", (completed, number))
