"""What a command's result says about the files that it changed."""

import functools
import os
from collections.abc import Sequence
from typing import NamedTuple

from tools.base.wording import USER, is_within, readable
from tools.workspace.changes import repositories
from tools.workspace.changes.history import records
from tools.workspace.changes.history.attribution import read_runs
from tools.workspace.changes.history.history import Change, History
from tools.workspace.changes.history.versions import GROWING, Step, same_content, unpack
from tools.workspace.changes.moves import with_folder_moves
from tools.workspace.snapshots.summary import about_deletions, beyond_undo, listed, summarise

_NEW_STEPS = f"""
SELECT {records.STEP_COLUMNS}, steps.number, id FROM steps CROSS JOIN changes ON change = changes.number
WHERE steps.number > ?1 AND (instr(run, ?2) OR instr(overlaps, ?2))
ORDER BY steps.number
"""
_EARLIER_STEP = """
SELECT agent, after, kind = 'job' OR undone FROM steps CROSS JOIN changes ON change = changes.number
WHERE path = ? AND steps.number < ? ORDER BY steps.number DESC LIMIT 1
"""


class Report(NamedTuple):
    notice: str = ""
    undo_id: str = ""
    # The number of the last step that it covers.
    last_step: int = 0


def last_step(history: History) -> int:
    return int(history.database.value("SELECT max(number) FROM steps") or 0)


def has_other_job(history: History, key: str, roots: Sequence[str]) -> bool:
    """Whether a job that can write in `roots` is running, apart from the runs whose keys start with `key`."""
    with history.database.reading() as sql:
        jobs = [run for run in read_runs(sql) if run.kind == "job" and not run.key.startswith(key)]
    return any(is_within(a, b) or is_within(b, a) for job in jobs for a in job.roots for b in roots)


def report(history: History, key: str, agent: str, after_step: int, *, is_copying: bool, beside_job: bool) -> Report:
    """On the steps, later than `after_step`, of every run whose key starts with `key`."""
    by_change: dict[str, list[tuple[Step, int]]] = {}
    for row in (rows := history.database.rows(_NEW_STEPS, after_step, key)):
        by_change.setdefault(row[-1], []).append((records.step_of(row), row[-2]))
    sentences, undo_id = [], ""
    for change_id, numbered in by_change.items():
        change, steps = history.find(change_id), with_folder_moves([step for step, _ in numbered])
        summary = summarise(steps, change.shown, contents=history.contents)
        if change.agent != agent:
            sentences.append(f"This command or agent {change.agent}'s, which ran at the same time, {summary}.")
            sentences.append(f"The user can undo that as {change.id}.")
            continue
        undo_id = change.id
        if change.may_hold_users_work:
            subject, job = ("job", "another job") if change.kind == "job" else ("command", "a job")
            sentences.append(f"This {subject}, {f'{job} ' if beside_job else ''}or the user meanwhile, {summary}.")
        elif change.overlapped:
            sentences.append(f"This command, or another agent's at the same time, {summary}.")
        elif beside_job:
            sentences.append(f"This command, or a job meanwhile, {summary}.")
        else:
            sentences.append(f"{summary[0].upper()}{summary[1:]}.")
        sentences.append(f"Undo id: {change.id}.")
        sentences.extend(_replaced_work(history, change, numbered))
        shortage = functools.cache(lambda: _shortage(history, is_copying))
        if lost := beyond_undo(steps, change.shown, shortage):
            sentences.append(f"Cannot be undone: {lost}.")
        sentences += about_deletions(steps, change.shown, is_long=change.may_hold_users_work)
    return Report(" ".join(sentences), undo_id, rows[-1][-2] if rows else after_step)


def _shortage(history: History, is_copying: bool) -> str:
    if is_copying:
        return "not saved yet"
    return f"no copy was kept: unreadable, being written, or {history.quota.room().shortage}"


def _replaced_work(history: History, change: Change, steps: list[tuple[Step, int]]) -> list[str]:
    paths: dict[str, list[str]] = {}
    with history.database.reading() as sql:
        if not sql.execute("SELECT 1 FROM changes WHERE agent NOT IN (?, ?)", (change.agent, USER)).fetchone():
            return []
        for (path, before, after, _), number in steps:
            is_kept = not before or before.is_folder or same_content(before, after) or (after and after.flags & GROWING)
            if is_kept or repositories.git_folder_of(path):
                continue
            for agent, left, is_void in sql.execute(_EARLIER_STEP, (os.fsencode(path), number)):
                if agent not in (change.agent, USER, "") and not is_void and same_content(unpack(left), before):
                    paths.setdefault(agent, []).append(change.shown(path))
    return [f"That replaced agent {readable(agent)}'s work in {listed(names)}." for agent, names in paths.items()]
