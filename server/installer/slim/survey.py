"""Which of a client's servers can go behind the gateway, found by reading their entries and then starting them."""

import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import anyio
import httpx2

from server import event_loop
from server.gateway.catalog import Catalog, recall
from server.gateway.fleet import Fleet
from token_budget import Endpoint
from token_budget.client_configs import Client, Rule, ServerConfig, is_ours, server_configs, uses_oauth
from token_budget.mcp_client import stored_sign_in

# An entry with any other key stays where it is, since that key may be a restriction or a way to sign in.
_CARRIED_KEYS = frozenset(
    {
        *("type", "command", "args", "env", "envFile", "env_vars", "cwd", "url", "httpUrl", "serverUrl"),
        *("headers", "http_headers", "env_http_headers", "bearer_token_env_var"),
        *("enabled", "disabled", "enabled_tools", "disabled_tools", "includeTools", "excludeTools"),
        *("startup_timeout_sec", "tool_timeout_sec", "timeout", "description", "gallery", "version"),
        # These only spare the user a question.
        *("trust", "autoApprove", "alwaysAllow"),
    }
)
_TRANSPORTS = (None, "stdio", "http", "sse", "streamable-http", "streamableHttp")
_RULE_REASONS = {
    "deny": "one project switches it or some of its tools off",
    "ask": "a rule restricts some of its tools",
    "check": "a hook, subagent or policy may refer to it by name",
    "redefine": "a project has its own entry of this name",
}


@dataclass
class Candidate:
    name: str
    entry: Any
    reason: str | None = None
    """Why it stays where it is."""
    config: ServerConfig | None = None
    catalog: Catalog = field(default_factory=Catalog)
    offered: list[dict[str, Any]] = field(default_factory=list)
    denied: list[str] = field(default_factory=list)
    new_pins: list[str] = field(default_factory=list)


def survey(client: Client, entries: dict[str, Any], file: Path, rules: Sequence[Rule], gateway: str) -> list[Candidate]:
    """`file` is where the entries would go, and `gateway` the name that the client would know it by."""
    candidates = [Candidate(name, entry, _entry_obstacle(entry)) for name, entry in entries.items()]
    document = {
        "client": client.name,
        client.servers_key: {one.name: one.entry for one in candidates if not one.reason},
    }
    configs = {config.name: config for config in server_configs(file, document)}
    for candidate in candidates:
        if not candidate.reason:
            config = candidate.config = configs.get(candidate.name)
            candidate.reason = config.error if config else "it is switched off"
            # A server that is switched off as a whole must not even be started.
            candidate.reason = candidate.reason or _rule_obstacle(candidate.name, [""], rules, whole=True)
    _start([candidate for candidate in candidates if not candidate.reason])
    for candidate in candidates:
        if candidate.reason:
            continue
        name, tools = candidate.name, [tool["name"] for tool in candidate.catalog.tools]
        candidate.reason = _rule_obstacle(name, tools, rules) or _allowance_obstacle(name, tools, rules, gateway)
        denials = [rule for rule in rules if rule.effect == "deny"]
        candidate.denied = [tool for tool in tools if any(rule.covers(name, tool) for rule in denials)]
    return candidates


def survey_behind(client: Client, entries: dict[str, Any], file: Path) -> list[Candidate]:
    """The servers that are in `file` already. Only those without a remembered catalog are started."""
    configs = server_configs(file, {"client": client.name, client.servers_key: entries})
    candidates, unknown = [Candidate(config.name, entries[config.name], config=config) for config in configs], []
    for candidate, config in zip(candidates, configs, strict=True):
        if catalog := recall(config):
            candidate.catalog = catalog
            candidate.offered = [tool for tool in catalog.tools if config.offers(tool["name"])]
        else:
            unknown.append(candidate)
    _start(unknown)
    return candidates


def _entry_obstacle(entry: object) -> str | None:
    if not isinstance(entry, dict):
        return "its entry is not an object"
    if is_ours(entry):
        return "it is workspace-tools itself"
    if uses_oauth(entry):
        return "its entry has OAuth settings, which only the client can use"
    if unknown := [key for key in entry if key not in _CARRIED_KEYS]:
        return f"the gateway cannot carry its `{unknown[0]}`"
    if entry.get("type") not in _TRANSPORTS:
        return "the gateway does not speak its transport"
    if not all(isinstance(name, str) for name in entry.get("env_vars") or []):
        return "the gateway cannot carry its `env_vars`"
    if "${workspace" in json.dumps(entry, default=str):
        return "it names the open workspace, which only the client knows"
    return None


def _rule_obstacle(server: str, tools: list[str], rules: Sequence[Rule], whole: bool = False) -> str | None:
    """A denial that holds everywhere becomes `hide`. Every other restriction needs the client to see the tool."""
    for rule in rules:
        if rule.effect != "allow" and any(rule.covers(server, tool) for tool in tools):
            if rule.effect != "deny" or not rule.everywhere:
                return f"{_RULE_REASONS[rule.effect]}, in {rule.source}"
            if whole:
                return f"it is switched off in {rule.source}"
    return None


def _allowance_obstacle(server: str, tools: list[str], rules: Sequence[Rule], gateway: str) -> str | None:
    """Behind a gateway whose `call_tool` needs no approval, a tool that needed one would need none."""
    allowances = [rule for rule in rules if rule.effect == "allow"]
    for rule in allowances:
        if rule.covers(gateway, "call_tool"):
            same_scope = [other for other in allowances if other.everywhere or other.source == rule.source]
            if not all(any(other.covers(server, tool) for other in same_scope) for tool in tools):
                return f"its tools need approval, and {rule.source} always allows the gateway's call_tool"
    return None


def _start(candidates: list[Candidate]) -> None:
    """Start each as the gateway will, and read what it offers."""

    async def examine(fleet: Fleet, candidate: Candidate) -> None:
        server = fleet.servers[candidate.name]
        await server.discover()
        candidate.catalog, candidate.offered = server.catalog, list(server.tools.values())
        if not server.is_known:
            candidate.reason = server.failure
        elif await _offers_oauth(server.config.endpoint):
            candidate.reason = "it offers OAuth; to move it, first sign in with `token-budget --login URL`"

    async def examine_all() -> bool:
        async with anyio.create_task_group() as servers:
            fleet = Fleet([one.config for one in candidates if one.config], servers, remembers=False)
            async with anyio.create_task_group() as tasks:
                for candidate in candidates:
                    tasks.start_soon(examine, fleet, candidate)
            servers.cancel_scope.cancel()
        return True

    # The SDK and the HTTP client log URLs and servers' messages, which may hold keys.
    logging.disable()
    if not event_loop.run(lambda: event_loop.until_signal(examine_all)):
        raise KeyboardInterrupt


async def _offers_oauth(endpoint: Endpoint) -> bool:
    """Some servers list their tools to anyone, and want a sign-in only for calls. RFC 9728 says where they tell."""
    if endpoint.command or any(header.lower() == "authorization" for header in endpoint.headers):
        return False
    if await stored_sign_in(endpoint):
        return False
    url = httpx2.URL(endpoint.url)
    async with httpx2.AsyncClient(timeout=5) as http:
        for path in (url.path.rstrip("/"), ""):
            try:
                response = await http.get(
                    url.copy_with(path=f"/.well-known/oauth-protected-resource{path}", query=None)
                )
                if response.is_success and "authorization_servers" in response.json():
                    return True
            except (httpx2.HTTPError, ValueError, TypeError):
                continue
    return False
