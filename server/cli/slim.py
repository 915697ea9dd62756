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
@click.argument("servers", metavar="[SERVER]...", nargs=-1)
@click.option("--print", "print_only", is_flag=True, help="Measure the servers, show the plan and change nothing.")
@click.option("--restore", "undo", is_flag=True, help="Give the client its servers back.")
def command(client_name: str, servers: tuple[str, ...], print_only: bool, undo: bool) -> None:
    """Put the servers of CLIENT behind the gateway: claude-desktop, claude-code, cursor, vscode, codex or gemini.

    It moves the servers that are worth it, or else those that you name, and pins the tools that you call often.
    Run it again to pin what you have called since.
    """
    if print_only and undo:
        raise click.UsageError("Choose one of --print and --restore.")
    if servers and undo:
        raise click.UsageError("--restore gives back every server, so it takes no SERVER.")
    client = CLIENTS[client_name]
    path = client.user_config()
    if undo:
        show("\n".join(restore(client, path)))
        return
    show(f"Starting the servers in {path} to measure them.", err=True)
    plan = make_plan(client, path, servers)
    show("\n".join(summary(plan)))
    if print_only or not plan.changes_anything:
        return
    if plan.moving and client.name in HIDDEN_SWITCHES and sys.stdin and sys.stdin.isatty():
        click.confirm("Go on?", abort=True)
    show("\n".join(apply(plan)))
