import click

from server.catalog import publish
from server.cli.options import resolve, settings_options, warn
from server.configuration import Flags
from server.footprint import MODELS, own_server
from token_budget.reporting import ReportOptions, print_report, report_options


@click.command("tokens")
@settings_options
@report_options(*MODELS)
def command(flags: Flags, agent: str | None, report: ReportOptions) -> None:
    """Show what this server's tools cost in tokens, with these settings. The counting is offline."""
    _, settings = resolve([], flags, agent)
    catalog = publish(settings)
    warn(*catalog.left_out)
    print_report([own_server(catalog.definitions)], report)
