"""Moving entries from a client's config to the gateway's FILE."""

import itertools
import json
import os
import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from server.gateway.catalog import forget, remember
from server.installer.config_file import ConfigFile, editing, explained
from server.installer.config_text import ServerEntry, servers_in, with_entry
from server.installer.installation import entry_for, updated
from server.installer.launch import gateway_entry
from server.installer.slim.choosing import Choice, choose
from server.installer.slim.restoring import plain_entry, restored_text
from server.installer.slim.store import Store
from server.installer.slim.survey import Candidate, survey, survey_behind
from server.installer.trial import try_entry
from token_budget.client_configs import Client, known_projects, parse, redefinitions, rules_of, texts
from tools.base.errors import SetupError, ToolError
from tools.base.grant_store import own_program
from tools.base.wording import counted, readable

_BY_HAND = "To use the gateway anyway, move the entries to a file by hand and add `workspace-tools gateway FILE`."
# The key of each client's time limit for a call, and its default.
_CALL_LIMITS = {"codex": ("tool_timeout_sec", 60), "gemini": ("timeout", 600_000)}
_PASSED_TO_ALL = {"HOME", "PATH", "USER", "LOGNAME", "SHELL", "LANG", "TERM", "TMPDIR", "USERPROFILE", "APPDATA"}


@dataclass(frozen=True)
class Plan:
    client: Client
    path: Path
    store: Store
    gateway: str
    candidates: list[Candidate]
    behind: dict[str, Any]
    """The entries that an earlier run has moved."""
    moved: list[Candidate]
    """Those of them that stay, with their tools."""
    choice: Choice | None

    @property
    def moving(self) -> list[Candidate]:
        return [candidate for candidate in self.candidates if not candidate.reason]

    @property
    def changes_anything(self) -> bool:
        return self.entries != self.behind

    @property
    def entries(self) -> dict[str, Any]:
        """What FILE will hold."""
        entries = self.behind | {
            one.name: one.entry | ({"hide": one.denied} if one.denied else {}) for one in self.moving
        }
        for one in (*self.moved, *self.moving):
            if one.new_pins:
                entries[one.name] = entries[one.name] | {"pin": [*texts(entries[one.name], "pin"), *one.new_pins]}
        return entries


def make_plan(client: Client, path: Path, named: Collection[str] = ()) -> Plan:
    """Starts the servers to measure them, and changes no config. If any are `named`, only those are considered."""
    with explained(path, _BY_HAND):
        if not path.exists():
            raise SetupError(f"{client.title} has no config at {path}.")
        text = ConfigFile(path).text
        store, entries = Store.of(client, path, text), servers_in(text, client)
        names = itertools.chain(["gateway"], (f"gateway-{number}" for number in itertools.count(2)))
        gateway = store.gateway or next(name for name in names if name not in entries)
        projects = known_projects(client, parse(text, client.format))
        rules = [*rules_of(client, projects), *redefinitions(client, projects)]
        others = {name: entry for name, entry in entries.items() if name != gateway}
        behind = store.entries() if store.gateway else {}
        if unknown := [name for name in named if name not in others and name not in behind]:
            known = ", ".join([*others, *behind]) or "none"
            raise SetupError(readable(f"{path} has no server named {unknown[0]}. It has: {known}."))
        considered = {name: entry for name, entry in others.items() if name in named or not named}
        candidates = survey(client, considered, store.file, rules, gateway)
        movable = [one for one in candidates if not one.reason]
        # An entry that the config has again replaces the gateway's.
        kept = {name: entry for name, entry in behind.items() if all(one.name != name for one in movable)}
        moved = survey_behind(client, kept, store.file)
        choice = choose(client, store.file, gateway, movable, moved, named) if movable or moved else None
        return Plan(client, path, store, gateway, candidates, behind, moved, choice)


