"""workspace-tools undo"""

import contextlib
import shlex
import time
from pathlib import Path

import click

from server.agent.audit import AuditLog
from server.cli.options import PATH
from server.settings.configuration import served_folder
from tools.base.state import state_folder
from tools.workspace.undo import undo


@click.command("undo")
@click.argument("folder", metavar="DIR", type=PATH)
@click.argument("change_id", metavar="[ID]", required=False)
def command(folder: Path, change_id: str | None) -> None:
    """Take back the last change that a file tool made in DIR, or the change ID. Repeat it to go further back."""
    state, started = state_folder(served_folder(folder)), time.perf_counter()
    undone = undo(state, change_id)
    click.echo(f"{undone.summary}. To take this back: workspace-tools undo {shlex.quote(str(folder))} {undone.undo_id}")
    with contextlib.closing(AuditLog(state)) as audit:
        audit.record("(user)", "undo", "ok", time.perf_counter() - started, path=undone.path, undo=undone.undo_id)
