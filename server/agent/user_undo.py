"""The user's own undo, from the terminal or the review page, with its line in the audit log."""

import contextlib
from typing import Any

from server.agent.audit import for_log, log_user_action
from tools.base.errors import ToolError
from tools.workspace.changes.history.history import History
from tools.workspace.undo.selection import Selection
from tools.workspace.undo.undo import Undone, undo


def undo_as_user(history: History, selection: Selection, *, dry_run: bool, via: str = "", **options: Any) -> Undone:
    """Call `undo` with these options, and log it even if it takes nothing back. A dry run is not logged."""
    if dry_run:
        return undo(history, selection, dry_run=True, **options)
    state = history.database.state

    def log_failure(reason: str) -> None:
        # The lines after the first quote the files, whose contents the log never holds.
        status = for_log(reason.partition("\n")[0])
        # The user needs the reason more than the news that the log cannot be written.
        with contextlib.suppress(ToolError):
            log_user_action(state, "undo", "failed", status=status, via=via)

    try:
        undone = undo(history, selection, **options)
    except ToolError as error:
        log_failure(str(error))
        raise
    if undone.undo_id:
        log_user_action(state, "undo", path=for_log(undone.path), undo=undone.undo_id, via=via)
    else:
        log_failure(undone.summary)
    return undone
