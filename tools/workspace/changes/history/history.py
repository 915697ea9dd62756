"""One workspace's history: what is in it, and adding the changes that this process makes itself."""

import contextlib
import json
import os
import sqlite3
import stat
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from tools.base.errors import ToolError
from tools.base.wording import readable
from tools.workspace.changes.history import format1, records, states
from tools.workspace.changes.history.attribution import Attribution
from tools.workspace.changes.history.baseline import Baseline
from tools.workspace.changes.history.contents import Contents, Staged
from tools.workspace.changes.history.database import Database, HistoryError
from tools.workspace.changes.history.quota import Quota, drop_changes
from tools.workspace.changes.history.states import State
from tools.workspace.changes.history.versions import Step, pack, same, version_of
from tools.workspace.tree.tree import shown_from

_CHANGE = "SELECT number, id, time, agent, kind, command, roots, overlaps != '', undone FROM changes"


class Change(NamedTuple):
    # Rises with each change.
    number: int
    id: str
    # Seconds since the epoch.
    time: float
    agent: str
    kind: records.Kind
    # The start of the command, if one made it.
    command: str
    roots: list[str]
    # Another agent's command ran at the same time, so the change may be partly that one's.
    overlapped: bool
    # All of its files have gone back. `History.count` tells whether some have.
    undone: bool

    @property
    def is_shared(self) -> bool:
        """Whether some of it may be the work of the user or of another agent."""
        return self.overlapped or self.may_hold_users_work

    @property
    def may_hold_users_work(self) -> bool:
        return self.kind in ("job", "slow")

    def shown(self, path: str) -> str:
        return shown_from(self.roots[0], path)


class Recorded(NamedTuple):
    """A step as the history has it."""

    number: int
    change: int
    state: State
    step: Step


@dataclass
class Pending:
    """A change that is saved and not yet made. Whoever makes it puts each true `after` in `steps`."""

    number: int
    id: str
    steps: list[Step]
    roots: Sequence[str]


