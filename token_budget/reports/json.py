"""The report for programs. Baselines are stored in this format, so a change of meaning needs a new version."""

import json
from typing import Any

from token_budget.analysis import ModelReport, Report
from token_budget.baseline import REPORT_VERSION, RULES_REVISION
from token_budget.counting.costs import ServerCost, ToolCost, UseCost
from token_budget.reports.overview import assumption
from token_budget.savings.pricing import ASSUMPTIONS
from token_budget.savings.shortcuts import dollars_per_1000_tasks, unused_servers
from token_budget.usage import Usage


def render(report: Report) -> str:
    document = {
        "version": REPORT_VERSION,
        "assumption": assumption(report),
        "price_assumptions": ASSUMPTIONS,
        "budget": report.budget,
        "max_growth": report.max_growth,
        "failures": report.failures,
        "models": [_model(model, report.usage) for model in report.models],
    }
    return json.dumps(document, indent=2)


def _model(report: ModelReport, usage: Usage | None) -> dict[str, Any]:
    cost, model, comparison = report.cost, report.cost.model, report.comparison
    entry = {
        "model": model.name,
        "estimate": cost.estimate is not None,
        "estimate_reason": cost.estimate,
        "overhead": cost.overhead,
        "total": cost.total,
        "loaded_total": cost.loaded_total,
        "partial": cost.partial,
        "rules": RULES_REVISION,
        "window": model.window,
        "window_share": round(cost.total / model.window, 6) if model.window else None,
        "window_left": model.window - cost.total if model.window else None,
        "dollars_per_1000_requests": {
            "uncached": cost.dollars_per_1000_requests(),
            "cached": cost.dollars_per_1000_requests(cached=True),
            "source": model.source,
            "date": model.date,
        },
        "notes": report.notes,
        "servers": [_server(server, usage is not None) for server in cost.servers],
        "recommendations": [vars(recommendation) for recommendation in report.recommendations],
        "choices": [vars(choice) for choice in report.choices],
        "dollars_per_1000_tasks": dollars_per_1000_tasks(cost),
        "advice": [vars(advice) for advice in report.advice],
    }
    if usage:
        entry["usage"] = {"unused_servers": unused_servers(cost), "notes": usage.notes}
    if comparison:
        changes = [vars(change) | {"growth": change.growth} for change in comparison.changes]
        entry["baseline"] = {"total": comparison.total_before, "growth": comparison.growth, "changes": changes}
    return entry


def _server(server: ServerCost, with_use: bool) -> dict[str, Any]:
    return {
        "name": server.name,
        "tokens": server.tokens,
        "loaded_tokens": server.loaded_tokens,
        "denied_tools": server.denied,
        "error": server.error,
        "prefix": server.prefix,
        "instructions_tokens": server.instructions_tokens,
        "gateway": server.is_gateway,
        "behind": server.behind,
        "fingerprint": server.fingerprint,
        **({"usage_known": bool(server.use), **vars(server.use or UseCost())} if with_use else {}),
        "tools": [_tool(tool, with_use) for tool in server.tools],
    }


def _tool(tool: ToolCost, with_use: bool) -> dict[str, Any]:
    shown = {key: value for key, value in vars(tool).items() if key not in ("summary", "use")}
    return shown | {"loaded_tokens": tool.loaded_tokens} | (vars(tool.use) if with_use else {})
