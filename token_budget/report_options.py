"""The options and the last step of both commands, `token-budget` and `workspace-tools tokens`."""

import functools
import gc
import io
import json
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from token_budget.analysis import analyze, check_models
from token_budget.baseline import Snapshot, read_baseline
from token_budget.errors import BudgetError
from token_budget.reports import FORMATS, Format, render, table
from token_budget.savings.slimming import slim
from token_budget.schema.definitions import Server
from token_budget.text import printable

_TOP = 20


class _BadInput(click.ClickException):
    exit_code = 2


@dataclass(frozen=True)
class ReportOptions:
    models: Sequence[str]
    format: Format
    budget: int | None
    baseline: Mapping[str, Snapshot] | None
    slim: Path | None
    all: bool


def report_options(*default_models: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Adds the report's options to a command, which gets them as `report: ReportOptions`."""
    file = click.Path(dir_okay=False, path_type=Path)
    defaults = ", ".join(default_models)

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @click.option("--model", "models", multiple=True, metavar="M", help=f"Repeatable.  [default: {defaults}]")
        @click.option("--format", type=click.Choice(FORMATS, case_sensitive=False), default="table")
        @click.option("--all", is_flag=True, help=f"List every tool in the table, not each server's top {_TOP}.")
        @click.option("--budget", type=click.IntRange(min=0), metavar="N", help="Exit 1 above N tokens on any model.")
        @click.option("--baseline", type=file, help="Show what changed since this JSON report.")
        @click.option("--slim", type=file, help="Write the tool list here, with the cuts that keep its meaning.")
        @functools.wraps(command)
        def with_report(*args: Any, models: Sequence[str], baseline: Path | None, **options: Any) -> None:
            try:
                earlier = read_baseline(baseline) if baseline else None
                if baseline and (target := options["slim"]) and target.exists() and target.samefile(baseline):
                    raise BudgetError(f"--slim would overwrite the baseline, {target}; name another file")
                models = models or list(earlier or default_models)
                check_models(models, earlier)
                plain = {name: options.pop(name) for name in ("format", "budget", "slim", "all")}
                command(*args, report=ReportOptions(models=models, baseline=earlier, **plain), **options)
            except BudgetError as error:
                raise _BadInput(printable(str(error))) from None

        return with_report

    return decorate


def print_report(servers: Sequence[Server], options: ReportOptions) -> None:
    """Prints the report, and exits with status 1 if it has failures."""
    # Loading Claude's vocabulary makes a million objects and no garbage; collecting meanwhile doubles its time.
    gc.disable()
    try:
        report = analyze(servers, options.models, budget=options.budget, baseline=options.baseline)
    finally:
        gc.freeze()
        gc.enable()
    if options.slim and not servers[0].error:
        _write_tools(slim(servers[0]), options.slim)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    if options.format == "table":
        click.echo(table.render_styled(report, None if options.all else _TOP))
    else:
        click.echo(render(report, options.format))
    for failure in report.failures:
        click.echo(f"Failed: {printable(failure)}", err=True)
    if report.failures:
        raise click.exceptions.Exit(1)


def _write_tools(server: Server, path: Path) -> None:
    document: dict[str, Any] = {"instructions": server.instructions} if server.instructions else {}
    document["tools"] = [tool.definition() for tool in server.tools]
    text = json.dumps(document, indent=2, ensure_ascii=False) + "\n"
    try:
        # A lone surrogate comes out as its JSON escape.
        path.write_text(text, encoding="utf-8", errors="backslashreplace")
    except OSError as error:
        raise BudgetError(f"cannot write {path}: {error.strerror}") from None
