"""workspace-tools slim"""

import sys

import click

from server.installer.slim.moving import apply, make_plan
from server.installer.slim.restoring import restore
from server.installer.slim.summary import HIDDEN_SWITCHES, summary
from server.terminal import show
from token_budget.client_configs import CLIENTS


@click.command("slim")
@click.argument("client_name", metavar="CLIENT", type=click.Choice(list(CLIENTS), case_sensitive=False))
@click.option("--print", "print_only", is_flag=True, help="Measure the servers, show the plan and change nothing.")
@click.option("--restore", "undo", is_flag=True, help="Give the client its servers back.")
def command(client_name: str, print_only: bool, undo: bool) -> None:
    """Put the servers of CLIENT behind the gateway: claude-desktop, claude-code, cursor, vscode, codex or gemini."""
    if print_only and undo:
        raise click.UsageError("Choose one of --print and --restore.")
    client = CLIENTS[client_name]
    path = client.user_config()
    if undo:
        show("\n".join(restore(client, path)))
        return
    show(f"Starting the servers in {path} to measure them.", err=True)
    plan = make_plan(client, path)
    show("\n".join(summary(plan)))
    if print_only or not plan.moving:
        return
    if client.name in HIDDEN_SWITCHES and sys.stdin and sys.stdin.isatty():
        click.confirm("Go on?", abort=True)
    show("\n".join(apply(plan)))
