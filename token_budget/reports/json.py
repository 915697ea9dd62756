"""The report for programs. Baselines are stored in this format, so a change of meaning needs a new version."""

import json
from typing import Any

from token_budget.analysis import ModelReport, Report
from token_budget.baseline import REPORT_VERSION, RULES_REVISION
from token_budget.counting.costs import ServerCost, ToolCost
from token_budget.reports.overview import assumption


def render(report: Report) -> str:
    document = {
        "version": REPORT_VERSION,
        "assumption": assumption(report),
        "budget": report.budget,
        "max_growth": report.max_growth,
        "failures": report.failures,
        "models": [_model(model) for model in report.models],
    }
    return json.dumps(document, indent=2)


def _model(report: ModelReport) -> dict[str, Any]:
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
        "servers": [_server(server) for server in cost.servers],
        "recommendations": [vars(recommendation) for recommendation in report.recommendations],
        "advice": [vars(advice) for advice in report.advice],
    }
    if comparison:
        changes = [vars(change) | {"growth": change.growth} for change in comparison.changes]
        entry["baseline"] = {"total": comparison.total_before, "growth": comparison.growth, "changes": changes}
    return entry


def _server(server: ServerCost) -> dict[str, Any]:
    return {
        "name": server.name,
        "tokens": server.tokens,
        "loaded_tokens": server.loaded_tokens,
        "denied_tools": server.denied,
        "error": server.error,
        "prefix": server.prefix,
        "instructions_tokens": server.instructions_tokens,
        "tools": [_tool(tool) for tool in server.tools],
    }


def _tool(tool: ToolCost) -> dict[str, Any]:
    shown = {key: value for key, value in vars(tool).items() if key != "summary"}
    return shown | {"loaded_tokens": tool.loaded_tokens}
