"""Compares a measurement with an earlier JSON report."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from token_budget.counting.costs import ModelCost
from token_budget.counting.models import find_model
from token_budget.errors import BudgetError
from token_budget.schema.fingerprints import Fingerprint
from token_budget.sources.clients import read_config

REPORT_VERSION = 1
# Raised whenever the same tools would get another count. A report without it was counted by revision 1.
RULES_REVISION = 3
INSTRUCTIONS = "(instructions)"


@dataclass(frozen=True)
class Change:
    """A count of None means that the tool was not there. `parts` names what differs in its definition."""

    server: str
    tool: str
    before: int | None
    after: int | None
    parts: tuple[str, ...] = ()

    @property
    def drift(self) -> str:
        """What happened to the definition. It is empty if only the count differs, as under other counting rules."""
        if self.before is None or self.after is None:
            return "removed" if self.before else "new"
        return f"changed {', '.join(self.parts)}" if self.parts else ""

    @property
    def growth(self) -> int:
        return (self.after or 0) - (self.before or 0)


@dataclass(frozen=True)
class Comparison:
    """`changes` has the largest growth first. `skipped` names the servers that one side could not measure.

    Changes are those of the loaded definitions, so that deferral hides none. So is `growth`, unless the request itself
    grew by more.
    """

    total_before: int
    growth: int
    changes: tuple[Change, ...]
    skipped: tuple[str, ...]
    same_method: bool
    same_rules: bool
    has_fingerprints: bool = True
    """Without them, only changes of size can be seen."""
    unaudited: tuple[str, ...] = ()
    """The servers that were measured now, but not for the baseline."""


@dataclass
class _Entry:
    """One tool, or a server's instructions. A list may hold a name twice, so there may be several fingerprints."""

    tokens: int = 0
    fingerprints: list[Fingerprint] = field(default_factory=list)


_Entries = Mapping[tuple[str, str], _Entry]


@dataclass(frozen=True)
class Snapshot:
    """One model's part of an earlier report. `sent` is what each server added to a request."""

    total: int
    estimate: bool
    rules: int
    entries: _Entries
    sent: Mapping[str, int]
    unmeasured: frozenset[str]
    gateways: frozenset[str]
    has_fingerprints: bool

    def compare(self, cost: ModelCost) -> Comparison:
        skipped = self.unmeasured | {server.name for server in cost.servers if server.error}
        gateways = {server.name for server in cost.servers if server.is_gateway}
        if not self.has_fingerprints:
            # Such a report did not see behind a gateway.
            skipped |= {server.name for server in cost.servers if server.behind in self.sent}
        # A gateway's own tools only repeat the names of those behind it, which are compared themselves.
        ignored = skipped | gateways | self.gateways
        now = _entries(
            (server.name, *entry)
            for server in cost.servers
            for entry in (
                (INSTRUCTIONS, server.instructions_tokens, server.fingerprint),
                *((tool.name, tool.loaded_tokens, tool.fingerprint) for tool in server.tools),
            )
        )
        keys = sorted(key for key in self.entries.keys() | now.keys() if key[0] not in ignored)
        found = (self._change(key, now.get(key)) for key in keys)
        changes = sorted((change for change in found if change.growth or change.parts), key=lambda one: -one.growth)
        overhead_before = self.total - sum(self.sent.values())
        loaded_growth = sum(change.growth for change in changes) + cost.overhead - overhead_before
        left_out = {server.name for server in cost.servers if server.error}
        sent_growth = cost.total - self.total + sum(self.sent.get(name, 0) for name in left_out)
        return Comparison(
            self.total,
            max(loaded_growth, sent_growth) if sent_growth > 0 else loaded_growth,
            tuple(changes),
            tuple(sorted(skipped)),
            same_method=self.estimate == bool(cost.estimate),
            same_rules=self.rules == RULES_REVISION,
            has_fingerprints=self.has_fingerprints,
            unaudited=tuple(sorted(self.unmeasured - left_out)),
        )

    def _change(self, key: tuple[str, str], now: _Entry | None) -> Change:
        before = self.entries.get(key)
        parts = _changed_parts(before, now) if before and now and self.has_fingerprints else ()
        return Change(*key, before.tokens if before else None, now.tokens if now else None, parts)


def _entries(rows: Iterable[tuple[str, str, int, Fingerprint]]) -> _Entries:
    entries: dict[tuple[str, str], _Entry] = {}
    for server, tool, tokens, fingerprint in rows:
        if tokens:
            entry = entries.setdefault((server, tool), _Entry())
            entry.tokens += tokens
            entry.fingerprints.append(fingerprint)
    return entries


def _changed_parts(before: _Entry, after: _Entry) -> tuple[str, ...]:
    parts = []
    for name in dict.fromkeys(name for fingerprint in before.fingerprints + after.fingerprints for name in fingerprint):
        old, new = (sorted(json.dumps(one.get(name)) for one in entry.fingerprints) for entry in (before, after))
        if old != new:
            is_switch = {*old, *new} <= {"true", "false", "null"}
            values = f" from {'/'.join(old)} to {'/'.join(new)}".replace("null", "unset") if is_switch else ""
            parts.append(name + values)
    return tuple(parts)


def read_baseline(path: Path) -> dict[str, Snapshot]:
    """An earlier report, by model."""
    report = read_config(path, "json")
    if report.get("version", REPORT_VERSION) != REPORT_VERSION:
        raise BudgetError(f"{path}: this program reads reports of version {REPORT_VERSION}; write the baseline again")
    try:
        return {find_model(entry["model"]).name: _snapshot(entry) for entry in report["models"]}
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError):
        raise BudgetError(f"{path}: not a report from --format json") from None


def _snapshot(entry: Mapping[str, Any]) -> Snapshot:
    servers = {str(server["name"]): server for server in entry["servers"]}
    rows = []
    for name, server in servers.items():
        rows.append(
            (name, INSTRUCTIONS, int(server.get("instructions_tokens", 0)), dict(server.get("fingerprint", {})))
        )
        for tool in server["tools"]:
            tokens = int(tool.get("loaded_tokens", tool["tokens"]))
            rows.append((name, str(tool["name"]), tokens, dict(tool.get("fingerprint", {}))))
    return Snapshot(
        total=int(entry["total"]),
        estimate=bool(entry["estimate"]),
        rules=int(entry.get("rules", 1)),
        entries=_entries(rows),
        sent={name: int(server["tokens"]) for name, server in servers.items()},
        unmeasured=frozenset(name for name, server in servers.items() if server.get("error")),
        gateways=frozenset(name for name, server in servers.items() if server.get("gateway")),
        has_fingerprints=all("fingerprint" in server for server in servers.values()),
    )
