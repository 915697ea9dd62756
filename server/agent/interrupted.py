"""Puts in the audit log the commands whose server was killed before it could log them."""

import contextlib
from pathlib import Path

from server.agent.audit import AuditLog, for_log
from tools.base.errors import ToolError
from tools.workspace.changes.history import attribution
from tools.workspace.changes.history.history import History
from tools.workspace.snapshots.tracker import catch_up


def log_interrupted(state: Path) -> None:
    """If the history or the log cannot be used now, they wait for the next time."""
    with History(state) as history, contextlib.suppress(ToolError, OSError):
        database = history.database
        if not database.exists():
            return
        if not all(database.is_alive(owner) for (owner,) in database.rows("SELECT owner FROM runs")):
            catch_up(history)
        if database.value(attribution.INTERRUPTED):
            with database.writing() as sql, contextlib.closing(AuditLog(state)) as audit:
                for agent, command, undo_id in attribution.take_interrupted(sql):
                    details = {"command": for_log(command), "status": "its server was killed", "undo": undo_id}
                    audit.record(agent, "run_command", "failed", 0, **{key: one for key, one in details.items() if one})
