"""Where the gateway keeps its files in the state folder."""

from token_budget.client_configs import api_name
from token_budget.state import gateway_home as gateway_home
from tools.base.storage import digest


def file_name(label: str, *identity: object) -> str:
    """A name that is valid on every system, shows `label`, and differs for each `identity`."""
    return f"{api_name(label)[:40]}-{digest(label, *identity)[:12]}"
