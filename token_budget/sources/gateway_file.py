"""The gateway's FILE: a client config, whose entries may also hold `pin` and `hide`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from token_budget.errors import BudgetError
from token_budget.gateway import is_listed
from token_budget.sources.client_rules import Rule, rules_of
from token_budget.sources.clients import client_of
from token_budget.sources.config import config_entries, config_servers, is_config
from token_budget.sources.endpoint import Endpoint
from token_budget.sources.values import texts

START_SECONDS = 60.0


@dataclass(frozen=True)
class ServerConfig:
    """One server behind the gateway. If its entry cannot be used, `error` says why."""

    endpoint: Endpoint
    file: Path
    pin: tuple[str, ...] = ()
    hide: tuple[str, ...] = ()
    rules: tuple[Rule, ...] = ()
    start_seconds: float = START_SECONDS
    error: str | None = None

    @property
    def name(self) -> str:
        return self.endpoint.name

    def offers(self, tool: str) -> bool:
        is_hidden = is_listed(tool, self.hide) or any(rule.covers(self.name, tool) for rule in self.rules)
        return self.endpoint.offers(tool) and not is_hidden

    def pins(self, tool: str) -> bool:
        return is_listed(tool, self.pin)


def server_configs(file: Path, document: dict[str, Any]) -> list[ServerConfig]:
    """The enabled servers of `document`, the content of `file`."""
    if not is_config(document):
        raise BudgetError(f"{file}: expected a client config, with its servers under `mcpServers`")
    client, here = client_of(file, document), Path.cwd()
    # The client cannot deny or ask about a tool that it does not see, so the gateway leaves such tools out.
    rules = [rule for rule in rules_of(client, [here]) if rule.effect in ("deny", "ask")] if client else []
    entries, private = config_entries(document, here), frozenset(texts(document, "private_env"))
    configs = []
    for source in config_servers(file, document):
        try:
            if not isinstance(source, Endpoint):
                raise BudgetError(source.error)
            entry = entries[source.name]
            endpoint = replace(source, withheld_env=private - set(texts(entry, "env_vars")))
            pin, hide = tuple(texts(entry, "pin")), tuple(texts(entry, "hide"))
            configs.append(ServerConfig(endpoint, file, pin, hide, tuple(rules), _start_seconds(entry)))
        except BudgetError as error:
            configs.append(ServerConfig(Endpoint(source.name), file, error=str(error)))
    return configs


def _start_seconds(entry: Mapping[str, Any]) -> float:
    seconds = entry.get("startup_timeout_sec", START_SECONDS)
    if not isinstance(seconds, int | float) or seconds <= 0:
        raise BudgetError("`startup_timeout_sec` must be a positive number")
    return seconds
