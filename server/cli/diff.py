"""workspace-tools diff"""

import sys
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import click

from server.cli.history_options import selection_options
from server.cli.options import refuse_inside_sandbox, warn
from server.settings.configuration import recorded_folder
from tools.base.state import state_folder
from tools.base.wording import counted, plain
from tools.documents.converter import Converter
from tools.shell import readers
from tools.workspace.changes.history.history import History
from tools.workspace.snapshots.summary import listed
from tools.workspace.snapshots.tracker import catch_up
from tools.workspace.undo.diff import FileChange, FileDiff, diff_of, files_of, has_header, header_of
from tools.workspace.undo.selection import Selection, choose


@click.command("diff")
@selection_options
@click.option("--stat", is_flag=True, help="Only the files, with their lines added and removed.")
def command(folder: Path, selection: Selection, stat: bool) -> None:
    """Show what the last change in DIR did, or the change ID, as a unified diff: what `undo` would take back."""
    refuse_inside_sandbox("diff")
    with History(state_folder(recorded_folder(folder))) as history:
        catch_up(history)
        changes = choose(history, selection)
        files = files_of(history, changes, selection.paths, undone_too=bool(selection.id))
        if undone := [file.shown for file in files if file.undone]:
            warn("This change is undone." if changes[0].undone else f"Undone, and so left out: {listed(undone)}.")
            files = [file for file in files if file.undone == changes[0].undone]
        with closing(Converter(readers.worker_command())) as converter:
            (_show_stat if stat else _show_diff)(history, files, converter)
    if not (files or undone):
        warn("There are no such changes in this folder's history.")


def _show_diff(history: History, files: Sequence[FileChange], converter: Converter) -> None:
    """A pipe gets the files' own bytes, so that the diff applies. A terminal gets control codes spelled out."""
    is_piped = not sys.stdout.isatty()
    for file in files:
        diff = diff_of(history, file, exact=is_piped, converter=converter)
        if has_header(file, diff):
            header, body = header_of(file, diff), diff.text
        else:
            # As comments, which `patch` and `git apply` pass over.
            header = f"# {_about(file, diff)}\n"
            body = "".join(f"# {line}\n" for line in diff.text.split("\n")[:-1])
        if is_piped:
            sys.stdout.buffer.write(header.encode() + body.encode("latin-1"))
        else:
            click.echo(plain((header + body).replace("\r\n", "^M\n")), nl=False)
    sys.stdout.flush()


def _show_stat(history: History, files: Sequence[FileChange], converter: Converter) -> None:
    added = removed = 0
    for file in files:
        diff = diff_of(history, file, exact=True, converter=converter)
        added, removed = added + diff.added, removed + diff.removed
        click.echo(f"{_about(file, diff)}  +{diff.added} -{diff.removed}" if diff.text else _about(file, diff))
    if files:
        click.echo(f"{counted(sum(not file.is_folder for file in files), 'file')}, +{added} -{removed}")


def _about(file: FileChange, diff: FileDiff) -> str:
    _, before, after, _ = file.step
    notes = [f"from {file.shown_source}" if file.step.source else "", diff.note]
    if before and after and before.mode != after.mode:
        notes.append(f"mode {before.mode & 0o7777:o} to {after.mode & 0o7777:o}")
    return f"{file.status:8} {file.shown}" + (f" ({', '.join(filter(None, notes))})" if any(notes) else "")
