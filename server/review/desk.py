"""All that the page can ask for or do. Each action calls the same code as its command. Every method may block."""

import time
from collections.abc import Callable
from pathlib import Path

from server.agent import answers
from server.agent.results import load_result
from server.agent.running import Running, running_commands, stop_command
from server.review.activity import Activity, Filter, Totals
from server.review.changes import VIA, Changes
from server.review.query import MOST_ROWS, Query, Reply
from server.review.rows import diff_rows, text_rows
from server.review.timeline import Timeline
from tools.base.errors import ToolError
from tools.base.grant_kinds import CHOICES, KINDS, action_of, called_tool
from tools.base.grant_store import APPROVAL_SECONDS, Grant, GrantStore, Request, one_run, shell_word
from tools.base.wording import STRANGER, USER, plain, readable
from tools.documents.converter import Converter
from tools.workspace.changes.history.history import History
from tools.workspace.contents.preview import DIFF_TOOLS
from tools.workspace.snapshots.report import last_step

# How long a call that waits for its approval gets to take it.
_HANDOVER_SECONDS = 5.0


class Desk:
    def __init__(self, folder: Path, history: History, converter: Converter) -> None:
        self._store, self._history = GrantStore(folder), history
        self._state = self._store.state
        self.activity, self._timeline = Activity(self._state), Timeline(history)
        changes = Changes(history, converter)
        actions = (
            *(self.overview, self.request, self.result, self.answer, self.revoke, self.stop, self.open_ports),
            *(changes.files, changes.totals, changes.diff, changes.undo),
        )
        self.actions: dict[str, Callable[[Query], Reply]] = {action.__name__: action for action in actions}

    def overview(self, query: Query) -> Reply:
        if query.visible:
            self._store.mark_present()
        requests, running = self._store.requests(), running_commands(self._state)
        wanted = Filter(query.agent, query.search.strip().casefold(), query.changes_only, query.failures_only)
        items = self._timeline.items(self.activity.latest(wanted, query.limit), wanted, query.limit)
        latest, totals = self._history.changes(limit=1), self.activity.totals or {}
        names = {*totals, *(one.agent for one in running), *(item["agent"] for item in items)}
        return {
            "folder": readable(str(self._store.folder)),
            "quotedFolder": shell_word(str(self._store.folder)),
            "now": time.time(),
            "waiting": [self._request(request) for request in requests if not request.denied],
            "denied": [self._request(request) | _whole_command(request) for request in requests if request.denied],
            "running": list(map(_running, running)),
            "grants": [_grant(one) for one in self._store.grants() if one.kind != "restore"],
            "agents": [self._agent(name, totals.get(name)) for name in sorted(names - {USER, STRANGER})],
            "timeline": items,
            "hasMore": len(items) == query.limit,
            "mostRows": MOST_ROWS,
            "latestChange": [latest[0].id, last_step(self._history)] if latest else None,
        }

    def request(self, query: Query) -> Reply:
        """What was tried. It can be long, so the overview leaves it out."""
        request = answers.find_request(self._store, query.id or "")
        is_diff = request.kind == "call" and called_tool(request.value) in DIFF_TOOLS
        return (diff_rows if is_diff else text_rows)(request.tried.split("\n"), query.offset)

    def result(self, query: Query) -> Reply:
        if not (found := load_result(self._state, query.agent or "", query.id or "")):
            raise ToolError("Its output is no longer kept.")
        return {"text": plain(found[0]), "notice": plain(found[1])}

    def answer(self, query: Query) -> Reply:
        request = answers.find_request(self._store, query.id or "")
        was_awaited = self._store.is_awaited(request)
        message = answers.answer(self._store, request, query.allow, VIA)
        if query.allow in (True, "once") and request.kind in ("call", "unsandboxed"):
            is_call = request.kind == "call"
            approval = Grant("call", request.value, request.agent) if is_call else one_run(request.value, request.agent)
            if self._is_taken(approval, _HANDOVER_SECONDS if was_awaited else 0):
                message += " The call is going ahead."
            else:
                message += (
                    f" Nothing has run yet: the agent must repeat the call within {APPROVAL_SECONDS / 60:g} minutes. "
                    "Until then you can revoke this under Allowed."
                )
        return {"message": message}

    def revoke(self, query: Query) -> Reply:
        grant = next((one for one in self._store.grants() if _grant_id(one) == query.id), None)
        if not grant:
            raise ToolError("Nothing was revoked, as that grant has already ended or been used.")
        lines = [answers.revoke(self._store, grant, VIA, exactly=True)]
        stalled = {one.agent for one in running_commands(self._state) if one.is_stalled}
        lines += [
            f"Agent {agent}'s server does not answer. Its running commands keep their access until it does."
            for agent in sorted(stalled)
            if grant.agent in (None, agent)
        ]
        return {"message": "\n".join(lines)}

    def stop(self, query: Query) -> Reply:
        return {"message": f"Stopped agent {stop_command(self._state, query.id or '').agent}'s command."}

    def open_ports(self, query: Query) -> Reply:
        running = next((one for one in running_commands(self._state) if one.id == query.id), None)
        if not running:
            raise ToolError("Nothing was allowed, as that command has ended.")
        return {"message": answers.grant(self._store, Grant("ports", "", running.agent), VIA)}

    def _is_taken(self, approval: Grant, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while any(one.name == approval.name for one in self._store.grants()):
            if time.monotonic() >= deadline:
                return False
            time.sleep(0.05)
        return True

    def _request(self, request: Request) -> Reply:
        fields = {name: getattr(request, name) for name in ("id", "agent", "kind", "action", "risk", "time")}
        further = [{"allow": choice, "label": CHOICES[choice]} for choice in request.choices[1:]]
        must_repeat = request.kind in ("call", "unsandboxed") and not self._store.is_awaited(request)
        return fields | {"further": further, "mustRepeat": must_repeat}

    def _agent(self, name: str, totals: Totals | None) -> Reply:
        counts = {"calls": totals.calls, "tokens": totals.tokens} if totals else {}
        return {"name": name, "hasChanges": self._history.has_standing(name), **counts}


def _whole_command(request: Request) -> Reply:
    """The action names only the start of a long command, and a denied request has no card that shows the rest."""
    is_cut = request.kind == "unsandboxed" and readable(request.value) not in request.action
    return {"command": plain(request.value)} if is_cut else {}


def _running(running: Running) -> Reply:
    shown = running._replace(command=plain(running.command), output=plain(running.output))
    return shown._asdict() | {"portsRisk": KINDS["ports"].risk}


def _grant_id(grant: Grant) -> str:
    return f"everywhere-{grant.name}" if grant.everywhere else grant.name


def _grant(grant: Grant) -> Reply:
    name, scope = f"{grant.kind} {readable(grant.value)}".strip(), answers.scope_of(grant)
    if grant.kind == "call":
        name, scope = action_of(grant.kind, grant.value), f"{scope}, not yet used"
    return {"id": _grant_id(grant), "name": name, "scope": scope}