class History:
    def __init__(self, state: Path) -> None:
        self.database = Database.share(state)
        self.contents = Contents(self.database)
        self.quota = Quota(self.database, self.contents)
        self._is_open = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()

    def close(self) -> None:
        if self._is_open:
            self._is_open = False
            self.database.release()

    def exists(self) -> bool:
        return self.database.exists() or format1.exists(self.database)

    def changes(self, *, agent: str | None = None, since: float = 0, limit: int = -1) -> list[Change]:
        """Newest first."""
        return self._changes(
            "(?1 IS NULL OR agent = ?1) AND time >= ?2 ORDER BY number DESC LIMIT ?3", agent, since, limit
        )

    def standing(self, agent: str | None) -> list[Change]:
        """The edits and commands that are not undone. A job's entry grows, so the one with the newest step is first."""
        condition = f"""(?1 IS NULL OR agent = ?1) AND NOT undone AND kind NOT IN ('undo', 'outside')
            AND EXISTS (SELECT 1 FROM steps WHERE change = changes.number AND state = {State.STANDING})
            ORDER BY (SELECT max(steps.number) FROM steps WHERE change = changes.number) DESC"""
        return self._changes(condition, agent)

    def has_standing(self, agent: str) -> bool:
        return bool(self._changes("agent = ? AND NOT undone AND kind NOT IN ('undo', 'outside') LIMIT 1", agent))

    def find(self, change_id: str) -> Change:
        if found := self._changes("id = ?", readable(change_id.strip().lower())):
            return found[0]
        raise ToolError(f"There is no change {readable(change_id[:40])} in this folder's history. `log` shows the ids.")

    def _changes(self, condition: str, *values: object) -> list[Change]:
        if not self.exists():
            return []
        format1.take_in(self.database, self.contents)
        rows = self.database.rows(f"{_CHANGE} WHERE owner IS NULL AND {condition}", *values)
        return [Change._make([*row[:6], json.loads(row[6]), bool(row[7]), bool(row[8])]) for row in rows]

    def count(self, change: Change, *, only_undone: bool = False) -> int:
        """How many files and folders it changed, or how many of those have gone back."""
        query = f"SELECT count(*) FROM steps WHERE change = ? {f'AND state = {State.UNDONE}' if only_undone else ''}"
        return int(self.database.value(query, change.number))

    def steps(self, changes: Iterable[Change | Pending]) -> list[Step]:
        """In the order in which they were made, the undone ones too."""
        return [one.step for one in self.recorded(changes)]

    def recorded(self, changes: Iterable[Change | Pending]) -> list[Recorded]:
        """As `steps`, with the state of each."""
        query = f"SELECT {records.STEP_COLUMNS}, number, change, state FROM steps WHERE change = ?"
        rows = [row for change in changes for row in self.database.rows(query, change.number)]
        rows.sort(key=lambda row: row[4])
        return [Recorded(row[4], row[5], State(row[6]), records.step_of(row)) for row in rows]

    def taken_back_by(self, undo: Change) -> list[Change]:
        """Wholly or in part."""
        return self._changes("number IN (SELECT change FROM undoes WHERE undo = ?)", undo.number)

    def later_changes(self, paths: Iterable[str], changes: Sequence[Change]) -> list[Change]:
        """The others that still stand and have touched `paths` since the first of `changes`. Newest first."""
        numbers = {change.number for change in changes}
        condition = f"""kind != 'undo' AND number IN (SELECT change FROM steps WHERE path = ?1
            AND state != {State.UNDONE} AND number > (SELECT min(number) FROM steps WHERE change = ?2))"""
        found = {one.number: one for path in paths for one in self._changes(condition, os.fsencode(path), min(numbers))}
        return [found[number] for number in sorted(found.keys() - numbers, reverse=True)]

    def has_content(self, digest: bytes | None) -> bool:
        return bool(digest and (self.contents.has(digest) or format1.rebuild(self.database, self.contents, digest)))

    def begin(
        self,
        agent: str,
        roots: Sequence[str],
        steps: list[Step],
        contents: Iterable[Staged] = (),
        undoes: Sequence[Change] | None = None,
        new_states: Mapping[int, State] | None = None,
    ) -> Pending:
        """Save a change before it is made. `land` or `discard` must follow.

        An undo names the changes that it `undoes`, wholly or in part, and the `new_states` of steps by their numbers.
        """
        change_id, owner = records.new_id(), self.database.owner
        with self.database.writing() as sql:
            self.contents.add(*contents)
            for path, before, after, source in steps:
                if (found := after if source else before) and found.digest:
                    records.complete_step(sql, source or path, found)
            self._account_for_commands(sql, steps)
            kind: records.Kind = "tool" if undoes is None else "undo"
            number = records.add_change(sql, agent, kind, roots, owner=owner, change_id=change_id)
            records.add_steps(sql, number, steps)
            sql.executemany("INSERT INTO undoes VALUES (?, ?)", ((number, change.number) for change in undoes or ()))
            if new_states:
                states.note(sql, number, new_states)
            self.database.under_way.add(change_id)
        return Pending(number, change_id, steps, roots)

    def land(self, change: Pending) -> None:
        """If this cannot be noted now, recovery will find that the change was made."""
        with contextlib.suppress(HistoryError):
            with self._settling(change) as sql:
                numbers = sql.execute("SELECT number FROM steps WHERE change = ? ORDER BY number", (change.number,))
                rows = [(pack(step.after), number) for (number,), step in zip(numbers, change.steps, strict=False)]
                sql.executemany("UPDATE steps SET after = ? WHERE number = ?", rows)
                sql.execute("UPDATE changes SET owner = NULL WHERE number = ?", (change.number,))
                states.apply(sql, change.number)
                _move_baseline(Baseline(sql), change.steps)
            self.quota.enforce_after(sum(one.size for step in change.steps for one in (step.before, step.after) if one))

    def discard(self, change: Pending) -> None:
        with contextlib.suppress(HistoryError), self._settling(change) as sql:
            drop_changes(sql, [change.number])

    def is_pending(self, change: Pending) -> bool:
        return self.database.value("SELECT owner FROM changes WHERE number = ?", change.number) is not None

    def abandoned(self) -> list[Pending]:
        """The changes that were begun by a process that is dead, or that this one could not settle."""
        database, found = self.database, []
        if not self.exists():
            return []
        format1.take_in(database, self.contents)
        with database.reading():
            unfinished = "SELECT number, id, roots, owner FROM changes INDEXED BY unfinished WHERE owner IS NOT NULL"
            for number, change_id, roots, owner in database.rows(unfinished):
                if not (change_id in database.under_way if owner == database.owner else database.is_alive(owner)):
                    found.append(Pending(number, change_id, [], json.loads(roots)))
                    found[-1].steps = self.steps(found[-1:])
        return sorted(found, key=lambda change: -change.number)

    @contextlib.contextmanager
    def _settling(self, change: Pending) -> Iterator[sqlite3.Connection]:
        with contextlib.ExitStack() as stack:
            stack.callback(self.database.under_way.discard, change.id)
            yield stack.enter_context(self.database.writing())

    def _account_for_commands(self, sql: sqlite3.Connection, steps: list[Step]) -> None:
        """What a running command has done to these files so far is its own change, and comes before this one."""
        if not sql.execute("SELECT 1 FROM runs").fetchone():
            return
        attribution, baseline = Attribution(sql, time.time_ns()), Baseline(sql)
        seen: set[str] = set()
        for step in steps:
            path, found = (step.source, step.after) if step.source else (step.path, step.before)
            if path in seen or not _reach(baseline, attribution, os.path.dirname(path), seen):
                continue
            seen.update([path, step.path])
            known = baseline.version(path)
            is_plain = not any(version and (version.is_opaque or version.is_folder) for version in (known, found))
            if is_plain and not same(known, found) and (found is None or self.contents.has(found.digest)):
                baseline.put(path, attribution.record(Step(path, known, found)))


def _reach(baseline: Baseline, attribution: Attribution, folder: str, ours: set[str]) -> bool:
    """Whether the baseline covers `folder`. If a running command has just made it, that is recorded now."""
    if baseline.folder_id(folder) is not None:
        return True
    parent = os.path.dirname(folder)
    if parent == folder or folder in ours or not _reach(baseline, attribution, parent, ours):
        return False
    try:
        info = os.lstat(folder)
    except OSError:
        return False
    if baseline.version(folder) or not stat.S_ISDIR(info.st_mode):
        return False
    baseline.put(folder, attribution.record(Step(folder, None, version_of(info))))
    baseline.add_folder(folder)
    return True


def _move_baseline(baseline: Baseline, steps: list[Step]) -> None:
    """Keeps a file tool's change out of the entry of a command that is running meanwhile."""
    for step in steps:
        if step.source:
            baseline.move(step.source, step.path)
        elif baseline.folder_id(os.path.dirname(step.path)) is not None:
            known = baseline.version(step.path)
            if known and known.is_opaque:
                continue
            baseline.put(step.path, step.after)
            if step.after and step.after.is_entered:
                baseline.add_folder(step.path)
            elif known and known.is_folder:
                baseline.remove_below(step.path)
