"""What each agent's settings allow with no grant, noted by its server so that an answer can say what still holds."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path

from server.agent.results import agent_folder
from tools.base.grant_kinds import KINDS, covers
from tools.base.grant_store import Grant, GrantStore
from tools.base.safety import Safety
from tools.base.storage import write_private

FORMAT = 1
_NAME = "settings.json"


def note_settings(state: Path, agent: str, safety: Safety) -> None:
    """The server that read the settings last wins. Most settings allow nothing more, and leave no file."""
    keys = ("allow_network", *(kind.key for kind in KINDS.values() if kind.key))
    allowed = {key: value for key in keys if (value := getattr(safety, key))}
    if safety.sandbox == "none":
        allowed["sandbox"] = "none"
    path = agent_folder(state, agent) / _NAME
    with contextlib.suppress(OSError):
        if allowed:
            write_private(path, json.dumps({"format": FORMAT, "agent": agent, "allowed": allowed}), flush=False)
        else:
            path.unlink(missing_ok=True)


def settings_that_allow(store: GrantStore, wanted: Grant) -> Iterator[tuple[str, str]]:
    """Each agent that `wanted` concerns and whose settings allow it anyway, with the key that does."""
    own_key = KINDS[wanted.kind].key
    is_network = wanted.kind in ("host", "ports")
    for path in sorted((store.state / "agents").glob(f"*/{_NAME}")):
        try:
            noted = json.loads(path.read_bytes())
        except (OSError, ValueError):
            continue
        if noted["format"] != FORMAT or wanted.agent not in (None, noted["agent"]):
            continue
        for key, values in noted["allowed"].items():
            if key == own_key:
                is_allowed = values is True or any(covers(wanted.kind, v, wanted.value, store.folder) for v in values)
            else:
                is_allowed = is_network and key in ("allow_network", "sandbox")
            if is_allowed:
                yield noted["agent"], key
                break
