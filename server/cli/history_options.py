"""The arguments by which `undo` and `diff` choose changes."""

import functools
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from server.cli.options import PATH
from server.cli.times import parse_moment
from tools.workspace.undo.selection import Selection

_CHANGE_ID = re.compile(r"[0-9a-fA-F]{12}")


def _since(context: click.Context, parameter: click.Parameter, text: str | None) -> float | str | None:
    if text is None or _CHANGE_ID.fullmatch(text):
        return text
    return parse_moment(text).timestamp()


def _real(path: str) -> str:
    """The history has real paths. The last name is kept, since the link itself may be meant."""
    folder, name = os.path.split(path)
    return os.path.join(os.path.realpath(folder), name) if os.path.isabs(path) else path


def selection_options(command: Callable[..., None]) -> Callable[..., None]:
    """Passes `folder: Path` and `selection: Selection` to the command."""

    @click.argument("folder", metavar="DIR", type=PATH)
    @click.argument("change_id", metavar="[ID]", required=False)
    @click.option("--agent", metavar="NAME", help="All of this agent's changes.")
    @click.option("--since", metavar="WHEN", callback=_since, help="All from an age such as 2h, a time, or an ID on.")
    @click.option("--path", "paths", metavar="PATH", multiple=True, help="Only this file or folder of DIR.")
    @functools.wraps(command)
    def with_selection(
        folder: Path,
        change_id: str | None,
        agent: str | None,
        since: float | str | None,
        paths: tuple[str, ...],
        **rest: Any,
    ) -> None:
        if change_id and since is not None:
            raise click.UsageError("Give an ID or --since, not both. --since takes an ID too.")
        command(folder=folder, selection=Selection(change_id, agent, since, paths=list(map(_real, paths))), **rest)

    return with_selection
