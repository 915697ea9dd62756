"""workspace-tools keys"""

import json
import math
import time
from pathlib import Path

import click

from server.agent.answers import dismiss
from server.agent.audit import log_user_action
from server.agent.keys import KEY_PATTERN, Key, Keys, digest_of, id_of
from server.cli.options import PATH, refuse_inside_sandbox, warn
from server.cli.times import iso_time, rough_length
from server.settings.configuration import recorded_folder
from server.terminal import show
from tools.base.errors import ToolError, state_errors
from tools.base.grant_store import GrantStore
from tools.base.state import state_folder
from tools.base.wording import counted, readable


@click.command("keys")
@click.argument("folder", metavar="DIR", type=PATH)
@click.option("--revoke", metavar="ID", help="End this one key. The key itself may stand for its ID.")
@click.option("--json", "as_json", is_flag=True, help="A JSON list, with times in UTC.")
def command(folder: Path, revoke: str | None, as_json: bool) -> None:
    """List the keys of DIR, oldest first, or revoke one."""
    refuse_inside_sandbox("keys")
    root = recorded_folder(folder)
    keys = Keys(state_folder(root))
    with state_errors(keys.folder):
        last_uses = {key: keys.last_use(key) for key in keys.all()}
    if revoke is not None:
        _revoke(root, list(last_uses), revoke.strip().lower())
    elif as_json:
        show(json.dumps([_as_json(key, used) for key, used in last_uses.items()], indent=2))
    elif last_uses:
        rows = [("ID", "AGENT", "AGE", "EXPIRES", "LAST USE"), *(_as_row(*one) for one in last_uses.items())]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        show("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows))
    else:
        warn(f"There is no key for {readable(str(root))}. Mint one with `workspace-tools key`.")


def _revoke(root: Path, listed: list[Key], named: str) -> None:
    key_id = id_of(digest_of(named.encode())) if named.isascii() and KEY_PATTERN.fullmatch(named.encode()) else named
    if not (key := next((key for key in listed if key.id == key_id), None)):
        raise ToolError(
            f"{readable(str(root))} has no key with the id {key_id[:16]!r}, so nothing was revoked. "
            "Leave --revoke out to list its keys."
        )
    with state_errors(state := state_folder(root)):
        Keys(state).revoke_one(key)
    log_user_action(state, "revoke_key", key=key.id, of=key.agent)
    left = sum(other.agent == key.agent and other.is_valid for other in listed if other is not key)
    rest = f"keeps {counted(left, 'valid key')}" if left else "has no valid key left"
    warn(f"Revoked the key {key.id}. {readable(key.agent)} {rest}.")
    if not left:
        warn(*dismiss(GrantStore(root), key.agent))


def _as_json(key: Key, used: float | None) -> dict[str, object]:
    return {
        "id": key.id,
        "agent": key.agent,
        "created": iso_time(key.created),
        "expires": None if key.expires == math.inf else iso_time(key.expires),
        "expired": not key.is_valid,
        "last_used": None if used is None else iso_time(used),
    }


def _as_row(key: Key, used: float | None) -> tuple[str, ...]:
    now = time.time()
    expiry = "never" if key.expires == math.inf else f"in {rough_length(key.expires - now)}"
    last_use = "none recorded" if used is None else f"{rough_length(now - used)} ago"
    return key.id, readable(key.agent), rough_length(now - key.created), expiry if key.is_valid else "expired", last_use
