"""workspace-tools key"""

from pathlib import Path

import click

from server.agent.keys import Keys
from server.cli.options import PATH, agent_name, refuse_inside_sandbox, warn
from server.settings.configuration import recorded_folder, served_folder
from server.settings.schema import read_settings
from tools.base.errors import ToolError, state_errors
from tools.base.state import state_folder
from tools.base.wording import counted, readable


@click.command("key")
@click.argument("name", callback=agent_name)
@click.argument("folder", metavar="DIR", type=PATH)
@click.option("--revoke", is_flag=True, help="End every key of NAME, with its sessions and jobs.")
@click.option("--config", type=PATH, metavar="FILE", help="Warn if this settings file does not name the agent.")
def command(name: str, folder: Path, revoke: bool, config: Path | None) -> None:
    """Mint a bearer key for the agent NAME, good only for servers whose first folder is DIR.

    The key is printed once; only its hash is kept.
    """
    refuse_inside_sandbox("key")
    root = recorded_folder(folder) if revoke else served_folder(folder)
    if config and (named := read_settings(config.expanduser()).agents) is not None and name not in named:
        warn(f"{name} is not under `agents:` in {readable(str(config))}, so a server will refuse its key until it is.")
    keys, place = Keys(state_folder(root)), readable(str(root))
    with state_errors(keys.folder):
        if revoke:
            count = keys.revoke(name)
        else:
            count, key = len(keys.digests_of(name)), keys.mint(name)
    if not revoke:
        click.echo(key)
        if count:
            warn(f"{name} also keeps {counted(count, 'earlier key')}. --revoke ends them all.")
    elif count:
        warn(f"Revoked {counted(count, 'key')} of {name} for {place}.")
    else:
        raise ToolError(f"{name} has no key for {place}, so nothing was revoked. Check the name and the folder.")
