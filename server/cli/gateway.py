"""workspace-tools gateway"""

import logging
import os
import sys
from pathlib import Path

import anyio
import click

from server import event_loop
from server.gateway.adapter import GatewayServer
from server.gateway.config import server_configs
from server.gateway.fleet import Fleet
from server.gateway.storage import digest
from server.transports.stdio import serve_stdio
from token_budget.errors import BudgetError
from token_budget.sources.clients import read_config
from tools.base.errors import SetupError
from tools.base.wording import readable

# Holds a hash of the FILE of each gateway above this process.
_ANCESTORS = "WORKSPACE_TOOLS_GATEWAYS"


@click.command("gateway")
@click.argument("file", type=click.Path(path_type=Path))
def command(file: Path) -> None:
    """Serve the servers in FILE, a client config, through four small tools over stdio."""
    file = file.expanduser().absolute()
    _refuse_recursion(file)
    try:
        configs = server_configs(file, read_config(file, "toml" if file.suffix.lower() == ".toml" else "json"))
    except BudgetError as error:
        raise SetupError(f"{error}.") from None
    for config in configs:
        if config.error:
            click.echo(readable(f"{config.name} cannot be used: {config.error}."), err=True)
    if sys.stdin.isatty():
        click.echo("This is waiting for an MCP client on stdin; Ctrl-C stops it. `slim` sets a client up.", err=True)
    # The SDK and the HTTP client log URLs and servers' messages, which may hold keys.
    logging.disable()

    async def serve() -> None:
        async with anyio.create_task_group() as tasks:
            fleet = Fleet(configs, tasks)
            try:
                await serve_stdio(GatewayServer(fleet))
            finally:
                fleet.drop_index()
                tasks.cancel_scope.cancel()

    event_loop.run(lambda: event_loop.until_signal(serve))


def _refuse_recursion(file: Path) -> None:
    """A client's own config may list the gateway among its servers, and each copy would start another."""
    ancestors, own = os.environ.get(_ANCESTORS, "").split(), digest(os.path.realpath(file))[:16]
    if own in ancestors:
        raise SetupError(f"{readable(str(file))} lists the gateway itself among its servers.")
    os.environ[_ANCESTORS] = " ".join([*ancestors, own])
