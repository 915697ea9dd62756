import click

from server import NAME
from server.agent.catalog import publish
from server.agent.instructions import instructions_for
from server.cli.options import resolve, settings_options, warn
from server.protocol.footprint import MODELS
from server.settings.configuration import Flags
from token_budget import parse_server
from token_budget.report_options import ReportOptions, print_report, report_options


@click.command("tokens")
@settings_options
@report_options(*MODELS)
def command(flags: Flags, agent: str | None, report: ReportOptions) -> None:
    """Show what this server's tools cost in tokens, with these settings. The counting is offline."""
    _, settings = resolve([], flags, agent)
    catalog = publish(settings)
    warn(*catalog.left_out)
    print_report(
        [parse_server(NAME, {"tools": catalog.definitions, "instructions": instructions_for(settings, catalog)})],
        report,
    )
