"""Compares a measurement with an earlier JSON report."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from token_budget.counting.costs import ModelCost
from token_budget.counting.models import find_model
from token_budget.errors import BudgetError
from token_budget.sources.clients import read_config

REPORT_VERSION = 1
# Raised whenever the same tools would get another count. A report without it was counted by revision 1.
RULES_REVISION = 2
INSTRUCTIONS = "(instructions)"


@dataclass(frozen=True)
class Change:
    """A count of None means that the tool was not there."""

    server: str
    tool: str
    before: int | None
    after: int | None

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


@dataclass(frozen=True)
class Snapshot:
    """One model's part of an earlier report."""

    total: int
    loaded_total: int
    estimate: bool
    rules: int
    tokens: Mapping[tuple[str, str], int]
    unmeasured: frozenset[str]

    def compare(self, cost: ModelCost) -> Comparison:
        skipped = self.unmeasured | {server.name for server in cost.servers if server.error}
        now: Counter[tuple[str, str]] = Counter()
        for server in cost.servers:
            now[server.name, INSTRUCTIONS] += server.instructions_tokens
            for tool in server.tools:
                now[server.name, tool.name] += tool.loaded_tokens
        changes = [
            Change(*key, self.tokens.get(key) or None, now[key] or None)
            for key in sorted(self.tokens.keys() | now.keys())
            if key[0] not in skipped and self.tokens.get(key, 0) != now[key]
        ]
        changes.sort(key=lambda change: -change.growth)
        loaded_growth, sent_growth = cost.loaded_total - self.loaded_total, cost.total - self.total
        return Comparison(
            self.total,
            max(loaded_growth, sent_growth) if sent_growth > 0 else loaded_growth,
            tuple(changes),
            tuple(sorted(skipped)),
            same_method=self.estimate == bool(cost.estimate),
            same_rules=self.rules == RULES_REVISION,
        )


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
    tokens: Counter[tuple[str, str]] = Counter()
    for server in entry["servers"]:
        tokens[str(server["name"]), INSTRUCTIONS] += int(server.get("instructions_tokens", 0))
        for tool in server["tools"]:
            tokens[str(server["name"]), str(tool["name"])] += int(tool.get("loaded_tokens", tool["tokens"]))
    unmeasured = frozenset(str(server["name"]) for server in entry["servers"] if server.get("error"))
    total, loaded = int(entry["total"]), int(entry.get("loaded_total", entry["total"]))
    return Snapshot(total, loaded, bool(entry["estimate"]), int(entry.get("rules", 1)), tokens, unmeasured)
