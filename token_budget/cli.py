"""The `token-budget` command."""

import os
import re
import time
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

import click

from token_budget.counting.models import DEFAULT_MODEL
from token_budget.errors import BudgetError
from token_budget.report_options import ReportOptions, print_report, report_options
from token_budget.schema.definitions import Server
from token_budget.sources import DEFAULT_TIMEOUT, Endpoint, client_servers, fetch, read_source
from token_budget.sources.clients import CLIENTS
from token_budget.sources.delivery import used_by_any_client
from token_budget.text import counted, printable, some
from token_budget.usage import with_usage


class _Command(click.Command):
    def main(self, *args: Any, **options: Any) -> Any:
        # On Windows, click would expand `*` and `$NAME` in headers and in a server's arguments.
        return super().main(*args, windows_expand_args=False, **options)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Keeps the server command after `--` apart, since click would add it to the sources."""
        split = args.index("--") if "--" in args else len(args)
        command = tuple(args[split + 1 :])
        rest = super().parse_args(ctx, args[:split])
        ctx.params["command"] = command
        return rest

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- COMMAND [ARG]...]"]


def _parse_headers(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    headers = {}
    for name, colon, value in (header.partition(":") for header in values):
        if not colon or not name.strip():
            raise click.BadParameter("write it as 'Name: value'")
        headers[name.strip()] = value.strip()
    return headers


def _parse_since(ctx: click.Context, param: click.Parameter, value: str | None) -> float | None:
    if value is None:
        return None
    if age := re.fullmatch(r"([0-9]{1,6})([smhdw])", value.strip().lower()):
        return time.time() - int(age[1]) * {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}[age[2]]
    try:
        return datetime.fromisoformat(value).timestamp()
    except (ValueError, OverflowError, OSError):
        raise click.BadParameter("write an age such as 12h, 30d or 4w, or a date such as 2026-12-01") from None


@click.command("token-budget", cls=_Command, context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("sources", nargs=-1, metavar="[SOURCE]...")
@click.option(
    "--client",
    "clients",
    multiple=True,
    type=click.Choice(list(CLIENTS), case_sensitive=False),
    help="Start and measure the servers that this client has here.",
)
@click.option(
    "--header", "headers", multiple=True, metavar="'NAME: VALUE'", callback=_parse_headers, help="Send to each URL."
)
@click.option(
    "--timeout",
    type=float,
    default=DEFAULT_TIMEOUT,
    metavar="SECONDS",
    help=f"For each server.  [default: {DEFAULT_TIMEOUT:g}]",
)
@click.option("--usage", is_flag=True, help="Add each tool's calls and results, from the client's own records.")
@click.option(
    "--since", metavar="AGE", callback=_parse_since, help="With --usage: only from this age (30d) or date on."
)
@click.option("--skip", "skipped", multiple=True, metavar="SERVER", help="Leave this server out. Repeatable.")
@click.option("--login", metavar="URL", help="Sign in to a server that needs OAuth. The gateway uses the same sign-in.")
@click.option("--logout", metavar="URL", help="Forget that sign-in.")
@report_options(DEFAULT_MODEL)
@click.version_option(package_name="workspace-tools-mcp")
def main(
    sources: tuple[str, ...],
    clients: tuple[str, ...],
    headers: dict[str, str],
    timeout: float,
    usage: bool,
    since: float | None,
    skipped: tuple[str, ...],
    login: str | None,
    logout: str | None,
    command: tuple[str, ...],
    report: ReportOptions,
) -> None:
    """Show what tool definitions cost in every request, as the provider bills them, and how to cut it.

    SOURCE is a saved tool list, a client's config file, a server's URL, or - for stdin.
    COMMAND starts a stdio server. The counting is offline.
    """
    if since is not None and not usage:
        raise click.UsageError("--since needs --usage.")
    if login or logout:
        _change_sign_in(login, logout)
    if not (sources or clients or command):
        if login or logout:
            return
        raise click.UsageError("Name a SOURCE, a --client, or a server's command after --.")
    if not timeout > 0:
        raise click.UsageError("--timeout must be above 0.")
    found: list[Server | Endpoint] = [item for source in sources for item in read_source(source, headers)]
    found += [item for client in clients for item in client_servers(client, Path.cwd())]
    if command:
        found.append(Endpoint(Path(command[0]).stem, command=command, as_sent=used_by_any_client))
    if not found:
        raise BudgetError("the config has no enabled servers")
    found = _skip(found, skipped)
    if report.slim:
        _check_slim(report.slim, sources, len(found))
    if names := [item.name for item in found if isinstance(item, Endpoint) and item.configured]:
        click.echo(f"Starting or contacting {counted(len(names), 'server')}: {printable(', '.join(names))}", err=True)
    if report.models_are_default and clients:
        report = replace(report, models=[CLIENTS[client].model or DEFAULT_MODEL for client in clients])
    servers = fetch(found, timeout)
    if usage:
        servers, records = with_usage(servers, since or 0)
    print_report(servers, report, records if usage else None)


def _change_sign_in(login: str | None, logout: str | None) -> None:
    if not all(re.match(r"https?://[^/]", url, re.IGNORECASE) for url in (login, logout) if url):
        raise BudgetError("a server's URL must start with http:// or https://")
    from token_budget.sources.live.oauth import log_in, log_out

    if logout:
        click.echo("Signed out." if log_out(logout) else "There was no sign-in for that URL.", err=True)
    if login:
        log_in(login)
        click.echo("Signed in. token-budget and the gateway now use this sign-in for exactly that URL.", err=True)


def _skip(found: list[Server | Endpoint], skipped: tuple[str, ...]) -> list[Server | Endpoint]:
    names = [item.name for item in found]
    if unknown := [name for name in skipped if name not in names]:
        raise BudgetError(f"--skip: no server is named {some(unknown)}; the servers are {some(names, 30)}")
    return [
        Server(one.name, error="left out by --skip", is_skipped=True) if one.name in skipped else one for one in found
    ]


def _check_slim(target: Path, sources: tuple[str, ...], servers: int) -> None:
    if servers > 1:
        raise BudgetError(f"--slim writes one server's tool list, and the sources have {servers}")
    if target.exists() and any(os.path.exists(source) and target.samefile(source) for source in sources):
        raise BudgetError(f"--slim would overwrite its own source, {target}; name another file")
