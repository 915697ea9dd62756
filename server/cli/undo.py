"""workspace-tools undo"""

from pathlib import Path

import click

from server.agent.interrupted import log_interrupted
from server.agent.user_undo import undo_as_user
from server.cli.history_options import selection_options
from server.cli.options import refuse_inside_sandbox
from server.settings.configuration import served_folder
from tools.base.blocking import on_progress
from tools.base.errors import ToolError
from tools.base.grant_store import own_program, shell_word
from tools.base.state import state_folder
from tools.workspace.changes.history.history import History
from tools.workspace.undo.selection import Selection
from tools.workspace.undo.undo import ConflictError


@click.command("undo")
@selection_options
@click.option("--rest", is_flag=True, help="Where later work is in the way, leave that file and undo the others.")
@click.option("--configs", is_flag=True, help="Also git hooks and configs that a command wrote. Read the diff first.")
@click.option("--force", is_flag=True, help="Restore anyway: also over later work, and what you may have saved.")
@click.option("--dry-run", is_flag=True, help="Say what would be done.")
def command(folder: Path, selection: Selection, rest: bool, configs: bool, force: bool, dry_run: bool) -> None:
    """Take back the last change in DIR, a command's too, or the change ID. Repeat it to go further back."""
    refuse_inside_sandbox("undo")
    state = state_folder(served_folder(folder))
    log_interrupted(state)
    on_progress.set(lambda message: click.echo(message, err=True))
    with History(state) as history:
        try:
            undone = undo_as_user(
                history,
                selection,
                rest=rest,
                configs=configs,
                force=force,
                overwrite=force and not rest,
                dry_run=dry_run,
            )
        except ConflictError as conflict:
            raise conflict.with_advice("add --force", "add --rest") from None
    again = f"{own_program()} undo {shell_word(str(folder))}"
    summary = undone.summary
    if undone.needs_paths:
        summary += "\nTo take those back too, name each with --path, or add --force for all. `diff` shows what changed."
    if not (dry_run or undone.undo_id):
        raise ToolError(summary)
    click.echo(summary)
    if undone.configs:
        owners = undone.changes[0].id if len(undone.changes) == 1 else "ID"
        click.echo(f"If `diff` shows that those are safe: {again} {owners} --configs")
    if not dry_run:
        click.echo(f"To take this back: {again} {undone.undo_id}")
