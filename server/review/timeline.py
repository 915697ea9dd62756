"""One list of what happened: the log's calls, joined with the history's changes."""

import contextlib
from collections.abc import Iterable
from datetime import datetime
from typing import Any

from server.agent.audit_reader import AuditRecord, arguments_of, moment_of
from tools.base.grant_kinds import called_tool
from tools.base.wording import readable
from tools.workspace.changes.history.history import Change, History
from tools.workspace.snapshots.summary import summarise

Item = dict[str, Any]

_SUMMARISED_STEPS = 50
_SUBJECT_CHARACTERS = 600
# The page shows these bare, and any other argument with its name.
_BARE = ("path", "command", "kind", "value", "status")
_LEFT_OUT = ("request", "via")


def timeline(history: History, calls: Iterable[AuditRecord], agent: str | None, limit: int) -> list[Item]:
    """Newest first. A change is there even if its call is no longer in the log, or if no call saw it end."""
    changes = {change.id: change for change in history.changes(agent=agent, limit=limit)}
    items, keys = [], set()
    for entry in sorted(calls, key=moment_of)[-limit:]:
        with contextlib.suppress(ValueError):
            item = _call(entry)
            while item["key"] in keys:
                item["key"] += "+"
            keys.add(item["key"])
            # A job's change grows over many calls, so it has a line of its own.
            if (change := changes.get(str(entry.get("undo")))) and change.kind != "job":
                # The change names its files, so only a command is worth showing beside it.
                subject = item["subject"] if change.command else ""
                item |= {"subject": subject, "change": _change(history, changes.pop(change.id))}
            items.append(item)
    items += [_unlogged(history, change) for change in changes.values()]
    return sorted(items, key=lambda item: item["time"])[::-1][:limit]


def _call(entry: AuditRecord) -> Item:
    arguments = arguments_of(entry)
    if arguments.get("kind") == "call":
        arguments["value"] = called_tool(arguments.get("value", ""))
    words = [
        value if name in _BARE else f"{name} {value}" for name, value in arguments.items() if name not in _LEFT_OUT
    ]
    return {
        "key": f"{moment_of(entry)} {entry['agent']}",
        "time": datetime.fromisoformat(str(entry["time"])).timestamp(),
        "agent": str(entry["agent"]),
        "tool": readable(str(entry["tool"])[:80]),
        "subject": _subject(" · ".join(words)),
        "outcome": str(entry["outcome"]),
        "alert": readable(str(entry.get("alert", ""))),
    }


def _unlogged(history: History, change: Change) -> Item:
    return {
        "key": change.id,
        "time": change.time,
        "agent": change.agent,
        "tool": {"tool": "change", "slow": "command"}.get(change.kind, change.kind),
        "subject": _subject(change.command),
        "outcome": "ok",
        "alert": "",
        "change": _change(history, change),
    }


def _change(history: History, change: Change) -> Item:
    count = history.count(change)
    if count <= _SUMMARISED_STEPS:
        summary = summarise(history.steps([change]), change.shown, contents=history.contents) or "changed nothing"
    else:
        summary = f"changed {count:,} files and folders"
    undone = {"undone": change.undone, "undoneCount": history.count(change, only_undone=True)}
    return {"id": change.id, "summary": summary, "count": count, "shared": change.is_shared, **undone}


def _subject(text: str) -> str:
    return readable(text[:_SUBJECT_CHARACTERS]) + ("…" if len(text) > _SUBJECT_CHARACTERS else "")
