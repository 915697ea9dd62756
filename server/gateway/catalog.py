"""What each server offered when it last ran, so that it need not run to be searched."""

import contextlib
import json
import time
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from server.gateway.storage import file_name, gateway_home
from token_budget.client_configs import ServerConfig
from tools.base.storage import digest, write_private

# A server that is never called would otherwise keep its old tools for ever.
_FRESH_SECONDS = 7 * 24 * 3600

Definition = dict[str, Any]


class Catalog(BaseModel):
    version: Literal[1] = 1
    fingerprint: str = ""
    saved: float = 0
    instructions: str = ""
    tools: list[Definition] = []
    prompts: list[Definition] = []
    resources: list[Definition] = []
    resource_templates: list[Definition] = []

    @property
    def is_fresh(self) -> bool:
        return time.time() - self.saved < _FRESH_SECONDS


def recall(config: ServerConfig) -> Catalog | None:
    """None if nothing usable is stored, or the server's entry has changed since."""
    try:
        catalog = Catalog.model_validate_json(_path(config).read_bytes())
    except (OSError, ValidationError):
        return None
    return catalog if catalog.fingerprint == _fingerprint(config) else None


def remember(config: ServerConfig, catalog: Catalog) -> None:
    catalog.fingerprint, catalog.saved = _fingerprint(config), time.time()
    # Without the stored copy, the only loss is that the next gateway starts this server sooner.
    with contextlib.suppress(OSError):
        write_private(_path(config), json.dumps(catalog.model_dump()), flush=False)


def forget(config: ServerConfig) -> None:
    _path(config).unlink(missing_ok=True)


def _path(config: ServerConfig) -> Path:
    return gateway_home() / "catalogs" / f"{file_name(config.name, config.file)}.json"


def _fingerprint(config: ServerConfig) -> str:
    """Leaves out the working folder, since a client starts the same servers in each project."""
    endpoint = config.endpoint
    return digest(endpoint.command, dict(endpoint.env), endpoint.url, dict(endpoint.headers))
