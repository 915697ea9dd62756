"""The options and the last step of both commands, `token-budget` and `workspace-tools tokens`."""

import errno
import functools
import gc
import io
import json
import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import click

from token_budget.analysis import analyze, check_options
from token_budget.baseline import Snapshot, read_baseline
from token_budget.errors import BudgetError
from token_budget.reports import FORMATS, Format, render, table
from token_budget.schema.deferral import Deferral
from token_budget.schema.definitions import Server
from token_budget.schema.slimming import slim
from token_budget.text import printable
from token_budget.usage import Usage


class _BadInput(click.ClickException):
    exit_code = 2


class _TokenCount(click.ParamType[int]):
    name = "tokens"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        found = re.fullmatch(r"([1-9][0-9]{0,11})([km]?)", re.sub("[,_]", "", str(value)).lower())
        if not found:
            self.fail("write a whole number above 0, such as 200000, 200k or 1m", param, ctx)
        return int(found[1]) * {"": 1, "k": 1_000, "m": 1_000_000}[found[2]]


@dataclass(frozen=True)
class ReportOptions:
    models: Sequence[str]
    models_are_default: bool
    """Neither `--model` nor a baseline chose them."""
    format: Format
    budget: int | None
    baseline: Mapping[str, Snapshot] | None
    max_growth: int | None
    no_drift: bool
    window: int | None
    defer: bool | None
    slim: Path | None
    all: bool


def report_options(*default_models: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Adds the report's options to a command, which gets them as `report: ReportOptions`."""
    file, count = click.Path(dir_okay=False, path_type=Path), click.IntRange(min=0)
    defaults = ", ".join(default_models)

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @click.option("--model", "models", multiple=True, metavar="M", help=f"Repeatable.  [default: {defaults}]")
        @click.option("--window", type=_TokenCount(), metavar="N", help="The context window, if not the model's own.")
        @click.option(
            "--defer/--no-defer",
            default=None,
            help="Count only the names of tools, or every definition.  [default: as the client does]",
        )
        @click.option("--format", type=click.Choice(FORMATS, case_sensitive=False), default="table")
        @click.option("--all", is_flag=True, help="List every tool in the table, not only each server's largest.")
        @click.option("--budget", type=count, metavar="N", help="Exit 1 above N tokens on any model.")
        @click.option("--baseline", type=file, help="Show what changed since this JSON report.")
        @click.option("--max-growth", type=count, metavar="N", help="Exit 1 above N tokens more than the baseline.")
        @click.option("--no-drift", is_flag=True, help="Exit 1 if any definition differs from the baseline's.")
        @click.option("--slim", type=file, help="Write the tool list here, with the cuts that keep its meaning.")
        @functools.wraps(command)
        def with_report(*args: Any, models: Sequence[str], baseline: Path | None, **options: Any) -> None:
            try:
                earlier = read_baseline(baseline) if baseline else None
                if baseline and (target := options["slim"]) and target.exists() and target.samefile(baseline):
                    raise BudgetError(f"--slim would overwrite the baseline, {target}; name another file")
                chosen = models or list(earlier or ())
                check_options(chosen or default_models, earlier, options["max_growth"], options["no_drift"])
                keys = ("format", "budget", "max_growth", "no_drift", "window", "defer", "slim", "all")
                plain = {key: options.pop(key) for key in keys}
                report = ReportOptions(chosen or default_models, not chosen, baseline=earlier, **plain)
                command(*args, report=report, **options)
            except BudgetError as error:
                raise _BadInput(printable(str(error))) from None

        return with_report

    return decorate


def print_report(servers: Sequence[Server], options: ReportOptions, usage: Usage | None = None) -> None:
    """Prints the report, and exits with status 1 if it has failures."""
    if options.defer is not None:
        servers = [replace(server, deferral=_forced_deferral(server) if options.defer else None) for server in servers]
    # Loading Claude's vocabulary makes a million objects and no garbage; collecting meanwhile doubles its time.
    gc.disable()
    try:
        report = analyze(
            servers,
            options.models,
            budget=options.budget,
            baseline=options.baseline,
            max_growth=options.max_growth,
            window=options.window,
            no_drift=options.no_drift,
            usage=usage,
        )
    finally:
        gc.freeze()
        gc.enable()
    if options.slim and not servers[0].error:
        _write_tools(slim(servers[0]), options.slim)
    _print(table.render_styled(report, options.all) if options.format == "table" else render(report, options.format))
    for failure in report.failures:
        click.echo(f"Failed: {printable(failure)}", err=True)
    if report.failures:
        raise click.exceptions.Exit(1)


def _forced_deferral(server: Server) -> Deferral:
    return Deferral(lists_names=server.deferral.lists_names if server.deferral else True)


def _print(text: str) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        click.echo(text)
    except OSError as error:
        # Python flushes stdout once more on exit, and would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        # A reader such as `head` may leave early; the gate still decides the exit status. Windows calls that EINVAL.
        if error.errno not in (errno.EPIPE, errno.EINVAL):
            raise BudgetError(f"cannot write the report: {error.strerror}") from None


def _write_tools(server: Server, path: Path) -> None:
    document: dict[str, Any] = {"instructions": server.instructions} if server.instructions else {}
    document["tools"] = [tool.definition() for tool in server.tools]
    text = json.dumps(document, indent=2, ensure_ascii=False) + "\n"
    try:
        # A lone surrogate comes out as its JSON escape.
        path.write_text(text, encoding="utf-8", errors="backslashreplace")
    except OSError as error:
        raise BudgetError(f"cannot write {path}: {error.strerror}") from None
