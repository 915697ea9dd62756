"""All that the page can ask for or do. Each action calls the same code as its command. Every method may block."""

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote_to_bytes

from pydantic import BaseModel, ConfigDict, Field

from server.agent import answers
from server.agent.audit import for_log, log_user_action
from server.agent.running import running_commands, stop_command
from server.review.activity import KEPT_CALLS, Activity, Totals
from server.review.timeline import timeline
from tools.base.errors import ToolError
from tools.base.grant_kinds import CHOICES, Choice
from tools.base.grant_store import GrantStore, Request, shell_word
from tools.base.wording import STRANGER, USER, plain, readable
from tools.workspace.changes.history.history import History
from tools.workspace.undo.diff import FileChange, diff_of, files_of
from tools.workspace.undo.selection import Selection, choose
from tools.workspace.undo.undo import ConflictError, undo

Reply = dict[str, Any]

_VIA = "review"
_FILES_PER_PAGE = 100
_DIFF_BYTES = 100_000


class Query(BaseModel):
    """What the page may send. Each action reads the fields that it needs."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    # Of a request, a command, a grant or a change.
    id: str | None = None
    agent: str | None = None
    # The id of the first change to include. Without it and without `id`, all changes are meant.
    since: str | None = None
    # As `files` gave them.
    path: str | None = None
    nth: int = Field(0, ge=0)
    offset: int = Field(0, ge=0)
    limit: int = Field(50, ge=1, le=KEPT_CALLS)
    changes_only: bool = False
    # The page is on the screen, so somebody can answer.
    visible: bool = False
    # True for a plain yes, or one of the request's `further` choices.
    allow: bool | Choice = False
    dry_run: bool = False
    rest: bool = False
    configs: bool = False
    force: bool = False
    overwrite: bool = False

    @property
    def selection(self) -> Selection:
        paths = [os.fsdecode(unquote_to_bytes(self.path))] if self.path else []
        if self.id:
            return Selection(id=self.id, paths=paths)
        return Selection(agent=self.agent, since=self.since or 0.0, paths=paths)


class Desk:
    def __init__(self, folder: Path, history: History) -> None:
        self._store, self._history = GrantStore(folder), history
        self._state = self._store.state
        self.activity = Activity(self._state)
        actions = (self.overview, self.files, self.diff, self.undo, self.answer, self.revoke, self.stop)
        self.actions: dict[str, Callable[[Query], Reply]] = {action.__name__: action for action in actions}

    def overview(self, query: Query) -> Reply:
        if query.visible:
            self._store.mark_present()
        requests, running = self._store.requests(), running_commands(self._state)
        recent, totals = self.activity.recent(query.limit), self.activity.totals
        calls = [entry for agent, entries in recent.items() if query.agent in (None, agent) for entry in entries]
        if query.changes_only:
            calls = [entry for entry in calls if "undo" in entry]
        items = timeline(self._history, calls, query.agent, query.limit)
        latest = self._history.changes(limit=1)
        names = {*recent, *(totals or ()), *(one.agent for one in running), *(item["agent"] for item in items)}
        return {
            "folder": readable(str(self._store.folder)),
            "quotedFolder": shell_word(str(self._store.folder)),
            "now": time.time(),
            "waiting": [_request(request) for request in requests if not request.denied],
            "denied": [_request(request) for request in requests if request.denied and request.kind != "call"],
            "running": [
                one._replace(command=plain(one.command), output=plain(one.output))._asdict() for one in running
            ],
            "grants": [
                {"id": _grant_id(one.name, one.everywhere), "kind": one.kind, "value": readable(one.value)}
                | {"scope": answers.scope_of(one)}
                for one in self._store.standing()
            ],
            "agents": [self._agent(name, (totals or {}).get(name)) for name in sorted(names - {USER, STRANGER})],
            "timeline": items,
            "hasMore": len(items) == query.limit < KEPT_CALLS,
            "latestChange": [latest[0].id, self._history.count(latest[0])] if latest else None,
        }

    def files(self, query: Query) -> Reply:
        files = self._files(query)
        page, earlier = [], [file.path for file in files[: query.offset]]
        for file in files[query.offset : query.offset + _FILES_PER_PAGE]:
            # A file is listed again if somebody else changed it in between.
            page.append(_file(file) | {"nth": earlier.count(file.path)})
            earlier.append(file.path)
        return {"files": page, "total": len(files)}

    def diff(self, query: Query) -> Reply:
        if not (paths := query.selection.paths):
            raise ToolError("Name the file whose diff to show.")
        alike = [file for file in self._files(query) if file.path == paths[0]]
        if query.nth >= len(alike):
            raise ToolError("This file no longer differs.")
        diff = diff_of(self._history, alike[query.nth], _DIFF_BYTES)
        return diff._replace(text=plain(diff.text.replace("\r\n", "\n")))._asdict()

    def undo(self, query: Query) -> Reply:
        try:
            undone = undo(
                self._history,
                query.selection,
                rest=query.rest,
                configs=query.configs,
                dry_run=query.dry_run,
                force=query.force,
                overwrite=query.overwrite,
            )
        except ConflictError as conflict:
            return {"conflict": str(conflict), "canOverwrite": conflict.can_overwrite, "hasRest": conflict.has_rest}
        if undone.undo_id:
            log_user_action(self._state, "undo", path=for_log(undone.path), undo=undone.undo_id, via=_VIA)
        return {
            "message": undone.summary,
            "undoId": undone.undo_id,
            "configs": undone.configs,
            "needsPaths": undone.needs_paths,
        }

    def answer(self, query: Query) -> Reply:
        request = answers.find_request(self._store, query.id or "")
        return {"message": answers.answer(self._store, request, query.allow, _VIA)}

    def revoke(self, query: Query) -> Reply:
        for grant in self._store.standing():
            if _grant_id(grant.name, grant.everywhere) == query.id:
                return {"message": answers.revoke(self._store, grant, _VIA, exactly=True)}
        raise ToolError("That grant has been revoked already.")

    def stop(self, query: Query) -> Reply:
        return {"message": f"Stopped agent {stop_command(self._state, query.id or '').agent}'s command."}

    def _files(self, query: Query) -> list[FileChange]:
        """One change lists all that it did. A list of many has only what still stands."""
        selection = query.selection
        return files_of(self._history, choose(self._history, selection), selection.paths, undone_too=bool(query.id))

    def _agent(self, name: str, totals: Totals | None) -> Reply:
        has_changes = bool(self._history.changes(agent=name, limit=1))
        counts = {"calls": totals.calls, "tokens": totals.tokens} if totals else {}
        return {"name": name, "hasChanges": has_changes, **counts}


def _grant_id(name: str, everywhere: bool) -> str:
    return f"everywhere-{name}" if everywhere else name


def _request(request: Request) -> Reply:
    fields = {name: getattr(request, name) for name in ("id", "agent", "kind", "action", "risk", "time")}
    further = [{"allow": choice, "label": CHOICES[choice]} for choice in request.choices[1:]]
    return fields | {"tried": plain(request.tried), "further": further}


def _file(file: FileChange) -> Reply:
    name = f"{file.shown_source} → {file.shown}" if file.status == "moved" else file.shown
    # A name need not be UTF-8, so it travels as escaped bytes.
    path = quote(os.fsencode(file.path))
    return {"path": path, "name": name, "status": file.status, "isFolder": file.is_folder, "undone": file.undone}
