"""Takes in the history of format 1, under its own ids. The old files are left alone: an old server may still use them.

Format 1 is a row of segments, each named by the time of its start. `NAME.index` has a line for each change: `+` if it
landed, `-` if it failed or else `?`, then JSON. `NAME.bytes` holds the bytes that the changes removed.
"""

import contextlib
import json
import os
import sqlite3
import stat
import time
from datetime import datetime
from pathlib import Path
from typing import Any

from tools.workspace.changes.history import records, states
from tools.workspace.changes.history.contents import Contents, splice
from tools.workspace.changes.history.database import Database
from tools.workspace.changes.history.quota import MAX_SECONDS
from tools.workspace.changes.history.versions import Step, Version, digest_of

# Format 1 did not note what kind of thing it moved, unless that was a file that it could read.
UNKNOWN = Version(0)

_FOLDER = Version(stat.S_IFDIR | 0o755)


def exists(database: Database) -> bool:
    return os.access(f"{database.state}{os.sep}history", os.F_OK)


def take_in(database: Database, contents: Contents) -> None:
    """Cheap when there is nothing new."""
    if not exists(database):
        return
    try:
        with os.scandir(os.path.join(database.state, "history")) as found:
            indexes = {entry.name: entry.stat() for entry in found if entry.name.endswith(".index")}
    except OSError:
        return
    seen = dict(database.rows("SELECT name, version FROM imported WHERE version IS NOT NULL"))
    versions = {name: f"{info.st_size} {info.st_mtime_ns}" for name, info in indexes.items()}
    fresh = sorted(name for name in indexes if seen.get(name) != versions[name])
    logged = _logged_changes(database.state) if fresh else {}
    for name in fresh:
        index = database.state / "history" / name
        with contextlib.suppress(FileNotFoundError), database.writing() as sql:
            for line in index.read_bytes().split(b"\n"):
                # A line that a kill cut short is passed over: its change was never made.
                with contextlib.suppress(ValueError, LookupError, TypeError):
                    if line.startswith((b"+", b"?")) and (fields := json.loads(line[1:]))["format"] == 1:
                        agent, at = logged.get(fields["id"], ("", indexes[name].st_mtime))
                        _add(sql, contents, index, fields, agent, at, has_landed=line.startswith(b"+"))
            sql.execute("INSERT OR REPLACE INTO imported VALUES (?, ?)", (name, versions[name]))
    for name, info in indexes.items():
        if info.st_mtime < time.time() - MAX_SECONDS:
            for suffix in (".bytes", ".index"):
                with contextlib.suppress(OSError):
                    (database.state / "history" / name).with_suffix(suffix).unlink()


def _add(
    sql: sqlite3.Connection,
    contents: Contents,
    index: Path,
    fields: dict[str, Any],
    agent: str,
    at: float,
    has_landed: bool,
) -> None:
    step, made = _step_of(fields), _folders_made(fields)
    if not sql.execute("INSERT OR IGNORE INTO imported VALUES (?, NULL)", (fields["id"],)).rowcount:
        return
    kind: records.Kind = "undo" if fields["undoes"] else "tool"
    # With no living owner, recovery looks at the file to see whether the change was made.
    owner = None if has_landed else ""
    number = records.add_change(sql, agent, kind, fields["roots"], owner=owner, change_id=fields["id"], at=at)
    records.add_steps(sql, number, [*made, step])
    if step.before and step.before.digest:
        removed = b""
        with contextlib.suppress(FileNotFoundError), index.with_suffix(".bytes").open("rb") as store:
            store.seek(fields["start"])
            removed = store.read(fields["size"])
        if fields["head"] or fields["tail"]:
            patch = (number, step.before.digest, step.after and step.after.digest, fields["head"], fields["tail"])
            sql.execute("INSERT INTO patches VALUES (?, ?, ?, ?, ?, ?)", (*patch, removed))
        elif digest_of(removed) == step.before.digest:
            contents.add(contents.stage(removed))
    sql.execute("INSERT INTO undoes SELECT ?, number FROM changes WHERE id = ?", (number, fields["undoes"]))
    if fields["undoes"]:
        states.infer(sql, number)
    if has_landed:
        states.apply(sql, number)


def _step_of(fields: dict[str, Any]) -> Step:
    def version(digest: str | None) -> Version | None:
        size = fields["head"] + fields["size"] + fields["tail"]
        return Version(stat.S_IFREG | fields["mode"], size, digest=bytes.fromhex(digest)) if digest else None

    if fields["to"]:
        return Step(fields["to"], None, version(fields["after"]) or UNKNOWN, fields["path"])
    return Step(fields["path"], version(fields["before"]), version(fields["after"]))


def _folders_made(fields: dict[str, Any]) -> list[Step]:
    parents = Path(fields["to"] or fields["path"]).parents[: fields["made"]]
    return [Step(str(folder), None, _FOLDER) for folder in reversed(parents)]


def _logged_changes(state: Path) -> dict[str, tuple[str, float]]:
    """Format 1 has no agent or time for a change, but the audit log does."""
    logged = {}
    for file in (state / "audit").glob("*.jsonl"):
        with contextlib.suppress(OSError), file.open("rb") as lines:
            for line in lines:
                if b'"undo":' in line:
                    with contextlib.suppress(ValueError, LookupError, TypeError):
                        entry = json.loads(line)
                        logged[entry["undo"]] = (entry["agent"], datetime.fromisoformat(entry["time"]).timestamp())
    return logged


def rebuild(database: Database, contents: Contents, digest: bytes) -> bool:
    """Save the content with this digest, if a row of patches leads to it from one that is saved."""
    patches = database.rows("SELECT change, digest, base FROM patches ORDER BY change")
    # For each content that was reached, the patch that turns it into one that is nearer to the goal.
    ways: dict[bytes, tuple[int, bytes] | None] = {digest: None}
    for change, result, base in patches:
        if result in ways and base not in ways:
            ways[base] = (change, result)
    start = next((one for one in ways if contents.has(one)), None)
    if start is None:
        return False
    data = contents.read(start)
    while way := ways[start]:
        ((head, middle, tail),) = database.rows("SELECT head, data, tail FROM patches WHERE change = ?", way[0])
        data, start = splice(data, head, middle, tail), way[1]
    if digest_of(data) == digest:
        contents.add(contents.stage(data, digest))
    return contents.has(digest)
