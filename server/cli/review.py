"""workspace-tools review"""

from pathlib import Path

import click

from server.cli.options import PATH, refuse_inside_sandbox, warn
from server.review.serve import serve_review
from server.settings.configuration import served_folder


@click.command("review")
@click.argument("folder", metavar="DIR", type=PATH)
@click.option("--port", type=click.IntRange(0, 65535), default=0, metavar="N", help="By default, any free port.")
@click.option("--no-open", is_flag=True, help="Only print the address.")
def command(folder: Path, port: int, no_open: bool) -> None:
    """Open a local page for every server of DIR: answer requests, stop commands, read diffs and undo them."""
    refuse_inside_sandbox("review")

    def announce(url: str) -> None:
        click.echo(url)
        warn("Whoever has this address can act as you, so never give it to an agent. Ctrl-C closes the page.")

    serve_review(served_folder(folder), port, not no_open, announce)
