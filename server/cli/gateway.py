"""workspace-tools gateway"""

import logging
import os
import sys
from pathlib import Path

import anyio
import click

from server import event_loop
from server.cli.options import PATH, require_stdin, warn
from server.gateway.adapter import GatewayServer
from server.gateway.fleet import Fleet
from server.transports.stdio import serve_stdio
from token_budget import BudgetError
from token_budget.client_configs import read_config, server_configs
from token_budget.gateway import CallLog
from tools.base.errors import SetupError
from tools.base.storage import digest
from tools.base.wording import readable

# Holds a hash of the FILE of each gateway above this process.
_ANCESTORS = "WORKSPACE_TOOLS_GATEWAYS"


@click.command("gateway")
@click.argument("file", type=PATH)
def command(file: Path) -> None:
    """Serve the servers in FILE, a client config, through four small tools over stdio."""
    require_stdin("An MCP client starts this command.")
    file = file.expanduser().absolute()
    _refuse_recursion(file)
    try:
        configs = server_configs(file, read_config(file))
    except BudgetError as error:
        raise SetupError(f"{error}.") from None
    for config in configs:
        if config.error:
            warn(readable(f"{config.name} cannot be used: {config.error}."))
    if sys.stdin.isatty():
        warn("This is waiting for an MCP client on stdin; Ctrl-C stops it. `slim` sets a client up.")
    # The SDK and the HTTP client log URLs and servers' messages, which may hold keys.
    logging.disable()

    async def serve() -> None:
        async with anyio.create_task_group() as tasks:
            fleet = Fleet(configs, tasks)
            try:
                await serve_stdio(GatewayServer(fleet, CallLog(file)))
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