def apply(plan: Plan) -> list[str]:
    """Returns what was done, in sentences."""
    client, store, entries = plan.client, plan.store, plan.entries
    with explained(plan.path, _BY_HAND):
        said = [f"The gateway started and listed {counted(_try_gateway(plan), 'tool')}."]
        # Loaded again, as a running client may have saved it meanwhile.
        with editing(plan.path) as config:
            present, stored = servers_in(config.text, client), store.entries()
            if (
                Store.of(client, plan.path, config.text) != store
                or (stored != plan.behind if store.gateway else plan.gateway in present)
                or any(present.get(one.name) != one.entry for one in plan.moving)
            ):
                raise ToolError(f"The servers in {plan.path} changed meanwhile, so it was left as it is. Try again.")
            text = with_entry(config.text, client, plan.gateway, _entry(plan, present), among_comments=True)
            for candidate in plan.moving:
                text = with_entry(text, client, candidate.name, None, among_comments=True)
            if lost := [name for name in stored if plain_entry(stored[name]) != plain_entry(entries.get(name))]:
                said.append(f"The gateway's earlier entry for {', '.join(lost)} is kept in {store.keep_copy()}.")
            store.save_texts(restored_text(store, config.text) if store.gateway else config.text, text)
            store.write(store.file, entries, _forwarded(client, entries))
            try:
                kept = config.save(text, store.backup)
            except Exception:
                _take_back(store, stored)
                raise
    for candidate in plan.moving:
        if candidate.config:
            remember(candidate.config, candidate.catalog)
    if not plan.moving:
        return [*said, f"Added the pins to {store.file}. Restart {client.title} to apply this."]
    return [
        *said,
        f"Moved {counted(len(plan.moving), 'server')} from {plan.path} to {store.file}, which only you can read.",
        f"The config as it was is {kept}.",
        f"Restart {client.title} to apply this. To undo it: {own_program()} slim {client.name} --restore",
    ]


def _take_back(store: Store, stored: dict[str, Any]) -> None:
    if stored:
        store.write(store.file, stored, _forwarded(store.client, stored))
    else:
        store.clear()


def _try_gateway(plan: Plan) -> int:
    """On a copy of FILE, so that a failure leaves the real one as it was."""
    trial = plan.store.folder / f"trial-{os.getpid()}.json"
    plan.store.write(trial, plan.entries, [])
    known = [(replace(one.config, file=trial), one.catalog) for one in (*plan.moved, *plan.moving) if one.config]
    try:
        # With their catalogs at hand, the gateway need not start the servers again.
        for config, catalog in known:
            remember(config, catalog)
        return len(try_entry(gateway_entry(trial)).tools)
    finally:
        trial.unlink(missing_ok=True)
        for config, _ in known:
            forget(config)


def _entry(plan: Plan, present: dict[str, Any]) -> ServerEntry:
    client, entries, old = plan.client, plan.entries, present.get(plan.gateway, {})
    entry = entry_for(client, gateway_entry(plan.store.file))
    if names := _forwarded(client, entries):
        if client.name == "codex":
            entry["env_vars"] = list(dict.fromkeys([*old.get("env_vars", []), *names]))
        else:
            entry["env"] = {name: f"${name}" for name in names} | entry.get("env", {})
    if client.name in _CALL_LIMITS:
        key, default = _CALL_LIMITS[client.name]
        limits = [one[key] for one in (old, *entries.values()) if isinstance(one.get(key), int | float)]
        if max(limits, default=0) > default:
            entry[key] = max(limits)
    return updated(old, entry)


def _forwarded(client: Client, entries: dict[str, Any]) -> list[str]:
    """Variables that the client passes only to servers that name them. The gateway needs them, and does the same."""
    names: list[str] = []
    for entry in entries.values():
        if client.name == "gemini":
            names += re.findall(r"\$\{?([A-Za-z_]\w*)", json.dumps(entry))
        elif client.name == "codex":
            names += [*entry.get("env_vars", []), *entry.get("env_http_headers", {}).values()]
            names += [entry["bearer_token_env_var"]] if "bearer_token_env_var" in entry else []
    return sorted(set(names) - _PASSED_TO_ALL)
