"""Brings a history of format 2 up to format 3, in which each step, and not only each change, can be undone."""

import sqlite3

from tools.workspace.changes.history import states

# A new history is made as format 2 and then upgraded, so that the two cannot differ.
_ADDITIONS = (
    "ALTER TABLE steps ADD COLUMN state INTEGER NOT NULL DEFAULT 0",
    """CREATE TABLE marks (
        undo INTEGER, step INTEGER, was INTEGER, becomes INTEGER, PRIMARY KEY (undo, step)) WITHOUT ROWID""",
    "PRAGMA user_version = 3",
)


def upgrade(sql: sqlite3.Connection) -> None:
    """All of it or nothing. The caller closes the connection if it fails."""
    sql.execute("BEGIN IMMEDIATE")
    for statement in _ADDITIONS:
        sql.execute(statement)
    for undo, owner in sql.execute("SELECT number, owner FROM changes WHERE kind = 'undo' ORDER BY number").fetchall():
        states.infer(sql, undo)
        if owner is None:
            states.apply(sql, undo)
    sql.execute("COMMIT")
