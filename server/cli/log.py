"""workspace-tools log"""

import contextlib
import itertools
import json
import re
import sys
import time
from collections.abc import Iterable
from pathlib import Path

import click

from server.agent.audit_reader import AuditReader, AuditRecord, arguments_of
from server.agent.interrupted import log_interrupted
from server.cli.options import PATH, warn
from server.cli.times import parse_moment
from server.settings.configuration import recorded_folder
from server.terminal import show
from tools.base.state import state_folder
from tools.base.wording import counted, readable

_OUTCOMES = ("ok", "failed", "refused", "asked", "cancelled")
_LABELS = {"path": "", "to": "-> ", "command": "$ "}
_POLL_SECONDS = 0.2
_LINES_AT_ONCE = 200


def _since(context: click.Context, parameter: click.Parameter, text: str | None) -> str:
    """The moment in the log's own time format, which sorts as text."""
    return "" if text is None else parse_moment(text).replace(tzinfo=None).isoformat(timespec="milliseconds")


@click.command("log")
@click.argument("folder", metavar="DIR", type=PATH)
@click.option("--agent", metavar="NAME", multiple=True, help="Only this agent's calls.")
@click.option("--tool", metavar="NAME", multiple=True, help="Only calls of this tool.")
@click.option("--outcome", type=click.Choice(_OUTCOMES), multiple=True, help="Only calls that ended this way.")
@click.option("--key", metavar="ID", multiple=True, help="Only what was done with this key, or to it.")
@click.option("--match", metavar="TEXT", default="", help="Only calls whose path or command holds TEXT, in any case.")
@click.option("--since", metavar="WHEN", callback=_since, help="An age such as 2h, or an ISO 8601 time.")
@click.option("--last", "-n", type=click.IntRange(0, sys.maxsize), metavar="N", help="Only the newest N.")
@click.option("--follow", "-f", is_flag=True, help="Keep printing calls as they end.")
@click.option("--json", "as_json", is_flag=True, help="One JSON object on each line.")
def command(
    folder: Path, match: str, since: str, last: int | None, follow: bool, as_json: bool, **fields: tuple[str, ...]
) -> None:
    """Show who did what in DIR, oldest first, with the ID that `undo` takes. Times are in UTC."""
    root = recorded_folder(folder)
    log_interrupted(state_folder(root))
    reader, match = AuditReader(state_folder(root)), match.casefold()
    chosen = {field: values for field, values in fields.items() if values}

    def wanted(entry: AuditRecord) -> bool:
        return (
            str(entry["time"]) >= since
            and all(entry.get(field) in values for field, values in chosen.items())
            and (not match or any(match in value.casefold() for value in arguments_of(entry).values()))
        )

    def show_all(entries: Iterable[AuditRecord]) -> bool:
        """False if there are none."""
        lines, has_any = map(json.dumps if as_json else _as_text, entries), False
        while batch := list(itertools.islice(lines, _LINES_AT_ONCE)):
            show("\n".join(batch))
            has_any = True
        return has_any

    entries: Iterable[AuditRecord]
    if last is None:
        entries = filter(wanted, reader.new_entries())
    else:
        recent = itertools.takewhile(lambda entry: str(entry["time"]) >= since, reader.newest_first())
        entries = reversed(list(itertools.islice(filter(wanted, recent), last)))
    if not show_all(entries) and not follow and last != 0:
        warn(f"No {'such ' if chosen or match or since else ''}calls are on record for {readable(str(root))}.")
    if reader.skipped:
        warn(f"Skipped {counted(reader.skipped, 'damaged line')}.")
    with contextlib.suppress(KeyboardInterrupt):
        while follow:
            time.sleep(_POLL_SECONDS)
            show_all(filter(wanted, reader.new_entries()))


def _as_text(entry: AuditRecord) -> str:
    """What an agent chose comes last, so that it cannot pass for an outcome or an undo id."""
    undo = f"undo {entry['undo']}" if "undo" in entry else ""
    known = re.fullmatch(r"\w+", str(entry["tool"]), re.ASCII)
    columns = [
        str(entry["time"]),
        str(entry["agent"]).ljust(10),
        str(entry["outcome"]).ljust(7),
        f"{entry['ms']} ms".rjust(11),
        undo.ljust(17),
        (entry["tool"] if known else json.dumps(entry["tool"])).ljust(11),
        " ".join(_LABELS.get(field, f"{field} ") + value for field, value in arguments_of(entry).items()),
    ]
    alert = f"\n    alert: {readable(str(entry['alert']))}" if "alert" in entry else ""
    return readable("  ".join(columns)).rstrip() + alert
