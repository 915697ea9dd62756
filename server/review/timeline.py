"""One list of what happened: the log's calls, joined with the history's changes."""

import contextlib
import functools
from collections.abc import Iterable
from datetime import datetime
from typing import Any

from server.agent.audit_reader import AuditRecord, arguments_of, moment_of
from server.review.activity import Filter
from server.review.query import MOST_ROWS
from server.review.renames import with_renames
from tools.base.errors import ToolError
from tools.base.grant_kinds import called_tool
from tools.base.wording import plain, readable, shortened
from tools.workspace.changes.history.history import Change, History
from tools.workspace.changes.moves import with_folder_moves
from tools.workspace.snapshots.summary import beyond_undo, summarise

Item = dict[str, Any]

_SUMMARISED_STEPS = 20_000
_SUBJECT_CHARACTERS = 300
# The page shows these bare, and any other argument with its name.
_BARE = ("path", "command", "kind", "value", "status")
_LEFT_OUT = ("request", "via")


class Timeline:
    def __init__(self, history: History) -> None:
        self._history = history
        # The page asks several times a second, and only a job's change ever gains steps.
        self._summary = functools.lru_cache(4 * MOST_ROWS)(self._summarise)

    def items(self, calls: Iterable[AuditRecord], wanted: Filter, limit: int) -> list[Item]:
        """Newest first. A change is there even if its call is no longer in the log, or if no call saw it end."""
        unlogged = {change.id: change for change in self._history.changes(agent=wanted.agent, limit=limit)}
        items, keys, joined = [], set(), set()
        for entry in calls:
            with contextlib.suppress(ValueError):
                item = _call(entry)
                while item["key"] in keys:
                    item["key"] += "+"
                keys.add(item["key"])
                change = unlogged.get(str(entry.get("undo"))) or self._older_change(entry)
                # A job's change grows over many calls, so it has a line of its own.
                if change and change.kind != "job" and change.id not in joined:
                    joined.add(change.id)
                    # The page may have listed the change before its call was logged, and keeps that row by its key.
                    item["key"] = change.id
                    # The change names its files, so only a command is worth showing beside it.
                    item |= {"subject": item["subject"] if change.command else "", "change": self._change(change)}
                items.append(item)
        for change in unlogged.values() if not wanted.failures_only else ():
            if change.id not in joined:
                item = _unlogged(change) | {"change": self._change(change)}
                if wanted.finds(f"{change.agent} {change.command} {item['change']['summary']}"):
                    items.append(item)
        return sorted(items, key=lambda item: item["time"])[::-1][:limit]

    def _older_change(self, entry: AuditRecord) -> Change | None:
        with contextlib.suppress(ToolError):
            return self._history.find(str(entry["undo"])) if "undo" in entry else None
        return None

    def _change(self, change: Change) -> Item:
        count = self._history.count(change)
        undone = {"undone": change.undone, "undoneCount": self._history.count(change, only_undone=True)}
        return {"id": change.id, "count": count, **undone} | self._summary(change.id, count)

    def _summarise(self, change_id: str, count: int) -> Item:
        history, change = self._history, self._history.find(change_id)
        summary, lost = f"created, changed or deleted {count:,} files and folders", ""
        if count <= _SUMMARISED_STEPS:
            steps = with_folder_moves(history.steps([change]))
            summary = summarise(with_renames(steps), change.shown, contents=history.contents) or "changed nothing"
            lost = beyond_undo(steps, change.shown, lambda: "no copy has been kept")
        # Undoing an undo redoes the work, and undoing that takes it back again.
        depth = 0
        while change.kind == "undo" and (taken := history.taken_back_by(change)):
            depth, change = depth + 1, taken[0]
        if depth:
            summary = f"{'undid' if depth % 2 else 'redid'} earlier work: {summary}"
        return {"summary": summary, "lost": lost, "reverse": "Redo" if depth % 2 else "Undo"}


def _call(entry: AuditRecord) -> Item:
    arguments = arguments_of(entry)
    if arguments.get("kind") == "call":
        arguments["value"] = called_tool(arguments.get("value", ""))
    words = [
        value if name in _BARE else f"{name} {value}" for name, value in arguments.items() if name not in _LEFT_OUT
    ]
    command = arguments.get("command", "")
    return {
        "key": f"{moment_of(entry)} {entry['agent']}",
        "time": datetime.fromisoformat(str(entry["time"])).timestamp(),
        "agent": str(entry["agent"]),
        "tool": readable(str(entry["tool"])[:80]),
        "subject": _subject(" · ".join(words)),
        "outcome": str(entry["outcome"]),
        "alert": readable(str(entry.get("alert", ""))),
        "heading": readable(str(entry.get("heading", ""))),
        "result": str(entry.get("result", "")),
        "command": plain(command) if "\n" in command or len(command) > _SUBJECT_CHARACTERS else "",
    }


def _unlogged(change: Change) -> Item:
    return {
        "key": change.id,
        "time": change.time,
        "agent": change.agent,
        "tool": {"tool": "change", "slow": "command"}.get(change.kind, change.kind),
        "subject": _subject(change.command),
        "outcome": "ok",
        "alert": "",
    }


def _subject(text: str) -> str:
    return readable(shortened(text, _SUBJECT_CHARACTERS))
