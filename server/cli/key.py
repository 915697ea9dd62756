"""workspace-tools key"""

from datetime import UTC, datetime
from pathlib import Path

import click

from server.agent.answers import dismiss
from server.agent.audit import log_user_action
from server.agent.keys import Keys, digest_of, id_of
from server.cli.options import PATH, agent_name, refuse_inside_sandbox, warn
from server.cli.times import iso_time, parse_length
from server.settings.configuration import recorded_folder, served_folder
from server.settings.schema import read_settings
from tools.base.errors import ToolError, state_errors
from tools.base.grant_store import GrantStore, own_program, shell_word
from tools.base.state import state_folder
from tools.base.wording import counted, readable


def _expiry(context: click.Context, parameter: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    try:
        if length := parse_length(text):
            return (datetime.now(UTC) + length).timestamp()
    except OverflowError:
        raise click.BadParameter("that is too far off. Leave it out for a key that never expires.") from None
    raise click.BadParameter("use a length of time above zero, such as 90m, 12h or 30d.")


@click.command("key")
@click.argument("name", callback=agent_name)
@click.argument("folder", metavar="DIR", type=PATH)
@click.option("--expires", metavar="AGE", callback=_expiry, help="End the key after this long, as in 12h or 30d.")
@click.option("--revoke", is_flag=True, help="End every key of NAME, with its sessions and jobs.")
@click.option("--config", type=PATH, metavar="FILE", help="Warn if this settings file does not name the agent.")
def command(name: str, folder: Path, expires: float | None, revoke: bool, config: Path | None) -> None:
    """Mint a bearer key for the agent NAME, good only for servers whose first folder is DIR.

    The key is printed once; only its hash is kept. `workspace-tools keys` lists keys, and revokes a single one.
    """
    refuse_inside_sandbox("key")
    if revoke and expires:
        raise click.UsageError("--expires is for a new key, and --revoke ends keys at once. Give one of them.")
    root = recorded_folder(folder) if revoke else served_folder(folder)
    if config and (named := read_settings(config.expanduser()).agents) is not None and name not in named:
        warn(f"{name} is not under `agents:` in {readable(str(config))}, so its key gets no tools until it is.")
    state, place = state_folder(root), readable(str(root))
    keys = Keys(state)
    if revoke:
        with state_errors(keys.folder):
            ended = keys.revoke(name)
        if not ended:
            raise ToolError(f"{name} has no key for {place}, so nothing was revoked. Check the name and the folder.")
        for key in ended:
            log_user_action(state, "revoke_key", key=key.id, of=name)
        warn(f"Revoked {counted(len(ended), 'key')} of {name} for {place}.")
        warn(*dismiss(GrantStore(root), name))
        return
    with state_errors(keys.folder):
        count = sum(key.agent == name and key.is_valid for key in keys.all())
        minted = keys.mint(name, expires)
    click.echo(minted)
    key_id = id_of(digest_of(minted.encode()))
    log_user_action(state, "mint_key", key=key_id, of=name, expires=iso_time(expires) if expires else "")
    earlier = f" {name} also keeps {counted(count, 'earlier key')}." if count else ""
    warn(
        f"This key's id is {key_id}.{earlier} To see or revoke keys, run: {own_program()} keys {shell_word(str(root))}"
    )
